"""Noise for real data. It is added to integers, where floating-point attacks find nothing."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wayside.crypto.fixed_point import FLOAT_SLACK, ROUNDING_SHARE, FixedPoint
from wayside.crypto.randomness import Randomness
from wayside.errors import InputError
from wayside.privacy.sampling import GAUSSIAN_REACH, discrete_gaussian, discrete_laplace

SMOOTHING_VARIANCE = 24
"""Added to every share, in steps². With it, a discrete Gaussian or a sum of them is as private as
the continuous Gaussian without it, up to a distance that `gaussian.usable_delta` pays for."""


class GaussianNoise:
    """The Gaussian mechanism for vectors that one protected unit can move by at most `clip`.

    Rounding is part of the sensitivity, so it is accounted for as a continuous Gaussian of
    `noise_multiplier`. `bound` is the largest coordinate before noise, `clip` by default. `grid`
    holds the sum of `cohort` vehicles' outputs. With `shares` above 1 each output carries only a
    share of the noise, and the guarantee holds for a secure sum of at least that many.
    """

    def __init__(
        self,
        length: int,
        clip: float,
        noise_multiplier: float,
        bound: float | None = None,
        cohort: int = 1,
        shares: int = 1,
    ) -> None:
        if not 0 < noise_multiplier < math.inf:
            raise InputError(f"The noise multiplier must be positive, not {noise_multiplier}.")
        if not 1 <= shares <= cohort:
            raise InputError(f"Noise cannot be split into {shares} shares in a cohort of {cohort}.")
        per_share = noise_multiplier / math.sqrt(shares)
        reach = GAUSSIAN_REACH * per_share * clip * (FLOAT_SLACK + ROUNDING_SHARE)
        self.grid = FixedPoint.sized(
            length, clip=clip, cohort=cohort, bound=bound, noise_reach=reach
        )
        self.shares = shares
        wanted_steps = per_share * self.grid.sensitivity(clip)
        self.sigma_steps = math.sqrt(wanted_steps**2 + SMOOTHING_VARIANCE)

    @property
    def sigma(self) -> float:
        """The standard deviation of the noise in one output, in the values' own units."""
        return self.sigma_steps * self.grid.step

    def encode(self, values: ArrayLike, rng: Randomness) -> NDArray[np.int64]:
        """Put a vector, or rows of vectors, on the grid and add noise, ready for a secure sum."""
        encoded = self.grid.encode(values)
        encoded += discrete_gaussian(self.sigma_steps, encoded.size, rng).reshape(encoded.shape)
        return encoded

    def add(self, values: ArrayLike, rng: Randomness) -> NDArray[np.float64]:
        """Add the whole noise to a vector, or to rows of vectors."""
        if self.shares > 1:
            raise ValueError("A share of the noise protects only a secure sum. Use encode().")
        return self.grid.decode(self.encode(values, rng))


def clip_norm(values: ArrayLike, clip: float) -> NDArray[np.float64]:
    """Scale an array down to an L2 norm of at most `clip`. One that is not finite becomes zero."""
    array = np.asarray(values, np.float64)
    largest = float(np.abs(array).max(initial=0))
    if not 0 < largest < math.inf:
        return np.zeros_like(array)
    unit = array / largest  # its squares cannot overflow
    return unit * min(largest, clip / float(np.linalg.norm(unit)))


def perturb(
    values: ArrayLike, *, clip: float, sigma: float, rng: Randomness | None = None
) -> NDArray[np.float64]:
    """Clip an array to L2 norm `clip` and add Gaussian noise of `sigma` · `clip` to each entry.

    That is one release at `sigma`, which hides the array against an array of zeros.
    """
    clipped = clip_norm(values, clip)
    noise = GaussianNoise(clipped.size, clip, sigma)
    return noise.add(clipped.ravel(), rng or Randomness()).reshape(clipped.shape)


def add_laplace(values: ArrayLike, scale: float, rng: Randomness) -> NDArray[np.float64]:
    """Round to a grid of about a millionth of `scale`, and add discrete Laplace noise on it."""
    if not 0 < scale < math.inf:
        raise InputError(f"The scale of Laplace noise must be positive, not {scale}.")
    step = 2.0 ** (math.floor(math.log2(scale)) - 20)
    steps = np.rint(np.asarray(values, np.float64) / step)
    noise = discrete_laplace(scale / step, steps.size, rng).reshape(steps.shape)
    return np.multiply(steps + noise, step, dtype=np.float64)
