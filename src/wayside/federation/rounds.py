"""A whole federation in one process: it plays the roles of a round in order."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wayside.federation.aggregation import (
    ACROSS_RSUS,
    Aggregator,
    Cloud,
    CloudState,
    EdgeState,
    Evidence,
    OpenedSum,
    Verdict,
)
from wayside.federation.allowance import Allowance
from wayside.federation.attack import Attackers
from wayside.federation.channel import ClearChannel, Delivery, HiddenChannel
from wayside.federation.dispatch import Dispatcher, Turnout
from wayside.federation.played import Contribution, Progress, Round, Tally
from wayside.federation.recipe import can_open, choose_recipe, shares_for, spelled_out
from wayside.federation.samples import Samples, joined
from wayside.federation.setup import Setup
from wayside.federation.trainer import Shift, Uploads, dice_from
from wayside.federation.vehicle import Dice, Terms, Upload, method_for
from wayside.privacy.noise import add_laplace
from wayside.torch_state import seeded

_VALUES_AT_A_TIME = 2**23
"""Vehicles train together until their batches and updates hold about this many values."""
_SHIFT_VEHICLES, _SMALL_MODEL = 8, 2**15
"""A shift has at most 8 vehicles, or more of a smaller model, so that many workers get one."""
_BYTES_PER_WEIGHT = 4


@dataclass
class _Play:
    """A round under way."""

    turnout: Turnout
    dice: Dice
    tally: Tally
    seed: int = 0
    """For the dropout layers of RSUs that train."""
    groups: list[list[int]] = field(default_factory=list)
    opened: list[OpenedSum] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)


@dataclass(frozen=True)
class _Call:
    """A group that has been told to train. `uploads` come a shift at a time."""

    group: list[int]
    senders: list[int]
    weights: Tensor
    terms: Terms
    uploads: Iterable[Uploads]


class Federation:
    """Vehicles, RSUs and the cloud. Its only I/O is to store spent budget, at `budget_path`."""

    def __init__(self, setup: Setup, budget_path: Path | None = None) -> None:
        data, network = setup.data, setup.network
        self.recipe = choose_recipe(setup.job, data)
        self.job = job = spelled_out(setup.job, self.recipe)
        self.network = network
        self.method = method_for(job, self.recipe, network, data)
        self.aggregator = Aggregator(job.defence, lambda each: network.loss(each, data.validation))
        self.cloud = Cloud(self.aggregator, self.recipe, network.parameters)
        self.attackers = Attackers(job.attack, data, job.seed)
        vehicles = len(data.vehicles)
        self._records = [self.attackers.records(vehicle) for vehicle in range(vehicles)]
        self._channel = HiddenChannel(job, vehicles) if job.aggregation.hidden else ClearChannel()
        self._devices = setup.devices
        self._dispatcher = Dispatcher(setup, self.recipe, self.method, self._channel)
        batches = self.method.samples(self.recipe.most_records) * data.test.x[0].numel()
        most = _SHIFT_VEHICLES * max(1, _SMALL_MODEL // network.size)
        self._at_a_time = max(1, min(most, int(_VALUES_AT_A_TIME // (network.size + batches))))
        self._trainer = setup.make_trainer(self.method, self._records)
        self.allowance = Allowance(job.privacy, self.recipe, vehicles, budget_path)
        self.barred = np.zeros(vehicles, bool)
        """The vehicles that are no longer asked, because the trusted party revoked them."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.allowance.close()

    def start(self) -> Progress:
        cloud = CloudState.first(self.network.first_weights().cpu())
        turns = np.zeros(len(self._records), np.int64)
        return Progress(0, cloud, 0.0, turns, self.allowance.first_noise)

    def rounds(self, progress: Progress | None = None) -> Iterator[Round]:
        """Play on from `progress`, until the rounds or the vehicles' budgets run out."""
        progress = progress or self.start()
        while progress.rounds < self.recipe.rounds and (played := self.play(progress)):
            yield played
            progress = played.after

    def play(self, before: Progress) -> Round | None:
        """The next round, or None if too few vehicles have budget left."""
        number, noise = before.rounds + 1, before.noise_multiplier
        dice = dice_from([self.job.seed, number, 1], self.job.privacy.repeatable_noise)
        able = self.allowance.can_pay(noise) & ~self.barred
        if self._devices:
            able &= self._devices.present()
        turnout = self._dispatcher.call(before, able, dice.public)
        if turnout is None:
            return None
        play = _Play(turnout, dice, Tally(number, noise))
        self._form_groups(play)
        play.seed = int(dice.public.integers(2**63))
        sums = self._edge_rounds(play, before.cloud.weights)
        done = max(number / self.recipe.rounds, self.allowance.share_spent(worst=False))
        averaging = done > 1 - self.recipe.average_last
        evidence = Evidence(sums, self._laplace_noise(play), averaging)
        cloud, verdicts = self.cloud.advance(before.cloud, evidence)
        step = float((cloud.weights - before.cloud.weights).norm())
        turns = before.turns.copy()
        turns[list(itertools.chain(*play.groups))] += 1
        after = Progress(
            number, cloud, turnout.end_s, turns, self.allowance.next_noise(noise, step)
        )
        contributions = self._contributions(play, sums, verdicts)
        self._finish_tally(play, contributions)
        return Round(before, evidence, after, play.opened, contributions, play.tally)

    def _form_groups(self, play: _Play) -> None:
        """Fix the disjoint cohorts of this round's sums, and charge them before anyone trains."""
        rsu_of = play.turnout.rsu_of
        pools: dict[int, list[int]] = {}
        for vehicle in play.dice.public.permutation(list(rsu_of)).tolist():
            pool = rsu_of[vehicle] if self.recipe.edge_rounds > 1 else ACROSS_RSUS
            pools.setdefault(pool, []).append(vehicle)
        size = self.job.aggregation.group_size if self.job.aggregation.hidden else None
        groups = [
            sorted(group.tolist())
            for pool in pools.values()
            for group in np.array_split(pool, max(1, len(pool) // (size or len(pool))))
            if can_open(self.job, len(group))
        ]
        paid = self.allowance.charge(itertools.chain(*groups), play.tally.noise_multiplier)
        play.groups = [group for group in groups if paid.issuperset(group)]
        left_out = len(rsu_of) - sum(map(len, play.groups))
        play.tally.uploads["unopened"] += left_out * self.recipe.edge_rounds

    def _edge_rounds(self, play: _Play, weights: Tensor) -> list[OpenedSum]:
        """The sums that reach the cloud."""
        rsu_of = play.turnout.rsu_of
        rsus = sorted(set(rsu_of.values()))
        if self.recipe.edge_rounds == 1:
            return self._collect(play, 0, weights, play.groups, rsus)
        reports = []
        for rsu in rsus:
            groups = [group for group in play.groups if rsu_of[group[0]] == rsu]
            edge = EdgeState(weights)
            for edge_round in range(self.recipe.edge_rounds):
                sums = self._collect(play, edge_round, edge.weights, groups, [rsu])
                merged, verdicts = self.aggregator.combine(edge.weights, sums)
                play.verdicts += verdicts
                edge = edge.after(merged) if merged else edge
            if edge.weight:
                reports.append(edge.report(rsu, weights))
        return reports

    def _collect(
        self,
        play: _Play,
        edge_round: int,
        weights: Tensor,
        groups: list[list[int]],
        rsus: list[int],
    ) -> list[OpenedSum]:
        calls = [self._call(play, edge_round, weights, group) for group in groups]
        sums = [each for call in calls for each in self._open(play, call)]
        sums += filter(None, (self._train_at_rsu(play, weights, rsu) for rsu in rsus))
        play.opened += sums
        return sums

    def _call(self, play: _Play, edge_round: int, weights: Tensor, group: list[int]) -> _Call:
        lost, noise = play.turnout.lost[edge_round], play.tally.noise_multiplier
        play.tally.uploads.update(lost[vehicle] for vehicle in group if vehicle in lost)
        senders = [each for each in group if each not in lost]
        terms = self.method.terms(len(group), shares_for(self.job, len(group)), noise)
        shifts = []
        for start in range(0, len(senders), self._at_a_time):
            some = senders[start : start + self._at_a_time]
            offloaded = [play.turnout.offloaded.get(vehicle, 0) for vehicle in some]
            dice = int(play.dice.public.integers(2**63)), self.job.privacy.repeatable_noise
            shifts.append(Shift(some, offloaded, weights, terms, *dice))
        return _Call(group, senders, weights, terms, self._trainer.start(shifts))

    def _open(self, play: _Play, call: _Call) -> Iterator[OpenedSum]:
        """Have a group upload, and yield whatever its protection lets open."""
        tally, group, terms = play.tally, call.group, call.terms
        rsu_of = {vehicle: play.turnout.rsu_of[vehicle] for vehicle in group}
        delivery, arrived = self._gather(play, call, rsu_of)
        downloads = len(group) * self.network.size * _BYTES_PER_WEIGHT
        tally.sent_bytes.update(vehicle=delivery.vehicle_bytes, rsu=delivery.rsu_bytes + downloads)
        closed = arrived - sum(map(len, delivery.sums))
        tally.uploads["rejected" if delivery.out_of_range else "unopened"] += closed
        for vehicles, total in delivery.sums.items():
            counts = [len(self._kept(play, vehicle)) for vehicle in vehicles]
            rsus = {rsu_of[vehicle] for vehicle in vehicles}
            yield OpenedSum(
                vehicles,
                rsus.pop() if len(rsus) == 1 else ACROSS_RSUS,
                torch.from_numpy(terms.grid.decode(total) * self.method.scale).float(),
                sum(map(self.method.weight, counts)),
                self.method.honest_length(counts, terms) * self.method.scale,
            )

    def _gather(self, play: _Play, call: _Call, rsu_of: dict[int, int]) -> tuple[Delivery, int]:
        """What opens of a group's uploads, and how many of them arrived."""
        if self._devices is None:
            uploads = self._train(call)
            delivery, arrived = self._channel.carry(rsu_of, uploads, call.terms.grid), len(uploads)
        else:
            delivery, arrived = self._devices.gather(
                call.weights, call.group, call.senders, call.terms, play.tally.noise_multiplier
            )
        play.tally.uploads["failed"] += len(call.senders) - arrived
        return delivery, arrived

    def _train(self, call: _Call) -> dict[int, Upload]:
        made = zip(call.senders, itertools.chain.from_iterable(call.uploads), strict=True)
        return {
            vehicle: self.attackers.upload(vehicle, upload, call.terms.grid)
            for vehicle, upload in made
            if upload is not None
        }

    def _kept(self, play: _Play, vehicle: int) -> Samples:
        """A vehicle's public records come first, so those that it offloads are a prefix."""
        offloaded = play.turnout.offloaded.get(vehicle)
        return self._records[vehicle][offloaded:] if offloaded else self._records[vehicle]

    def _train_at_rsu(self, play: _Play, weights: Tensor, rsu: int) -> OpenedSum | None:
        sent = [
            (self._records[vehicle], count)
            for vehicle, count in play.turnout.offloaded.items()
            if play.turnout.rsu_of[vehicle] == rsu
        ]
        if not sent:
            return None
        weight = sum(self.method.weight(len(own)) * count / len(own) for own, count in sent)
        records = joined([own[:count] for own, count in sent])
        # Only here: while it waits for workers, which may be threads, it must not hold the seed.
        with seeded(play.seed + len(play.opened) * self.job.fleet.rsus + rsu, self.method.device):
            update = self.method.public_update(weights, records, play.dice)
        return OpenedSum((), rsu, update * weight, weight)

    def _laplace_noise(self, play: _Play) -> Tensor | None:
        privacy = self.job.privacy
        trust = privacy.trust or [1.0] * self.job.fleet.rsus
        levels = [privacy.edge_noise * trust[rsu] for rsu in set(play.turnout.rsu_of.values())]
        noise = None
        for level in filter(None, [*levels, privacy.cloud_noise]):
            scale = level * self.recipe.clip * self.method.scale
            start = np.zeros(self.network.size) if noise is None else noise
            noise = add_laplace(start, scale, play.dice.secret)
        return None if noise is None else torch.from_numpy(noise).float()

    def _contributions(
        self, play: _Play, sums: Sequence[OpenedSum], verdicts: list[Verdict]
    ) -> list[Contribution]:
        """With edge rounds, an upload counts if its RSU took it and the cloud took the RSU's."""
        if self.recipe.edge_rounds > 1:
            taken = {each.rsu for each, v in zip(sums, verdicts, strict=True) if v.accepted}
            verdicts = [
                replace(verdict, accepted=verdict.accepted and each.rsu in taken)
                for each, verdict in zip(play.opened, play.verdicts, strict=True)
            ]
        return [
            Contribution(vehicle, play.turnout.rsu_of[vehicle], verdict.accepted, verdict.score)
            for each, verdict in zip(play.opened, verdicts, strict=True)
            for vehicle in each.vehicles
        ]

    def _finish_tally(self, play: _Play, contributions: list[Contribution]) -> None:
        tally, turnout = play.tally, play.turnout
        tally.uploads.update("accepted" if each.accepted else "rejected" for each in contributions)
        tally.attackers_accepted = sum(
            each.accepted and each.vehicle in self.attackers.vehicles for each in contributions
        )
        tally.offloaded_records = sum(turnout.offloaded.values())
        tally.sent_bytes.update(
            vehicle=turnout.offloaded_bytes,
            cloud=len(set(turnout.rsu_of.values())) * self.network.size * _BYTES_PER_WEIGHT,
        )
        if self.job.privacy.enabled:
            tally.budget_share = self.allowance.share_spent(worst=True)
        if turnout.outcome:
            tally.time_s, tally.packet_loss = turnout.end_s, turnout.outcome.packet_loss
            tally.energy_j = turnout.outcome.energy_j
