"""What RSUs and the cloud do with opened sums. Everything here is a pure function."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from wayside.federation.job import Defence
from wayside.federation.recipe import Recipe

ACROSS_RSUS = -1
_OUTLIER_SIGMAS = 3
_SIGMAS_PER_MAD = 1.4826
_LONE_HARM = 0.5
"""A sum with too few others to compare it to may raise the validation loss by this share."""


@dataclass(frozen=True)
class OpenedSum:
    """The finest thing that an aggregator sees: one vehicle's update, a group's or an RSU's."""

    vehicles: tuple[int, ...]
    """Empty for an RSU's own training on public records."""
    rsu: int
    total: Tensor
    """The sum of the weighted updates."""
    weight: float
    honest_length: float = math.inf

    @property
    def mean(self) -> Tensor:
        return self.total / self.weight


@dataclass(frozen=True)
class Verdict:
    """What the defences made of one sum."""

    accepted: bool
    score: float | None = None
    """How much the sum alone lowers the validation loss."""


@dataclass(frozen=True)
class Aggregator:
    """The defences, and the weighted mean. An RSU and the cloud use the same."""

    defence: Defence
    validation_loss: Callable[[Tensor], float]

    def combine(
        self, weights: Tensor, sums: Sequence[OpenedSum]
    ) -> tuple[OpenedSum | None, list[Verdict]]:
        """The accepted sums as one, if there are any, and a verdict on each."""
        verdicts = [Verdict(self._plausible(each)) for each in sums]
        if self.defence.scoring:
            verdicts = self._scored(weights, sums, verdicts)
        kept = [each for each, verdict in zip(sums, verdicts, strict=True) if verdict.accepted]
        if not kept:
            return None, verdicts
        by_rsu: dict[int, list[OpenedSum]] = {}
        for each in kept:
            by_rsu.setdefault(each.rsu, []).append(each)
        merged = _merge([_merge(own) for own in by_rsu.values()])
        if self.defence.aggregator != "mean":
            merged = replace(merged, total=self._robust_mean(kept) * merged.weight)
        return merged, verdicts

    def _plausible(self, opened: OpenedSum) -> bool:
        length = float(torch.linalg.vector_norm(opened.total))
        limit = opened.honest_length if self.defence.check_length else math.inf
        return math.isfinite(length) and length <= limit

    def _scored(
        self, weights: Tensor, sums: Sequence[OpenedSum], verdicts: list[Verdict]
    ) -> list[Verdict]:
        """Reject what does harm, and clearly more of it than the noise in the other sums does."""
        before = self.validation_loss(weights)
        scores = {
            index: before - self.validation_loss(weights - each.mean)
            for index, each in enumerate(sums)
            if verdicts[index].accepted
        }
        scores = {index: score for index, score in scores.items() if math.isfinite(score)}
        floor = -_LONE_HARM * before
        if len(scores) >= 3:
            values = np.array(list(scores.values()))
            middle = np.median(values)
            sigma = _SIGMAS_PER_MAD * np.median(np.abs(values - middle))
            floor = min(0.0, float(middle - _OUTLIER_SIGMAS * sigma))
        return [
            Verdict(scores.get(index, -math.inf) >= floor, scores.get(index))
            for index in range(len(sums))
        ]

    def _robust_mean(self, sums: Sequence[OpenedSum]) -> Tensor:
        """The trimmed mean of each coordinate (Yin et al. 2018). The median trims all it can."""
        count = len(sums)
        median = self.defence.aggregator == "median"
        cut = (count - 1) // 2 if median else int(self.defence.trim * count)
        ordered = np.sort(torch.stack([each.mean for each in sums], dim=1).numpy())
        return torch.from_numpy(ordered[:, cut : count - cut].mean(1))


def _merge(sums: Sequence[OpenedSum]) -> OpenedSum:
    total = sums[0].total.clone()
    for each in sums[1:]:
        total += each.total
    return OpenedSum(
        vehicles=tuple(vehicle for each in sums for vehicle in each.vehicles),
        rsu=sums[0].rsu if all(each.rsu == sums[0].rsu for each in sums) else ACROSS_RSUS,
        total=total,
        weight=sum(each.weight for each in sums),
    )


@dataclass(frozen=True)
class EdgeState:
    """An RSU's own model, between two rounds of the cloud."""

    weights: Tensor
    weight: float = 0.0
    """The weight of the heaviest sum that it has taken in."""
    vehicles: frozenset[int] = frozenset()

    def after(self, merged: OpenedSum) -> "EdgeState":
        return EdgeState(
            self.weights - merged.mean,
            max(self.weight, merged.weight),
            self.vehicles | set(merged.vehicles),
        )

    def report(self, rsu: int, start: Tensor) -> OpenedSum:
        """What the RSU sends to the cloud, whose model it started from."""
        total = (start - self.weights) * self.weight
        return OpenedSum(tuple(sorted(self.vehicles)), rsu, total, self.weight)


@dataclass(frozen=True)
class CloudState:
    """The global model, and all that the next one depends on besides a round's evidence."""

    weights: Tensor
    """The model that vehicles train from."""
    velocity: Tensor
    result: Tensor
    """The model that the run would end with: `weights`, or late in the run their mean."""
    averaged: int = 0
    heaviest: float = 0.0

    @classmethod
    def first(cls, weights: Tensor) -> "CloudState":
        return cls(weights, torch.zeros_like(weights), weights)


@dataclass(frozen=True)
class Evidence:
    """All that reaches the cloud in a round."""

    sums: Sequence[OpenedSum]
    noise: Tensor | None = None
    """The Laplace noise that RSUs and the cloud add to the total."""
    averaging: bool = False


@dataclass(frozen=True)
class Cloud:
    """From one global model to the next."""

    aggregator: Aggregator
    recipe: Recipe
    parameters: int
    """Values past this many are buffers, which are averaged with no momentum."""

    def advance(self, state: CloudState, evidence: Evidence) -> tuple[CloudState, list[Verdict]]:
        merged, verdicts = self.aggregator.combine(state.weights, evidence.sums)
        if merged is None:
            return state, verdicts
        heaviest = max(state.heaviest, merged.weight)
        total = merged.total if evidence.noise is None else merged.total + evidence.noise
        # The mean of a thin round is mostly noise, so with noise it counts only by its weight.
        mean = total / (heaviest if self.recipe.noise_multiplier else merged.weight)
        velocity = self.recipe.momentum * state.velocity + mean
        step = self.recipe.cloud_learning_rate * velocity
        step[self.parameters :] = mean[self.parameters :]
        if not self._within_limit(mean):
            return state, [replace(verdict, accepted=False) for verdict in verdicts]
        weights = state.weights - step
        averaged = state.averaged + evidence.averaging
        result = state.result.lerp(weights, 1 / averaged) if averaged else weights
        return CloudState(weights, velocity, result, averaged, heaviest), verdicts

    def _within_limit(self, mean: Tensor) -> bool:
        """Momentum is left out: a discarded round keeps it, so it would fail every later one."""
        length = self.recipe.cloud_learning_rate * float(mean[: self.parameters].norm())
        return math.isfinite(length) and length <= self.aggregator.defence.max_step
