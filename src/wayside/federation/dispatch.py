"""Who takes part in a round, at which RSU, and whose upload is lost. No record decides it."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from wayside.federation.channel import ClearChannel, HiddenChannel
from wayside.federation.played import Progress
from wayside.federation.recipe import Recipe, can_open, group_size, shares_for
from wayside.federation.scheduling import Dropout, RoundOutcome, Work
from wayside.federation.setup import Setup
from wayside.federation.vehicle import Method


@dataclass(frozen=True)
class Turnout:
    """A round's vehicles, and what the roads have in store for them."""

    rsu_of: dict[int, int]
    lost: list[dict[int, str]]
    """For each edge round, why a vehicle's upload does not arrive."""
    end_s: float = 0.0
    offloaded: dict[int, int] = field(default_factory=dict)
    """How many public records a vehicle has sent to its RSU."""
    offloaded_bytes: int = 0
    outcome: RoundOutcome | None = None


class Dispatcher:
    """Selects each round's vehicles and, given a scenario, plays the round on its roads."""

    def __init__(
        self, setup: Setup, recipe: Recipe, method: Method, channel: ClearChannel | HiddenChannel
    ) -> None:
        self._setup, self._job = setup, setup.job
        self._recipe, self._method, self._channel = recipe, method, channel
        self._records = np.array([len(records) for records in setup.data.vehicles])
        self._has_weight = np.array([method.weight(count) > 0 for count in self._records])
        self._fewest = next(size for size in itertools.count(1) if can_open(setup.job, size))

    def call(
        self, progress: Progress, can_pay: NDArray[np.bool_], rng: np.random.Generator
    ) -> Turnout | None:
        """None if too few vehicles are left for a sum."""
        roads, eligible, start_s = self._setup.roads, can_pay & self._has_weight, progress.time_s
        if eligible.sum() < self._fewest:
            return None
        if roads:
            start_s = roads.wait(start_s, self._fewest, eligible)
            eligible &= roads.reach(start_s) >= 0
        queue = rng.permutation(np.flatnonzero(eligible))
        if self._job.fleet.selection == "fewest-turns":
            queue = queue[np.argsort(progress.turns[queue], kind="stable")]
        chosen = np.sort(queue[: self._recipe.cohort])
        failed = rng.random((self._recipe.edge_rounds, len(chosen))) < self._job.fleet.dropout
        lost = [dict.fromkeys(chosen[row].tolist(), "failed") for row in failed]
        if not roads:
            return Turnout({each: each % self._job.fleet.rsus for each in chosen.tolist()}, lost)
        work = self._work(chosen, progress.noise_multiplier)
        outcome = roads.play(progress.rounds + 1, start_s, chosen, work)
        for edge_round, row in zip(*np.nonzero(~outcome.delivered), strict=True):
            lost[edge_round][int(chosen[row])] = Dropout(outcome.dropout[row]).name.lower()
        public = np.floor(self._job.data.public_offload * self._records[chosen])
        counts = (outcome.offload_ratio * public).astype(int)
        return Turnout(
            rsu_of=dict(zip(chosen.tolist(), outcome.rsu.tolist(), strict=True)),
            lost=lost,
            end_s=start_s + outcome.duration_s,
            offloaded={int(chosen[row]): int(counts[row]) for row in np.flatnonzero(counts)},
            offloaded_bytes=math.ceil(
                np.dot(outcome.offload_ratio, np.asarray(work.public_samples))
                * work.sample_bits
                / 8
            ),
            outcome=outcome,
        )

    def _work(self, chosen: NDArray[np.intp], noise_multiplier: float) -> Work:
        setup, cohort = self._setup, len(chosen)
        grid = self._method.terms(cohort, shares_for(self._job, cohort), noise_multiplier).grid
        upload_bits = 8 * self._channel.upload_bytes(chosen.tolist(), grid)
        # The chatter of a sum grows about as its cohort does.
        planned = group_size(self._job, self._recipe.cohort)
        scale = group_size(self._job, cohort) / planned
        up_bits, down_bits = (8 * scale * each for each in self._channel.chatter_bytes(planned))
        samples = np.array([self._method.samples(count) for count in self._records[chosen]])
        return Work(
            download_bits=32 * setup.network.size + down_bits,
            upload_bits=upload_bits + up_bits,
            rsu_upload_bits=upload_bits + up_bits * cohort / self._job.fleet.rsus,
            samples=samples,
            flops_per_sample=setup.flops_per_sample,
            public_samples=samples * self._job.data.public_offload,
            sample_bits=setup.sample_bits,
            edge_rounds=self._recipe.edge_rounds,
        )
