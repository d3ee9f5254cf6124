"""The vehicle's own enforcement of the protection table and of its privacy budget."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from wayside.crypto.certificates import Peer, Role
from wayside.errors import InputError
from wayside.live.client import CallError
from wayside.live.tasks import Fragment, Part
from wayside.live.work import Work
from wayside.privacy.budget import BudgetStore
from wayside.privacy.classifier import Classifier
from wayside.privacy.noise import perturb
from wayside.scenario.schema import Scenario
from wayside.sim.rules import permitted_targets, protection_of, rules_of
from wayside.sim.targets import CLOUD, NEIGHBOUR, RSU, UAV

TARGET_OF_ROLE = {Role.RSU: RSU, Role.UAV: UAV, Role.CLOUD: CLOUD, Role.VEHICLE: NEIGHBOUR}


class Protector:
    """Nothing leaves the vehicle but through `release`."""

    def __init__(
        self, scenario: Scenario, classifier: Classifier | None, budget: Path, vehicle: str
    ) -> None:
        privacy, rules = scenario.privacy, rules_of(scenario, 0)
        self._table, self._top = protection_of(privacy), len(privacy.levels) - 1
        self._classifier, self._vehicle, self._sigma = classifier, vehicle, float(rules.noise_sigma)
        terms = {"epsilon": privacy.epsilon, "delta": privacy.delta}
        self._store = BudgetStore(budget, capacity=rules.perturbations, terms=terms)
        self.perturbations_left = int(rules.perturbations - self._store.spent().get(vehicle, 0))

    def close(self) -> None:
        self._store.close()

    def level_of(self, fragment: Fragment) -> int:
        level = fragment.level
        if level is None and fragment.features is not None:
            if self._classifier is None:
                raise InputError("A fragment has features, but the vehicle has no classifier.")
            level = self._classifier.classify(np.atleast_2d(fragment.features)).max()
        if level is not None and level not in range(self._top + 1):
            raise InputError(f"The protection table has the levels 0 to {self._top}, not {level}.")
        return self._top if level is None else int(level)

    def perturbations_for(self, parts: Sequence[Part]) -> int:
        """The budget to offer for a task: none, if a part that would need it cannot take noise."""
        needing = [part for part in parts if self._table["perturbed_targets"][part.level]]
        return self.perturbations_left * all(part.fragment.clip for part in needing)

    async def release(self, part: Part, to: Peer) -> Work:
        """The work as `to` may have it, perturbed and paid for if need be. Else a `CallError`."""
        protection, target = self._table[part.level], TARGET_OF_ROLE.get(to.role)
        permitted = permitted_targets(protection, self.perturbations_for([part]))
        if target is None or not permitted >> target & 1:
            raise CallError("forbidden", f"Level {part.level} may not go to {to}.")
        if not protection.perturbed_targets >> target & 1:
            return part.work
        self.perturbations_left -= 1
        return await asyncio.to_thread(self._perturbed, part)

    def _perturbed(self, part: Part) -> Work:
        """The charge is on disk before the noise is drawn, so no crash can refund it."""
        try:
            paid = self._store.charge({self._vehicle: 1})
        except InputError as error:
            raise CallError("forbidden", str(error)) from None
        if not paid:
            self.perturbations_left = 0
            raise CallError("forbidden", "The privacy budget is spent.")
        values = np.asarray(part.fragment.data)
        noisy = perturb(values, clip=part.fragment.clip or 0.0, sigma=self._sigma)
        return replace(part.work, data=noisy.astype(values.dtype).tobytes(), perturbed=True)
