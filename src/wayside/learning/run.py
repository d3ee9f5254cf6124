"""Training from start to finish: rounds, validation, the best policy so far, and checkpoints."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from wayside.errors import InputError
from wayside.folders import write_whole
from wayside.learning.learner import Learner, nest, part_of
from wayside.learning.seeds import Trial
from wayside.learning.settings import Training
from wayside.policies.learned.folder import Trained, network_of, tensors_of
from wayside.policies.running import simulate
from wayside.progress import progress, stderr
from wayside.sim.observation import Policy

_FORMAT = 1
_SAVING_SHARE = 0.05  # of the time, at most, once checkpoints are large


@dataclass(frozen=True)
class Point:
    """A point on the learning curve."""

    decisions: int
    cost: float
    miss_rate: float


@dataclass
class History:
    rounds: int = 0
    learning_s: float = 0.0
    curve: list[Point] = field(default_factory=list)

    @property
    def best(self) -> Point:
        return min(self.curve, key=lambda point: point.cost)


def measure(make: Callable[[], Policy], trials: Sequence[Trial]) -> dict[str, list[float]]:
    """Each metric's value in each trial."""
    runs = [simulate(stage, make(), seed).metrics for stage, seed in trials]
    return {name: [run[name] for run in runs] for name in runs[0]}


@dataclass(frozen=True)
class Checkpoint:
    """One file, replaced whole. It belongs to the training that `terms` describe."""

    file: Path
    terms: Mapping[str, str]

    def save(self, learner: Learner, history: History, best: Trained) -> None:
        arrays = nest(learner=learner.state(), best=tensors_of(best.network))
        notes = {"format": _FORMAT, "terms": self.terms, "history": asdict(history)}
        write_whole(self.file, safetensors.numpy.save(arrays, {"notes": json.dumps(notes)}))

    def resume(self, learner: Learner, *, or_discard: bool) -> tuple[History, Trained] | None:
        """Bring `learner` to where the file left off, if there is one."""
        if not self.file.exists():
            return None
        try:
            notes = self._notes()
        except InputError:
            if not or_discard:
                raise
            self.file.unlink()
            return None
        arrays, saved = safetensors.numpy.load_file(self.file), notes["history"]
        learner.restore(part_of(arrays, "learner"))
        history = History(**saved | {"curve": [Point(**point) for point in saved["curve"]]})
        return history, Trained(network_of(part_of(arrays, "best")), learner.trained().members)

    def _notes(self) -> Any:
        mend = "choose another --out, or pass --overwrite to start afresh"
        try:
            with safetensors.safe_open(self.file, "numpy") as opened:
                notes = json.loads(opened.metadata()["notes"])
        except safetensors.SafetensorError as error:
            raise InputError(f"{self.file} is damaged ({error}): {mend}.") from None
        if notes["format"] != _FORMAT:
            raise InputError(f"{self.file} is from another version of Wayside: {mend}.")
        if changed := [key for key, value in self.terms.items() if notes["terms"][key] != value]:
            raise InputError(
                f"{self.file.parent} holds an unfinished training that differs in its "
                f"{' and '.join(changed)}. Repeat its command to resume it, {mend}."
            )
        return notes


def fit(
    learner: Learner,
    training: Training,
    validation: Sequence[Trial],
    checkpoint: Checkpoint,
    *,
    overwrite: bool = False,
) -> tuple[History, Trained]:
    """Train to the end, from the checkpoint if there is one. Gives the best-validated policy."""
    if resumed := checkpoint.resume(learner, or_discard=overwrite):
        history, best = resumed
        stderr.print(f"Resuming after round {history.rounds} of {learner.rounds}.")
    else:
        best = learner.trained()
        history = History(curve=[_validate(learner, best, validation)])
    due = set(np.linspace(learner.rounds, 0, training.validations, endpoint=False).astype(int))
    save_at = time.monotonic() + training.checkpoint_s
    with progress("Training", learner.rounds) as advance:
        advance(history.rounds)
        while history.rounds < learner.rounds:
            started = time.perf_counter()
            learner.advance()
            history.rounds += 1
            history.learning_s += time.perf_counter() - started
            if history.rounds in due:
                trained = learner.trained()
                history.curve.append(point := _validate(learner, trained, validation))
                best = trained if point is history.best else best
                stderr.print(f"{point.decisions:>11,} decisions: validation cost {point.cost:.4f}")
            if (now := time.monotonic()) >= save_at:
                checkpoint.save(learner, history, best)
                pause_s = (time.monotonic() - now) / _SAVING_SHARE if training.checkpoint_s else 0
                save_at = now + max(training.checkpoint_s, pause_s)
            advance(1)
    return history, best


def _validate(learner: Learner, trained: Trained, trials: Sequence[Trial]) -> Point:
    metrics = measure(trained.policy, trials)
    cost, miss_rate = (float(np.mean(metrics[name])) for name in ("cost", "miss_rate"))
    return Point(learner.decisions, cost, miss_rate)
