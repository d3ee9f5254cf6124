"""The cloud's side: it finds the devices, briefs them, and runs their sums over some `Post`."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from torch import Tensor

from wayside.crypto.aggregator import Cloud
from wayside.crypto.errors import OutOfRangeError, ProtocolError
from wayside.crypto.identity import KEY_BYTES, Enrolment
from wayside.crypto.vehicle import Step
from wayside.errors import CheckError
from wayside.federation.channel import Delivery
from wayside.federation.job import Job
from wayside.federation.recipe import can_open
from wayside.federation.samples import FleetData
from wayside.federation.setup import Setup
from wayside.federation.vehicle import Terms, Upload
from wayside.live.flower.messages import Briefing, Greeting, Order, Verb, greeting_statement
from wayside.live.flower.public import RemoteSetup, layout_of
from wayside.progress import stderr, warn

_ROLL_CALL_S = 0.5


class Post(Protocol):
    """Carries requests to nodes, which are known only by a number until they have greeted."""

    def nodes(self) -> set[int]: ...

    def exchange(self, verb: Verb, requests: Mapping[int, bytes]) -> Mapping[int, bytes | str]:
        """The replies that came in time. A reply in text is a refusal."""


class Coordinator:
    """The `Devices` of `setup`. It waits up to `patience_s` for every enrolled device to greet."""

    def __init__(
        self, job: Job, public: FleetData, enrolment: Enrolment, post: Post, patience_s: float
    ) -> None:
        self._job, self._enrolment, self._post, self._patience_s = job, enrolment, post, patience_s
        self._vehicles = vehicles = len(enrolment.keys)
        self._node_of: dict[int, int] = {}
        self._records: dict[int, int] = {}
        self._greeted: set[int] = set()
        self._briefed: set[int] = set()
        self._refusals: dict[int, str] = {}
        """Why a vehicle is out of the run."""
        self._last_sum = -1
        stderr.print(f"Waiting for {vehicles} devices.")
        deadline = time.monotonic() + patience_s
        while len(self._greet()) < vehicles and time.monotonic() < deadline:
            time.sleep(_ROLL_CALL_S)
        if not can_open(job, len(self._records)):
            raise CheckError(
                f"only {len(self._records)} of {vehicles} devices answered, which is too few. "
                "Start them with `wayside flower node`, or raise --patience."
            )
        for vehicle in enrolment.keys.keys() - self._records.keys():
            self._rule_out(vehicle, "it did not answer at the start")
        setup = RemoteSetup.counted(job, public, [self._records.get(v, 0) for v in range(vehicles)])
        self.setup: Setup = replace(setup, devices=self)
        self._briefing = Briefing.of(setup, layout_of(job.data, public)).pack()
        if not can_open(job, self.present().sum()):
            reasons = "; ".join(
                f"{count} because {why}" for why, count in Counter(self._refusals.values()).items()
            )
            raise CheckError(f"too few devices take this job. Out of it are {reasons}.")

    def present(self) -> NDArray[np.bool_]:
        """Wait until enough are ready for a sum, unless too many are out of the run for good."""
        deadline = time.monotonic() + self._patience_s
        while True:
            online = self._greet() - self._refusals.keys()
            self._brief(online - self._briefed)
            ready = online & self._briefed
            hopeless = not can_open(self._job, self._vehicles - len(self._refusals))
            if hopeless or can_open(self._job, len(ready)):
                return np.isin(np.arange(self._vehicles), list(ready))
            if time.monotonic() > deadline:
                raise CheckError(
                    f"only {len(ready)} devices are left, which is too few. When more are back, "
                    "repeat the command with the same --out to resume."
                )
            time.sleep(_ROLL_CALL_S)

    def _greet(self) -> set[int]:
        """Have each new node prove which vehicle it is, and return the vehicles that are online."""
        nodes = self._post.nodes()
        challenges = {node: os.urandom(KEY_BYTES) for node in nodes - self._greeted}
        for node, reply in self._post.exchange("greet", challenges).items():
            self._greeted.add(node)
            try:
                greeting = Greeting.model_validate_json(reply)
                signed = {greeting.vehicle: greeting.signature}
                self._enrolment.verify(signed, greeting_statement(challenges[node]))
            except (ValidationError, ProtocolError):
                warn(f"SuperNode {node} is not a device of this fleet, and is left out.")
                continue
            self._node_of[greeting.vehicle] = node
            self._briefed.discard(greeting.vehicle)
            self._records.setdefault(greeting.vehicle, greeting.records)
            # Every device stores the numbers that follow, so a liar may not use them all up.
            self._last_sum = max(self._last_sum, min(greeting.last_sum, time.time_ns() // 10**6))
        return {vehicle for vehicle, node in self._node_of.items() if node in nodes}

    def _brief(self, vehicles: set[int]) -> None:
        for vehicle, reply in self._ask("brief", dict.fromkeys(vehicles, self._briefing)).items():
            if isinstance(reply, str):
                self._rule_out(vehicle, reply)
            else:
                self._briefed.add(vehicle)

    def _rule_out(self, vehicle: int, reason: str) -> None:
        self._refusals[vehicle] = reason
        warn(f"Device {vehicle} is out of this run: {reason}.")

    def _ask(self, verb: Verb, requests: Mapping[int, bytes]) -> dict[int, bytes | str]:
        vehicle_at = {self._node_of[vehicle]: vehicle for vehicle in requests}
        replies = self._post.exchange(verb, {n: requests[v] for n, v in vehicle_at.items()})
        return {vehicle_at[node]: reply for node, reply in replies.items()}

    def gather(
        self,
        weights: Tensor,
        cohort: list[int],
        senders: list[int],
        terms: Terms,
        noise_multiplier: float,
    ) -> tuple[Delivery, int]:
        self._last_sum += 1
        order = Order(
            briefing=hashlib.sha256(self._briefing).digest(),
            number=self._last_sum,
            cohort=tuple(cohort),
            noise_multiplier=noise_multiplier,
            weights=weights.numpy().astype("<f4").tobytes(),
        )
        cloud = Cloud(order.plan(self._job, terms), self._enrolment)
        sent: Counter[str] = Counter()

        def step(name: Step, requests: Mapping[int, bytes]) -> dict[int, bytes]:
            replies = self._step(name, requests)
            sent["vehicle"] += sum(map(len, replies.values()))
            if name != "share":  # the round counts the model's download itself
                sent["rsu"] += sum(map(len, requests.values()))
            return replies

        uploads: dict[int, bytes] = {}
        sums: dict[tuple[int, ...], Upload] = {}
        spoilt = False
        try:
            inboxes = cloud.relay(step("share", dict.fromkeys(cohort, order.pack())))
            uploads = step("upload", {each: inboxes[each] for each in inboxes.keys() & senders})
            survivors = cloud.collect(uploads.values())
            signatures = step("sign", dict.fromkeys(cloud.survivors, survivors))
            confirmed = cloud.confirm(signatures)
            total = cloud.open(step("reveal", dict.fromkeys(signatures, confirmed)))
            sums[cloud.survivors] = total
        except (ProtocolError, OutOfRangeError) as error:
            spoilt = isinstance(error, OutOfRangeError)
            warn(f"Sum {order.number} stays closed. {error}")
        arrived = len(cloud.survivors or uploads)
        return Delivery(sums, sent["vehicle"], sent["rsu"], spoilt), arrived

    def _step(self, name: Step, requests: Mapping[int, bytes]) -> dict[int, bytes]:
        """A vehicle that refuses is briefed again before the next round, and may then bow out."""
        replies = self._ask(name, requests)
        for vehicle in requests:
            reply = replies.get(vehicle, "it did not answer")
            if isinstance(reply, str):
                self._briefed.discard(vehicle)
                warn(f"Device {vehicle} dropped out of sum {self._last_sum} at {name}: {reply}.")
        return {vehicle: reply for vehicle, reply in replies.items() if isinstance(reply, bytes)}
