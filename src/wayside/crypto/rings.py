"""Where masked vectors are added: machine words, or the plaintexts of a Paillier key."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from wayside.crypto.errors import ProtocolError
from wayside.crypto.fixed_point import FixedPoint
from wayside.crypto.masking import Masks
from wayside.crypto.plan import SumPlan
from wayside.crypto.randomness import expand


class Ring(Protocol):
    @property
    def payload_bytes(self) -> int: ...

    def protect(self, values: NDArray[np.int64], masks: Masks) -> bytes:
        """One vehicle's payload."""

    def add(self, payloads: Iterable[bytes]) -> bytes:
        """The payload of the sum."""

    def unmask(self, masked: bytes, masks: Masks) -> NDArray[np.int64]:
        """The sum, once decrypted if need be, without the `masks` that are left in it."""


def ring_of(plan: SumPlan) -> Ring:
    if plan.key is None:
        return WordRing(plan.grid)
    from wayside.crypto.packing import PaillierRing  # masks alone do not need gmpy2

    return PaillierRing(plan.grid, plan.key)


def upload_bytes(plan: SumPlan) -> int:
    """The size of a vehicle's protected vector."""
    return ring_of(plan).payload_bytes


class WordRing:
    """Integers modulo 2^32, or 2^64 where the encoding needs more bits."""

    def __init__(self, grid: FixedPoint) -> None:
        self._word = np.dtype("<i4" if grid.bits <= 32 else "<i8")
        self._length = grid.length
        self.payload_bytes = grid.length * self._word.itemsize

    def protect(self, values: NDArray[np.int64], masks: Masks) -> bytes:
        return self._apply(values.astype(self._word), masks).tobytes()

    def add(self, payloads: Iterable[bytes]) -> bytes:
        total = np.zeros(self._length, self._word)
        for payload in payloads:
            total += self._read(payload)
        return total.tobytes()

    def unmask(self, masked: bytes, masks: Masks) -> NDArray[np.int64]:
        return self._apply(self._read(masked).copy(), masks.inverse()).astype(np.int64)

    def _read(self, payload: bytes) -> NDArray[Any]:
        if len(payload) != self.payload_bytes:
            raise ProtocolError(f"An upload has {len(payload)} bytes, not {self.payload_bytes}.")
        return np.frombuffer(payload, self._word)

    def _apply(self, words: NDArray[Any], masks: Masks) -> NDArray[Any]:
        stream = np.empty_like(words)
        for seed in masks.added:
            words += expand(seed, stream)
        for seed in masks.subtracted:
            words -= expand(seed, stream)
        return words
