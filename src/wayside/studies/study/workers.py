"""Where runs are done: in this process, or in one process for each of this machine's cores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from typing import Protocol

from joblib.externals import loky

from wayside.progress import stderr
from wayside.studies.cluster import code_version, require_version
from wayside.studies.study.parcels import Contents, Packer, Shelf
from wayside.studies.study.work import Outcome, Work, perform

Done = tuple[list[Outcome], float]
_THREAD_POOLS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "POLARS_MAX")
_ENVIRONMENT = {f"{pool}_THREADS": "1" for pool in _THREAD_POOLS}


class Workers(Protocol):
    def slots(self) -> int:
        """How many batches should be under way at once."""

    def submit(self, batch: Sequence[Work], trained: Mapping[str, Contents]) -> Future[Done]:
        """The future raises `BrokenExecutor` if a process died under the batch."""


class ThisProcess:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    def slots(self) -> int:
        return 1

    def submit(self, batch: Sequence[Work], trained: Mapping[str, Contents]) -> Future[Done]:
        future: Future[Done] = Future()
        future.set_result(perform(batch, trained, self._shelf))
        return future


class Cores:
    """A pool that is started afresh when one of its processes dies."""

    def __init__(self, shelf: Shelf, count: int) -> None:
        self._shelf, self._count = shelf, count
        self._pool = self._new_pool()

    def _new_pool(self) -> loky.ProcessPoolExecutor:
        return loky.ProcessPoolExecutor(self._count, initializer=_be_quiet, env=_ENVIRONMENT)

    def slots(self) -> int:
        return self._count

    def submit(self, batch: Sequence[Work], trained: Mapping[str, Contents]) -> Future[Done]:
        call = checked, code_version(), perform, batch, trained, self._shelf
        future: Future[Done]
        try:
            future = self._pool.submit(*call)
        except BrokenExecutor:
            self._pool = self._new_pool()
            future = self._pool.submit(*call)
        return future

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)


def _be_quiet() -> None:
    """Several runs' own progress would bury the study's."""
    stderr.quiet = True


def checked(version: str, function: Callable[..., Done], *arguments: object) -> Done:
    require_version(version)
    return function(*arguments)


@contextmanager
def open_workers(packer: Packer, runs: int, count: int, scheduler: str | None) -> Iterator[Workers]:
    count = min(count, runs)
    if scheduler and runs:
        from wayside.studies.cluster import connect

        with connect(scheduler) as client:
            from wayside.studies.study.remote import stocked

            with stocked(client, packer) as cluster:
                yield cluster
    elif count > 1:
        cores = Cores(packer.shelf(), count)
        try:
            yield cores
        finally:
            cores.close()
    else:
        yield ThisProcess(packer.shelf())
