"""Carrying a cohort's uploads to the sums that may be opened."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from wayside.crypto.errors import OutOfRangeError, TooFewError
from wayside.crypto.fixed_point import FixedPoint
from wayside.crypto.local import LocalFleet
from wayside.crypto.plan import SumPlan
from wayside.crypto.rings import upload_bytes
from wayside.federation.job import Job
from wayside.federation.recipe import threshold_for
from wayside.federation.vehicle import Terms, Upload


@dataclass(frozen=True)
class Delivery:
    """The sums that opened, by the vehicles in each, and the bytes that it took."""

    sums: dict[tuple[int, ...], Upload]
    vehicle_bytes: int
    rsu_bytes: int
    out_of_range: bool = False


class Devices(Protocol):
    """Vehicles in other processes, which hold their own records and train for themselves."""

    def present(self) -> NDArray[np.bool_]:
        """Which of them may be asked in the next round."""

    def gather(
        self,
        weights: Tensor,
        cohort: list[int],
        senders: list[int],
        terms: Terms,
        noise_multiplier: float,
    ) -> tuple[Delivery, int]:
        """Run a cohort's sum, in which `senders` are asked to upload. Also say how many did."""


class ClearChannel:
    """Each upload reaches its RSU as it is."""

    def upload_bytes(self, cohort: Sequence[int], grid: FixedPoint) -> int:
        return grid.length * -(-grid.bits // 8)

    def chatter_bytes(self, cohort: int) -> tuple[float, float]:
        return 0, 0

    def carry(
        self, rsu_of: Mapping[int, int], uploads: Mapping[int, Upload], grid: FixedPoint
    ) -> Delivery:
        size = self.upload_bytes(list(rsu_of), grid)
        rsus = {rsu_of[vehicle] for vehicle in uploads}
        sums: dict[tuple[int, ...], Upload] = {(vehicle,): uploads[vehicle] for vehicle in uploads}
        return Delivery(sums, size * len(uploads), size * len(rsus))


class HiddenChannel:
    """Masks, or masks under Paillier: only the cohort's sum opens, and only if enough survive."""

    def __init__(self, job: Job, vehicles: int) -> None:
        self._job = job
        self._chatter: dict[int, tuple[float, float]] = {}
        paillier = job.aggregation.protection == "paillier"
        self._fleet = LocalFleet(range(vehicles), job.aggregation.key_bits if paillier else None)

    def _plan(self, cohort: Sequence[int], grid: FixedPoint) -> SumPlan:
        threshold = threshold_for(self._job, len(cohort))
        colluders = self._job.privacy.colluders if self._job.privacy.shared else 0
        return self._fleet.plan(sorted(cohort), grid, threshold, colluders)

    def upload_bytes(self, cohort: Sequence[int], grid: FixedPoint) -> int:
        return upload_bytes(self._plan(cohort, grid))

    def chatter_bytes(self, cohort: int) -> tuple[float, float]:
        """The keys, shares and signatures that one vehicle sends and receives for a sum.

        They can outweigh a small update. They are measured once, on a sum of zeros.
        """
        if cohort not in self._chatter:
            plan = self._plan(range(cohort), FixedPoint.sized(1, clip=1.0, cohort=cohort))
            opened = self._fleet.sum(plan, dict.fromkeys(plan.cohort, np.zeros(1, np.int64)))
            sent, received = opened.sent_bytes.values(), opened.received_bytes.values()
            self._chatter[cohort] = fmean(sent) - upload_bytes(plan), fmean(received)
        return self._chatter[cohort]

    def carry(
        self, rsu_of: Mapping[int, int], uploads: Mapping[int, Upload], grid: FixedPoint
    ) -> Delivery:
        """`rsu_of` names the whole cohort. A member with no upload has dropped out."""
        plan = self._plan(list(rsu_of), grid)
        try:
            opened = self._fleet.sum(plan, uploads, rsu_of=rsu_of)
        except (TooFewError, OutOfRangeError) as error:
            sent = upload_bytes(plan) * len(uploads)
            return Delivery({}, sent, 0, isinstance(error, OutOfRangeError))
        return Delivery(
            {tuple(opened.survivors): opened.total},
            sum(opened.sent_bytes.values()),
            sum(opened.received_bytes.values()) + opened.backhaul_bytes,
        )
