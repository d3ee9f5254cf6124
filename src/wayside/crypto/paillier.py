"""Paillier encryption with generator N + 1, on gmpy2.

Ciphertexts are randomised as Damgård, Jurik and Nielsen (2010) propose: by a fixed N-th power
raised to an exponent half as long as N. That lets tables replace the exponentiation.
"""

import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from operator import getitem
from typing import Any, Self

import gmpy2
import numpy as np
from gmpy2 import mpz

from wayside.crypto.errors import ProtocolError
from wayside.errors import InputError

MIN_BITS, DEFAULT_BITS, MAX_BITS = 2048, 3072, 8192
_TABLE_BYTES = 128 << 20
Integer = Any
"""An `int` or a `gmpy2.mpz`."""


@dataclass(frozen=True)
class PublicKey:
    modulus: int
    base: int
    """An N-th power modulo N², whose powers randomise ciphertexts."""

    def __post_init__(self) -> None:
        _require_size(self.modulus.bit_length())

    @classmethod
    def of(cls, modulus: int) -> Self:
        root = -(secrets.randbelow(modulus) ** 2) % modulus
        return cls(int(modulus), int(gmpy2.powmod(root, modulus, modulus**2)))

    def encrypt(self, plaintexts: Sequence[Integer]) -> list[Integer]:
        """Encrypt integers modulo N. The first call builds tables that suit its length."""
        table = _table(self, _window_bits(self.modulus.bit_length(), len(plaintexts)))
        return [table.encrypt(plaintext) for plaintext in plaintexts]


@dataclass(frozen=True)
class PrivateKey:
    p: int = field(repr=False)
    q: int = field(repr=False)
    public: PublicKey

    @classmethod
    def of(cls, p: int, q: int) -> Self:
        return cls(int(p), int(q), PublicKey.of(int(p * q)))

    def decrypt(self, ciphertexts: Sequence[Integer]) -> list[Integer]:
        """Decrypt modulo each prime, on a thread each, and join the halves by CRT."""
        p, q = mpz(self.p), mpz(self.q)
        if not all(each % p and each % q for each in ciphertexts):
            # The answer for such a number, zero for one, would give the primes away.
            raise ProtocolError("That is not a Paillier ciphertext.")
        with ThreadPoolExecutor(2) as pool:
            halves = pool.map(_decrypt_modulo, (p, q), (q, p), [ciphertexts] * 2)
        inverse = gmpy2.invert(p, q)
        return [low + (high - low) * inverse % q * p for low, high in zip(*halves, strict=True)]


def generate(bits: int = DEFAULT_BITS) -> PrivateKey:
    """A key whose primes are 3 modulo 4, with gcd(p - 1, q - 1) = 2, as the short exponent asks."""
    _require_size(bits)
    p = _prime(bits // 2)
    while True:
        q = _prime(bits - bits // 2)
        if gmpy2.gcd(p - 1, q - 1) == 2 and gmpy2.gcd(p * q, (p - 1) * (q - 1)) == 1:
            return PrivateKey.of(p, q)


def _require_size(bits: int) -> None:
    if not MIN_BITS <= bits <= MAX_BITS:
        raise InputError(f"A Paillier key has {MIN_BITS} to {MAX_BITS} bits, not {bits}.")


def _prime(bits: int) -> int:
    while True:
        candidate = secrets.randbits(bits) | 3 << (bits - 2) | 3
        if gmpy2.is_prime(candidate, 40):
            return candidate


def _decrypt_modulo(
    prime: Integer, other: Integer, ciphertexts: Sequence[Integer]
) -> list[Integer]:
    unit = gmpy2.invert(-other, prime)
    powers = gmpy2.powmod_base_list(list(ciphertexts), prime - 1, prime * prime)
    return [power // prime * unit % prime for power in powers]


class _Table:
    """base^(digit · 2^(window · place)) for every digit and place of the exponent.

    Each power is kept as factor · (1 + term · N), with both below N. Terms just add to the
    plaintext, so the multiplications are by numbers of half the ciphertext's length.
    """

    def __init__(self, key: PublicKey, window: int) -> None:
        self._n = n = mpz(key.modulus)
        self._n_squared, self._window = n * n, window
        self._factors: list[list[Integer]] = []
        self._terms: list[list[Integer]] = []
        base = mpz(key.base)
        for _ in range(_places(n.bit_length(), window)):
            power, inverse, base_inverse = mpz(1), mpz(1), gmpy2.invert(base, n)
            factors, terms = [], []
            for _ in range(1 << window):
                high, low = divmod(power, n)
                factors.append(low)
                terms.append(high * inverse % n)
                power, inverse = power * base % self._n_squared, inverse * base_inverse % n
            self._factors.append(factors)
            self._terms.append(terms)
            base = power

    def encrypt(self, plaintext: Integer) -> Integer:
        n, n_squared = self._n, self._n_squared
        words = np.frombuffer(secrets.token_bytes(2 * len(self._terms)), np.uint16)
        digits = (words >> (16 - self._window)).tolist()
        ciphertext = sum(map(getitem, self._terms, digits), plaintext) % n * n + 1
        for factor in map(getitem, self._factors, digits):
            ciphertext = ciphertext * factor % n_squared
        return ciphertext


_table = lru_cache(maxsize=2)(_Table)


def _places(key_bits: int, window: int) -> int:
    return -(-key_bits // (2 * window))


def _window_bits(key_bits: int, ciphertexts: int) -> int:
    """A table that a few such batches repay, within the memory limit."""
    window = min(16, ciphertexts.bit_length() + 2)
    while (_places(key_bits, window) << window) * (key_bits // 4 + 160) > _TABLE_BYTES:
        window -= 1
    return window
