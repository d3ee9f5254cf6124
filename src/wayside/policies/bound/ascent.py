"""The search for good prices. Any prices give a valid bound, so none of this bears on the proof."""

from dataclasses import dataclass

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.policies.bound.window import CPU, POOL

_FIRST_PACE, _LEAST_PACE, _MOST_PACE = 0.4, 0.1, 1.0
_BASE_PACE = 0.5
_VEHICLE_PACE = 0.3  # a vehicle has few tasks in a window, so its demand is mostly noise
_SOFTNESS = 0.01
_STEPS = 60


@dataclass(frozen=True)
class Demand:
    """What a window's tasks used at some prices. Arrays are kinds of resource × nodes."""

    used: Floats
    squared: Floats  # the sum of the squares of the amounts
    task_cost: float
    lost_cost: float  # of a dropped task


@dataclass(frozen=True)
class Tariff:
    """CPUs stand in for each other, so they share a base price, which rises only when all of them
    together are short. Each resource has a premium on top of that."""

    base: float
    premiums: Floats

    def prices(self, capacity: Floats) -> Floats:
        """Zero for what has no `capacity`, because no task can reach it."""
        prices = self.premiums.copy()
        prices[CPU] += self.base
        return prices * (capacity > 0)


class Ascent:
    """Moves prices towards where demand meets capacity."""

    def __init__(self, pools: Ints, first_vehicle: int) -> None:
        self._pools, self._first_vehicle, self._pace = pools, first_vehicle, _FIRST_PACE

    def keeps(self, change: float, setback: bool) -> bool:
        """Adapt the pace to the `change` that the last step made to the bound, and say whether to
        go on from there. After a `setback`, a shorter step is tried instead, if there is one."""
        keeps = not setback or self._pace == _LEAST_PACE
        self._pace = min(max(self._pace * (1.25 if change > 0 else 0.5), _LEAST_PACE), _MOST_PACE)
        return keeps

    def step(self, tariff: Tariff, demand: Demand, capacity: Floats) -> tuple[Tariff, float]:
        """The next tariff to try, and a guess at what it will add to the bound."""
        used, squared, rsus = demand.used, demand.squared, len(self._pools)
        excess, unwanted = used[:POOL] - capacity, 1 - self._pace / 2
        reach = self._pace * max(demand.task_cost, 0.01 * demand.lost_cost)
        rises = _rise(used[:POOL], squared[:POOL], capacity, reach)
        rises[CPU, self._first_vehicle :] *= _VEHICLE_PACE
        premiums = np.maximum(tariff.premiums + rises, 0) * np.where(used[:POOL] > 0, 1, unwanted)
        direct, pooled = used[CPU, :rsus], used[POOL, :rsus]
        if pooled.any():
            size = squared[[CPU, POOL], :rsus].sum() / (direct + pooled).sum()
            premiums[CPU, :rsus], excess[CPU, :rsus] = _rsu_premiums(
                tariff.premiums[CPU, :rsus],
                direct,
                pooled,
                capacity[CPU, :rsus],
                self._pools,
                reach / size,
            )
        totals = used[[CPU, POOL]].sum(), squared[[CPU, POOL]].sum(), capacity[CPU].sum()
        rise = float(_rise(*totals, _BASE_PACE * self._pace * demand.lost_cost))
        moved = Tariff(max(tariff.base + rise, 0.0) * (1 if totals[0] else unwanted), premiums)
        change = moved.prices(capacity) - tariff.prices(capacity)
        return moved, float((change * excess).sum()) / 2


def _rise(used: Floats, squared: Floats, capacity: Floats, reach: float) -> Floats:
    """The change of price that meets `capacity`, if demand falls linearly and would vanish once a
    typical use cost `reach` more."""
    scale = squared * np.maximum(used, capacity)
    return reach * (used - capacity) * used / np.where(scale > 0, scale, np.inf)


def _rsu_premiums(
    start: Floats, direct: Floats, pooled: Floats, capacity: Floats, pools: Ints, reach: float
) -> tuple[Floats, Floats]:
    """The RSUs' next premiums, and their excess demand at `start`.

    The least gap in price moves work from an RSU to its neighbours, so steps taken one RSU at a
    time would only chase it around. This clears a logit model of that choice instead, by
    accelerated gradient ascent. `reach` is the rise in price that would end all demand.
    """
    softness, demand = _SOFTNESS * reach, direct + pooled
    choices = np.column_stack([np.arange(len(pools)), pools])
    habit = np.column_stack([direct, *[pooled] * pools.shape[1]]) + 0.01 * demand[:, None]
    usual = np.column_stack([start, *[start[pools].min(axis=1)] * pools.shape[1]])
    habit[:, 1:] /= np.exp((usual[:, 1:] - start[pools]) / softness).sum(axis=1, keepdims=True)

    def excess_at(prices: Floats) -> Floats:
        rises = prices[choices] - usual
        shares = habit * np.exp((rises.min(axis=1, keepdims=True) - rises) / softness) + 1e-300
        shares /= shares.sum(axis=1, keepdims=True)
        kept = np.maximum(0, 1 - (shares * (prices - start)[choices]).sum(axis=1) / reach)
        return np.bincount(choices.ravel(), (shares * (demand * kept)[:, None]).ravel()) - capacity

    first_excess = excess_at(start)
    if not start.any() and (first_excess <= 0).all():
        return start, first_excess
    pace = softness / np.maximum(capacity, demand).clip(min=1)
    prices = ahead = start
    for step in range(_STEPS):
        moved = np.maximum(ahead + pace * excess_at(ahead).clip(max=2 * capacity), 0)
        prices, ahead = moved, moved + step / (step + 3) * (moved - prices)
    return prices, first_excess
