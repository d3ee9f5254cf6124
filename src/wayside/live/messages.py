"""What the roles say to each other. The OpenAPI schema is made from these."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from wayside.crypto.certificates import Role
from wayside.crypto.sealing import SESSIONS
from wayside.errors import printable
from wayside.scenario.spans import MAX_CORES, MAX_FRAGMENTS

SERVER_ROLES = (Role.RSU, Role.UAV, Role.CLOUD, Role.VEHICLE)
NOWHERE = 0
"""In place of a session: on board, no relay, or out of coverage."""
NO_CONTENT = -1
MAX_CACHED = 2**15
MAX_FRAGMENT_BYTES = 2**25
MAX_ENVELOPE_BYTES = MAX_FRAGMENT_BYTES + 4096
"""A fragment or a result of the largest size, sealed."""
MAX_TEXT = 1000
HEARTBEAT_S = 0.2
URL_PATTERN = r"^https://([A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?/?$"

Amount = Annotated[float, Field(ge=0, le=1e15)]
Scale = Annotated[float, Field(ge=1e-9, le=1e15)]
Metres = Annotated[float, Field(ge=-1e8, le=1e8)]
Session = Annotated[int, Field(gt=0, lt=SESSIONS)]
SessionOrNowhere = Annotated[int, Field(ge=NOWHERE, lt=SESSIONS)]
Content = Annotated[int, Field(ge=NO_CONTENT, lt=2**53)]
Level = Annotated[int, Field(ge=0, lt=100)]
Url = Annotated[str, Field(pattern=URL_PATTERN)]
_A_TASK = Field(min_length=1, max_length=MAX_FRAGMENTS)


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


M = TypeVar("M", bound=Message)


class Position(Message):
    """Where a vehicle is, on the plane of the scenario's sites."""

    x_m: Metres
    y_m: Metres


class Ask(Position):
    """A task that awaits its places. Each list has an entry for each fragment."""

    deadline_s: Scale
    """From the task's release."""
    waited_s: Amount = 0.0
    """Since its release."""
    cpu_hz: Scale
    power_w: Scale
    tx_power_w: Scale
    backlog_s: Amount = 0.0
    """Until the core on board is free."""
    unsent_bytes: Amount = 0.0
    perturbations_left: Annotated[int, Field(ge=0, lt=2**53)] = 0
    size_bytes: Annotated[list[Amount], _A_TASK]
    cycles: Annotated[list[Scale], _A_TASK]
    result_bytes: Annotated[list[Amount], _A_TASK]
    level: Annotated[list[Level], _A_TASK]
    content: Annotated[list[Content], _A_TASK]
    """A short digest of a public fragment, by which caches know it; else -1."""


class Answer(Message):
    revocations: int
    """The number of the controller's list of revocations."""


class Placement(Answer):
    """Where a task's fragments should run. Each list has an entry for each fragment."""

    server: list[SessionOrNowhere]
    """The session of the server, or 0 for on board."""
    relay: list[SessionOrNowhere]
    """The session of the RSU to send it through, or 0."""
    speed: list[Annotated[float, Field(ge=0.25, le=1)]]
    """The share of full speed, on board."""
    admit: list[bool]
    """Whether the server should cache it."""
    cached: list[bool]
    """Whether the server's cache holds it."""


class Association(Answer):
    rsu: SessionOrNowhere
    """The session of the RSU that serves the vehicle, or 0."""


class Listing(Message):
    """How to reach a running server. Its role and its name are in its certificate."""

    session: Session
    url: Url
    certificate: str
    """DER, in hexadecimal."""


class Directory(Answer):
    servers: list[Listing]
    crs: Annotated[str, Field(pattern=r"^EPSG:32[67](0[1-9]|[1-5][0-9]|60)$")] | None
    """The UTM zone that is the plane of the sites, if the scenario's trace is in degrees."""


class Report(Message):
    """An edge server's heartbeat."""

    session: Session
    url: Url
    state: Literal["ready", "full", "leaving"]
    cpu_hz: Scale
    free_in_s: Annotated[list[Amount], Field(min_length=1, max_length=MAX_CORES)]
    """For each core, when it should be through the work that is queued."""
    busy_s: Amount
    """Core time used since the start."""
    whole: bool
    """Whether `stored` is all that the cache holds, not just what is new since the last report."""
    stored: Annotated[list[Content], Field(max_length=MAX_CACHED)]
    evicted: Annotated[list[Content], Field(max_length=MAX_CACHED)]


class Orders(Answer):
    resend: bool = False
    """Whether the next report must be whole."""
    hover_over: str | None = None
    """For a UAV, the site that it should fly to; with none, its base."""


class ServerStatus(Message):
    role: str
    name: str
    usable: bool
    backlog_s: float
    vehicles: int
    """That an RSU serves."""
    hover_over: str | None


class Status(Message):
    policy: str
    vehicles: int
    servers: list[ServerStatus]


class Revocations(Message):
    pem: Annotated[str, Field(pattern=r"^[ -~\r\n]*$")]


class Refusal(Message):
    """The body of any answer whose status is not 200."""

    reason: Annotated[str, Field(pattern=r"^[a-z]{1,20}$")]
    detail: str


class Job(Message):
    """The first line of an envelope's content. The fragment's data follows it."""

    function: Annotated[str, Field(max_length=200)]
    level: Level
    perturbed: bool
    cycles: Scale
    result_bytes: Amount
    time_left_s: Amount | None
    """After this, the result is of no use."""
    admit: bool
    digest: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None = None
    """In place of the data: the digest of an input that the server has cached."""


class Done(Message):
    """The first line of a sealed reply. The result follows it."""

    failure: str | None = None
    cache_hit: bool = False
    service_s: Amount = 0.0


def brief(text: str) -> str:
    """A peer's words, fit for one line of a log."""
    return printable(text[:MAX_TEXT])


def framed(message: Message, data: bytes) -> bytes:
    """A message on a line of its own, and bytes after it."""
    return b"\n".join([message.model_dump_json().encode(), data])


def unframed(kind: type[M], content: bytes) -> tuple[M, bytes]:
    line, _, data = content.partition(b"\n")
    return kind.model_validate_json(line), data
