"""The engine's state.

Times are seconds since the run began. Nodes are numbered RSUs first, then UAVs, the cloud and
the vehicles; a vehicle here is one stint of the trace. Tasks and fragments are known by serial
numbers, and only those still under way, or about to be, are held.
"""

from wayside.arrays import Floats, Ints
from wayside.jit import Bundle, Record, Table, helper, inline
from wayside.privacy.measures import Holding
from wayside.sim import heap
from wayside.sim.heap import Entry
from wayside.sim.radio import Air
from wayside.sim.rules import Protection, Rules

BAND_DUE, SENDER_DUE, ARRIVED, COMPUTED, RESULT_DUE = range(5)
"""The kinds of event. The first two are about a band and a vehicle, the rest about a fragment."""
EVENT_BITS = 3


class Setup(Record):
    """The constants that only the engine needs."""

    start_s: float
    duration_s: float
    update_s: float
    updates_per_control: int
    cloud: int  # its node; the edge servers come before it, and the vehicles after
    has_cloud: bool
    cellular: bool
    v2v: bool
    balanced: bool
    evicts_by_value: bool
    rsu_range_m: float
    uav_range_m: float
    v2v_range_m: float
    backhaul_delay_s: float
    mean_cloud_delay_s: float
    contents: int
    grid_x_m: float
    grid_y_m: float
    cell_m: float
    columns: int
    rows: int


class Clock(Record):
    """The engine's counters."""

    now_s: float
    epoch: int  # of positions and path loss
    control_epoch: int  # when the next control round is due
    events: int
    first_task: int  # serial numbers of the first rows held
    first_fragment: int
    fed_until_s: float  # every task released before this is known
    slot_first: int  # the tasks that await a decision
    slot_end: int
    reported_tasks: int  # those that the load balancer has seen
    open_tasks: int
    outcomes: int
    entered: int
    present: int
    changed_band: int  # head of the list of bands whose rates are out of date
    cache_uses: int
    surveys: int


class Task(Record):
    vehicle: int
    kind: int
    first: int  # fragment
    count: int
    release_s: float
    decided_s: float
    deadline_s: float
    drop_s: float
    local_energy_j: float
    x_m: float
    y_m: float
    unfinished: int
    end_s: float
    ended: bool
    dropped: bool
    missed: bool
    latency_s: float
    energy_j: float
    concentration: float
    exposure: float
    accuracy_loss: float
    cost: float


class Fragment(Record):
    task: int
    size_bytes: float
    cycles: float
    result_bytes: float
    level: int
    true_level: int
    content: int
    target: int
    server: int
    relay: int  # the RSU that forwarded it
    next: int  # in its vehicle's send queue
    speed: float
    ready_s: float
    bits_left: float
    end_s: float
    server_energy_j: float
    server_cycles: float
    result_kind: int  # of the node that sent the result back
    result_energy_j: float
    backhaul_bytes: float
    admit: bool
    forbidden: bool
    sealed: bool
    perturbed: bool
    cache_hit: bool
    stored: bool
    arrived: bool


class Outcome(Record):
    """A task that has ended."""

    task: int
    vehicle: int
    cost: float


class Node(Record):
    """Anything with a CPU."""

    x_m: float
    y_m: float
    cpu_hz: float
    power_w: float
    tx_power_w: float
    cores: int
    first_core: int
    busy_s: float  # core time committed so far
    incoming: int  # fragments on their way here
    incoming_cycles: float
    backhaul_free_s: float
    downlink_free_s: float
    vehicles: int  # that an RSU serves
    uav: int  # the one that hovers over an RSU
    survey: int  # the last survey that listed it, its row there, and what it saw
    survey_row: int
    surveyed_s: float
    surveyed_busy_s: float
    surveyed_sender_s: float
    cpu_load: float
    mean_senders: float


class Band(Record):
    """The spectrum for sending to one node. After those come the vehicles' cellular links."""

    width: float  # Hz, or bit/s if the rate is fixed
    fixed: bool
    changed: bool
    next_changed: int
    epoch: int  # when its longest-standing sender found its link
    senders: int
    first_sender: int
    updated_s: float
    due_s: float
    busy_s: float
    sender_s: float  # the integral of `senders` over time


class Vehicle(Record):
    owner: int  # index of its id in the trace, which holds the privacy budget
    enter_s: float
    leave_s: float
    sample: int  # the last one read
    first_sample: int
    last_sample: int
    epoch: int  # when the position and the serving RSU below were worked out
    x_m: float
    y_m: float
    serving: int
    serving_gain: float  # negative until needed
    assigned: int  # by the load balancer
    demand_bits: float  # of its latest task
    demand_cycles: float
    beacon_x_m: float  # its place at the last control round
    beacon_y_m: float
    next_beacon: int
    neighbours_epoch: int
    nearest: int
    second_nearest: int
    first_queued: int
    last_queued: int
    unsent_bits: float
    sealer_free_s: float
    next_sender: int
    signal_hz: float
    rate_bps: float
    sent_s: float  # when its upload ends at that rate


class Cache(Record):
    capacity_bytes: float
    used_bytes: float
    items: int


class Cached(Record):
    """What one edge server knows of one content."""

    size_bytes: float  # 0 if not held
    requests: int
    priority: float


class World(Bundle):
    rules: Rules
    setup: Setup
    air: Air
    clock: Clock
    protection: Table[Protection]
    events: Table[Entry]
    tasks: Table[Task]
    fragments: Table[Fragment]
    outcomes: Table[Outcome]
    nodes: Table[Node]
    cores: Table[Entry]  # a heap for each node, by when each core is next free
    bands: Table[Band]
    vehicles: Table[Vehicle]
    perturbations_left: Ints  # by owner
    caches: Table[Cache]
    cached: Table[Cached]  # edge servers × contents
    evictions: Table[Entry]  # a heap for each edge server
    sample_s: Floats  # the trace
    sample_x_m: Floats
    sample_y_m: Floats
    cell_starts: Ints  # the RSUs near each cell of a grid
    cell_rsus: Ints
    other_rsus: Ints  # the nearest few to each RSU
    present: Ints
    beacons: Ints  # a hash grid of the present vehicles
    cloud_delays_s: Floats
    holdings: Table[Holding]  # scratch
    spread: Floats  # scratch
    chosen_target: Ints  # the decision for the slot
    chosen_speed: Floats
    chosen_admit: Ints


@inline
def task_at(world: World, serial: int) -> Task:
    return world.tasks[serial - world.clock.first_task]


@inline
def fragment_at(world: World, serial: int) -> Fragment:
    return world.fragments[serial - world.clock.first_fragment]


@inline
def node_of(world: World, vehicle: int) -> int:
    return world.setup.cloud + 1 + vehicle


@inline
def next_epoch_s(world: World) -> float:
    return (world.clock.epoch + 1) * world.setup.update_s


@inline
def step_at(time_s: float, step_s: float) -> int:
    """Which step of a regular grid holds `time_s`. A step's start counts, despite rounding."""
    return int(time_s / step_s * (1 + 1e-14) + 1e-9)


@helper
def schedule(world: World, time_s: float, kind: int, subject: int) -> None:
    if world.clock.events == len(world.events):
        raise MemoryError("the event queue is full")
    heap.push(world.events, 0, world.clock.events, time_s, subject << EVENT_BITS | kind)
    world.clock.events += 1
