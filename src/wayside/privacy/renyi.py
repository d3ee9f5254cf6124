"""A privacy filter for noise that follows what was released (Feldman and Zrnic 2021).

Rényi costs of one order, fixed beforehand, may be chosen adaptively: while their sum stays within
`capacity`, the whole run is (epsilon, delta)-private. The guarantee is that of the whole budget,
also when a run stops short of it.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from wayside.errors import InputError
from wayside.privacy.accountant import require_within_limits
from wayside.privacy.gaussian import least, require_positive, usable_delta

_ORDERS = (*range(2, 16), *(round(16 * 2 ** (i / 4)) for i in range(37)))


@dataclass(frozen=True)
class RenyiFilter:
    """Prices Gaussian steps on Poisson samples. A `BudgetStore` keeps the running sum."""

    epsilon: float
    delta: float
    sampling_rate: float
    order: int

    @classmethod
    def planned(cls, *, epsilon: float, delta: float, sampling_rate: float, steps: int) -> Self:
        """The filter whose order needs the least noise if `steps` share the budget evenly."""
        require_within_limits(epsilon=epsilon, sampling_rate=sampling_rate, steps=steps)
        filters = [cls(epsilon, delta, sampling_rate, order) for order in _ORDERS]
        usable = [each for each in filters if each.capacity > 0]
        if not usable:
            raise InputError(f"epsilon {epsilon:g} is too small for an adaptive budget. Raise it.")
        return min(usable, key=lambda each: each.noise_for(each.capacity, steps))

    @property
    def capacity(self) -> float:
        """The Rényi cost that converts to `epsilon` (Canonne, Kamath and Steinke 2020)."""
        conversion = math.log(usable_delta(self.delta) * self.order) / (self.order - 1)
        return self.epsilon - math.log1p(-1 / self.order) + conversion

    def cost(self, noise_multiplier: float, steps: int = 1) -> float:
        """The Rényi divergence of `steps` at this noise (Mironov, Talwar and Zhang 2019)."""
        require_positive(noise_multiplier=noise_multiplier)
        order, rate = self.order, self.sampling_rate
        if rate == 1:
            return steps * order / (2 * noise_multiplier**2)
        k = np.arange(2, order + 1)
        log_binomial = gammaln(order + 1) - gammaln(k + 1) - gammaln(order - k + 1)
        log_weight = log_binomial + k * math.log(rate) + (order - k) * math.log1p(-rate)
        exponent = k * (k - 1) / (2 * noise_multiplier**2)
        # The moment less 1, so that a tiny cost does not round to nothing.
        log_excess = np.logaddexp.reduce(log_weight + exponent + np.log(-np.expm1(-exponent)))
        return steps * float(np.logaddexp(0, log_excess)) / (order - 1)

    def noise_for(self, cost: float, steps: int = 1) -> float:
        """The least noise multiplier at which `steps` cost no more than `cost`."""
        require_positive(cost=cost, steps=steps)
        allowed = cost * (1 - 1e-9)  # so that equal parts of a budget still fit once added up
        return least(lambda noise: self.cost(noise, steps) <= allowed, precision=1e-6)
