"""Where a round's vehicles train: in this process, unless a run is given another trainer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

from wayside.crypto.randomness import Randomness
from wayside.federation.samples import Samples
from wayside.federation.vehicle import Dice, Method, Terms, Upload
from wayside.torch_state import full_precision, seeded

Uploads = Sequence[Upload | None]


def dice_from(seed: int | Sequence[int], repeatable_noise: bool) -> Dice:
    """The secret dice owe nothing to `seed`, unless the job asks for repeatable noise."""
    public = np.random.default_rng(seed)
    noise_seed = int(public.integers(2**63))
    return Dice(Randomness.repeatable(noise_seed) if repeatable_noise else Randomness(), public)


@dataclass(frozen=True)
class Shift:
    """A few vehicles that train together. Their dice are their own, so any process may do it."""

    vehicles: list[int]
    offloaded: list[int]
    """How many of its first records, which are public, each has sent to its RSU."""
    weights: Tensor
    terms: Terms
    seed: int
    repeatable_noise: bool

    def train(self, method: Method, records: Sequence[Samples]) -> Uploads:
        """`records` are all that each of the vehicles holds."""
        kept = [own[sent:] for own, sent in zip(records, self.offloaded, strict=True)]
        dice = dice_from(self.seed, self.repeatable_noise)
        with seeded(int(method.chance(dice).integers(2**63)), method.device), full_precision():
            return method.uploads(self.weights, kept, self.terms, dice)


class Trainer(Protocol):
    def start(self, shifts: Sequence[Shift]) -> Iterable[Uploads]:
        """The uploads of each shift, in order. The work may begin before they are asked for."""


TrainerMaker = Callable[[Method, Sequence[Samples]], Trainer]
"""From the method, and the records of every vehicle."""


class LocalTrainer:
    def __init__(self, method: Method, records: Sequence[Samples]) -> None:
        self._method, self._records = method, records

    def start(self, shifts: Sequence[Shift]) -> Iterable[Uploads]:
        for shift in shifts:
            yield shift.train(self._method, [self._records[each] for each in shift.vehicles])
