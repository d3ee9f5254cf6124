"""Dividing a run's time between the search and the confirmation."""

from dataclasses import dataclass, replace

import numpy as np

from wayside.arrays import Floats
from wayside.scenario.stage import Stage

SETTLING_S = 30.0
"""Simulated before a window, so that caches fill and UAVs take off."""
_SHORTEST_SLICE_S = 2.0
_FEWEST_SLICES = 3
_MOST_REPEATS = 3
"""Of a whole window. More seeds add tasks, but no traffic."""
_STEPS = 4096


@dataclass(frozen=True)
class Piece:
    """One run: tasks count from `from_s` to `until_s` into the trace, after a lead-in."""

    from_s: float
    until_s: float
    lead_s: float
    seed: int

    def of(self, stage: Stage) -> Stage:
        duration_s = self.lead_s + self.until_s - self.from_s
        times = {"start_s": self.from_s - self.lead_s, "duration_s": duration_s}
        scenario = stage.scenario.model_copy(update=times | {"warmup_s": self.lead_s})
        return replace(stage, scenario=scenario, duration_s=duration_s)


Window = tuple[Piece, ...]


class Timeline:
    """How many tasks a run is expected to have released by each time."""

    def __init__(self, stage: Stage) -> None:
        self._scenario = scenario = stage.scenario
        end_s = min(scenario.start_s + stage.duration_s, stage.trace.duration_s)
        self._time_s = np.linspace(scenario.start_s + scenario.warmup_s, end_s, _STEPS)
        if (table := stage.task_table) is not None:
            release_s = table.release_s[np.unique(table.task, return_index=True)[1]]
            self._tasks = release_s.searchsorted(self._time_s).astype(float)
        else:
            entered, left = (
                _ramp(self._time_s, s) for s in (stage.trace.enter_s, stage.trace.leave_s)
            )
            self._tasks = np.maximum.accumulate(scenario.workload.rate_hz * (entered - left))
        self._tasks -= self._tasks[0]
        self.tasks = float(self._tasks[-1])

    def time_s(self, share: float) -> float:
        """When this share of the tasks has been released."""
        step = int(self._tasks.searchsorted(share * self.tasks))
        return float(self._time_s[min(step, _STEPS - 1)])

    def piece(self, first: float, last: float, lead_s: float, seed: int) -> Piece:
        """The run between two shares of the tasks. No lead-in starts before the scenario does."""
        from_s, scenario = self.time_s(first), self._scenario
        lead_s = min(max(lead_s, scenario.warmup_s), from_s - scenario.start_s)
        return Piece(from_s, self.time_s(last), lead_s, seed)

    def sample(self, share: float, tasks: float, slices: int, lead_s: float, seed: int) -> Window:
        """About `tasks` tasks from the first `share` of the run, in up to `slices` slices.

        They are evenly spread and have a seed each. Where they would save little, each is the
        whole window.
        """
        whole = self.piece(0, share, lead_s, seed)
        span_s, workload = whole.until_s - whole.from_s, self._scenario.workload
        periodic = workload.arrivals == "periodic" and not workload.tasks
        shortest_s = max(_SHORTEST_SLICE_S, periodic * 3 / workload.rate_hz)
        wanted = tasks / (share * self.tasks)
        slices = min(slices, max(int(wanted * span_s / shortest_s), _FEWEST_SLICES))
        part = max(wanted / slices, shortest_s / span_s)
        if slices * (part + max(lead_s, self._scenario.warmup_s) / span_s) > 0.7:
            repeats = np.clip(round(wanted), 1, _MOST_REPEATS)
            return tuple(replace(whole, seed=seed + i) for i in range(repeats))
        middles = (np.arange(slices) + 0.5) / slices
        return tuple(
            self.piece(share * (middle - part / 2), share * (middle + part / 2), lead_s, seed + i)
            for i, middle in enumerate(middles)
        )


def _ramp(time_s: Floats, edges_s: Floats) -> Floats:
    """For each time, the sum of how long ago the edges before it were."""
    edges_s = np.sort(edges_s)
    passed = edges_s.searchsorted(time_s)
    return np.asarray(passed * time_s - np.append(0, edges_s.cumsum())[passed])
