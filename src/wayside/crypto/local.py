"""A whole secure sum in one process: the real roles, passing their real messages."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wayside.crypto.aggregator import Cloud, Decrypt, add_uploads
from wayside.crypto.fixed_point import FixedPoint
from wayside.crypto.identity import Enrolment, Identity
from wayside.crypto.plan import SumPlan, survivors_needed
from wayside.crypto.vehicle import STEPS, Step, Vehicle
from wayside.errors import require_extra


@dataclass(frozen=True)
class SecureSum:
    total: NDArray[np.int64]
    survivors: tuple[int, ...]
    """The vehicles whose values are in the total, also those that dropped after uploading."""
    sent_bytes: dict[int, int]
    received_bytes: dict[int, int]
    backhaul_bytes: int
    """The RSUs' sums. The vehicles' other messages cross the backhaul as they are."""


class LocalFleet:
    """Enrols vehicles (a count, or their numbers) with new keys, and runs their sums."""

    def __init__(self, vehicles: int | Iterable[int], paillier_bits: int | None = None) -> None:
        numbers = vehicles if isinstance(vehicles, Iterable) else range(vehicles)
        identities = {int(vehicle): Identity.generate() for vehicle in numbers}
        self.enrolment = Enrolment({v: identity.public for v, identity in identities.items()})
        self.vehicles = {v: Vehicle(v, each, self.enrolment) for v, each in identities.items()}
        self._numbers = itertools.count()
        self._key = None
        self._decrypt: Decrypt | None = None
        if paillier_bits is not None:
            require_extra("federate", "gmpy2")
            from wayside.crypto import keyholder, paillier

            # The caller sets each plan's threshold, which the key holder enforces.
            holder = keyholder.KeyHolder(
                paillier.generate(paillier_bits), self.enrolment, minimum=2
            )
            self._key, self._decrypt = holder.public, holder.decrypt

    def plan(
        self,
        cohort: Iterable[int],
        grid: FixedPoint,
        threshold: int | None = None,
        colluders: int = 0,
    ) -> SumPlan:
        """The next sum's plan. Run sums in the order in which they were planned."""
        cohort = tuple(cohort)
        threshold = survivors_needed(len(cohort)) if threshold is None else int(threshold)
        return SumPlan(next(self._numbers), cohort, grid, threshold, colluders, self._key)

    def sum(
        self,
        plan: SumPlan,
        values: Mapping[int, NDArray[np.int64]],
        rsu_of: Mapping[int, int] | None = None,
        drops: Mapping[int, Step] | None = None,
    ) -> SecureSum:
        """Add encoded `values`. A vehicle in `drops` is silent from that step on.

        One without values drops at "upload". Raises `TooFewError` if the sum stays closed.
        """
        silent_from = {v: len(STEPS) if v in values else 1 for v in plan.cohort}
        for vehicle, step in (drops or {}).items():
            silent_from[vehicle] = min(silent_from[vehicle], STEPS.index(step))
        sent: Counter[int] = Counter()
        received: Counter[int] = Counter()

        def ask(
            step: Step, messages: Mapping[int, bytes], act: Callable[[Vehicle, bytes], bytes]
        ) -> Iterator[tuple[int, bytes]]:
            for vehicle, message in messages.items():
                if STEPS.index(step) < silent_from[vehicle]:
                    reply = act(self.vehicles[vehicle], message)
                    sent[vehicle] += len(reply)
                    received[vehicle] += len(message)
                    yield vehicle, reply

        cloud = Cloud(plan, self.enrolment)
        shares = dict(ask("share", dict.fromkeys(plan.cohort, b""), lambda v, _: v.share(plan)))
        at_rsu: dict[int, dict[int, bytes]] = defaultdict(dict)
        for vehicle, inbox in cloud.relay(shares).items():
            at_rsu[(rsu_of or {}).get(vehicle, 0)][vehicle] = inbox
        partial_sums = []
        for inboxes in at_rsu.values():
            uploads = ask("upload", inboxes, lambda v, inbox: v.upload(inbox, values[v.vehicle]))
            partial_sums.append(add_uploads(plan, (upload for _, upload in uploads)))
        survivors = cloud.collect(partial_sums)
        signatures = dict(ask("sign", dict.fromkeys(cloud.survivors, survivors), Vehicle.sign))
        confirmed = cloud.confirm(signatures)
        reveals = dict(ask("reveal", dict.fromkeys(signatures, confirmed), Vehicle.reveal))
        total = cloud.open(reveals, self._decrypt)
        return SecureSum(total, cloud.survivors, sent, received, sum(map(len, partial_sums)))
