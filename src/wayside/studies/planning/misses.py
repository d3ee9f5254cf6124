"""A quick model of where tasks miss, fitted to the search's own runs. It only proposes layouts."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import KDTree

from wayside.arrays import Flags, Floats, Ints
from wayside.errors import InputError
from wayside.studies.planning.candidates import by_cell

MAX_PAIRS = 20_000_000
"""Spots × the most candidates in range of one. The model holds about 130 bytes for each."""
_SPOTS_PER_RANGE = 12
_POOLED_SPOTS = 9
_PRIOR = np.array([0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0])
"""Before any run, a task out of range misses as it did with no RSUs, and one in range never."""
_PRIOR_TASKS = 20.0
_TIE_BREAK = np.array([4e-4, 0.0, 0.0, 2e-4, 0.0, 0.0, 0.0])
"""Where misses do not decide, in range is better than out of it, and nearer than further."""
_SLOPES = np.array([1, 1, 1, 2, 3])
"""The derivative of load × term by the load, over the term."""


@dataclass(frozen=True)
class Sighting:
    """Where each task of some runs was released, and whether it missed."""

    points: Floats
    missed: Floats


class Demand:
    """Spots where tasks are released, and for each, a row of the nearest candidates, in order."""

    def __init__(self, bare: Sighting, candidates: Floats, range_m: float) -> None:
        cell, self.spots = by_cell(bare.points, range_m / _SPOTS_PER_RANGE)
        self.tree = KDTree(self.spots)
        tasks, misses = np.bincount(cell), np.bincount(cell, bare.missed)
        self.share = tasks / tasks.sum()
        near = _nearest(self.tree, self.spots, min(_POOLED_SPOTS, len(tasks)))[1]
        pooled_misses = misses[near].sum(axis=1) + _PRIOR_TASKS * bare.missed.mean()
        self.bare_miss_rate = pooled_misses / (tasks[near].sum(axis=1) + _PRIOR_TASKS)

        offered = KDTree(candidates)
        most = np.max(offered.query_ball_point(self.spots, range_m, return_length=True))
        if len(self.spots) * most > MAX_PAIRS:
            raise InputError(
                f"plan.candidates: {len(self.spots):,} spots with traffic × up to {most:,} "
                f"candidates in range of one are over the limit of {MAX_PAIRS:,}. Plan a district "
                "at a time, or offer fewer sites."
            )
        distance_m, site = _nearest(offered, self.spots, max(int(most), 1))
        self.in_range = distance_m <= range_m
        self.site = site
        self.distance = np.minimum(distance_m / range_m, 1)
        """In ranges."""
        self.crowd = self._nearer_shares()
        """The share of tasks that are as near to that candidate as the spot is, or nearer."""
        self.usual_load = max(float(self.share @ self.crowd.max(axis=1)), 1e-9)

    def serve(self, chosen: Flags) -> tuple[Flags, Ints, Floats]:
        """For each spot, whether a chosen candidate is in range, the nearest, and its distance."""
        usable = chosen[self.site] & self.in_range
        nearest = np.arange(len(usable)), usable.argmax(axis=1)
        return usable[nearest], self.site[nearest], self.distance[nearest]

    def loads(self, chosen: Flags) -> Floats:
        """The share of tasks that each candidate would serve."""
        covered, site, _ = self.serve(chosen)
        return np.bincount(site, self.share * covered, len(chosen)).astype(float)

    def _nearer_shares(self) -> Floats:
        order = np.lexsort([self.distance.ravel(), self.site.ravel()])
        site, share = self.site.ravel()[order], (self.share[:, None] * self.in_range).ravel()[order]
        total, crowd = share.cumsum(), np.empty(len(order))
        crowd[order] = total - (total - share)[site.searchsorted(site)]
        return crowd.reshape(self.site.shape) * self.in_range


class MissModel:
    """A task's chance of a miss. In range, it rises with the distance to the RSU and with that
    RSU's load. Out of range, it follows the chance at that spot with no RSUs at all."""

    def __init__(self, demand: Demand) -> None:
        self._demand, self._weights = demand, _PRIOR
        self._gram, self._moment = _PRIOR_TASKS * np.eye(len(_PRIOR)), _PRIOR_TASKS * _PRIOR

    def learn(self, chosen: Flags, seen: Sighting, weight: float) -> None:
        """Refit by least squares with no negative term, counting each new task `weight` times."""
        spot = self._demand.tree.query(seen.points)[1]
        features = self._features(chosen)[:, spot]
        self._gram += weight * features @ features.T
        self._moment += weight * features @ seen.missed
        root = np.linalg.cholesky(self._gram)
        self._weights = nnls(root.T, np.linalg.solve(root, self._moment))[0]

    def miss_rate(self, chosen: Flags) -> float:
        """What to expect with RSUs at the `chosen` candidates."""
        return float((self._weights + _TIE_BREAK) @ self._features(chosen) @ self._demand.share)

    def gap_rate(self, chosen: Flags) -> float:
        """The part of that which falls out of their range."""
        return float(self._weights[:2] @ self._features(chosen)[:2] @ self._demand.share)

    def savings(self) -> Floats:
        """The share of all tasks that each candidate would save from a miss at each spot.

        To make that independent of the other sites, the load that a spot adds to is taken to be
        its `crowd`. It is charged what it adds there to the misses of all.
        """
        demand, (floor, scale, *inside) = self._demand, self._weights
        terms = _in_range(demand.distance, demand.crowd / demand.usual_load)
        served = np.tensordot(inside * _SLOPES, terms, 1)
        saved = np.maximum((floor + scale * demand.bare_miss_rate)[:, None] - served, 0)
        saved += _TIE_BREAK[0] - _TIE_BREAK[3] * demand.distance**2
        return np.asarray(saved * demand.share[:, None] * demand.in_range)

    def _features(self, chosen: Flags) -> Floats:
        demand = self._demand
        covered, site, distance = demand.serve(chosen)
        load = np.bincount(site, demand.share * covered)[site] / demand.usual_load
        outside = np.array([~covered, demand.bare_miss_rate * ~covered])
        return np.concatenate([outside, _in_range(distance, load) * covered])


def _in_range(distance: Floats, load: Floats) -> Floats:
    square = distance * distance
    return np.array([np.ones_like(load), square, square * square * square, load, load * load])


def _nearest(tree: KDTree, points: Floats, count: int) -> tuple[Floats, Ints]:
    distance_m, index = tree.query(points, count)
    return np.reshape(distance_m, (-1, count)), np.reshape(index, (-1, count))
