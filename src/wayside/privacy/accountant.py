"""Epsilon for Gaussian steps on Poisson samples, by privacy loss distributions (PLD).

The sampling rate, the noise and the most steps must be fixed beforehand. Where the noise follows
what was released, use `renyi.RenyiFilter`.
"""

import math
from functools import lru_cache
from typing import Any

from wayside.errors import InputError
from wayside.privacy.gaussian import epsilon_after, gaussian_sigma, usable_delta

MIN_EPSILON, MAX_EPSILON = 0.001, 100.0
"""The share of δ that pays for discrete noise suffices up to the largest."""
MIN_SAMPLING_RATE = 1e-6
MAX_STEPS = 100_000
_TOLERANCE = 1e-3
"""Calibration leaves at most this share of epsilon unspent."""


@lru_cache(maxsize=4096)
def epsilon_spent(
    *, sampling_rate: float, noise_multiplier: float, steps: int, delta: float
) -> float:
    """An upper bound on epsilon after `steps`. It is infinite without noise."""
    if steps == 0:
        return 0.0
    require_within_limits(sampling_rate=sampling_rate, steps=steps)
    if noise_multiplier == 0:
        return math.inf
    unsampled = epsilon_after(steps, noise_multiplier, delta)
    if sampling_rate == 1 or noise_multiplier < 0.05:
        return unsampled
    losses = _one_step(sampling_rate, noise_multiplier).self_compose(int(steps))
    return min(float(losses.get_epsilon_for_delta(usable_delta(delta))), unsampled)


@lru_cache(maxsize=256)
def calibrate(*, epsilon: float, delta: float, sampling_rate: float, steps: int) -> float:
    """A noise multiplier with which `steps` spend at most `epsilon`, and within 0.1% of it."""
    require_within_limits(epsilon=epsilon, sampling_rate=sampling_rate, steps=steps)
    single = gaussian_sigma(epsilon, delta)
    too_little, enough = 0.0, single * math.sqrt(steps)
    if sampling_rate == 1:
        return enough
    noise, slope, earlier = _central_limit_noise(single, sampling_rate, steps), -1.3, None
    while enough - too_little > 1e-6 * enough:
        if not too_little < noise < enough:
            noise = (too_little + enough) / 2
        spent = epsilon_spent(
            sampling_rate=sampling_rate, noise_multiplier=noise, steps=steps, delta=delta
        )
        if (1 - _TOLERANCE) * epsilon <= spent <= epsilon:
            return noise
        too_little, enough = (noise, enough) if spent > epsilon else (too_little, noise)
        # Epsilon is nearly a power of the noise, so secant steps on logarithms converge quickly.
        miss = math.log(max(spent / epsilon, 1e-3) / (1 - _TOLERANCE / 2))
        if earlier:
            slope = min((miss - earlier[1]) / math.log(noise / earlier[0]), -0.5)
        earlier = noise, miss
        noise *= math.exp(-miss / slope)
    return enough


def require_within_limits(*, sampling_rate: float, steps: int, epsilon: float = 1.0) -> None:
    """Refuse what the accountants cannot price soundly within seconds."""
    for name, value, least, most in (
        ("epsilon", epsilon, MIN_EPSILON, MAX_EPSILON),
        ("The sampling rate", sampling_rate, MIN_SAMPLING_RATE, 1),
        ("The number of noised steps", steps, 1, MAX_STEPS),
    ):
        if not least <= value <= most:
            raise InputError(f"{name} must lie between {least:g} and {most:g}, not {value}.")


def _central_limit_noise(single_sigma: float, sampling_rate: float, steps: int) -> float:
    """A first guess: the noise at which many sampled steps look like one release at that σ."""
    return 1 / math.sqrt(math.log1p(1 / (single_sigma * sampling_rate) ** 2 / steps))


@lru_cache(maxsize=8)
def _one_step(sampling_rate: float, noise_multiplier: float) -> Any:
    from dp_accounting.pld import privacy_loss_distribution  # takes a second to import

    return privacy_loss_distribution.from_gaussian_mechanism(
        noise_multiplier,
        sampling_prob=sampling_rate,
        value_discretization_interval=_loss_interval(sampling_rate, noise_multiplier),
    )


def _loss_interval(sampling_rate: float, noise_multiplier: float) -> float:
    """A grid that resolves one step's privacy loss, yet has a bounded number of points.

    Any grid gives an upper bound; a finer one gives a tighter bound and takes longer.
    """
    typical_loss = sampling_rate / noise_multiplier
    exponent = 0.5 / noise_multiplier**2 + 10 / noise_multiplier
    largest_loss = math.log1p(sampling_rate * math.expm1(exponent))
    return max(min(1e-4, typical_loss / 10), typical_loss / 50, largest_loss / 20_000)
