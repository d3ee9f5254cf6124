"""A job's vehicles on a scenario's trace.

Each is one vehicle of the trace. It is where the trace puts it, and repeats its trip before and
after, so the fleet stays on the road however long the job runs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wayside.arrays import Floats, Ints
from wayside.errors import InputError
from wayside.scenario.stage import Stage
from wayside.scenario.traces.trace import TICK_S, Trace


class Drives(NamedTuple):
    """The stints that some vehicles are on at one moment."""

    trace: Trace
    stint: Ints
    """-1 for a vehicle that is absent."""
    trace_s: Floats
    """That moment on the trace's clock."""

    def after(self, rows: Ints, elapsed_s: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """The x and y of `rows` some time later, and whether each is still on the road.

        The end of the trace is no departure: vehicles that are there then hold their positions.
        """
        stint, time_s = self.stint[rows], self.trace_s[rows] + elapsed_s
        leave_s = self.trace.leave_s[stint] + TICK_S
        present = (stint >= 0) & ((time_s <= leave_s) | (leave_s >= self.trace.duration_s))
        return *self.trace.locate(np.maximum(stint, 0), time_s), present


class Trips:
    """`vehicles` are ids in the trace, or how many to pick from it."""

    def __init__(self, stage: Stage, vehicles: int | Sequence[str], seed: int) -> None:
        self._trace = trace = stage.trace
        rng = np.random.default_rng(seed)
        if isinstance(vehicles, Sequence):
            self._vehicle = _find(trace, vehicles)
        else:
            self._vehicle = _pick(stage, vehicles, rng)
        first_s, last_s = np.full(len(trace.vehicle_ids), np.inf), np.zeros(len(trace.vehicle_ids))
        np.minimum.at(first_s, trace.stint_vehicle, trace.enter_s)
        np.maximum.at(last_s, trace.stint_vehicle, trace.leave_s)
        self._first_s = first_s[self._vehicle]
        self.trip_s = np.maximum(last_s[self._vehicle] - self._first_s, TICK_S)

        lead_s = rng.random(len(self)) * self.trip_s  # sets apart those that share a trip
        lead_s[np.unique(self._vehicle, return_index=True)[1]] = 0
        self._start_s = stage.scenario.start_s + lead_s - self._first_s

        onboard = stage.scenario.vehicles
        self.cpu_hz = 1e9 * rng.uniform(*onboard.cpu_ghz, len(self))
        self.compute_power_w = rng.uniform(*onboard.compute_power_w, len(self))
        self.tx_power_w = rng.uniform(*onboard.tx_power_w, len(self))

    def __len__(self) -> int:
        return len(self._vehicle)

    def drives(self, vehicles: Ints, time_s: float | Floats) -> Drives:
        """What `vehicles` are doing at `time_s` on the job's clock."""
        into_trip_s = (self._start_s[vehicles] + time_s) % self.trip_s[vehicles]
        trace_s = self._first_s[vehicles] + into_trip_s
        return Drives(self._trace, self._trace.stints_at(self._vehicle[vehicles], trace_s), trace_s)


def _find(trace: Trace, ids: Sequence[str]) -> Ints:
    index = {name: number for number, name in enumerate(trace.vehicle_ids)}
    for name in ids:
        if name not in index:
            raise InputError(
                f"scenario: its trace has no vehicle {name!r}. "
                f"Its ids look like {trace.vehicle_ids[0]!r}."
            )
    return np.array([index[name] for name in ids], np.int64)


def _pick(stage: Stage, count: int, rng: np.random.Generator) -> Ints:
    """Vehicles drawn by their time on the road, each used once before any is used again."""
    stays_s = stage.leave_s.clip(0, stage.duration_s) - stage.enter_s.clip(0, stage.duration_s)
    on_road_s = np.bincount(stage.trace.stint_vehicle, stays_s)
    if not on_road_s.any():
        raise InputError("scenario: no vehicle is on the road from start_s for duration_s")
    distinct = min(count, int(np.count_nonzero(on_road_s)))
    picked = rng.choice(len(on_road_s), distinct, replace=False, p=on_road_s / on_road_s.sum())
    return np.resize(picked, count)
