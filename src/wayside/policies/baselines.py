"""Policies that do not look at the load."""

from dataclasses import dataclass

import numpy as np

from wayside.sim.observation import Decision, Observation


@dataclass(frozen=True)
class Always:
    """Asks for one target. Where that is forbidden or out of reach, the fragment runs locally."""

    target: int

    def decide(self, observation: Observation) -> Decision:
        return Decision(self.target)


class Random:
    """Picks evenly among each fragment's allowed targets."""

    def __init__(self) -> None:
        self.reset(0)

    def reset(self, seed: int) -> None:
        self._rng = np.random.default_rng([seed, 2])

    def decide(self, observation: Observation) -> Decision:
        mask = observation.mask
        return Decision((self._rng.random(mask.shape) + mask).argmax(axis=1))
