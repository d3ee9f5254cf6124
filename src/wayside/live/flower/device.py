"""One real vehicle: its records, its limits and its side of each sum. It needs no Flower."""

import hashlib
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from filelock import FileLock, Timeout
from pydantic import ValidationError

from wayside import config
from wayside.config import Section
from wayside.crypto.errors import ProtocolError
from wayside.crypto.identity import Identity
from wayside.crypto.vehicle import Vehicle
from wayside.errors import InputError, printable
from wayside.federation.data import load_own
from wayside.federation.job import BUILT_IN_MODELS, Data, Job, Model
from wayside.federation.recipe import Recipe, choose_recipe, group_size, shares_for
from wayside.federation.samples import Samples
from wayside.federation.trainer import Shift
from wayside.federation.vehicle import Method, Terms, Upload, method_for
from wayside.files import write_whole
from wayside.live.flower import fleet
from wayside.live.flower.limits import Guard, Limits, RefusedError
from wayside.live.flower.messages import Briefing, Greeting, Order, greeting_statement
from wayside.live.flower.public import RemoteSetup
from wayside.progress import stderr
from wayside.usercode import is_reference

BUDGET, STATE = "budget.sqlite", "sum.secret"


class DeviceSettings(Section):
    """`device.toml`, which belongs to the device's owner."""

    format: Literal[1] = 1
    device: str = "cpu"
    """Where PyTorch trains."""
    data: Data
    model: Model = Model()
    """The owner's copy of the job's `file.py:Class`, if the job has one."""
    limits: Limits


@dataclass(frozen=True)
class _Briefed:
    digest: bytes
    job: Job
    recipe: Recipe
    method: Method
    records: Samples


@dataclass
class _Joined:
    run: _Briefed
    order: Order
    terms: Terms
    upload: Upload | None = None


class Device:
    """Reads its records once, by its own settings, so that no request can probe them.

    `data` is a file or folder of the kind that the job has, or `file.py:function`.
    """

    def __init__(self, folder: str | Path, data: str | Path, model: str | None = None) -> None:
        self.folder = folder = Path(folder)
        self.fleet = fleet.read_fleet(folder, "device")
        source = "data.dataset" if is_reference(str(data)) else "data.path"
        given = {key: str(each) for key, each in ((source, data), ("model.name", model)) if each}
        self.settings = config.load(DeviceSettings, folder / fleet.SETTINGS, given)
        privacy = self.settings.limits.privacy
        self._records = load_own(Job(data=self.settings.data, privacy=privacy))
        self._count = 1 if privacy.enabled and not privacy.by_record else len(self._records)
        self._run: _Briefed | None = None
        self._sum: _Joined | None = None
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(folder / ".lock").acquire(blocking=False))
            except Timeout:
                raise InputError(f"{folder}: this device is already running.") from None
            self._restore()
            self.guard = held.enter_context(closing(Guard(self.settings.limits, folder / BUDGET)))
            self._held = held.pop_all()

    def _restore(self) -> None:
        state = self.folder / STATE
        if state.exists() and not (self.folder / BUDGET).exists():
            raise InputError(f"{self.folder / BUDGET} is gone. Restore it: it holds what is spent.")
        try:
            self._identity = Identity((self.folder / fleet.IDENTITY).read_bytes())
            self.number = self.fleet.keys.index(self._identity.public.hex())
            self._vehicle = Vehicle(
                self.number,
                self._identity,
                self.fleet.enrolment,
                store=lambda content: write_whole(state, content, 0o600),
            )
            if state.exists():
                self._vehicle.restore(state.read_bytes())
        except ValueError:
            raise InputError(
                f"{self.folder}: {fleet.IDENTITY} or {STATE} is damaged, or of another fleet."
            ) from None

    def close(self) -> None:
        self._held.close()

    def answer(self, verb: str, request: bytes) -> bytes | str:
        """The reply, or as text the reason why there is none. Each step may be asked again."""
        steps: dict[str, Callable[[bytes], bytes]] = {
            "greet": self._greet,
            "brief": self._brief,
            "share": self._share,
            "upload": self._upload,
            "sign": self._vehicle.sign,
            "reveal": self._vehicle.reveal,
        }
        try:
            if verb not in steps:
                raise RefusedError("it does not know the request")
            return steps[verb](request)
        except ProtocolError as refusal:
            reason = str(refusal).rstrip(".")
        except ValidationError as invalid:
            reason = f"the request is not valid ({invalid.errors()[0]['msg']})"
        except Exception:  # its text could quote a record, so it stays on the device
            stderr.print(traceback.format_exc())
            reason = "it failed; its own log says why"
        stderr.print(printable(f"Refused to {verb[:20]}: {reason}."))
        return reason

    def _greet(self, challenge: bytes) -> bytes:
        return Greeting(
            vehicle=self.number,
            signature=self._identity.sign(greeting_statement(challenge)),
            records=self._count,
            last_sum=self._vehicle.last_sum,
        ).pack()

    def _brief(self, request: bytes) -> bytes:
        digest, run = hashlib.sha256(request).digest(), self._run
        if run is None or run.digest != digest:
            run = self._prepare(Briefing.model_validate_json(request), digest)
        cohort = group_size(run.job, run.recipe.cohort)
        self.guard.check(run.job, run.recipe, cohort, run.recipe.noise_multiplier)
        self._run = run
        return b""

    def _prepare(self, briefing: Briefing, digest: bytes) -> _Briefed:
        self._check_layout(briefing.layout)
        public = briefing.public
        self._check_records(briefing, public.test)
        model = briefing.model if briefing.model in BUILT_IN_MODELS else self.settings.model.name
        if model is None:
            raise RefusedError("the job has a model of its own. Start the device with --model")
        own = {"model.name": model, "device": self.settings.device}
        try:  # none of this sees the device's records
            job = config.override(briefing.job, own)
            if job.aggregation.protection != "masks":
                raise RefusedError("it uploads only under masks")
            setup = RemoteSetup.counted(job, public, briefing.records).prepared()
            recipe = choose_recipe(setup.job, setup.data)
        except InputError as error:
            stderr.print(printable(str(error)))  # it may name the owner's files
            raise RefusedError("it cannot run the job; its own log says why") from None
        method = method_for(setup.job, recipe, setup.network, setup.data)
        return _Briefed(digest, setup.job, recipe, method, setup.network.prepare(self._records))

    def _check_layout(self, theirs: dict[str, Any]) -> None:
        layout = self.settings.data.model_dump(mode="json")
        if layout["classes"]:
            layout["classes"] = list(map(str, layout["classes"]))
        for key, wanted in {"classes": None, **theirs}.items():
            if key not in Data.model_fields or key in ("path", "test_path", "dataset"):
                raise RefusedError("the job's layout has a key that is not one of a record")
            if layout[key] != wanted:
                raise RefusedError(f"its data.{key} is not the job's")

    def _check_records(self, briefing: Briefing, public: Samples) -> None:
        for own, theirs in ((self._records.x, public.x), (self._records.y, public.y)):
            if (own.shape[1:], own.dtype) != (theirs.shape[1:], theirs.dtype):
                raise RefusedError("its records differ from the job's in shape or in type")
        if briefing.records[self.number : self.number + 1] != (self._count,):
            raise RefusedError("the run began without it, or with another number of its records")

    def _share(self, request: bytes) -> bytes:
        order, run = Order.model_validate_json(request), self._run
        if run is None or run.digest != order.briefing:
            raise RefusedError("it has not been briefed for this run")
        if self._sum and self._sum.order == order:
            return self._vehicle.share(order.plan(run.job, self._sum.terms))
        cohort = len(order.cohort)
        self.guard.check(run.job, run.recipe, cohort, order.noise_multiplier)
        if len(order.weights) != 4 * run.method.size:
            raise RefusedError("its model has another size than the server's")
        if cohort < self.settings.limits.smallest_cohort:
            raise RefusedError(f"the cohort has only {cohort} vehicles")
        terms = run.method.terms(cohort, shares_for(run.job, cohort), order.noise_multiplier)
        reply = self._vehicle.share(order.plan(run.job, terms))
        self._sum = _Joined(run, order, terms)
        return reply

    def _upload(self, inbox: bytes) -> bytes:
        joined = self._sum
        if joined is None:
            raise RefusedError("it is in no sum")
        if joined.upload is None:
            self.guard.charge(joined.run.recipe)
            joined.upload = self._train(joined)
        return self._vehicle.upload(inbox, joined.upload)

    def _train(self, joined: _Joined) -> Upload:
        run, order = joined.run, joined.order
        weights = torch.from_numpy(np.frombuffer(order.weights, "<f4").astype(np.float32))
        seed = int(np.random.default_rng([run.job.seed, order.number, self.number]).integers(2**63))
        shift = Shift([self.number], [0], weights, joined.terms, seed, repeatable_noise=False)
        (upload,) = shift.train(run.method, [run.records])
        if upload is None:  # only in a job with no privacy
            raise RefusedError("its update is not finite, or passes aggregation.max_update")
        return upload
