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
_COLUMNS = 4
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
    """Powers of the base, for the comb method of Lim and Lee (1994).

    Bit i of the digit in row r and column c is bit (r · window + i) · _COLUMNS + c of the exponent,
    so columns share their rows at the price of one squaring each. A power is kept as
    factor · (1 + term · N), with both below N. Terms just add to the plaintext, so the
    multiplications are by numbers of half the ciphertext's length.
    """

    def __init__(self, key: PublicKey, window: int) -> None:
        n = mpz(key.modulus)
        self._n, self._n_squared, self._window = n, n * n, window
        self._factors: list[list[Integer]] = []
        self._terms: list[list[Integer]] = []
        base = mpz(key.base)
        for _ in range(_rows(n.bit_length(), window)):
            powers, inverses = [mpz(1)], [mpz(1)]
            for _ in range(window):
                base_inverse = gmpy2.invert(base, n)
                powers += [power * base % self._n_squared for power in powers]
                inverses += [inverse * base_inverse % n for inverse in inverses]
                base = gmpy2.powmod(base, 1 << _COLUMNS, self._n_squared)
            self._factors.append([power % n for power in powers])
            self._terms.append([p // n * i % n for p, i in zip(powers, inverses, strict=True)])

    def encrypt(self, plaintext: Integer) -> Integer:
        n, n_squared = self._n, self._n_squared
        words = np.frombuffer(secrets.token_bytes(2 * _COLUMNS * len(self._terms)), np.uint16)
        product, term = mpz(1), mpz(0)
        for digits in (words >> (16 - self._window)).reshape(_COLUMNS, -1).tolist():
            term = sum(map(getitem, self._terms, digits), 2 * term)
            product = product * product % n_squared
            for factor in map(getitem, self._factors, digits):
                product = product * factor % n_squared
        return (product + product % n * (plaintext + term) % n * n) % n_squared


_table = lru_cache(maxsize=2)(_Table)


def _rows(key_bits: int, window: int) -> int:
    return -(-key_bits // (2 * window * _COLUMNS))


def _window_bits(key_bits: int, ciphertexts: int) -> int:
    """A table that a few such batches repay, within the memory limit."""
    window = min(16, ciphertexts.bit_length() + 4)
    while (_rows(key_bits, window) << window) * (key_bits // 4 + 160) > _TABLE_BYTES:
        window -= 1
    return window
