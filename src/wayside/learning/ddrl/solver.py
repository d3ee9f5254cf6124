"""DDRL for any problem that is a row of numbers, and whose answers a function can score."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from wayside.arrays import Floats, Ints, Singles
from wayside.errors import InputError
from wayside.learning.ddrl.ensemble import Ensemble, Memory, gumbel
from wayside.learning.settings import Proposing
from wayside.learning.stack import repeatable

Score = Callable[[Floats, Ints], ArrayLike]
"""From rows of problems and as many rows of decisions to the cost of each. Lower is better, and
infinity marks what is infeasible."""


class Solver:
    """Learns to answer problems with `decisions` whole numbers, each below `choices`.

    It needs no right answers, only `score`.
    """

    def __init__(
        self, score: Score, decisions: int, choices: int = 2, settings: Proposing | None = None
    ) -> None:
        if decisions < 1 or choices < 2:
            raise InputError("a problem needs one decision or more, with two choices or more")
        self._score, self._shape = score, (decisions, choices)
        self._settings = settings or Proposing()
        self._ensemble: Ensemble | None = None

    def fit(
        self, problems: ArrayLike, *, updates: int = 5000, per_update: int = 16, seed: int = 0
    ) -> "Solver":
        """Train afresh. Before each update, `per_update` of the problems are answered."""
        if min(updates, per_update) < 1:
            raise InputError("updates and per_update must be 1 or more")
        rows, settings, rng = _rows(problems), self._settings, np.random.default_rng(seed)
        self._mean, self._scale = rows.mean(0), np.where(np.ptp(rows, 0) > 0, rows.std(0), 1.0)
        memory = Memory(settings.memory_size, rows.shape[1:], self._shape[0])
        self._ensemble = Ensemble(settings, memory, int(np.prod(self._shape)), self._loss, seed)
        with repeatable(seed):
            for update in range(updates):
                asked = rows[rng.integers(len(rows), size=per_update)]
                logits = self._logits(asked)
                if settings.draws:
                    logits = logits.repeat(settings.draws, axis=0)
                    logits += gumbel(logits.shape, rng)
                memory.store(self._states(asked), self._pick(asked, logits.argmax(-1)))
                self._ensemble.learn(1, update / updates, rng)
        return self

    def propose(self, problems: ArrayLike) -> Ints:
        """Each network's answers: networks × problems × decisions."""
        proposals: Ints = self._logits(_rows(problems)).argmax(-1)
        return proposals

    def solve(self, problems: ArrayLike) -> Ints:
        """The best-scored proposal for each problem: problems × decisions."""
        return self._pick(_rows(problems), self.propose(problems))

    def _states(self, rows: Floats) -> Singles:
        if rows.shape[1] != len(self._mean):
            raise InputError(f"a problem has {len(self._mean)} numbers, not {rows.shape[1]}")
        states: Singles = ((rows - self._mean) / self._scale).astype(np.float32)
        return states

    def _logits(self, rows: Floats) -> NDArray[Any]:
        if self._ensemble is None:
            raise RuntimeError("call fit first")
        states = torch.from_numpy(self._states(rows)).expand(self._settings.networks, -1, -1)
        with torch.no_grad():
            return np.asarray(self._ensemble.stack(states).unflatten(-1, self._shape).numpy())

    def _pick(self, rows: Floats, proposals: Ints) -> Ints:
        networks, count, _ = proposals.shape
        costs = np.asarray(self._score(np.tile(rows, (networks, 1)), np.concatenate(proposals)))
        if costs.shape != (networks * count,) or np.isnan(costs).any():
            raise InputError("the scoring function must give one cost, never NaN, for each row")
        picks: Ints = proposals[costs.reshape(networks, count).argmin(0), np.arange(count)]
        return picks

    def _loss(self, outputs: Tensor, states: Tensor, picks: Tensor) -> Tensor:
        logits = outputs.view(-1, *self._shape).transpose(1, 2)
        return torch.nn.functional.cross_entropy(logits, picks)


def _rows(problems: ArrayLike) -> Floats:
    rows = np.asarray(problems, float)
    if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
        raise InputError("problems must be a table of finite numbers, with a row for each problem")
    return rows
