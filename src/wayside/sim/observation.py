"""What a policy sees of a slot, and what it answers. Nothing here grows with the city."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wayside.arrays import Flags, Floats, Ints
from wayside.jit import Bundle, Record, Table
from wayside.sim.rules import Rules
from wayside.sim.targets import NONE, TARGETS

_MEMBERS: Flags = (np.arange(2**TARGETS)[:, None] >> np.arange(TARGETS) & 1).astype(bool)


class Slot(Record):
    """The time, and how many rows of each table are in use."""

    now_s: float  # since the run began
    tasks: int  # that await this decision
    fragments: int  # of those tasks
    servers: int  # that they can reach


class SeenTask(Record):
    """A task that awaits the decision, and its vehicle."""

    serial: int  # its number in the run, in order of release
    vehicle: int  # the number of its vehicle's stint in the trace
    first: int  # the row of its first fragment
    count: int  # of its fragments, whose rows follow each other
    waited_s: float  # since its release
    deadline_s: float  # from its release
    local_energy_j: float  # of running all of it on board at full speed: the scale of its energy
    x_m: float  # the vehicle's place now, east
    y_m: float  # and north
    tx_power_w: float  # of the vehicle's radio
    unsent_bits: float  # already queued for that radio
    perturbations_left: int  # fragments that the vehicle's privacy budget still pays for


class SeenFragment(Record):
    """A fragment that awaits the decision. In a set of targets, bit k stands for target k."""

    task: int  # its task's number in the slot, from 0
    size_bytes: float  # to upload
    cycles: float  # to compute it
    result_bytes: float  # to send back
    level: int  # of privacy, as classified
    content: int  # its id in the caches, or NONE if it cannot be cached
    sealed: bool  # whether it is sealed if it leaves the vehicle
    seal_cycles: float  # to seal it, and again to open it; 0 unless sealed
    allowed: int  # the set of targets that are in reach and permitted
    perturbed: int  # the set of those for which it would be perturbed
    cached: int  # the set of those whose cache holds its content


class Route(Record):
    """One task's way to one target. `server` and `station` are rows of the servers' table."""

    server: int  # what runs it; NONE if out of reach
    station: int  # what receives the upload; NONE on board and for a cellular link
    signal_hz: float  # received power over noise density, before fading; 0 at a fixed rate
    rate_bps: float  # of the upload with the whole band, over fading; infinite with no link
    result_bps: float  # the same for the result
    delay_s: float  # from the station to the server; for the cloud, the mean round trip
    result_delay_s: float  # from the server back to the station; 0 for the cloud


class SeenServer(Record):
    """A node that some task of the slot can use: its CPU, its band and its backhaul. A recent
    mean forgets with a time constant of 1 s."""

    node: int  # its number in the run: RSUs come first, then UAVs, the cloud and the vehicles
    is_rsu: bool  # whether it is an RSU
    is_reader: bool  # whether what it gets counts as exposed: all but the trusted cloud
    fixed_rate: bool  # whether its band has a fixed rate, and not Shannon's
    cpu_hz: float  # of one core
    power_w: float  # of one busy core, at full speed
    cores: int  # that it has
    busy_cores: int  # now
    queue_s: float  # until a core is free
    backlog_s: float  # core time that is queued or running
    incoming: int  # fragments on their way to it
    incoming_s: float  # their core time
    cpu_load: float  # the recent mean of the core time booked, over what it has
    band_width: float  # for uploads to it: Hz, or bit/s if `fixed_rate`
    senders: int  # vehicles that share that band now
    mean_senders: float  # the recent mean of `senders`
    backhaul_queue_s: float  # until its wire to other servers is free
    downlink_queue_s: float  # until it has sent the results that it holds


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


class Policy(Protocol):
    """Anything with `decide`. A policy may also have `reset(seed)`, called before each run."""

    def decide(self, observation: Observation) -> Decision | ArrayLike:
        """Choose for every fragment. An array by itself is taken as the targets."""


def reset(policy: Policy, seed: int) -> None:
    """Call the policy's `reset`, if it has one."""
    if hasattr(policy, "reset"):
        policy.reset(seed)
