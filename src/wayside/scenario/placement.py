"""Choosing RSU positions that cover the most vehicle-time, and share it out."""

import heapq
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from wayside.errors import InputError
from wayside.scenario.traces.trace import Floats, Trace

MAX_SITES = 100_000
_GOLDEN = (5**0.5 - 1) / 2
_CELLS_PER_RANGE = 10
_ROUNDS = 30


@dataclass(frozen=True)
class _Demand:
    """Spots on the roads, each with the vehicle-time spent around it."""

    spots: Floats
    weight: Floats
    tree: KDTree

    def within(self, centre: Floats, range_m: float) -> NDArray[np.int64]:
        return np.array(self.tree.query_ball_point(centre, range_m), dtype=np.int64)


def traffic_points(trace: Trace, start_s: float, end_s: float, count: int) -> Floats:
    """`count` rows of x and y, spread evenly over the vehicle-time of a span."""
    enter_s, leave_s = np.maximum(trace.enter_s, start_s), np.minimum(trace.leave_s, end_s)
    present = np.flatnonzero(enter_s <= leave_s)
    if not len(present):
        raise InputError(
            f"No vehicle is in the trace from {start_s:g} s to {end_s:g} s; it runs from 0 to "
            f"{trace.duration_s:g} s. Change start_s or duration_s."
        )
    stay_s = (leave_s - enter_s)[present]
    total_s = np.cumsum(stay_s + 1e-9)
    index = np.arange(count)
    at_s = (index + (index * _GOLDEN) % 1) / count * total_s[-1]  # uneven, to miss any beat
    chosen = np.minimum(np.searchsorted(total_s, at_s), len(present) - 1)
    stints = present[chosen]
    time_s = np.maximum(leave_s[stints] - (total_s[chosen] - at_s), enter_s[stints])
    return np.column_stack(trace.locate(stints, time_s))


def choose_positions(
    trace: Trace, count: int, range_m: float, start_s: float, end_s: float
) -> Floats:
    """`count` rows of x and y."""
    if count == 0:
        return np.empty((0, 2))
    points = traffic_points(trace, start_s, end_s, max(20_000, 40 * count))
    demand = _gather(points, range_m / _CELLS_PER_RANGE, 4 * count)
    return demand.spots[_cover(demand, count, range_m)]


def _gather(points: Floats, cell_m: float, at_least: int) -> _Demand:
    while True:
        cells = (points - points.min(axis=0)) // cell_m
        _, first, weight = np.unique(cells @ [1, 1j], return_index=True, return_counts=True)
        if len(first) >= at_least or cell_m < 1:
            return _Demand(points[first], weight.astype(float), KDTree(points[first]))
        cell_m /= 2


def _cover(demand: _Demand, count: int, range_m: float) -> list[int]:
    left = demand.weight.copy()
    queue = [(-np.inf, spot) for spot in range(len(left))]
    chosen: list[int] = []
    while len(chosen) < count:
        _, spot = heapq.heappop(queue)
        near = demand.within(demand.spots[spot], range_m)
        gain = left[near].sum()
        if not queue or -gain <= queue[0][0]:
            chosen.append(spot)
            left[near] *= 0.01
        heapq.heappush(queue, (-gain, spot))
    return chosen
