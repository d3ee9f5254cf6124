"""A job as the server and the devices all know it: public records, and counts of the others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from wayside import config
from wayside.errors import InputError
from wayside.federation.data import load_data
from wayside.federation.job import Data, Job
from wayside.federation.samples import FleetData, Samples
from wayside.federation.setup import Setup


class RemoteSetup(Setup):
    """Its vehicles' records are stand-ins, which have the right number and take no memory."""

    @classmethod
    def counted(cls, job: Job, public: FleetData, records: Sequence[int]) -> Self:
        x, y = public.test.x[0], public.test.y[0]
        stand_ins = [Samples(x.expand(n, *x.shape), y.expand(n, *y.shape)) for n in records]
        return cls.around(job, replace(public, vehicles=stand_ins))

    def prepared(self) -> Setup:
        public = Setup.prepared(self._without_vehicles()).data
        return replace(self, data=replace(public, vehicles=self.data.vehicles))

    def identity(self) -> str:
        """Each device keeps its own budget, so a run may resume with others online."""
        return Setup.identity(self._without_vehicles())

    def _without_vehicles(self) -> Self:
        return replace(self, data=replace(self.data, vehicles=[]))


def read_public(job: Job, devices: int) -> FleetData:
    """The records that the job marks public, if it is one that so many devices can run."""
    for unfit, setting in (
        (job.scenario, "scenario"),
        (job.aggregation.protection != "masks", "aggregation.protection"),
        (job.attack.vehicles, "attack.vehicles"),
        (job.data.public_offload, "data.public_offload"),
        (job.data.records_per_vehicle, "data.records_per_vehicle"),
        (job.ledger.enabled, "ledger.enabled"),
        (job.privacy.budget != "constant", "privacy.budget"),
        (job.privacy.repeatable_noise, "privacy.repeatable_noise"),
    ):
        if unfit:
            raise InputError(f"{setting}: a job on devices cannot set this. Remove it.")
    if job.fleet.vehicles not in (None, devices):
        raise InputError(f"fleet.vehicles: the fleet has {devices} devices. Remove the key.")
    return replace(load_data(config.override(job, {"fleet.vehicles": 1})), vehicles=[])


def layout_of(data: Data, public: FleetData) -> dict[str, Any]:
    """The keys of `[data]` that say what a record means, leaving nothing to a file's order."""
    layout: dict[str, Any] = {"kind": data.kind}
    if data.kind == "table":
        layout |= {"target": data.target, "features": list(public.features)}
        layout["task"] = "classify" if public.classes else "regress"
    if data.kind == "series":
        layout |= {"history": data.history, "horizon": data.horizon}
    if public.classes:
        layout["classes"] = list(public.classes)
    return layout
