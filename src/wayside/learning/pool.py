"""The global replay pool, and the episodes that fill it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wayside.arrays import Ints, Singles
from wayside.learning.episode import END, Episode, check_copies
from wayside.learning.learner import State, nest, part_of
from wayside.learning.settings import Replay
from wayside.policies.moves import MOVES
from wayside.policies.trained.features import ALLOWED, FEATURES
from wayside.scenario.stage import Stage

Actor = Callable[[Singles, Ints], tuple[Ints, Singles]]
"""From fragments' features and vehicles to their moves, and the actions to keep of them."""


class Batch(NamedTuple):
    features: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_features: Tensor


class Pool:
    """Every vehicle's decisions: a ring with a row for each step and a column for each episode.

    When a task ends, its true cost goes to its own last decision, however long ago that was.
    """

    def __init__(self, stage: Stage, settings: Replay, seed: int, action_size: int) -> None:
        check_copies(stage, settings.episodes_at_once, "episodes_at_once")
        self._stage, self._settings, self._seed = stage, settings, seed
        self.width = width = settings.episodes_at_once
        self._rows = rows = -(-min(settings.pool_size, settings.decisions) // width)
        self._features = torch.empty((rows, width, MOVES, FEATURES), dtype=torch.float16)
        self._actions = np.zeros((rows, width, action_size), np.float32)
        self._rewards, self._discounts = np.zeros((2, rows, width), np.float32)
        self._discount_after = (1.0, settings.task_discount, settings.slot_discount, 0.0)
        self.steps = 0
        self._unit = 0.0
        self._seeing = np.zeros((width, MOVES, FEATURES), np.float32)
        self._numbers = np.zeros(width, int)
        self._moves = [bytearray() for _ in range(width)]
        self._episodes = [self._start(column) for column in range(width)]

    def fill(self, actor: Actor, steps: int) -> None:
        """Take so many steps in each episode."""
        columns, seeing, views = np.arange(self.width), self._seeing, list(self._seeing)
        shared = torch.from_numpy(seeing)
        for _ in range(steps):
            row = self.steps % self._rows
            self._features[row] = shared
            moves, self._actions[row] = actor(seeing, np.array([e.vehicle for e in self._episodes]))
            self._rewards[row] = self._settings.penalty * (seeing[columns, moves, ALLOWED] - 1)
            self.steps += 1
            results = [self._step(n, move, views[n]) for n, move in enumerate(moves.tolist())]
            rewards, self._discounts[row] = zip(*results, strict=True)
            self._rewards[row] += rewards
        if not self._unit:
            typical = float(np.abs(self._rewards[: self.steps]).mean()) or 1.0
            self._unit = typical / self._settings.reward_scale

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Batch:
        """Decisions drawn evenly, with rewards scaled by the first round's typical one."""
        first, size = max(0, self.steps - self._rows) * self.width, self._rows * self.width
        drawn = rng.integers(first, (self.steps - 1) * self.width, shape)
        cells = np.stack([drawn, drawn + self.width]) % size
        features = self._features.view(size, -1).index_select(0, torch.from_numpy(cells.ravel()))
        features = features.float().view(2, *shape, MOVES, FEATURES)
        return Batch(
            features[0],
            torch.from_numpy(self._actions.reshape(size, -1)[cells[0]]),
            torch.from_numpy(self._rewards.take(cells[0]) / self._unit),
            torch.from_numpy(self._discounts.take(cells[0])),
            features[1],
        )

    def state(self) -> State:
        """The pool, and for each episode under way the moves that lead to where it is."""
        moves = {str(n): np.array(made, np.uint8) for n, made in enumerate(self._moves)}
        filled = {name: array[: self.steps].copy() for name, array in self._arrays().items()}
        counts = {"steps": self.steps, "unit": self._unit, "numbers": self._numbers}
        return nest(moves=moves) | filled | {key: np.array(n) for key, n in counts.items()}

    def restore(self, state: State) -> None:
        self.steps, self._unit = state["steps"].item(), state["unit"].item()
        self._numbers = state["numbers"].copy()
        for name, array in self._arrays().items():
            array[: self.steps] = state[name]
        for column in range(self.width):
            self._episodes[column] = episode = self._start(column)
            self._moves[column] = bytearray(part_of(state, "moves")[str(column)].tobytes())
            for move in self._moves[column]:
                episode.step(move, self._seeing[column])

    def _arrays(self) -> State:
        return {
            "features": self._features.numpy(),
            "actions": self._actions,
            "rewards": self._rewards,
            "discounts": self._discounts,
        }

    def _start(self, column: int) -> Episode:
        rng = np.random.default_rng([self._seed, 1, column, self._numbers[column]])
        episode = Episode.drawn(self._stage, self._settings.episode_s, rng)
        episode.observe(self._seeing[column])
        return episode

    def _step(self, column: int, move: int, seeing: Singles) -> tuple[float, float]:
        reward, follows, ended = self._episodes[column].step(move, seeing)
        moves = self._moves[column]
        moves.append(move)
        for task in ended:
            if (age := len(moves) - task.last_move) <= self._rows:
                self._rewards[(self.steps - age) % self._rows, column] += task.forecast - task.cost
        if follows == END:
            moves.clear()
            self._numbers[column] += 1
            self._episodes[column] = self._start(column)
        return reward, self._discount_after[follows]
