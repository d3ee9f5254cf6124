"""Training from start to finish: rounds, validation, and the best policy so far."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from wayside.learning.checkpoint import Checkpoint
from wayside.learning.history import History, Point
from wayside.learning.learner import Learner
from wayside.learning.seeds import Trial
from wayside.learning.settings import Training
from wayside.policies.running import simulate
from wayside.policies.trained.folder import Trained
from wayside.progress import progress, stderr
from wayside.sim.observation import Policy

_SAVING_SHARE = 0.05  # of the time, at most, once checkpoints are large


def measure(make: Callable[[], Policy], trials: Sequence[Trial]) -> dict[str, list[float]]:
    """Each metric's value in each trial."""
    runs = [simulate(stage, make(), seed).metrics for stage, seed in trials]
    return {name: [run[name] for run in runs] for name in runs[0]}


def fit(
    learner: Learner,
    training: Training,
    validation: Sequence[Trial],
    checkpoint: Checkpoint | None = None,
    *,
    overwrite: bool = False,
) -> tuple[History, Trained]:
    """Train to the end, from the checkpoint if there is one. Gives the best-validated policy."""
    due = set(np.linspace(learner.rounds, 0, training.validations, endpoint=False).astype(int))
    with progress("Training", learner.rounds) as advance:
        if checkpoint and (resumed := checkpoint.resume(learner, or_discard=overwrite)):
            history, best = resumed
            stderr.print(f"Resuming after round {history.rounds} of {learner.rounds}.")
            advance(history.rounds)
        else:
            best = learner.trained()
            history = History(curve=[_validate(learner, best, validation)])
        save_at = time.monotonic() + training.checkpoint_s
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
            if checkpoint and (now := time.monotonic()) >= save_at:
                checkpoint.save(learner, history, best)
                pause_s = (time.monotonic() - now) / _SAVING_SHARE if training.checkpoint_s else 0
                save_at = now + max(training.checkpoint_s, pause_s)
            advance(1)
    return history, best


def _validate(learner: Learner, trained: Trained, trials: Sequence[Trial]) -> Point:
    metrics = measure(trained.policy, trials)
    cost, miss_rate = (float(np.mean(metrics[name])) for name in ("cost", "miss_rate"))
    return Point(learner.decisions, cost, miss_rate)
