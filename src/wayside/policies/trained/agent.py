"""Running an agent that was trained in the environments as a policy."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import SupportsIndex

import numpy as np

from wayside.arrays import Singles
from wayside.policies.moves import MOVES, as_move
from wayside.policies.trained.features import FEATURES
from wayside.policies.trained.walk import Walk
from wayside.sim.observation import Decision, Observation


class Agent(ABC):
    """A policy that makes one move at a time, and sees what `OffloadingEnv` would show it."""

    @abstractmethod
    def move(self, features: Singles) -> SupportsIndex:
        """Pick from moves × features. A forbidden move runs on board."""

    def decide(self, observation: Observation) -> Decision:
        self._walk.begin(observation)
        for row, features in enumerate(np.empty((len(observation), MOVES, FEATURES), np.float32)):
            self._walk.describe(row, features)
            self._walk.choose(row, as_move(self.move(features)))
        return self._walk.decision()

    @cached_property
    def _walk(self) -> Walk:
        """Made on first use, so that a subclass's `__init__` need not call this one's."""
        return Walk()
