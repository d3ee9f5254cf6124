"""A job with its files read and its model built."""

import copy
import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import torch
from torch import nn

from wayside import config
from wayside.errors import InputError, require_at_most
from wayside.federation.channel import Devices
from wayside.federation.data import load_data
from wayside.federation.job import Job
from wayside.federation.limits import MAX_VALUES
from wayside.federation.models import build_model, default_model
from wayside.federation.models.safety import check_model, count_weights
from wayside.federation.recipe import check_fleet
from wayside.federation.samples import FleetData, Samples
from wayside.federation.spending import Spent
from wayside.federation.trainer import LocalTrainer, TrainerMaker
from wayside.federation.training.network import Network
from wayside.progress import progress
from wayside.scenario.stage import Stage
from wayside.torch_state import seeded

if TYPE_CHECKING:
    from wayside.federation.scheduling.roads import Roads


class Baseline(NamedTuple):
    """The metric of a guess that needs no training."""

    name: str = ""
    value: float = 0.0


@dataclass(frozen=True)
class Setup:
    """All that a run needs."""

    job: Job
    data: FleetData
    network: Network
    stage: Stage | None = None
    sample_bits: int = 0
    """The size of one record as it was read."""
    input_shape: tuple[int, ...] = ()
    baseline: Baseline = Baseline()  # noqa: RUF009 - a tuple
    devices: Devices | None = None
    """With real devices, `data.vehicles` tells only how many records each one has."""
    make_trainer: TrainerMaker = LocalTrainer

    @classmethod
    def load(cls, job: Job, model: nn.Module | None = None, datasets: Any = None) -> "Setup":
        """`model` and `datasets` take the place of the job's `[model]` and of its data's source."""
        return cls.read(job, model, datasets).prepared()

    @classmethod
    def read(cls, job: Job, model: nn.Module | None = None, datasets: Any = None) -> "Setup":
        """The quick half of `load`, which finds any fault in the input."""
        stage = Stage.load(job.scenario) if job.scenario else None
        data = load_data(job, stage.trace if stage else None, datasets)
        return cls.around(job, data, model, stage)

    @classmethod
    def around(
        cls, job: Job, data: FleetData, model: nn.Module | None = None, stage: Stage | None = None
    ) -> Self:
        """Build and check the model for records that have been read."""
        _check_device(job.device)
        found: dict[str, Any] = {"fleet.vehicles": len(data.vehicles)}
        if stage:
            if not stage.sites.ids:
                raise InputError(f"{job.scenario}: a federation needs an RSU. Raise rsus.count.")
            found["fleet.rsus"] = len(stage.sites.ids)
        with seeded(job.seed, torch.device(job.device)):
            if model is None:
                found["model.name"] = job.model.name or default_model(data)
                model = build_model(found["model.name"], data)
            job = config.override(job, found)
            check_fleet(job, count_weights(model))
            moving = check_model(model, data, job.privacy)
        network = Network(model, data, moving, job.device)
        baseline, record = _baseline(data, getattr(data, job.data.measure_on)), data.test.x[0]
        return cls(job, data, network, stage, 8 * record.nbytes, tuple(record.shape), baseline)

    def prepared(self) -> "Setup":
        """The slow half of `load`, which puts the records through the network's fixed front."""
        return replace(self, data=_prepared(self.data, self.network))

    @property
    def measured(self) -> Samples:
        """The public records that the results are measured on."""
        return self.data.test if self.job.data.measure_on == "test" else self.data.validation

    def with_settings(self, overrides: config.Overrides) -> "Setup":
        """The same records and first model under other training, privacy or defence settings."""
        job = config.override(self.job, overrides)

        def built_on(job: Job) -> tuple[object, ...]:
            privacy = job.privacy.enabled, job.privacy.unit
            return job.scenario, job.device, job.data, job.model, job.fleet.vehicles, privacy

        if built_on(job) != built_on(self.job):
            raise InputError("These settings change the data or the model. Load a new Setup.")
        check_fleet(job, self.network.parameters)
        return replace(self, job=job)

    @cached_property
    def roads(self) -> "Roads | None":
        if self.stage is None:
            return None
        from wayside.federation.scheduling.roads import Roads  # its kernels take time to load

        vehicles = self.data.trace_ids or len(self.data.vehicles)
        return Roads(self.stage, self.job.scheduling, vehicles, self.job.seed)

    @cached_property
    def flops_per_sample(self) -> float:
        """A backward pass costs about twice a forward pass."""
        body = copy.deepcopy(self.network.body)
        flops = 0

        def count(layer: nn.Module, _: Any, output: Any) -> None:
            nonlocal flops
            uses = output[0, 0].numel() if isinstance(layer, nn.Conv1d | nn.Conv2d) else 1
            flops += 2 * uses * sum(each.numel() for each in layer.parameters(recurse=False))

        for layer in body.modules():
            layer.register_forward_hook(count)
        body(self.data.test.x[:1])
        return 3.0 * flops

    def spent(self, epsilon: float | None) -> Spent:
        privacy = self.job.privacy
        return Spent(
            epsilon=epsilon, delta=privacy.delta, unit=privacy.unit, protects=self._protects()
        )

    def _protects(self) -> str:
        job, data = self.job, self.job.data
        if job.privacy.unit == "record":
            step = f" of {data.step_s} s" if data.kind == "trace" else ""
            window = f"a window of {data.history + data.horizon} steps{step}"
            return window if self.data.series else "a record"
        if self.devices or len(self.data.owners) == len(self.data.vehicles):
            return f"all records of one {data.owner or 'owner'}"
        shares = data.public_test, data.public_validation
        deal = job.seed, self.data.owners, job.fleet.vehicles, data.partition, data.alpha, shares
        return f"a vehicle of the deal {hashlib.sha256(repr(deal).encode()).hexdigest()[:8]}"

    def identity(self) -> str:
        """What must stay the same for a run to resume. It holds nothing private."""
        public = hashlib.sha256(self.network.serialize(self.network.first_weights()))
        public.update(self.data.test.y.cpu().numpy().tobytes())
        # Budgets are kept by vehicle, so records must not be dealt anew in the middle of a run.
        counted = self.job.privacy.by_record and self.devices is None
        counts = [self.data.dealt, *map(len, self.data.vehicles)] if counted else []
        public.update(repr((self.data.owners, counts)).encode())
        if self.stage:
            public.update(config.dumps(self.stage.scenario).encode())
        # A run that a node stopped may resume through another node, or with more patience.
        ledger = self.job.ledger.model_copy(update={"node": None, "timeout_s": None})
        job = self.job.model_copy(update={"ledger": ledger})
        return f"{config.dumps(job)}\n# model, test set, fleet and scenario: {public.hexdigest()}\n"


def _baseline(data: FleetData, measured: Samples) -> Baseline:
    y = measured.y
    if data.classes:
        return Baseline("the commonest class", int(y.bincount().max()) / len(y))
    if data.series:
        return Baseline("same as now", float((measured.x[:, -1:] - y).abs().mean()))
    return Baseline("the median", float((y.double() - y.median(0).values).abs().mean()))


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f'device: PyTorch cannot use {device!r} ({reason}). Try "cpu".') from None


def _prepared(data: FleetData, network: Network) -> FleetData:
    records = sum(map(len, [*data.vehicles, data.validation, data.test]))
    require_at_most(
        MAX_VALUES,
        records * network.prepare(data.test[:1]).x.numel(),
        "model.name: the model's fixed features of all records hold {} values",
        "Use fewer records, or another model.",
    )
    with progress("Preparing records", records) as advance:

        def prepare(samples: Samples) -> Samples:
            prepared = network.prepare(samples)
            advance(len(samples))
            return prepared

        return replace(
            data,
            vehicles=[prepare(each) for each in data.vehicles],
            validation=prepare(data.validation),
            test=prepare(data.test),
        )
