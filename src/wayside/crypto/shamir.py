"""Shamir's secret sharing, element by element over the prime field of 65,521."""

import math
import os
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

PRIME = 65521
SECRET_BYTES = 34
"""Seventeen field elements, which hold more than 256 bits."""
_ELEMENT = np.dtype("<u2")


def new_secret() -> bytes:
    return _uniform(SECRET_BYTES // 2).tobytes()


def split(secret: bytes, holders: int, threshold: int) -> list[bytes]:
    """A share for each holder. Any `threshold` give the secret, and fewer say nothing of it.

    Secrets may be joined end to end; their shares then lie end to end too.
    """
    if not 1 <= threshold <= holders < PRIME:
        raise ValueError(f"Cannot share among {holders} holders with threshold {threshold}.")
    constant = np.frombuffer(secret, _ELEMENT)
    random = _uniform((threshold - 1) * len(constant)).reshape(-1, len(constant))
    shares = _product(_powers(holders, threshold), np.vstack([constant, random]))
    return [shares[start : start + len(secret)] for start in range(0, len(shares), len(secret))]


def combine(shares: Mapping[int, bytes]) -> bytes:
    """The secret, from enough shares keyed by their places in what `split` returned."""
    values = np.frombuffer(b"".join(shares.values()), _ELEMENT).reshape(len(shares), -1)
    return _product(_lagrange_weights(tuple(shares)), values)


def _product(weights: NDArray[np.float64], elements: NDArray[np.uint16]) -> bytes:
    """Exact in double precision, since no sum exceeds 2^48."""
    return ((weights @ elements).astype(np.int64) % PRIME).astype(_ELEMENT).tobytes()


def _uniform(count: int) -> NDArray[np.uint16]:
    while True:
        words = np.frombuffer(os.urandom(2 * (count + count // 64 + 8)), _ELEMENT)
        if len(kept := words[words < PRIME]) >= count:
            return kept[:count]


@lru_cache(maxsize=8)
def _powers(holders: int, threshold: int) -> NDArray[np.float64]:
    rows = [[pow(x, i, PRIME) for i in range(threshold)] for x in range(1, holders + 1)]
    return np.array(rows, np.float64)


@lru_cache(maxsize=256)
def _lagrange_weights(places: tuple[int, ...]) -> NDArray[np.float64]:
    points = np.array(places) + 1
    factors = points - points[:, None] + np.diag(points)
    whole = math.prod(points.tolist()) % PRIME
    weights = [whole * pow(math.prod(row), -1, PRIME) % PRIME for row in factors.tolist()]
    return np.array(weights, np.float64)
