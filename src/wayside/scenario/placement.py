"""Choosing RSU positions that cover the most vehicle-time, and share it out.

Two layouts are tried: a greedy cover, which is strong when sites are scarce, and parts of equal
load, which is strong when they are plenty. Both are polished by local moves and the better is kept.
"""

import heapq
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.scenario.traces.trace import Trace

_GOLDEN = (5**0.5 - 1) / 2
_CELLS_PER_RANGE = 10
_DISTANCE_PRICE = 0.03
"""A vehicle at the edge of range counts this much less than one at the site."""
_CROWDING_PRICE = 0.02
"""The share of coverage that is worth giving up for one unit of the loads' relative variance."""
_MOVES = 2_000
_MOST_ROUNDS = 18
_NEIGHBOURS = 13
_OPTIONS = 24


@dataclass(frozen=True)
class _Demand:
    """Spots on the roads, each with the share of vehicle-time spent around it."""

    spots: Floats
    weight: Floats
    tree: KDTree
    range_m: float

    def within(self, centre: Floats, radius_m: float) -> NDArray[np.int64]:
        return np.array(self.tree.query_ball_point(centre, radius_m), dtype=np.int64)

    def serve(self, sites: Floats) -> tuple[Floats, NDArray[np.intp], Floats]:
        """Each spot's distance to its site, that site (`len(sites)` for none), and the loads."""
        nearest = KDTree(sites).query(self.spots, distance_upper_bound=self.range_m)
        distance_m, owner = map(np.asarray, nearest)
        load = np.bincount(owner, self.weight, len(sites) + 1)[:-1]
        return distance_m, owner, load.astype(np.float64)

    def worth(self, distance_m: Floats) -> Floats:
        """What a vehicle counts for at this distance from its site."""
        share = distance_m / self.range_m
        return np.where(share <= 1, 1 - _DISTANCE_PRICE * share**2, 0)

    def score(self, sites: Floats) -> float:
        distance_m, _, load = self.serve(sites)
        return float(self.worth(distance_m) @ self.weight - _crowding(load, len(sites)))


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
    """`count` rows of x and y, each a place where vehicles drive."""
    if count == 0:
        return np.empty((0, 2))
    points = traffic_points(trace, start_s, end_s, max(20_000, 30 * count))
    coarse = _gather(points, range_m, at_least=1)
    demand = _gather(points, range_m, at_least=max(1_000, 15 * count))
    starts = (
        _add_sites(demand, _cover(coarse, count), count),
        _equal_parts(demand, np.arange(len(demand.spots)), count),
    )
    rounds = min(_MOST_ROUNDS, _MOVES // count)
    if rounds < 2:  # too many sites to polish both starts
        return _polish(demand, max(starts, key=demand.score), 1)
    return max((_polish(demand, sites, rounds) for sites in starts), key=demand.score)


def _gather(points: Floats, range_m: float, at_least: int) -> _Demand:
    """Merge points by grid cell, in cells small enough to leave `at_least` spots if possible."""
    cell_m = range_m / _CELLS_PER_RANGE
    while True:
        cells = np.floor((points - points.min(axis=0)) / cell_m)
        _, first, weight = np.unique(cells @ [1, 1j], return_index=True, return_counts=True)
        if len(first) >= at_least or cell_m < 1:
            return _Demand(points[first], weight / len(points), KDTree(points[first]), range_m)
        cell_m /= 1.5


def _cover(demand: _Demand, count: int) -> Floats:
    """Up to `count` sites, each covering the most that is still uncovered (lazy greedy)."""
    candidates = demand.spots[:: len(demand.spots) // max(3_000, 6 * count) + 1]
    left = demand.weight.copy()
    queue = [(-np.inf, index) for index in range(len(candidates))]
    chosen: list[int] = []
    while queue and len(chosen) < count:
        _, index = heapq.heappop(queue)
        near = demand.within(candidates[index], demand.range_m)
        gain = float(left[near].sum())
        if queue and -gain > queue[0][0] and gain > 0:
            heapq.heappush(queue, (-gain, index))
        elif gain > 0:
            chosen.append(index)
            left[near] = 0
    return candidates[chosen]


def _add_sites(demand: _Demand, sites: Floats, count: int) -> Floats:
    """Make up `count` sites, by dividing the areas of the busiest among several."""
    owner = KDTree(sites).query(demand.spots)[1]
    load = np.bincount(owner, demand.weight, len(sites))
    queue = sorted((-share, site, 1) for site, share in enumerate(load))
    for _ in range(count - len(sites)):
        _, site, parts = queue[0]
        heapq.heapreplace(queue, (-load[site] / (parts + 1), site, parts + 1))
    return np.concatenate(
        [
            _equal_parts(demand, np.flatnonzero(owner == site), parts)
            if parts > 1
            else sites[[site]]
            for _, site, parts in queue
        ]
    )


def _equal_parts(demand: _Demand, members: NDArray[np.int64], count: int) -> Floats:
    """A site in the middle of each of `count` parts of equal load, cut across the longer side."""
    spots, weight = demand.spots[members], demand.weight[members]
    if count == 1 or len(members) == 1:
        middle = weight @ spots / weight.sum()
        return np.tile(spots[((spots - middle) ** 2).sum(axis=1).argmin()], (count, 1))
    order = np.argsort(spots[:, np.ptp(spots, axis=0).argmax()], kind="stable")
    half = count // 2
    cut = np.abs(np.cumsum(weight[order])[:-1] - weight.sum() * half / count).argmin() + 1
    before, after = np.split(members[order], [cut])
    return np.concatenate(
        [_equal_parts(demand, before, half), _equal_parts(demand, after, count - half)]
    )


def _polish(demand: _Demand, sites: Floats, rounds: int) -> Floats:
    """Move one site at a time to the best spot near it, while that raises the score."""
    for turn in range(rounds):
        moved = sites.copy()
        distance_m, owner, load = demand.serve(sites)
        radius_m = np.zeros(len(sites) + 1)
        np.maximum.at(radius_m, owner, distance_m)
        neighbours = KDTree(sites).query(sites, min(len(sites), _NEIGHBOURS))[1]
        for site, near in enumerate(np.reshape(neighbours, (len(sites), -1))):
            _move(demand, moved, load, site, near[near != site], radius_m[site], turn)
        if demand.score(moved) > demand.score(sites):
            sites = moved
    return sites


def _move(
    demand: _Demand,
    sites: Floats,
    load: Floats,
    site: int,
    others: NDArray[np.int64],
    radius_m: float,
    turn: int,
) -> None:
    """Update `sites` and `load` with the best of some moves. Turns try long and short ones."""
    step_m = radius_m / (1, 3, 8)[(turn + 1) % 3]
    near = demand.within(sites[site], min(demand.range_m, 2 * radius_m) + step_m)
    spots, weight = demand.spots[near], demand.weight[near]
    options = spots[cdist(sites[[site]], spots)[0] <= step_m]
    stride = len(options) // _OPTIONS + 1
    options = np.concatenate([sites[[site]], options[turn % stride :: stride]])

    to_others_m = cdist(sites[others], spots)
    rival_m = to_others_m.min(axis=0, initial=np.inf)
    rival_weight = ((to_others_m == rival_m) & (rival_m <= demand.range_m)) * weight
    distance_m = cdist(options, spots)
    wins = ((distance_m < rival_m) & (distance_m <= demand.range_m)).astype(float)
    taken = wins @ rival_weight.T
    loads = np.column_stack([wins @ weight, load[others] + taken[0] - taken])
    worth = demand.worth(np.minimum(distance_m, rival_m)) @ weight
    best = (worth - _crowding(loads, len(sites))).argmax()
    sites[site], load[site], load[others] = options[best], loads[best, 0], loads[best, 1:]


def _crowding(load: Floats, count: int) -> Floats:
    """The price of loads along the last axis, which is least when they are equal."""
    return np.asarray(_CROWDING_PRICE * count * (load**2).sum(axis=-1))
