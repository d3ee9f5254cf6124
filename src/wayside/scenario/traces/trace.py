"""A mobility trace in memory, whatever file it came from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wayside.arrays import Floats

TICK_S = 1e-6
"""Times closer than this are the same time: a float holds Unix time no finer."""


@dataclass(frozen=True)
class Trace:
    """Positions over time, in metres on a plane and seconds since the first sample.

    A stint is one unbroken stay of a vehicle, during which it moves straight from sample to sample.
    Between its stints a vehicle is absent. Stint `i` owns samples `offsets[i]:offsets[i + 1]`, in
    rising time, and stints are ordered by the time of their first sample.
    """

    vehicle_ids: tuple[str, ...]
    stint_vehicle: NDArray[np.int32]
    offsets: NDArray[np.int64]
    time_s: NDArray[np.float64]
    x_m: NDArray[np.float64]
    y_m: NDArray[np.float64]
    origin_s: float = 0.0
    """The first sample's time on the file's own clock (Unix time, where that is a date)."""
    crs: str | None = None
    """The projection behind `x_m` and `y_m`, if the file was in degrees."""

    @property
    def enter_s(self) -> NDArray[np.float64]:
        """When each stint begins."""
        return self.time_s[self.offsets[:-1]]

    @property
    def leave_s(self) -> NDArray[np.float64]:
        """When each stint ends."""
        return self.time_s[self.offsets[1:] - 1]

    @property
    def duration_s(self) -> float:
        return float(self.leave_s.max())

    @property
    def samples(self) -> int:
        return len(self.time_s)

    @property
    def stints(self) -> int:
        return len(self.stint_vehicle)

    def most_at_once(self, start_s: float = 0.0, end_s: float = np.inf) -> int:
        """The most vehicles that are present together at some time of a span."""
        present = (self.enter_s <= end_s) & (self.leave_s >= start_s)
        ended = np.sort(self.leave_s[present]).searchsorted(self.enter_s[present])
        return int((np.arange(len(ended)) + 1 - ended).max(initial=0))

    def positions_at(self, time_s: float) -> tuple[NDArray[np.int64], Floats, Floats]:
        """The stints under way at `time_s`, their ends included, and their x and y."""
        present = np.flatnonzero((self.enter_s <= time_s) & (time_s <= self.leave_s))
        return present, *self.locate(present, time_s)

    def locate(self, stints: ArrayLike, time_s: ArrayLike) -> tuple[Floats, Floats]:
        """The x and y of each stint at its time. Before and after a stint, those of its ends."""
        stints, time_s = np.broadcast_arrays(np.asarray(stints, dtype=np.int64), time_s)
        before, after = self.offsets[stints], self.offsets[stints + 1] - 1
        while (after - before > 1).any():
            middle = (before + after) // 2
            passed = self.time_s[middle] <= time_s
            before, after = np.where(passed, middle, before), np.where(passed, after, middle)
        step_s = self.time_s[after] - self.time_s[before]
        share = np.clip((time_s - self.time_s[before]) / np.where(step_s > 0, step_s, 1), 0, 1)
        x_m, y_m = (v[before] + share * (v[after] - v[before]) for v in (self.x_m, self.y_m))
        return x_m, y_m

    def stints_at(self, vehicles: ArrayLike, time_s: ArrayLike) -> NDArray[np.int64]:
        """The stint of each vehicle (an index into `vehicle_ids`) at its time, or -1 if absent."""
        vehicles, time_s = np.broadcast_arrays(vehicles, time_s)
        order = np.argsort(self.stint_vehicle, kind="stable")
        keys = self.stint_vehicle[order] + 1j * self.enter_s[order]  # these sort as pairs do
        stints = order[np.searchsorted(keys, vehicles + 1j * (time_s + TICK_S), "right") - 1]
        present = (
            (self.stint_vehicle[stints] == vehicles)
            & (self.enter_s[stints] - TICK_S <= time_s)
            & (time_s <= self.leave_s[stints] + TICK_S)
        )
        return np.where(present, stints, -1)
