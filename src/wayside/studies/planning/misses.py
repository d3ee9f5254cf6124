"""A quick model of where tasks miss, fitted to the search's own runs. It only proposes layouts."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import KDTree

from wayside.jit import Floats, Ints
from wayside.studies.planning.candidates import by_cell

_SPOTS_PER_RANGE = 12
_POOLED_SPOTS = 9
_PRIOR = np.array([0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0])
"""Before any run, a task out of range misses as it did with no RSUs, and one in range never."""
_PRIOR_TASKS = 20.0
_TIE_BREAK = 2e-4


@dataclass(frozen=True)
class Sighting:
    """Where each task of some runs was released, and whether it missed."""

    points: Floats
    missed: Floats


class Demand:
    """Spots where tasks are released, and for each, a row of the candidates in range of it."""

    def __init__(self, bare: Sighting, candidates: Floats, range_m: float) -> None:
        cell, self.spots = by_cell(bare.points, range_m / _SPOTS_PER_RANGE)
        self.range_m, self.tree = range_m, KDTree(self.spots)
        tasks, misses = np.bincount(cell), np.bincount(cell, bare.missed)
        self.share = tasks / tasks.sum()
        near = _nearest(self.tree, self.spots, min(_POOLED_SPOTS, len(tasks)))[1]
        pooled_misses = misses[near].sum(axis=1) + _PRIOR_TASKS * bare.missed.mean()
        self.bare_miss_rate = pooled_misses / (tasks[near].sum(axis=1) + _PRIOR_TASKS)

        offered = KDTree(candidates)
        most = np.max(offered.query_ball_point(self.spots, range_m, return_length=True))
        distance_m, site = _nearest(offered, self.spots, max(int(most), 1))
        self.in_range = distance_m <= range_m
        self.site = site
        self.distance = np.minimum(distance_m / range_m, 1)
        """In ranges."""
        self.crowd = self._nearer_shares()
        """The share of tasks that are as near to that candidate as the spot is, or nearer."""
        self.usual_load = max(float(self.share @ self.crowd.max(axis=1)), 1e-9)

    def loads(self, sites: Floats) -> Floats:
        """The share of tasks that each site would serve."""
        owner = KDTree(sites).query(self.spots, distance_upper_bound=self.range_m)[1]
        return np.bincount(owner, self.share, len(sites) + 1)[:-1].astype(float)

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
        self._demand = demand
        self._gram, self._moment = _PRIOR_TASKS * np.eye(len(_PRIOR)), _PRIOR_TASKS * _PRIOR

    def learn(self, sites: Floats, seen: Sighting, weight: float) -> None:
        demand = self._demand
        distance_m, owner = map(np.asarray, KDTree(sites).query(seen.points))
        distance, load = distance_m / demand.range_m, demand.loads(sites)[owner] / demand.usual_load
        bare = demand.bare_miss_rate[demand.tree.query(seen.points)[1]]
        outside = np.array([np.ones_like(bare), bare]) * (distance > 1)
        inside = np.array([np.ones_like(bare), distance**2, distance**6, load, load**2])
        features = np.concatenate([outside, inside * (distance <= 1)])
        self._gram += weight * features @ features.T
        self._moment += weight * features @ seen.missed

    def savings(self) -> Floats:
        """The share of all tasks that each candidate would save from a miss at each spot.

        A site serves the tasks nearest to it, so the load that a spot adds to is its `crowd`. The
        spot is charged what it adds there to the misses of all: the slope of load × chance.
        """
        root, demand = np.linalg.cholesky(self._gram), self._demand
        floor, scale, *inside = nnls(root.T, np.linalg.solve(root, self._moment))[0]
        square, load = demand.distance**2, demand.crowd / demand.usual_load
        terms = (1, square, square**3, 2 * load, 3 * load**2)
        served = sum(weight * term for weight, term in zip(inside, terms, strict=True))
        saved = np.maximum((floor + scale * demand.bare_miss_rate)[:, None] - served, 0)
        saved += _TIE_BREAK * (2 - square)  # where misses do not decide, nearer is better
        return np.asarray(saved * demand.share[:, None] * demand.in_range)


def _nearest(tree: KDTree, points: Floats, count: int) -> tuple[Floats, Ints]:
    distance_m, index = tree.query(points, count)
    return np.reshape(distance_m, (-1, count)), np.reshape(index, (-1, count))
