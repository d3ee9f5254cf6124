"""A run of the engine as a series of moves and rewards, which environments and trainers share.

A move is rewarded at once with minus the forecast cost that it adds. When its task ends, the
forecast's error is settled. So an episode's rewards add up to exactly minus its tasks' costs.
"""

from typing import NamedTuple, Self

import numpy as np

from wayside.arrays import Singles
from wayside.errors import InputError
from wayside.learning.seeds import training_seed, window
from wayside.policies.trained.walk import Walk
from wayside.scenario.stage import Stage
from wayside.scenario.workload import content_count
from wayside.sim.building import MAX_CACHE_ENTRIES, cache_sizes_bytes
from wayside.sim.simulation import Simulation

SAME_TASK, NEXT_TASK, NEXT_SLOT, END = range(4)
"""What follows a move."""

MAX_STINTS_AT_ONCE = 10_000_000
_DRAWS = 100


def check_copies(stage: Stage, copies: int, key: str) -> None:
    """Refuse more runs side by side than fit in memory."""
    caches = cache_sizes_bytes(stage)
    pairs = len(caches) * content_count(stage) if caches.any() else 0
    for rows, what, limit in (
        (len(stage.enter_s), "stints of vehicles", MAX_STINTS_AT_ONCE),
        (pairs, "pairs of a content and a cache", MAX_CACHE_ENTRIES),
    ):
        if copies > 1 and copies * rows > limit:
            raise InputError(
                f"{key}: {copies} episodes with {rows:,} {what} each are past the limit of "
                f"{limit:,} in all. Lower it to {max(limit // rows, 1)}."
            )


class Settlement(NamedTuple):
    """A task that has ended."""

    vehicle: int
    last_move: int  # the number of its last fragment in the run
    cost: float
    forecast: float


class Slots:
    """A run, slot by slot. `walk` decides the fragments of the slot in hand."""

    def __init__(self, stage: Stage, seed: int) -> None:
        self.stage, self.walk = stage, Walk()
        self._simulation = Simulation(stage, seed)
        self._simulation.take_outcomes()
        self._open: dict[int, tuple[int, float]] = {}
        self.moves = 0
        """Fragments in the slots before the one in hand."""
        self._next_slot()

    @classmethod
    def drawn(cls, stage: Stage, seconds: float | None, rng: np.random.Generator) -> Self:
        """A run that has tasks, on a training seed."""
        for _ in range(_DRAWS):
            run = cls(window(stage, seconds, rng), training_seed(rng))
            if not run.over:
                return run
        raise InputError("episodes have no tasks. Lengthen them, or raise workload.rate_hz.")

    def close_slot(self) -> list[Settlement]:
        """Carry out the slot's moves, run on to the next slot, and give the tasks that ended."""
        draft, tasks = self.walk.draft, len(self.vehicles)
        forecasts = draft.standings["cost"][:tasks] + draft.outlook.entropy_cost / tasks
        for serial, end, forecast in zip(self._serials, self.ends, forecasts.tolist(), strict=True):
            self._open[serial] = self.moves + end - 1, forecast
        self.moves += self.ends[-1]
        self._simulation.act(self.walk.decision())
        self._next_slot()
        ended = []
        for serial, vehicle, cost in np.asarray(self._simulation.take_outcomes()).tolist():
            last_move, forecast = self._open.pop(serial)
            ended.append(Settlement(vehicle, last_move, cost, forecast))
        return ended

    def _next_slot(self) -> None:
        seen = self._simulation.next_slot()
        self.over = seen is None
        if seen is not None:
            self.walk.begin(seen)
            tasks = seen.tasks[: seen.slot.tasks]
            self.now_s: float = seen.slot.now_s
            self.vehicles: list[int] = tasks["vehicle"].tolist()
            self.ends: list[int] = (tasks["first"] + tasks["count"]).tolist()
            """For each task, the row after its last fragment's."""
            self._serials: list[int] = tasks["serial"].tolist()


class Episode(Slots):
    """A run in which the fragments come one at a time."""

    _task = _row = 0

    @property
    def vehicle(self) -> int:
        """Whose fragment is next."""
        return self.vehicles[self._task]

    def observe(self, out: Singles) -> None:
        """Describe the next fragment, or fill `out` with zeros after the last."""
        if self.over:
            out[:] = 0
        else:
            self.walk.describe(self._row, out)

    def step(self, move: int, out: Singles) -> tuple[float, int, list[Settlement]]:
        """Make a move and `observe`. Gives its reward, what follows, and the tasks that ended."""
        row = self._row
        if row + 1 < self.ends[-1]:
            last = row + 1 == self.ends[self._task]
            reward = -self.walk.choose(row, move, out)
            self._row, self._task = row + 1, self._task + last
            return reward, NEXT_TASK if last else SAME_TASK, []
        reward = -self.walk.choose(row, move)
        ended, self._row, self._task = self.close_slot(), 0, 0
        self.observe(out)
        return reward, END if self.over else NEXT_SLOT, ended
