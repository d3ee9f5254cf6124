"""Vectors under Paillier: many values to a plaintext, masked modulo N, then encrypted."""

from collections.abc import Iterable, Sequence

import gmpy2
import numpy as np
from gmpy2 import mpz
from numpy.typing import NDArray

from wayside.crypto.errors import OutOfRangeError, ProtocolError
from wayside.crypto.fixed_point import FixedPoint
from wayside.crypto.masking import Masks
from wayside.crypto.paillier import Integer, PrivateKey, PublicKey
from wayside.crypto.randomness import expand

_SPARE_WORDS = 4  # a mask is 128 bits longer than N, so its remainder is as good as uniform


class PaillierRing:
    """A plaintext is Σ value_i · 2^(bits · i) modulo N. Values are signed, and no sum overflows."""

    def __init__(self, grid: FixedPoint, key: PublicKey) -> None:
        self._key, self._n = key, mpz(key.modulus)
        self._length, self._bits = grid.length, grid.bits
        self._slots = (self._n.bit_length() - 1) // self._bits
        self._count = -(-grid.length // self._slots)
        self._plain_bytes = -(-self._n.bit_length() // 8)
        self._half_slot = 1 << (self._bits - 1)
        self._bias = gmpy2.pack([self._half_slot] * self._slots, self._bits)
        self.payload_bytes = self._count * 2 * self._plain_bytes

    def protect(self, values: NDArray[np.int64], masks: Masks) -> bytes:
        biased = np.full(self._count * self._slots, self._half_slot)
        biased[: self._length] += values
        rows = biased.reshape(self._count, self._slots).tolist()
        plaintexts = [gmpy2.pack(row, self._bits) - self._bias for row in rows]
        return _join(self._key.encrypt(self._apply(plaintexts, masks)), 2 * self._plain_bytes)

    def add(self, payloads: Iterable[bytes]) -> bytes:
        total, n_squared = [mpz(1)] * self._count, self._n * self._n
        for payload in payloads:
            ciphertexts = self._split(payload, 2 * self._plain_bytes)
            total = [a * b % n_squared for a, b in zip(total, ciphertexts, strict=True)]
        return _join(total, 2 * self._plain_bytes)

    def decrypt(self, key: PrivateKey, payload: bytes) -> bytes:
        return _join(key.decrypt(self._split(payload, 2 * self._plain_bytes)), self._plain_bytes)

    def unmask(self, masked: bytes, masks: Masks) -> NDArray[np.int64]:
        plaintexts = [each + self._bias for each in self._split(masked, self._plain_bytes)]
        biased = np.zeros((self._count, self._slots), np.int64)
        for row, plaintext in zip(biased, self._apply(plaintexts, masks.inverse()), strict=True):
            slots = gmpy2.unpack(plaintext, self._bits)
            if len(slots) > self._slots:
                raise OutOfRangeError("The sum overflows its slots, so an upload was not honest.")
            row[: len(slots)] = list(map(int, slots))
        return biased.ravel()[: self._length] - self._half_slot

    def _apply(self, plaintexts: Sequence[Integer], masks: Masks) -> list[Integer]:
        added, subtracted = self._total(masks.added), self._total(masks.subtracted)
        return [
            (m + a - s) % self._n for m, a, s in zip(plaintexts, added, subtracted, strict=True)
        ]

    def _total(self, seeds: Sequence[bytes]) -> list[Integer]:
        """The sum of these masks for each plaintext: word by word first, then with the carries."""
        words = -(-self._plain_bytes // 4) + _SPARE_WORDS
        stream = np.empty(self._count * words, "<u4")
        total = np.zeros(len(stream), np.uint64)
        for seed in seeds:
            total += expand(seed, stream)
        lows = self._split(total.astype("<u4").tobytes(), 4 * words)
        carries = self._split((total >> 32).astype("<u4").tobytes(), 4 * words)
        return [low + (carry << 32) for low, carry in zip(lows, carries, strict=True)]

    def _split(self, data: bytes, width: int) -> list[Integer]:
        if len(data) != self._count * width:
            raise ProtocolError(f"A payload has {len(data)} bytes, not {self._count * width}.")
        return [mpz.from_bytes(data[i : i + width], "little") for i in range(0, len(data), width)]


def _join(numbers: Iterable[Integer], width: int) -> bytes:
    return b"".join(number.to_bytes(width, "little") for number in numbers)
