"""The next prices to try, from what the tasks used at the last ones.

Any prices give a valid bound, so nothing here bears on the proof.
"""

import numpy as np

from wayside.jit import Floats, Ints
from wayside.policies.bound.window import CPU, POOL

_RSU_REACH = 2.0  # work can leave one RSU more easily than it can leave them all
_SOFTNESS = 0.01
_STEPS = 60


def next_prices(
    prices: Floats, used: Floats, squared: Floats, capacity: Floats, pools: Ints, rent: float
) -> tuple[Floats, float]:
    """Prices at which demand should meet capacity, and a guess at what they add to the bound.

    Arrays are kinds × nodes; `squared` sums the squares of the amounts in `used`. Demand is taken
    to fall linearly, and to vanish once a typical use costs `rent` more.
    """
    size = np.divide(squared, used, out=np.zeros_like(used), where=used > 0)[:POOL]
    excess, scale = used[:POOL] - capacity, size * np.maximum(used[:POOL], capacity)
    step = np.divide(rent * excess, scale, out=-prices / 2, where=scale > 0)
    moved = np.maximum(prices + step, 0)
    rsus = len(pools)
    direct, pooled = used[CPU, :rsus], used[POOL, :rsus]
    if pools.size and (total := direct.sum() + pooled.sum()) > 0:
        reach = _RSU_REACH * rent * total / squared[[CPU, POOL], :rsus].sum()
        moved[CPU, :rsus], excess[CPU, :rsus] = _rsu_prices(
            prices[CPU, :rsus], direct, pooled, capacity[CPU, :rsus], pools, reach
        )
    return moved, float(((moved - prices) * excess).sum()) / 2


def _rsu_prices(
    start: Floats, direct: Floats, pooled: Floats, capacity: Floats, pools: Ints, reach: float
) -> tuple[Floats, Floats]:
    """The RSUs' next prices, and their excess demand at `start`.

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
        least = rises.min(axis=1, keepdims=True)
        shares = habit * np.exp((least - rises) / softness) + 1e-300
        shares /= shares.sum(axis=1, keepdims=True)
        wanted = demand * np.maximum(
            0, 1 - (shares * (prices - start)[choices]).sum(axis=1) / reach
        )
        return np.bincount(choices.ravel(), (shares * wanted[:, None]).ravel()) - capacity

    first_excess = excess_at(start)
    if not start.any() and (first_excess <= 0).all():
        return start, first_excess
    pace = softness / np.maximum(capacity, demand)
    prices = ahead = start
    for step in range(_STEPS):
        moved = np.maximum(ahead + pace * excess_at(ahead).clip(max=2 * capacity), 0)
        prices, ahead = moved, moved + step / (step + 3) * (moved - prices)
    return prices, first_excess
