"""What a vehicle does with the model: train, clip, add noise and encode.

An update points uphill: the new model is the old one less the weighted mean of the updates. A
method takes several vehicles at a time, for speed; on a real vehicle the list has one entry.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wayside.crypto.fixed_point import FLOAT_SLACK, FixedPoint
from wayside.crypto.randomness import Randomness
from wayside.federation.job import Job
from wayside.federation.models.safety import TRIAL_RECORDS
from wayside.federation.recipe import Recipe
from wayside.federation.samples import FleetData, Samples
from wayside.federation.training.clipping import Clipper
from wayside.federation.training.descent import Descent
from wayside.federation.training.network import Network
from wayside.privacy.noise import GaussianNoise, clip_norm
from wayside.usercode import failure

Upload = NDArray[np.int64]
_TAIL_SIGMAS = 10
"""Honest batches and noise stay within this many standard deviations, but for odds of 1e-20."""
_PLAIN_PRECISION = 0.1
"""With no clip, the grid is made as fine as for a clip of this."""
_BUFFER_RANGE = 2**12
"""How much further than a parameter a buffer, such as a running variance, may move."""


@dataclass(frozen=True)
class Terms:
    """How the vehicles of one sum encode their updates."""

    grid: FixedPoint
    noise: GaussianNoise | None = None


@dataclass(frozen=True)
class Dice:
    """Chance: `secret` for noise and for sampling that privacy rests on, `public` for the rest."""

    secret: Randomness
    public: np.random.Generator


class Method(ABC):
    """One way of training. Only `uploads` sees private records; the rest is public."""

    scale = 1.0
    """Turns a decoded sum into a weighted sum of updates."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.size, self.device, self.recipe = network.size, network.device, recipe

    @abstractmethod
    def weight(self, records: int) -> float:
        """The weight in the mean of a vehicle with so many records."""

    @abstractmethod
    def samples(self, records: int) -> float:
        """How many samples it is expected to train on for one upload."""

    @abstractmethod
    def terms(self, cohort: int, shares: int, noise_multiplier: float) -> Terms:
        """For a sum of `cohort` uploads, of which any `shares` hold the full noise."""

    @abstractmethod
    def uploads(
        self, weights: Tensor, held: Sequence[Samples], terms: Terms, dice: Dice
    ) -> Sequence[Upload | None]:
        """Each vehicle's weighted update, on the grid. None if it has nothing fit to send."""

    @abstractmethod
    def public_update(self, weights: Tensor, records: Samples, dice: Dice) -> Tensor:
        """The update of an RSU on public records, which needs no noise."""

    @abstractmethod
    def honest_length(self, records: Sequence[int], terms: Terms) -> float:
        """The longest that a decoded sum can be, if vehicles with so many records are honest."""

    def chance(self, dice: Dice) -> np.random.Generator:
        """For the order of batches, and for dropout layers.

        With privacy it is secret. In a stream that anyone can replay, one unit's records would
        shift the draws of the others, and so move a sum by more than the clip.
        """
        return np.random.default_rng(dice.secret.words(8, np.uint32))

    def _noised_length(self, signal: float, draws: int, terms: Terms) -> float:
        """The longest that a vector of length `signal` can be, with noise drawn apart from it.

        Such noise is nearly at right angles to it, so their lengths add as squares.
        """
        sigma = (terms.noise.sigma if terms.noise else 0.0) * math.sqrt(draws)
        noise = sigma * (math.sqrt(self.size) + _TAIL_SIGMAS)
        signal = signal * FLOAT_SLACK + draws * terms.grid.step * math.sqrt(self.size)
        return math.sqrt(signal**2 + 2 * signal * sigma * _TAIL_SIGMAS + noise**2)


class RecordPrivate(Method):
    """DP-SGD. The upload is the sum of the noised gradient sums of the vehicle's steps."""

    def __init__(self, network: Network, recipe: Recipe, trial: Samples) -> None:
        super().__init__(network, recipe)
        self.scale = recipe.learning_rate
        self._clipper = Clipper(network, trial)

    def weight(self, records: int) -> float:
        return self.recipe.sampling_rate * records

    def samples(self, records: int) -> float:
        return self.weight(records) * self.recipe.local_steps

    def _longest_sum(self, records: int) -> float:
        batch = self.weight(records)
        most = batch + _TAIL_SIGMAS * math.sqrt(batch) + _TAIL_SIGMAS**2 / 3
        return self.recipe.clip * min(records, most)

    def terms(self, cohort: int, shares: int, noise_multiplier: float) -> Terms:
        recipe, steps = self.recipe, self.recipe.local_steps
        bound = self._longest_sum(recipe.most_records)
        noise = GaussianNoise(
            self.size, recipe.clip, noise_multiplier, bound, cohort * steps, shares
        )
        return Terms(replace(noise.grid, limit=noise.grid.limit * steps, cohort=cohort), noise)

    def uploads(
        self, weights: Tensor, held: Sequence[Samples], terms: Terms, dice: Dice
    ) -> Sequence[Upload]:
        totals = self._noised_sums(weights, held, terms, dice)
        for total, records in zip(totals, held, strict=True):
            for _ in range(self.recipe.local_steps - 1):
                moved = terms.grid.decode(total) * (self.scale / self.weight(len(records)))
                own = weights - torch.from_numpy(moved).float()
                total += self._noised_sums(own, [records], terms, dice)[0]
        return list(totals)

    def _noised_sums(
        self, weights: Tensor, held: Sequence[Samples], terms: Terms, dice: Dice
    ) -> Upload:
        if terms.noise is None:
            raise ValueError("Privacy by record needs noise.")
        sums = self._clipper.sums(weights, self._batches(held, dice), self.recipe.clip)
        # Only a freak batch reaches the bound, and clamping cannot widen the sensitivity.
        bound = self._longest_sum(self.recipe.most_records)
        return terms.noise.encode(sums.clamp_(-bound, bound).numpy(), dice.secret)

    def _batches(self, held: Sequence[Samples], dice: Dice) -> Iterator[Samples]:
        for records in held:
            yield records[dice.secret.poisson_sample(len(records), self.recipe.sampling_rate)]

    def public_update(self, weights: Tensor, records: Samples, dice: Dice) -> Tensor:
        own, size = weights, math.ceil(self.weight(len(records)))
        for _ in range(self.recipe.local_steps):
            batch = records[dice.public.choice(len(records), size, replace=False)]
            total = self._clipper.sums(own, [batch], self.recipe.clip)[0].float()
            own = own - self.scale / size * total
        return weights - own

    def honest_length(self, records: Sequence[int], terms: Terms) -> float:
        steps, signal = self.recipe.local_steps, self._longest_sum(sum(records))
        if steps == 1:
            return self._noised_length(signal, len(records), terms)
        # A later gradient follows the earlier noise, and may line up with it.
        return steps * signal + self._noised_length(0, steps * len(records), terms)


class _LocalDescent(Method):
    """Plain gradient steps on batches of one size."""

    def __init__(self, network: Network, recipe: Recipe, trial: Samples) -> None:
        super().__init__(network, recipe)
        self._descent, self._trial = Descent(network, trial), trial

    def samples(self, records: int) -> float:
        return self.recipe.batch_size * self.recipe.local_steps

    def public_update(self, weights: Tensor, records: Samples, dice: Dice) -> Tensor:
        return self._updates(weights, [records], dice.public)[0]

    def _updates(
        self, weights: Tensor, held: Sequence[Samples], rng: np.random.Generator
    ) -> Tensor:
        size, steps = self.recipe.batch_size, self.recipe.local_steps

        def batches(records: Samples) -> list[Samples]:
            if not len(records):  # it must use up as many draws, or it would shift the others'
                return [self._trial[np.zeros(size, np.int64)]] * steps
            order = np.resize(rng.permutation(len(records)), (steps, size))
            return [records[rows] for rows in order]

        drawn = list(map(batches, held))
        updates = self._descent.updates(weights, drawn, self.recipe.learning_rate)
        updates[[row for row, records in enumerate(held) if not len(records)]] = 0
        return updates


class VehiclePrivate(_LocalDescent):
    """The whole update is clipped and noised. Weights are equal: a count of records is private."""

    def weight(self, records: int) -> float:
        return 1.0

    def terms(self, cohort: int, shares: int, noise_multiplier: float) -> Terms:
        noise = GaussianNoise(self.size, self.recipe.clip, noise_multiplier, None, cohort, shares)
        return Terms(noise.grid, noise)

    def uploads(
        self, weights: Tensor, held: Sequence[Samples], terms: Terms, dice: Dice
    ) -> Sequence[Upload]:
        if terms.noise is None:
            raise ValueError("Privacy by vehicle needs noise.")
        updates = self._updates(weights, held, self.chance(dice)).numpy()
        clipped = [clip_norm(update, self.recipe.clip) for update in updates]
        return list(terms.noise.encode(clipped, dice.secret))

    def public_update(self, weights: Tensor, records: Samples, dice: Dice) -> Tensor:
        update = super().public_update(weights, records, dice).numpy()
        return torch.from_numpy(clip_norm(update, self.recipe.clip)).float()

    def honest_length(self, records: Sequence[int], terms: Terms) -> float:
        return self._noised_length(len(records) * self.recipe.clip, len(records), terms)


class Plain(_LocalDescent):
    """FedAvg with no privacy, weighted by the number of records."""

    def __init__(self, network: Network, recipe: Recipe, trial: Samples, bound: float) -> None:
        super().__init__(network, recipe, trial)
        self._bound, self._precision = bound, _PLAIN_PRECISION
        if network.size > network.parameters:
            self._bound, self._precision = bound * _BUFFER_RANGE, _PLAIN_PRECISION / 100

    def weight(self, records: int) -> float:
        return records / self.recipe.most_records

    def chance(self, dice: Dice) -> np.random.Generator:
        return dice.public

    def terms(self, cohort: int, shares: int, noise_multiplier: float) -> Terms:
        return Terms(
            FixedPoint.sized(self.size, clip=self._precision, cohort=cohort, bound=self._bound)
        )

    def uploads(
        self, weights: Tensor, held: Sequence[Samples], terms: Terms, dice: Dice
    ) -> Sequence[Upload | None]:
        return [
            terms.grid.encode(update * self.weight(len(records)))
            if np.abs(update).max() <= self._bound
            else None
            for update, records in zip(
                self._updates(weights, held, self.chance(dice)).numpy(), held, strict=True
            )
        ]

    def honest_length(self, records: Sequence[int], terms: Terms) -> float:
        return math.inf


def method_for(job: Job, recipe: Recipe, network: Network, data: FleetData) -> Method:
    """The job's method, tried out on public records so that a faulty model fails now."""
    trial = data.public[np.arange(TRIAL_RECORDS) % len(data.public)]
    try:
        if job.privacy.enabled:
            private = RecordPrivate if job.privacy.by_record else VehiclePrivate
            return private(network, recipe, trial)
        return Plain(network, recipe, trial, job.aggregation.max_update)
    except Exception as error:
        raise failure("In a trial step of training, the model", error) from error
