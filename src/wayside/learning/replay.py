"""The loop that CTMA-AC, SAC and DQN share, so that they differ only in how they learn."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from wayside.arrays import Ints, Singles
from wayside.learning.learner import State, nest, part_of
from wayside.learning.pool import Actor, Pool
from wayside.learning.settings import Replay
from wayside.learning.stack import (
    Stack,
    check_converging,
    check_size,
    repeatable,
    restore_torch,
    torch_state,
)
from wayside.policies.moves import MOVES
from wayside.policies.trained.features import ALLOWED, FEATURES
from wayside.policies.trained.folder import Trained
from wayside.scenario.stage import Stage

S = TypeVar("S", bound=Replay)

_RULED_OUT = 1e4
_LAST_SHARE = 0.1  # of the step size and of exploration, when they are annealed


class ReplayLearner(ABC, Generic[S]):
    """Each round decides some fragments, and then makes some updates from the pool."""

    action_size: ClassVar[int] = 1
    module: torch.nn.Module
    optimizers: Sequence[torch.optim.Optimizer]

    def __init__(self, stage: Stage, settings: S, seed: int) -> None:
        self.stage, self.settings, self.seed = stage, settings, seed
        self.rounds, self.round = settings.rounds, 0
        self.rng = np.random.default_rng([seed, 0])
        with repeatable(seed):
            self.build()
        self.pool = Pool(stage, settings, seed, self.action_size)

    @abstractmethod
    def build(self) -> None:
        """Make `module`, which holds every weight, and `optimizers`."""

    @abstractmethod
    def explorer(self) -> Actor:
        """What decides in this round."""

    @abstractmethod
    def update(self, count: int) -> None:
        """Make so many gradient steps."""

    @abstractmethod
    def trained(self) -> Trained: ...

    @property
    def decisions(self) -> int:
        return self.pool.steps * self.pool.width

    @property
    def vigour(self) -> float:
        """The share of the first step size and exploration that is in force."""
        return 1 - (1 - _LAST_SHARE) * self.round / self.rounds * self.settings.anneal

    def advance(self) -> None:
        self.rng = np.random.default_rng([self.seed, 0, self.round])
        with repeatable(int(self.rng.integers(2**63))):
            self.pool.fill(self.explorer(), self._share(self.settings.decisions // self.pool.width))
            self.update(self._share(self.settings.updates))
        check_converging(self.module)
        self.round += 1

    def state(self) -> State:
        weights = torch_state(self.module, self.optimizers)
        return nest(torch=weights, pool=self.pool.state()) | {"round": np.array(self.round)}

    def restore(self, state: State) -> None:
        restore_torch(self.module, self.optimizers, part_of(state, "torch"))
        self.pool.restore(part_of(state, "pool"))
        self.round = state["round"].item()

    def new_stack(self, members: int = 1) -> Stack:
        """Networks that score moves, of the shape that the settings give."""
        at_once = MOVES if self.settings.network == "flat" else 1
        sizes = (at_once * FEATURES, *self.settings.hidden, at_once)
        check_size(members, sizes, self.settings.batch_size * MOVES // at_once)
        return Stack(members, sizes)

    def bars(self, features: Tensor) -> Tensor:
        """What to add to scores so that moves which training rules out never win."""
        return (features[..., ALLOWED] - 1) * (_RULED_OUT * self.settings.masked)

    def best(self, scores: Singles, features: Singles) -> Ints:
        """The move with the highest score, of those that training allows."""
        if self.settings.masked:
            scores = np.where(features[..., ALLOWED], scores, -np.inf)
        return np.asarray(scores.argmax(axis=1))

    def _share(self, total: int) -> int:
        return total * (self.round + 1) // self.rounds - total * self.round // self.rounds
