"""The controller's compiled steps, over a `World` that mirrors the live network.

The simulator's own `survey` makes the observation and its `run_control_round` balances the
vehicles. What is added here puts requests into the world, and books what the policy decides, so
that the next slot sees it before any heartbeat does.
"""

from typing import Self

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.jit import Bundle, Record, Table, inline, kernel
from wayside.sim import heap
from wayside.sim.control import run_control_round
from wayside.sim.geometry import located
from wayside.sim.heap import Entry
from wayside.sim.observation import Observation
from wayside.sim.targets import LOCAL, NONE, TARGETS
from wayside.sim.world import World, node_of

ASK_FIELDS = 12
"""An ask in `Desk.asks`: so many numbers, as `take_in` reads them, and then its five lists."""
_UPLOADS = 4096


class Upload(Record):
    """A fragment that should be on its way."""

    server: int
    station: int  # NONE for all but the last of a task's fragments on one band
    cycles: float


class Tray(Record):
    uploads: int  # under way
    forbidden: int  # choices so far


class Desk(Bundle):
    tray: Tray
    sessions: Ints  # by node; 0 if it is down, and negative while it is full
    arrivals: Table[Entry]  # a heap of the uploads under way
    uploads: Table[Upload]
    spare: Ints  # the unused rows of `uploads`, from `tray.uploads` on
    placed: Ints  # fragments so far, by target
    asks: Floats
    contents: Ints  # the rest are by fragment of the slot
    target: Ints
    speed: Floats
    server: Ints
    relay: Ints
    cached: Ints

    @classmethod
    def over(cls, world: World, fragments: int) -> Self:
        """A desk for slots of up to so many `fragments`."""
        return cls(
            tray=Tray.one(),
            sessions=np.zeros(len(world.nodes), int),
            arrivals=Entry.table(_UPLOADS),
            uploads=Upload.table(_UPLOADS),
            spare=np.arange(_UPLOADS),
            placed=np.zeros(TARGETS, int),
            asks=np.zeros((ASK_FIELDS + 5) * fragments),
            speed=np.zeros(fragments),
            **{
                name: np.zeros(fragments, int)
                for name in ("contents", "target", "server", "relay", "cached")
            },
        )


@inline
def _move(world: World, index: int, x_m: float, y_m: float) -> None:
    """Each vehicle has one sample in the world's trace: where it last said it was."""
    world.sample_x_m[index], world.sample_y_m[index] = x_m, y_m
    world.vehicles[index].epoch = NONE


@kernel
def serving_rsu(world: World, index: int, x_m: float, y_m: float) -> int:
    _move(world, index, x_m, y_m)
    return located(world, index).serving


@kernel
def control_round(world: World) -> None:
    world.clock.control_epoch += world.setup.updates_per_control
    world.clock.epoch += 1
    run_control_round(world)


@kernel
def take_in(world: World, desk: Desk, tasks: int, now_s: float) -> None:
    """Make the first `tasks` of `desk.asks` the world's slot."""
    clock, asks = world.clock, desk.asks
    clock.now_s, clock.first_task = now_s, clock.slot_end
    clock.slot_first, clock.slot_end = clock.first_task, clock.first_task + tasks
    _land_uploads(world, desk)
    at = first = 0
    for row in range(tasks):
        index, count = int(asks[at]), int(asks[at + 1])
        task, vehicle = world.tasks[row], world.vehicles[index]
        own = world.nodes[node_of(world, index)]
        _move(world, index, asks[at + 2], asks[at + 3])
        task.vehicle, task.first, task.count = index, first, count
        task.release_s, task.deadline_s = asks[at + 4], asks[at + 5]
        own.cpu_hz, own.power_w, own.tx_power_w = asks[at + 6], asks[at + 7], asks[at + 8]
        world.cores[own.first_core].key, vehicle.unsent_bits = asks[at + 9], 8 * asks[at + 10]
        world.perturbations_left[index] = int(asks[at + 11])
        vehicle.demand_bits = vehicle.demand_cycles = 0.0
        at += ASK_FIELDS
        for i in range(count):
            fragment = world.fragments[first + i]
            fragment.size_bytes, fragment.cycles = asks[at + i], asks[at + count + i]
            fragment.result_bytes = asks[at + 2 * count + i]
            fragment.level = int(asks[at + 3 * count + i])
            desk.contents[first + i] = int(asks[at + 4 * count + i])
            fragment.content = NONE if desk.contents[first + i] == NONE else first + i
            vehicle.demand_bits += 8 * fragment.size_bytes
            vehicle.demand_cycles += fragment.cycles
        task.local_energy_j = own.power_w * vehicle.demand_cycles / own.cpu_hz
        at, first = at + 5 * count, first + count


@inline
def _land_uploads(world: World, desk: Desk) -> None:
    """Move the fragments that should have arrived by now onto their servers' cores."""
    tray = desk.tray
    while tray.uploads and desk.arrivals[0].key <= world.clock.now_s:
        arrival_s, row = desk.arrivals[0].key, desk.arrivals[0].subject
        heap.pop(desk.arrivals, 0, tray.uploads)
        tray.uploads -= 1
        desk.spare[tray.uploads], upload = row, desk.uploads[row]
        node = world.nodes[upload.server]
        node.incoming -= 1
        node.incoming_cycles = node.incoming_cycles - upload.cycles if node.incoming else 0.0
        end_s = max(arrival_s, world.cores[node.first_core].key) + upload.cycles / node.cpu_hz
        heap.replace_least(world.cores, node.first_core, node.cores, end_s, 0)
        if upload.station != NONE:
            band = world.bands[upload.station]
            band.sender_s += band.senders * (arrival_s - band.updated_s)
            band.senders, band.updated_s = band.senders - 1, arrival_s


@kernel
def strike_out(desk: Desk, seen: Observation) -> None:
    """Put the servers that are down or full out of reach, and give contents their own names."""
    for index in range(seen.slot.tasks):
        task, reachable = seen.tasks[index], 1 << LOCAL
        for target in range(LOCAL + 1, TARGETS):
            route = seen.routes[index * TARGETS + target]
            if route.server != NONE and desk.sessions[seen.servers[route.server].node] > 0:
                reachable |= 1 << target
            else:
                route.server = route.station = NONE
        for row in range(task.first, task.first + task.count):
            fragment = seen.fragments[row]
            fragment.allowed &= reachable
            fragment.perturbed &= reachable
            fragment.cached &= reachable
            fragment.content = desk.contents[row]


@kernel
def book(world: World, desk: Desk, seen: Observation) -> None:
    """Turn the chosen targets into sessions. A choice that is not allowed runs on board."""
    for index in range(seen.slot.tasks):
        task, sent_s, before = seen.tasks[index], world.clock.now_s, NONE
        for row in range(task.first, task.first + task.count):
            fragment, target = seen.fragments[row], desk.target[row]
            if not fragment.allowed >> target & 1:
                target, desk.speed[row] = LOCAL, 1.0
                desk.tray.forbidden += 1
            desk.placed[target] += 1
            desk.server[row] = desk.relay[row] = 0
            desk.cached[row] = fragment.cached >> target & 1
            route = seen.routes[index * TARGETS + target]
            server = seen.servers[route.server].node
            if target == LOCAL:
                own = world.nodes[server]
                own.busy_s += fragment.cycles / (own.cpu_hz * desk.speed[row])
                continue
            station = NONE if route.station == NONE else seen.servers[route.station].node
            desk.server[row] = abs(desk.sessions[server])
            if station not in (NONE, server):
                desk.relay[row] = abs(desk.sessions[station])
            hit, inputs = desk.cached[row] == 1, world.rules.caches_inputs
            if not (hit and inputs):
                sharers = 1 if station == NONE else seen.servers[route.station].senders + 1
                sent_s += 8 * fragment.size_bytes * sharers / route.rate_bps
            cycles = 0.0 if hit and not inputs else fragment.cycles
            before = _expect(world, desk, server, station, cycles, sent_s, before)


@inline
def _expect(
    world: World, desk: Desk, server: int, station: int, cycles: float, at_s: float, before: int
) -> int:
    """Note an upload, and give its row. `before` is the row of its task's previous one."""
    tray = desk.tray
    if tray.uploads == len(desk.uploads):
        return NONE
    row = int(desk.spare[tray.uploads])
    upload = desk.uploads[row]
    upload.server, upload.station, upload.cycles = server, station, cycles
    heap.push(desk.arrivals, 0, tray.uploads, at_s, row)
    tray.uploads += 1
    world.nodes[server].incoming += 1
    world.nodes[server].incoming_cycles += cycles
    if before != NONE and desk.uploads[before].station == station:
        desk.uploads[before].station = NONE
    elif station != NONE:
        band = world.bands[station]
        band.sender_s += band.senders * (world.clock.now_s - band.updated_s)
        band.senders, band.updated_s = band.senders + 1, world.clock.now_s
    return row
