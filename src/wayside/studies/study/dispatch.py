"""Handing runs to workers in batches, and finding the run that kills a worker."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

from wayside.studies.study.work import Outcome, Work
from wayside.studies.study.workers import Done, Workers

_BATCH_S = 0.5
"""Short runs travel in batches of about this long, which is also the most that a kill loses."""
_LOOK_S = 2.0
_DIED = Outcome(error="its process died, twice: it crashed, or ran out of memory")


def dispatch(
    todo: Sequence[Work], workers: Workers, finished: Mapping[str, Outcome]
) -> Iterator[dict[str, Outcome]]:
    """Yield the outcomes of `todo` by key as they come. `finished` has the trainings they need.

    The runs that were under way when a process died are repeated last, each with nothing beside it.
    """

    def submit(batch: list[Work]) -> Future[Done]:
        training = batch[0].needs
        trained = {training.key: finished[training.key].files} if training else {}
        return workers.submit(batch, trained)

    queue, suspects = deque(todo), []
    under_way: dict[Future[Done], list[Work]] = {}
    run_s: dict[object, float] = {}
    while queue or under_way:
        while queue and len(under_way) < workers.slots():
            batch = _next_batch(queue, run_s, workers.slots())
            under_way[submit(batch)] = batch
        for future in wait(under_way, _LOOK_S, FIRST_COMPLETED).done:
            batch = under_way.pop(future)
            try:
                outcomes, run_s[batch[0].kind] = future.result()
            except BrokenExecutor:
                suspects += batch
            else:
                yield {work.key: outcome for work, outcome in zip(batch, outcomes, strict=True)}
    for work in suspects:
        try:
            yield {work.key: submit([work]).result()[0][0]}
        except BrokenExecutor:
            yield {work.key: _DIED}


def _next_batch(queue: deque[Work], run_s: Mapping[object, float], slots: int) -> list[Work]:
    """Runs of one kind: one if its time is not known yet, and fewer as the queue ends."""
    kind = queue[0].kind
    most = min(_BATCH_S / max(run_s.get(kind, math.inf), 1e-6), len(queue) / (2 * slots))
    batch = [queue.popleft()]
    while len(batch) + 1 <= most and queue[0].kind == kind:
        batch.append(queue.popleft())
    return batch
