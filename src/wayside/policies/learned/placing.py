"""Placing a slot's fragments one after another: what each move would take, and has taken.

This is not `policies.forecast` again. That follows a whole task through bands and cores for every
move that is tried, which is most of `optimizer`'s time. Here a move is a few sums on running
totals, and the network makes up for what they miss. So these formulas are part of the trained
policy: they need not agree with the engine, and must not change without training it again.
"""

from typing import Self

from wayside.jit import Bundle, Record, Table, helper, inline
from wayside.policies.moves import MOVES, speed_of, target_of
from wayside.sim.observation import Observation
from wayside.sim.radio import shared_rate_bps
from wayside.sim.targets import CLOUD, LOCAL, NONE, RSU, TARGETS

_LATER_SENDERS = 0.75  # the share of the slot's later tasks that are taken to send
_MEMORY_TASKS = 1000


class Load(Record):
    """What the slot's choices so far ask of one server."""

    jobs: int
    work_s: float
    senders: int
    last_sender: int
    later_tasks: int  # of the slot's, that it serves and that are still to be placed
    held: float  # level × bytes: of the present task, or of the slot where entropy is scored
    radio_s: float  # if it is a vehicle: until its own uploads end
    perturbations: int


class Link(Record):
    """The present task's upload toward one target."""

    s_per_bit: float
    company: float  # other senders on its band


class Trial(Record):
    """What a move would mean for the present fragment. Times are from now."""

    target: int
    speed: float
    server: int
    perturbed: bool
    sent: bool
    upload_s: float
    sent_s: float
    wait_s: float
    service_s: float
    end_s: float
    energy_j: float
    legible: float
    held: float  # the share of the private weight that its server would then hold


class Now(Record):
    """The present task, and what holds for more than a task."""

    end_s: float
    exposure: float
    unsent_bits: float
    edge_servers: int
    per_byte: float
    per_private: float
    later_bytes: float
    later_private: float
    later_cycles: float
    later_confined_cycles: float  # those that may not go to an RSU as they are
    per_weight: float
    held_by_rsus: float
    urgency_hz: float  # the running mean of 1 / deadline
    tasks_seen: int


class Placing(Bundle):
    now: Now
    loads: Table[Load]
    links: Table[Link]
    trials: Table[Trial]

    @classmethod
    def for_slots_like(cls, observation: Observation, now: Now) -> Self:
        return cls(
            now=now,
            loads=Load.table(len(observation.servers)),
            links=Link.table(TARGETS),
            trials=Trial.table(MOVES),
        )


@helper
def begin_slot(placing: Placing, seen: Observation) -> None:
    rules, now = seen.rules, placing.now
    for row in range(seen.slot.servers):
        load = placing.loads[row]
        load.jobs = load.senders = load.later_tasks = load.perturbations = 0
        load.work_s = load.held = load.radio_s = 0.0
        load.last_sender = NONE
    for index in range(seen.slot.tasks):
        now.tasks_seen = min(now.tasks_seen + 1, _MEMORY_TASKS)
        now.urgency_hz += (1 / seen.tasks[index].deadline_s - now.urgency_hz) / now.tasks_seen
        station = seen.routes[index * TARGETS + RSU].station
        if station != NONE:
            placing.loads[station].later_tasks += 1
    weights = rules.latency_weight + rules.energy_weight + rules.privacy_weight
    now.per_weight = 1 / (weights + 0.1 * (rules.accuracy_weight + rules.miss_weight) + 1e-300)
    now.held_by_rsus = 0.0


@helper
def begin_fragment(placing: Placing, seen: Observation, row: int) -> None:
    fragment, now = seen.fragments[row], placing.now
    task = seen.tasks[fragment.task]
    now.later_bytes = now.later_private = now.later_cycles = now.later_confined_cycles = 0.0
    for later_row in range(row + 1, task.first + task.count):
        later = seen.fragments[later_row]
        now.later_bytes += later.size_bytes
        now.later_private += later.level * later.size_bytes
        now.later_cycles += later.cycles
        now.later_confined_cycles += later.cycles * (~(later.allowed ^ later.perturbed) >> RSU & 1)
    if row == task.first:
        now.per_byte = 1 / max(now.later_bytes + fragment.size_bytes, 1.0)
        now.per_private = 1 / max(now.later_private + fragment.level * fragment.size_bytes, 1.0)
        now.end_s, now.exposure, now.unsent_bits = 0.0, 0.0, task.unsent_bits
        _find_links(placing, seen, fragment.task)


@inline
def _find_links(placing: Placing, seen: Observation, index: int) -> None:
    placing.now.edge_servers = 0
    serving = seen.routes[index * TARGETS + RSU].station
    for target in range(RSU, TARGETS):
        route, link = seen.routes[index * TARGETS + target], placing.links[target]
        link.s_per_bit, link.company = 1e9, 0.0
        if route.server == NONE:
            continue
        placing.now.edge_servers += target < CLOUD
        if not seen.rules.scores_entropy:
            placing.loads[route.server].held = 0.0
        if route.station == NONE:
            link.s_per_bit = 1 / route.rate_bps
        elif route.station == serving and target != RSU:
            link.s_per_bit, link.company = placing.links[RSU].s_per_bit, placing.links[RSU].company
        else:
            band, load = seen.servers[route.station], placing.loads[route.station]
            load.later_tasks -= target == RSU
            link.company = 0.75 * band.senders + 0.25 * band.mean_senders
            link.company += load.senders + _LATER_SENDERS * load.later_tasks
            rate_bps = shared_rate_bps(
                band.band_width,
                band.fixed_rate,
                1 + link.company,
                route.signal_hz,
                seen.rules.fading,
            )
            link.s_per_bit = 1 / max(rate_bps, 1e-9)


@helper
def try_move(placing: Placing, seen: Observation, row: int, move: int) -> bool:
    """Fill in the move's trial, and say whether it is open: allowed, and not slowed to a miss."""
    fragment, trial, rules = seen.fragments[row], placing.trials[move], seen.rules
    trial.target = target = target_of(move)
    if not fragment.allowed >> target & 1:
        return False
    task, route = seen.tasks[fragment.task], seen.routes[fragment.task * TARGETS + target]
    own = seen.routes[fragment.task * TARGETS + LOCAL].server
    vehicle, server, load = (
        seen.servers[own],
        seen.servers[route.server],
        placing.loads[route.server],
    )
    hit = fragment.cached >> target & 1 == 1
    trial.speed = speed = speed_of(move)
    trial.server, trial.perturbed = route.server, fragment.perturbed >> target & 1 == 1
    trial.sent = target != LOCAL and not (hit and rules.caches_inputs)
    cycles = 0.0 if hit and not rules.caches_inputs else fragment.cycles
    trial.service_s = (cycles + fragment.seal_cycles * trial.sent) / (server.cpu_hz * speed)
    trial.upload_s = trial.sent_s = trial.energy_j = trial.legible = trial.held = 0.0
    if target == LOCAL:
        trial.wait_s = server.backlog_s + load.work_s
        trial.end_s = trial.wait_s + trial.service_s
        trial.energy_j = vehicle.power_w * speed * speed * speed * trial.service_s
        return speed == 1 or not rules.drop_late or trial.end_s + task.waited_s <= task.deadline_s

    arrival_s = route.delay_s
    if trial.sent:
        bits, s_per_bit = 8 * fragment.size_bytes, placing.links[target].s_per_bit
        trial.upload_s = bits * s_per_bit
        trial.sent_s = placing.loads[own].radio_s + (placing.now.unsent_bits + bits) * s_per_bit
        seal_s = fragment.seal_cycles / vehicle.cpu_hz
        trial.energy_j = task.tx_power_w * trial.upload_s + vehicle.power_w * seal_s
        arrival_s += trial.sent_s
        if route.station != NONE and route.station != route.server:
            queue_s = max(0.0, seen.servers[route.station].backhaul_queue_s - trial.sent_s)
            arrival_s += queue_s + bits / rules.backhaul_bps
    trial.wait_s = max(0.0, _free_s(placing, seen, route.server) - arrival_s) * (cycles > 0)
    trial.end_s = arrival_s + trial.wait_s + trial.service_s
    if fragment.result_bytes > 0:
        trial.end_s += (
            8 * fragment.result_bytes / max(route.result_bps, 1e-9) + route.result_delay_s
        )
    if fragment.level > 0 and (server.is_rsu if rules.scores_entropy else server.is_reader):
        trial.legible = fragment.level * fragment.size_bytes
        if rules.scores_entropy:
            trial.held = (load.held + trial.legible) / (
                placing.now.held_by_rsus + trial.legible + 1
            )
        else:
            trial.legible *= rules.perturbed_weight if trial.perturbed else 1.0
            trial.held = (load.held + trial.legible) * placing.now.per_private
    return not trial.perturbed or task.perturbations_left > placing.loads[own].perturbations


@inline
def _free_s(placing: Placing, seen: Observation, row: int) -> float:
    """When the server has a core to spare, taking its jobs to be of equal size."""
    server, load = seen.servers[row], placing.loads[row]
    jobs = server.busy_cores + server.incoming + load.jobs
    if jobs < server.cores:
        return 0.0
    work_s = server.backlog_s + server.incoming_s + load.work_s
    return max(server.queue_s, work_s / server.cores * (1 - 0.5 * (server.cores - 1) / jobs))


@helper
def make_move(placing: Placing, seen: Observation, row: int, move: int) -> None:
    """Settle the fragment on a move that has been tried."""
    trial, now, index = placing.trials[move], placing.now, seen.fragments[row].task
    load, own = placing.loads[trial.server], placing.loads[seen.routes[index * TARGETS].server]
    load.jobs += 1
    load.work_s += trial.service_s
    load.held += trial.legible
    own.perturbations += trial.perturbed
    now.held_by_rsus += trial.legible
    now.end_s = max(now.end_s, trial.end_s)
    if not seen.rules.scores_entropy:
        now.exposure = max(now.exposure, trial.held)
    if trial.sent:
        own.radio_s, now.unsent_bits = trial.sent_s, 0.0
        station = seen.routes[index * TARGETS + trial.target].station
        if station != NONE:
            band = placing.loads[station]
            band.senders += band.last_sender != index
            band.last_sender = index
