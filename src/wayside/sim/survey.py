"""Filling in a policy's observation from the engine's state."""

import math

from wayside.jit import helper, inline, kernel
from wayside.sim import caches
from wayside.sim.geometry import band_to, located, server_for, signal_hz_per_w
from wayside.sim.observation import Observation, Route
from wayside.sim.radio import shared_rate_bps
from wayside.sim.rules import permitted_targets, seal_cycles
from wayside.sim.targets import LOCAL, NONE, TARGETS
from wayside.sim.world import Task, World, fragment_at, node_of, task_at

_MEMORY_S = 1.0  # the time constant of recent loads


@kernel
def survey(world: World, seen: Observation) -> None:
    clock, slot = world.clock, seen.slot
    clock.surveys += 1
    slot.now_s, slot.tasks, slot.fragments, slot.servers = clock.now_s, 0, 0, 0
    for serial in range(clock.slot_first, clock.slot_end):
        task, row = task_at(world, serial), seen.tasks[slot.tasks]
        vehicle = located(world, task.vehicle)
        row.serial, row.vehicle = serial, task.vehicle
        row.first, row.count = slot.fragments, task.count
        row.waited_s, row.deadline_s = clock.now_s - task.release_s, task.deadline_s
        row.local_energy_j, row.x_m, row.y_m = task.local_energy_j, vehicle.x_m, vehicle.y_m
        row.tx_power_w = world.nodes[node_of(world, task.vehicle)].tx_power_w
        row.unsent_bits = vehicle.unsent_bits
        row.perturbations_left = world.perturbations_left[vehicle.owner]
        reachable = 0
        for target in range(TARGETS):
            route = seen.routes[slot.tasks * TARGETS + target]
            _trace_route(world, seen, task.vehicle, target, route)
            reachable |= (route.server != NONE) << target
        _list_fragments(world, seen, task, reachable)
        slot.tasks += 1


@inline
def _trace_route(world: World, seen: Observation, vehicle: int, target: int, route: Route) -> None:
    setup, server = world.setup, server_for(world, vehicle, target)
    route.server = route.station = NONE
    route.signal_hz = route.delay_s = route.result_delay_s = 0.0
    route.rate_bps = route.result_bps = math.inf
    if server == NONE:
        return
    route.server = _server_row(world, seen, server)
    if target == LOCAL:
        return
    index = band_to(world, vehicle, server)
    band = world.bands[index]
    if server == setup.cloud:
        route.delay_s = setup.mean_cloud_delay_s
    elif index != server:
        route.delay_s = route.result_delay_s = setup.backhaul_delay_s
    if index >= len(world.nodes):
        route.rate_bps = route.result_bps = band.width
        return
    route.station = _server_row(world, seen, index)
    per_watt, fading = signal_hz_per_w(world, vehicle, index), world.air.fading
    route.signal_hz = per_watt * world.nodes[node_of(world, vehicle)].tx_power_w
    route.rate_bps = shared_rate_bps(band.width, band.fixed, 1.0, route.signal_hz, fading)
    back_hz = per_watt * world.nodes[index].tx_power_w
    route.result_bps = shared_rate_bps(band.width, band.fixed, 1.0, back_hz, fading)


@helper
def _server_row(world: World, seen: Observation, index: int) -> int:
    """The node's row in the table of servers, which is added on first use."""
    node, band, now_s = world.nodes[index], world.bands[index], world.clock.now_s
    if node.survey == world.clock.surveys:
        return node.survey_row
    node.survey, node.survey_row = world.clock.surveys, seen.slot.servers
    seen.slot.servers += 1

    sender_s = band.sender_s + band.senders * (now_s - band.updated_s)
    elapsed_s = now_s - node.surveyed_s
    if elapsed_s > 0:
        fresh = 1 - math.exp(-elapsed_s / _MEMORY_S)
        load = (node.busy_s - node.surveyed_busy_s) / (elapsed_s * node.cores)
        senders = (sender_s - node.surveyed_sender_s) / elapsed_s
        node.cpu_load += fresh * (load - node.cpu_load)
        node.mean_senders += fresh * (senders - node.mean_senders)
        node.surveyed_s, node.surveyed_busy_s, node.surveyed_sender_s = now_s, node.busy_s, sender_s

    row = seen.servers[node.survey_row]
    row.node, row.is_rsu, row.is_reader = (
        index,
        index < world.rules.rsus,
        index != world.setup.cloud,
    )
    row.cpu_hz, row.power_w, row.cores = node.cpu_hz, node.power_w, node.cores
    row.queue_s = max(0.0, world.cores[node.first_core].key - now_s)
    row.busy_cores, row.backlog_s = 0, 0.0
    for core in range(node.first_core, node.first_core + node.cores):
        row.busy_cores += world.cores[core].key > now_s
        row.backlog_s += max(0.0, world.cores[core].key - now_s)
    row.incoming, row.incoming_s = node.incoming, node.incoming_cycles / node.cpu_hz
    row.cpu_load, row.mean_senders = node.cpu_load, node.mean_senders
    row.band_width, row.fixed_rate, row.senders = band.width, band.fixed, band.senders
    row.backhaul_queue_s = max(0.0, node.backhaul_free_s - now_s)
    row.downlink_queue_s = max(0.0, node.downlink_free_s - now_s)
    return node.survey_row


@inline
def _list_fragments(world: World, seen: Observation, task: Task, reachable: int) -> None:
    slot = seen.slot
    for serial in range(task.first, task.first + task.count):
        fragment, row = fragment_at(world, serial), seen.fragments[slot.fragments]
        protection = world.protection[fragment.level]
        row.task, row.size_bytes, row.cycles = slot.tasks, fragment.size_bytes, fragment.cycles
        row.result_bytes, row.content = fragment.result_bytes, fragment.content
        row.level, row.sealed = fragment.level, protection.sealed
        row.seal_cycles = seal_cycles(world.rules, fragment.size_bytes) * protection.sealed
        left = seen.tasks[slot.tasks].perturbations_left
        row.allowed = reachable & permitted_targets(protection, left)
        row.perturbed, row.cached = row.allowed & protection.perturbed_targets, 0
        for target in range(TARGETS if fragment.content != NONE else 0):
            if (row.allowed & ~row.perturbed) >> target & 1:
                node = seen.servers[seen.routes[slot.tasks * TARGETS + target].server].node
                if caches.cacheable(world, fragment, node):
                    held = caches.entry_at(world, node, fragment.content).size_bytes > 0
                    row.cached |= held << target
        slot.fragments += 1
