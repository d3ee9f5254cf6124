"""What a policy sees of a slot, and what it answers. Nothing here grows with the city."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wayside.errors import InputError
from wayside.jit import Bundle, Floats, Ints, Record, Table
from wayside.sim.rules import Rules
from wayside.sim.targets import NONE, SPEEDS, TARGETS

Flags = NDArray[np.bool_]
_MEMBERS: Flags = (np.arange(2**TARGETS)[:, None] >> np.arange(TARGETS) & 1).astype(bool)


class Slot(Record):
    """The time, and how many rows of each table are in use."""

    now_s: float
    tasks: int
    fragments: int
    servers: int


class SeenTask(Record):
    serial: int
    vehicle: int  # its stint in the trace
    first: int  # row of its first fragment
    count: int
    waited_s: float  # since its release
    deadline_s: float  # from its release
    local_energy_j: float  # the scale of its energy cost
    x_m: float
    y_m: float
    tx_power_w: float
    unsent_bits: float  # already queued for the vehicle's radio
    perturbations_left: int


class SeenFragment(Record):
    """Sets of targets have a bit for each."""

    task: int
    size_bytes: float
    cycles: float
    result_bytes: float
    level: int  # as classified
    content: int
    sealed: bool  # if it leaves the vehicle
    seal_cycles: float  # 0 unless sealed
    allowed: int
    perturbed: int
    cached: int


class Route(Record):
    """One task's way to one target. `server` and `station` are rows of the servers' table."""

    server: int  # NONE if out of reach
    station: int  # the node that receives the upload; NONE on board and for a cellular link
    signal_hz: float  # received power over noise density
    rate_bps: float  # with the whole band, averaged over fading
    result_bps: float
    delay_s: float  # from the station to the server
    result_delay_s: float


class SeenServer(Record):
    """A node that some task of the slot can use: its CPU, its band and its backhaul."""

    node: int
    is_rsu: bool
    is_reader: bool  # anything but the trusted cloud
    fixed_rate: bool
    cpu_hz: float
    power_w: float
    cores: int
    busy_cores: int
    queue_s: float  # until a core is free
    backlog_s: float  # core time that is queued or running
    incoming: int  # fragments on their way to it
    incoming_s: float  # their core time
    cpu_load: float  # share of its core time taken of late
    band_width: float  # Hz, or bit/s if `fixed_rate`
    senders: int
    mean_senders: float  # of late
    backhaul_queue_s: float
    downlink_queue_s: float


class Observation(Bundle):
    """The fragments that await a decision, each with its nine candidate targets.

    The properties give fresh arrays with a row for each fragment and, where the answer depends on
    the target, a column for each. Compiled policies read the tables beneath, which the next slot
    overwrites; `copy` keeps them.
    """

    rules: Rules
    slot: Slot
    tasks: Table[SeenTask]
    fragments: Table[SeenFragment]
    routes: Table[Route]  # tasks × targets
    servers: Table[SeenServer]

    @classmethod
    def with_room(cls, rules: Rules, fragments: int) -> Self:
        """An empty observation that can hold a slot of so many `fragments`."""
        return cls(
            rules=np.array([rules])[0],
            slot=Slot.one(),
            tasks=SeenTask.table(fragments),
            fragments=SeenFragment.table(fragments),
            routes=Route.table(fragments * TARGETS),
            servers=SeenServer.table(fragments * TARGETS),
        )

    def copy(self) -> Self:
        return type(self)(
            rules=np.array([self.rules])[0],
            slot=np.array([self.slot])[0],
            tasks=self.tasks[: self.slot.tasks].copy(),
            fragments=self.fragments[: len(self)].copy(),
            routes=self.routes[: self.slot.tasks * TARGETS].copy(),
            servers=self.servers[: self.slot.servers].copy(),
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:  # the engine writes into the tables without checking their size
            raise AttributeError(f"an observation's {name} cannot be replaced")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return int(self.slot["fragments"])  # type: ignore[index]  # quicker than the attribute

    def of_fragment(self, field: str) -> NDArray[Any]:
        """A field of `SeenFragment`, for each fragment."""
        return self.fragments[field][: len(self)].copy()

    def of_task(self, field: str) -> NDArray[Any]:
        """A field of `SeenTask`, for each fragment."""
        return self.tasks[field][self.task]

    def of_route(self, field: str) -> NDArray[Any]:
        """A field of `Route`, for each fragment and target."""
        return self.routes[field].reshape(-1, TARGETS)[self.task]

    def of_server(self, field: str) -> NDArray[Any]:
        """A field of `SeenServer`, for each fragment and target; 0 where out of reach."""
        row = self.of_route("server")
        return np.where(row == NONE, 0, self.servers[field][row])

    @property
    def task(self) -> Ints:
        """Which of the slot's tasks each fragment belongs to, from 0."""
        return self.of_fragment("task")

    @property
    def size_bytes(self) -> Floats:
        return self.of_fragment("size_bytes")

    @property
    def cycles(self) -> Floats:
        return self.of_fragment("cycles")

    @property
    def level(self) -> Ints:
        """The privacy level, as classified."""
        return self.of_fragment("level")

    @property
    def time_left_s(self) -> Floats:
        """Until the deadline."""
        left_s: Floats = self.of_task("deadline_s") - self.of_task("waited_s")
        return left_s

    @property
    def mask(self) -> Flags:
        """Whether a target is in reach and allowed. `LOCAL` always is."""
        return _MEMBERS.take(self.of_fragment("allowed"), axis=0)

    @property
    def perturbed(self) -> Flags:
        """Whether the fragment would be perturbed, and spend its vehicle's budget."""
        return _MEMBERS.take(self.of_fragment("perturbed"), axis=0)

    @property
    def cached(self) -> Flags:
        """Whether the target's cache holds the fragment's content."""
        return _MEMBERS.take(self.of_fragment("cached"), axis=0)

    @property
    def rate_bps(self) -> Floats:
        """The mean upload rate with the whole band; infinite on board and where out of reach."""
        return self.of_route("rate_bps")

    @property
    def delay_s(self) -> Floats:
        """Fixed delay between the end of the upload and the server."""
        return self.of_route("delay_s")

    @property
    def cpu_hz(self) -> Floats:
        """Speed of one core; 1 where out of reach, so that it is safe to divide by."""
        return self.of_server("cpu_hz").clip(min=1.0)

    @property
    def queue_s(self) -> Floats:
        """How long until the target has a free core."""
        return self.of_server("queue_s")


class Decision(NamedTuple):
    """For each fragment, or as one value for all of them."""

    target: ArrayLike
    """A column of the observation. One that its mask forbids runs locally, and is counted."""
    speed: ArrayLike = 1.0
    """0.25, 0.5, 0.75 or 1: the share of full speed at which it runs, if it runs on board."""
    admit: ArrayLike = True
    """Whether its server should cache it."""


class DecisionError(InputError):
    """A policy's answer was not a decision."""


OUT_OF_RANGE = f"targets must be from 0 to {TARGETS - 1}, and speeds among {SPEEDS.tolist()}"


def spell_out(decision: Decision | ArrayLike, targets: Ints, speeds: Floats, admits: Ints) -> None:
    """Write a decision into arrays that have a row for each fragment."""
    target, speed, admit = decision if isinstance(decision, Decision) else (decision, 1.0, True)
    try:
        np.copyto(targets, target)
        np.copyto(speeds, speed)
        np.copyto(admits, admit)
    except (TypeError, ValueError, OverflowError) as error:
        raise DecisionError(
            f"a decision needs a whole-number target for each of the slot's {len(targets)} "
            f"fragments, and may add a speed and an admission for each ({error})"
        ) from None


class Policy(Protocol):
    """Anything with `decide`. A policy may also have `reset(seed)`, called before each run."""

    def decide(self, observation: Observation) -> Decision | ArrayLike:
        """Choose for every fragment. An array by itself is taken as the targets."""
