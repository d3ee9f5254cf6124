"""Who masks with whom: a shuffled ring, each vehicle linked to its nearest (Bell et al. 2020)."""

import hashlib
import math
from collections.abc import Collection, Iterator
from functools import lru_cache

COMPLETE_UP_TO = 16
COLLUDING_SHARE = 0.2
"""The graph withstands at least this share of the cohort colluding with the aggregators."""
PRIVACY_BITS = 40
RECOVERY_BITS = 30


class Graph:
    """A vehicle's *holders* are its `degree` neighbours and itself. They keep its shares."""

    def __init__(self, cohort: Collection[int], seed: bytes, threshold: int, colluders: int):
        self.degree, self.shares_needed = parameters(len(cohort), threshold, colluders)
        self._ring = sorted(
            cohort, key=lambda each: hashlib.sha256(b"%b%d" % (seed, each)).digest()
        )
        self._position = {vehicle: position for position, vehicle in enumerate(self._ring)}
        self._twice_round = self._ring * 2

    def holders(self, vehicle: int) -> list[int]:
        """The holders, in the order of their shares."""
        start = (self._position[vehicle] - self.degree // 2) % len(self._ring)
        return self._twice_round[start : start + self.degree + 1]

    def connects(self, vehicles: Collection[int]) -> bool:
        """Whether these vehicles' links join them all, so that only their whole sum can open."""
        if self.degree == len(self._ring) - 1:
            return True
        positions = sorted(self._position[vehicle] for vehicle in vehicles)
        following = [*positions[1:], positions[0] + len(self._ring)]
        cuts = sum(b - a > self.degree // 2 for a, b in zip(positions, following, strict=True))
        return cuts <= 1


@lru_cache(maxsize=1024)
def parameters(size: int, threshold: int, colluders: int) -> tuple[int, int]:
    """The least degree that is safe, and how many shares then recover a secret.

    Take any `size - threshold` dropouts and any colluders, chosen before the shuffle. Colluders
    hold enough shares of some secret, or the honest survivors fall apart into two arcs, with
    probability under 2^-PRIVACY_BITS. Some secret has too few shares left with probability under
    2^-RECOVERY_BITS. The counts are hypergeometric, and are summed exactly.
    """
    if size > COMPLETE_UP_TO:
        colluders = max(colluders, math.ceil(COLLUDING_SHARE * size))
        missing = size - threshold + colluders
        for degree in range(2, size - 1, 2):
            two_cuts = math.comb(size, 2) * math.comb(missing, degree)
            if two_cuts << (PRIVACY_BITS + 1) > math.comb(size, degree):
                continue
            needed = _surely_drawn(size, threshold, degree, RECOVERY_BITS)
            honest = _surely_drawn(size, size - 1 - colluders, degree, PRIVACY_BITS + 1)
            if degree - honest < needed:
                return degree, needed
    return size - 1, threshold


def _surely_drawn(size: int, marked: int, degree: int, bits: int) -> int:
    """How many marked vehicles every vehicle has as neighbours, but for a chance of 2^-bits."""
    marked = min(marked, size - 1)
    allowed = math.comb(size - 1, degree) // (size << bits)
    for count, ways in enumerate(_ways(marked, size - 1 - marked, degree)):
        allowed -= ways
        if allowed < 0:
            return count
    return degree


def _ways(marked: int, others: int, drawn: int) -> Iterator[int]:
    return (math.comb(marked, k) * math.comb(others, drawn - k) for k in range(drawn + 1))
