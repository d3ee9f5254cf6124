"""SHA-256 Merkle trees with sorted pairs, as the contract checks them.

A node hashes 64 bytes and no leaf does, so a node cannot pass for a leaf.
"""

from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256


class MerkleTree:
    def __init__(self, leaves: Sequence[bytes]) -> None:
        self._levels = [list(leaves) or [bytes(32)]]
        while len(level := self._levels[-1]) > 1:
            pairs = zip(level[::2], level[1::2], strict=False)
            parents = [sha256(a + b if a < b else b + a).digest() for a, b in pairs]
            self._levels.append(parents + level[2 * len(parents) :])

    @property
    def root(self) -> bytes:
        return self._levels[-1][0]

    @cached_property
    def _index(self) -> dict[bytes, int]:
        return {leaf: index for index, leaf in enumerate(self._levels[0])}

    def proof(self, leaf: bytes) -> list[bytes]:
        """The siblings on the way from a leaf to the root."""
        index = self._index[leaf]
        siblings = ((level, (index >> height) ^ 1) for height, level in enumerate(self._levels))
        return [level[sibling] for level, sibling in siblings if sibling < len(level)]
