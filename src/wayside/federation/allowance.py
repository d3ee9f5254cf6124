"""A run's privacy budget: what a round costs, who can still pay, and what is guaranteed."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wayside.federation.job import Privacy
from wayside.federation.recipe import Recipe
from wayside.privacy.accountant import epsilon_spent
from wayside.privacy.budget import BudgetStore
from wayside.privacy.renyi import RenyiFilter

_MOST_NOISE = 4
"""An adaptive budget's noise grows to at most this many times an even share's."""


class Allowance:
    """Constant noise is counted in steps; adaptive noise in Rényi cost, under a filter."""

    def __init__(self, privacy: Privacy, recipe: Recipe, vehicles: int, path: Path | None) -> None:
        self._privacy, self._recipe = privacy, recipe
        self._filter: RenyiFilter | None = None
        steps = recipe.turns * recipe.steps_per_turn
        self._capacity: float = steps
        self.first_noise = self._even_noise = recipe.noise_multiplier
        if privacy.enabled and privacy.budget == "adaptive":
            self._filter = RenyiFilter.planned(
                epsilon=privacy.epsilon,
                delta=privacy.delta,
                sampling_rate=recipe.sampling_rate,
                steps=steps,
            )
            self._capacity = self._filter.capacity
            self._even_noise = self._filter.noise_for(self._capacity, steps)
            first_cost = self._capacity * min(privacy.head_start, recipe.turns)
            self.first_noise = self._filter.noise_for(first_cost, steps)
        terms = {"noise_multiplier": self.first_noise, "sampling_rate": recipe.sampling_rate}
        self._store = BudgetStore(path, capacity=self._capacity, terms=terms)
        self._spent = np.zeros(vehicles)
        for vehicle, cost in self._store.spent().items():
            self._spent[int(vehicle)] = cost

    def _cost(self, noise_multiplier: float) -> float:
        steps = self._recipe.steps_per_turn if self._privacy.enabled else 0
        return self._filter.cost(noise_multiplier, steps) if self._filter else steps

    def can_pay(self, noise_multiplier: float) -> NDArray[np.bool_]:
        return self._spent + self._cost(noise_multiplier) <= self._capacity

    def charge(self, vehicles: Iterable[int], noise_multiplier: float) -> set[int]:
        """Store a round's cost for `vehicles`, and return those that could pay it."""
        if not self._privacy.enabled:
            return set(vehicles)
        cost = self._cost(noise_multiplier)
        granted = self._store.charge(dict.fromkeys(vehicles, cost))
        self._spent[granted] += cost
        return set(granted)

    def next_noise(self, noise_multiplier: float, released_step: float) -> float:
        """A round's budget goes as 1 / noise², and shrinks by exp(−decay × the released step)."""
        if self._filter is None:
            return noise_multiplier
        growth = math.exp(min(self._privacy.decay * released_step / 2, 100))
        return min(noise_multiplier * growth, _MOST_NOISE * self._even_noise)

    def share_spent(self, *, worst: bool) -> float:
        """The share of the budget that the worst vehicle, or else the mean vehicle, has spent."""
        return float(self._spent.max() if worst else self._spent.mean()) / self._capacity

    def mechanism(self) -> dict[str, float] | None:
        """What anyone needs to recompute epsilon, if the noise is constant."""
        if self._filter or not self._privacy.enabled:
            return None
        return {
            "sampling_rate": self._recipe.sampling_rate,
            "noise_multiplier": self.first_noise,
            "steps": int(self._spent.max()),
        }

    def epsilon(self) -> float | None:
        """The worst vehicle's epsilon so far. A filter vouches only for the whole budget."""
        if not self._privacy.guaranteed:
            return None
        if self._filter:
            return self._filter.epsilon
        return epsilon_spent(
            sampling_rate=self._recipe.sampling_rate,
            noise_multiplier=self.first_noise,
            steps=int(self._spent.max()),
            delta=self._privacy.delta,
        )

    def close(self) -> None:
        self._store.close()
