"""What everyone in one secure sum must agree on before it starts."""

import hashlib
import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from wayside.crypto.errors import ProtocolError, TooFewError
from wayside.crypto.fixed_point import FixedPoint
from wayside.crypto.graph import Graph
from wayside.errors import InputError

if TYPE_CHECKING:
    from wayside.crypto.paillier import PublicKey

MAX_COHORT = 4096
MIN_SURVIVORS = 3


def survivors_needed(cohort_size: int, fraction: float = 0.7, minimum: int = MIN_SURVIVORS) -> int:
    """The threshold: that share of the cohort, more than half of it, and at least `minimum`."""
    if not 0.5 <= fraction <= 1:
        raise InputError(f"The share that opens a sum lies between 0.5 and 1, not {fraction}.")
    return max(minimum, math.ceil(round(fraction * cohort_size, 9)), cohort_size // 2 + 1)


@dataclass(frozen=True)
class SumPlan:
    """One sum. Each role builds it from its own settings, and only `number` and `cohort` travel.

    Every message and signature carries its digest, so roles that disagree cannot open anything.
    """

    number: int
    """Rises with each sum that a vehicle joins. A sum that is started afresh takes a new one."""
    cohort: tuple[int, ...]
    grid: FixedPoint
    threshold: int
    colluders: int = 0
    key: "PublicKey | None" = None
    """With a Paillier key, uploads are encrypted as well as masked."""
    context: bytes = b""
    """Whatever else the roles must agree on, such as a digest of the model and the noise."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cohort", tuple(sorted(map(int, self.cohort))))
        size = len(self.cohort)
        if size < self.threshold:
            raise TooFewError(f"A sum needs {self.threshold} vehicles, and its cohort has {size}.")
        if self.threshold < max(2, size // 2 + 1):
            raise InputError("The threshold must be at least 2, and more than half of the cohort.")
        if not 0 <= self.colluders < self.threshold:
            raise InputError(f"There must be fewer colluders than the {self.threshold} survivors.")
        if size > MAX_COHORT:
            raise InputError(f"A secure sum takes at most {MAX_COHORT} vehicles, not {size}.")
        if size > self.grid.cohort:
            raise ValueError(f"The encoding is sized for {self.grid.cohort} vehicles, not {size}.")
        if len(self.members) < size or self.cohort[0] < 0 or self.cohort[-1] >= 2**31:
            raise ValueError("Vehicles in a cohort have distinct numbers from 0 to 2^31 - 1.")

    @cached_property
    def members(self) -> frozenset[int]:
        return frozenset(self.cohort)

    @cached_property
    def digest(self) -> bytes:
        grid, key = self.grid, self.key
        counts = (self.number, self.threshold, self.colluders, grid.length, grid.limit, grid.bits)
        keys = (key.modulus, key.base) if key else ()
        terms = [float(grid.step).hex(), [hex(each) for each in (*counts, *keys)], self.cohort]
        return hashlib.sha256(repr(terms).encode() + self.context).digest()

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.cohort, self.digest, self.threshold, self.colluders)

    def require_quorum(self, vehicles: Collection[int], that: str) -> None:
        """Raise unless these are members of the cohort, and enough of them."""
        if not self.members.issuperset(vehicles):
            raise ProtocolError(f"A vehicle that {that} is not in the cohort.")
        if len(vehicles) < self.threshold:
            raise TooFewError(f"{len(vehicles)} vehicles {that}, and {self.threshold} are needed.")
