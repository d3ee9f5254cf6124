"""Which runs train, which validate and which test. No seed does two of those jobs."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from wayside.scenario.stage import Stage

TEST_SEEDS = range(1000)
"""Those of `compare`."""
VALIDATION_SEEDS = range(1000, 2000)
TRAINING_SEEDS = range(2000, 2**31)

_MOST_TRIALS = 20
_WINDOW_DRAWS = 20


class Trial(NamedTuple):
    stage: Stage
    seed: int


def training_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(TRAINING_SEEDS.start, TRAINING_SEEDS.stop))


def window(stage: Stage, seconds: float | None, rng: np.random.Generator) -> Stage:
    """A stretch of the run with traffic in it, drawn at random, with the same RSU sites.

    A run that is no longer than `seconds`, or whose tasks come from a table, stays whole.
    """
    if seconds is None or seconds >= stage.duration_s or stage.task_table is not None:
        return stage
    for _ in range(_WINDOW_DRAWS):
        start_s = stage.scenario.start_s + rng.uniform(0, stage.duration_s - seconds)
        span = {"start_s": start_s, "duration_s": seconds, "warmup_s": 0.0}
        scenario = stage.scenario.model_copy(update=span)
        part = dataclasses.replace(stage, scenario=scenario, duration_s=seconds)
        if part.mean_vehicles >= stage.mean_vehicles / 2:
            return part
    return stage


def trials(stage: Stage, seeds: range, tasks: int, at_least: int = 1) -> list[Trial]:
    """The runs, on the first of `seeds`, that hold about so many tasks in all."""
    if stage.task_table is not None:
        return [Trial(stage, seed) for seed in seeds[:at_least]]
    rate_hz = stage.scenario.workload.rate_hz
    needed_s = tasks / max(stage.mean_vehicles * rate_hz, 1e-9)
    count = max(at_least, min(math.ceil(needed_s / stage.duration_s), _MOST_TRIALS))
    seconds = max(needed_s / at_least, 2 / rate_hz)
    return [
        Trial(window(stage, seconds, np.random.default_rng(seed)), seed) for seed in seeds[:count]
    ]
