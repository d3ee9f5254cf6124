"""Cryptographic random words: AES-256 in counter mode, keyed by the operating system."""

import hashlib
import os
from typing import Any, Self, TypeVar

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

SEED_BYTES = 32
_ZEROS = memoryview(bytes(1 << 18))
_FROM_THE_START = modes.CTR(bytes(16))
Word = TypeVar("Word", bound=np.integer[Any])


def expand(seed: bytes, out: NDArray[Word]) -> NDArray[Word]:
    """Fill the flat array `out` with the key stream of a 256-bit seed, and return it."""
    stream = Cipher(algorithms.AES256(seed), _FROM_THE_START).encryptor()
    target = out.data.cast("B")
    for start in range(0, len(target), len(_ZEROS)):
        stream.update_into(_ZEROS[: len(target) - start], target[start:])
    return out


class Randomness:
    """The source of noise and of private sampling.

    Every draw takes a new key from the operating system. There is no state, so a copy made by a
    fork, a checkpoint or a task scheduler can never repeat another's noise.
    """

    def __init__(self) -> None:
        self._seed: int | None = None
        self._draws = 0

    @classmethod
    def repeatable(cls, seed: int) -> Self:
        """A source that anyone with `seed` can replay. Its noise gives no privacy."""
        source = cls()
        source._seed = seed
        return source

    def words(self, count: int, dtype: type[Word]) -> NDArray[Word]:
        """`count` independent, uniform integers of the given type."""
        return expand(self._key(), np.empty(count, dtype))

    def poisson_sample(self, count: int, rate: float) -> NDArray[np.intp]:
        """Indices below `count`, each taken independently with probability `rate`.

        The probability is rounded down to a multiple of 2^-32, which can only help privacy.
        """
        if not 0 <= rate <= 1:
            raise ValueError(f"A sampling rate lies between 0 and 1, not {rate}.")
        return np.flatnonzero(self.words(count, np.uint32) < int(rate * 2**32))

    def _key(self) -> bytes:
        if self._seed is None:
            return os.urandom(SEED_BYTES)
        draw, self._draws = self._draws, self._draws + 1
        return hashlib.sha256(f"{self._seed}/{draw}".encode()).digest()
