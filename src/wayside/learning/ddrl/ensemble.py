"""The networks, and the memory of picks that they share."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from wayside.arrays import Ints, Singles
from wayside.learning.learner import State, nest, part_of
from wayside.learning.settings import Proposing
from wayside.learning.stack import (
    Stack,
    check_converging,
    check_size,
    repeatable,
    restore_torch,
    torch_state,
)

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From outputs, states and picks, each with a row for a sample, to the mean loss."""


def gumbel(shape: tuple[int, ...], rng: np.random.Generator) -> Singles:
    """Noise after which the highest of some scores is a draw from their softmax."""
    noise: Singles = -np.log(rng.standard_exponential(shape, np.float32).clip(min=1e-30))
    return noise


class Memory:
    """The latest `size` states, each with the decisions that were picked for it."""

    def __init__(self, size: int, state_shape: Sequence[int], decisions: int) -> None:
        self.states = np.zeros((size, *state_shape), np.float32)
        self.picks = np.zeros((size, decisions), int)
        self.stored = 0

    def __len__(self) -> int:
        return min(self.stored, len(self.picks))

    def store(self, states: Singles, picks: Ints) -> None:
        size = len(self.picks)
        rows = np.arange(self.stored, self.stored + len(picks))[-size:] % size
        self.states[rows], self.picks[rows] = states[-size:], picks[-size:]
        self.stored += len(picks)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        rows = rng.integers(len(self), size=count)
        return torch.from_numpy(self.states[rows]), torch.from_numpy(self.picks[rows])


class Ensemble:
    """Networks that start from different weights, and each draw their own mini-batches."""

    def __init__(
        self, settings: Proposing, memory: Memory, outputs: int, loss: Loss, seed: int
    ) -> None:
        self._settings, self.memory, self._loss = settings, memory, loss
        *rows, inputs = memory.states.shape[1:]
        sizes = (inputs, *settings.hidden, outputs)
        check_size(settings.networks, sizes, settings.batch_size * math.prod(rows))
        with repeatable(seed):
            self.stack = Stack(settings.networks, sizes)
        self._optimizer = torch.optim.Adam(self.stack.parameters(), fused=True)

    def learn(self, updates: int, done: float, rng: np.random.Generator) -> None:
        """Make so many gradient steps. `done` is the share of the training that is over."""
        settings, stack = self._settings, self.stack
        self._optimizer.param_groups[0]["lr"] = settings.learning_rate * (
            1 - done * settings.anneal
        )
        for _ in range(updates):
            states, picks = self.memory.sample(settings.networks * settings.batch_size, rng)
            outputs = stack(states.view(settings.networks, -1, stack.inputs))
            loss = self._loss(outputs.view(*states.shape[:-1], -1), states, picks)
            self._optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            self._optimizer.step()
        check_converging(stack)

    def state(self) -> State:
        memory, used = self.memory, len(self.memory)
        kept = {"states": memory.states[:used].copy(), "picks": memory.picks[:used].copy()}
        weights = torch_state(self.stack, [self._optimizer])
        return nest(torch=weights, memory=kept) | {"stored": np.array(memory.stored)}

    def restore(self, state: State) -> None:
        restore_torch(self.stack, [self._optimizer], part_of(state, "torch"))
        memory, kept = self.memory, part_of(state, "memory")
        memory.stored = state["stored"].item()
        memory.states[: len(memory)], memory.picks[: len(memory)] = kept["states"], kept["picks"]
