"""What the server and a device say to each other, besides the messages of the secure sum.

The server sends numbers and public records. It never names a file, or code to run.
"""

import hashlib
from typing import Annotated, Any, Literal, Self

import safetensors.torch
from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError

from wayside import config
from wayside.config import Count, NonNegative, Section, Seed
from wayside.crypto.errors import ProtocolError
from wayside.crypto.plan import MAX_COHORT, SumPlan
from wayside.crypto.vehicle import Step
from wayside.errors import InputError
from wayside.federation.job import BUILT_IN_MODELS, Aggregation, Fleet, Job, Privacy, Training
from wayside.federation.limits import MAX_RECORDS
from wayside.federation.recipe import threshold_for
from wayside.federation.samples import FleetData, Samples
from wayside.federation.setup import Setup
from wayside.federation.vehicle import Terms

Verb = Literal["greet", "brief"] | Step
_MOST_SETTINGS = 2**20


class _Message(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64"
    )
    format: Literal[1] = 1

    def pack(self) -> bytes:
        return self.model_dump_json().encode()


class Greeting(_Message):
    """A device's answer to the server's challenge."""

    vehicle: Count
    signature: bytes
    records: Annotated[int, Field(ge=1, le=MAX_RECORDS)]
    """1 where the unit is the vehicle, since the true number is then private."""
    last_sum: int


def greeting_statement(challenge: bytes) -> bytes:
    """What a device signs. No challenge can make it a statement of the secure sum."""
    return b"wayside greeting" + hashlib.sha256(challenge).digest()


class _Settings(Section):
    """The part of a job that bears on what a device does."""

    seed: Seed
    fleet: Fleet
    training: Training
    privacy: Privacy
    aggregation: Aggregation


class Briefing(_Message):
    """All that a device needs to build the same model and recipe as the server."""

    settings: Annotated[str, Field(max_length=_MOST_SETTINGS)]
    model: str | None
    """A built-in model's name. None stands for the one that each device's owner has named."""
    layout: dict[str, Any]
    records: Annotated[tuple[Count, ...], Field(max_length=MAX_COHORT)]
    public_records: bytes

    @classmethod
    def of(cls, setup: Setup, layout: dict[str, Any]) -> Self:
        job, public = setup.job, setup.data.public
        settings = _Settings(**{key: getattr(job, key) for key in _Settings.model_fields})
        tensors = {"x": public.x.contiguous(), "y": public.y.contiguous()}
        return cls(
            settings=config.dumps(settings),
            model=job.model.name if job.model.name in BUILT_IN_MODELS else None,
            layout=layout,
            records=tuple(map(len, setup.data.vehicles)),
            public_records=safetensors.torch.save(tensors),
        )

    @property
    def job(self) -> Job:
        try:
            settings = _Settings.model_validate(config.parse_toml(self.settings))
        except InputError as error:
            raise ProtocolError(f"the job's settings cannot be read: {error}") from None
        return Job(**dict(settings))

    @property
    def public(self) -> FleetData:
        try:
            tensors = safetensors.torch.load(self.public_records)
            x, y = tensors["x"], tensors["y"]
            whole = len(x) == len(y) > 0
        except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError):
            whole = False
        if not whole:
            raise ProtocolError("the job's public records cannot be read")
        records = Samples(x, y)
        return FleetData([], records[:0], records, tuple(self.layout.get("classes", ())))


class Order(_Message):
    """The call to join one sum."""

    briefing: bytes
    """The SHA-256 of the briefing that it is under."""
    number: Annotated[int, Field(ge=0, lt=2**53)]
    cohort: Annotated[tuple[Count, ...], Field(max_length=MAX_COHORT)]
    noise_multiplier: NonNegative
    weights: bytes
    """Little-endian float32."""

    def plan(self, job: Job, terms: Terms) -> SumPlan:
        """It is bound to the whole order, so a sum opens only if all its vehicles were told the
        same model, clip and noise."""
        threshold = threshold_for(job, len(self.cohort))
        colluders = job.privacy.colluders if job.privacy.shared else 0
        context = hashlib.sha256(self.pack()).digest()
        try:
            return SumPlan(
                self.number, self.cohort, terms.grid, threshold, colluders, context=context
            )
        except ValueError as error:
            raise ProtocolError(str(error)) from None
