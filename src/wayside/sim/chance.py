"""Random draws that are a pure function of the seed and of what they are about.

No draw depends on the draws before it, so every policy meets the same channels.
"""

import math
from statistics import NormalDist

import numpy as np

from wayside.jit import helper, inline

_QUANTILE_BITS = 12
_NORMAL_QUANTILES = np.array(
    [NormalDist().inv_cdf((i + 0.5) / 2**_QUANTILE_BITS) for i in range(2**_QUANTILE_BITS)]
)


@inline
def key_of(key: int, part: int) -> int:
    """A new key for one part of what `key` stands for, by SplitMix64's mixing function."""
    bits = np.uint64(key) + np.uint64(np.int64(part + 1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@inline
def uniform(key: int) -> float:
    """Uniform on the open interval from 0 to 1."""
    return ((key >> 11) + 0.5) / 2**52


@helper
def normal_field(key: int, x: float, y: float) -> float:
    """Standard normal at each point, and smooth: points more than 2 apart are independent."""
    column, row = math.floor(x), math.floor(y)
    total = norm = 0.0
    for corner in range(4):
        i, j = column + (corner & 1), row + (corner >> 1)
        weight = (1 - abs(x - i)) * (1 - abs(y - j))
        total += weight * _NORMAL_QUANTILES[key_of(key, (i << 32) + j) >> (63 - _QUANTILE_BITS)]
        norm += weight * weight
    return total / math.sqrt(norm)
