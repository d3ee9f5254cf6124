"""Exact accounting of Gaussian releases without sampling (Balle and Wang 2018).

Sensitivity is 1. `n` releases at σ are exactly as private as one at σ / √n. Every answer errs on
the safe side, and this module needs only the standard library.
"""

import math
from collections.abc import Callable
from functools import lru_cache

from wayside.errors import InputError

MIN_DELTA = 1e-12
DISCRETE_NOISE_DELTA = 2.0**-70
"""The part of δ that pays for discrete noise differing from the continuous Gaussian."""
_ROUNDING = 1e-11  # relative; far above the error of erfc


def usable_delta(delta: float) -> float:
    """What is left of `delta` for the continuous Gaussian."""
    if not MIN_DELTA <= delta < 1:
        raise InputError(f"delta must lie between {MIN_DELTA:g} and 1, not {delta}.")
    return math.nextafter(delta - DISCRETE_NOISE_DELTA, 0)


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} must be a positive, finite number, not {value}.")


@lru_cache(maxsize=1024)
def gaussian_sigma(epsilon: float, delta: float) -> float:
    """The least σ at which one release is (epsilon, delta)-private."""
    require_positive(epsilon=epsilon)
    allowed = usable_delta(delta)
    return least(lambda sigma: _delta(epsilon, sigma) <= allowed) * (1 + _ROUNDING)


def epsilon_after(releases: float, sigma: float, delta: float) -> float:
    """The epsilon that this many releases at `sigma` spend together."""
    require_positive(sigma=sigma)
    allowed = usable_delta(delta)
    if releases == 0:
        return 0.0
    require_positive(releases=releases)
    joint_sigma = sigma / math.sqrt(releases)
    if _delta(0, joint_sigma) <= allowed:
        return 0.0
    return least(lambda epsilon: _delta(epsilon, joint_sigma) <= allowed)


def releases_within(budget_epsilon: float, delta: float, sigma: float) -> int:
    """The most releases at `sigma` that together stay within the budget."""
    require_positive(sigma=sigma)
    if budget_epsilon == 0:
        return 0
    return math.floor((sigma / gaussian_sigma(budget_epsilon, delta)) ** 2 * (1 + _ROUNDING / 2))


def least(holds: Callable[[float], bool], precision: float = 1e-14) -> float:
    """The least positive number at which `holds`, which turns from false to true, is true."""
    low, high = 0.0, 1.0
    while not holds(high):
        low, high = high, 2 * high
    while high - low > precision * high:
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def _delta(epsilon: float, sigma: float) -> float:
    """The δ of one release at `epsilon`. Where its second term underflows, an upper bound."""
    far_tail = _normal_cdf(-0.5 / sigma - epsilon * sigma)
    second = math.exp(epsilon + math.log(far_tail)) if far_tail > 1e-300 else 0.0
    return _normal_cdf(0.5 / sigma - epsilon * sigma) - second


def _normal_cdf(x: float) -> float:
    return math.erfc(-x / math.sqrt(2)) / 2
