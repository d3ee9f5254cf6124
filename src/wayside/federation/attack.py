"""Simulated attackers."""

import numpy as np

from wayside.crypto.fixed_point import FixedPoint
from wayside.federation.job import Attack
from wayside.federation.samples import FleetData, Samples
from wayside.federation.vehicle import Upload


class Attackers:
    """Some vehicles, picked by the seed, that poison their records or their uploads."""

    def __init__(self, attack: Attack, data: FleetData, seed: int) -> None:
        self._attack, self._data = attack, data
        picked = np.random.default_rng([seed, attack.vehicles]).permutation(len(data.vehicles))
        self.vehicles = frozenset(picked[: attack.vehicles].tolist())

    def records(self, vehicle: int) -> Samples:
        """What `vehicle` trains on: an attacker mirrors the classes, or the values."""
        own = self._data.vehicles[vehicle]
        if vehicle not in self.vehicles or self._attack.kind == "sign-flip":
            return own
        classes = len(self._data.classes)
        return Samples(own.x, (classes - 1 if classes else 2 * self._data.public.y.mean(0)) - own.y)

    def upload(self, vehicle: int, honest: Upload, grid: FixedPoint) -> Upload:
        """What `vehicle` sends. An attacker keeps each value on the grid, so as not to be seen."""
        if vehicle not in self.vehicles or self._attack.kind == "label-flip":
            return honest
        factor = self._attack.scale * (-1.0 if self._attack.kind == "sign-flip" else 1.0)
        poisoned: Upload = np.clip(honest * factor, 1 - grid.limit, grid.limit - 1).astype(np.int64)
        return poisoned
