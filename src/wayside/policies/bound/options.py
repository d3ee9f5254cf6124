"""Listing a slot's tasks in a window, with every way to run each of their fragments."""

import math

from wayside.jit import helper, inline, kernel
from wayside.policies.bound.links import latest_end_s, trace_link
from wayside.policies.bound.window import CPU, PART_FRAGMENTS, POOL, Option, Window, resource
from wayside.sim import caches
from wayside.sim.observation import Observation
from wayside.sim.rules import dropped_cost
from wayside.sim.servers import cloud_delay_s
from wayside.sim.targets import CLOUD, LOCAL, NONE, OTHER_RSU, RSU, SPEEDS, TARGETS, UAV
from wayside.sim.world import Task, World, fragment_at, node_of, task_at


@kernel
def list_slot(world: World, seen: Observation, window: Window, warmup_s: float) -> int:
    """Add the slot's tasks that count, and say how many they are. `seen` must have been made
    with every privacy budget still whole."""
    rules, extent, now_s, counted = world.rules, window.extent, world.clock.now_s, 0
    for row in range(seen.slot.tasks):
        task = task_at(world, seen.tasks[row].serial)
        if task.release_s < warmup_s:
            for nth in range(task.count):
                _note_content(world, seen, window, task, row, nth)
            continue
        if extent.parts == 0:
            extent.first_s, extent.first_fragment = now_s, task.first
        due_s = latest_end_s(task)
        extent.last_s, extent.due_s = now_s, max(extent.due_s, due_s, now_s)
        vehicle = world.vehicles[task.vehicle]
        stay = 1.0 if rules.drop_late else (vehicle.leave_s - task.release_s) / task.deadline_s
        parts = -(-task.count // PART_FRAGMENTS)
        for i in range(parts):
            first, end = i * task.count // parts, (i + 1) * task.count // parts
            part, share = window.parts[extent.parts], (end - first) / task.count
            part.task, part.owner = seen.tasks[row].serial, vehicle.owner
            part.first_menu, part.menus = extent.menus, end - first
            part.decided_s, part.due_s = now_s, due_s - now_s
            part.per_s = share * rules.latency_weight / task.deadline_s
            part.waited = part.per_s * (now_s - task.release_s)
            part.miss = math.inf if rules.drop_late else share * rules.miss_weight
            part.lost = share * dropped_cost(rules, stay, 0.0, 0.0)
            extent.parts += 1
            _list_part(world, seen, window, task, row, first, end)
        counted += 1
    return counted


@inline
def _server(seen: Observation, row: int, target: int) -> int:
    return seen.servers[seen.routes[row * TARGETS + target].server].node


@inline
def _list_part(
    world: World, seen: Observation, window: Window, task: Task, row: int, first: int, end: int
) -> None:
    rules, extent, nodes = world.rules, window.extent, len(world.nodes)
    own = world.nodes[node_of(world, task.vehicle)]
    size_bytes = private_bytes = 0.0
    result_bits = math.inf
    for serial in range(task.first, task.first + task.count):
        fragment = fragment_at(world, serial)
        size_bytes += fragment.size_bytes
        private_bytes += fragment.true_level * fragment.size_bytes
        result_bits = min(result_bits, 8 * fragment.result_bytes)
    per_joule = rules.energy_weight / task.local_energy_j
    per_perturbed_byte = rules.accuracy_weight * rules.accuracy_loss / max(size_bytes, 1.0)
    per_private_byte = 0.0
    if private_bytes > 0 and not rules.scores_entropy:
        per_private_byte = rules.privacy_weight * (end - first) / task.count / private_bytes
    for target in range(TARGETS):
        window.link_of[target] = NONE

    for nth in range(first, end):
        fragment = fragment_at(world, task.first + nth)
        listed, menu = seen.fragments[seen.tasks[row].first + nth], window.menus[extent.menus]
        menu.first, menu.again_s = extent.options, math.inf
        cacheable, offered = _note_content(world, seen, window, task, row, nth)
        for target in range(RSU, TARGETS):
            if not listed.allowed >> target & 1 or OTHER_RSU < target < UAV:
                continue
            server = _server(seen, row, target)
            by_rsu = target == OTHER_RSU or (target == CLOUD and not world.setup.cellular)
            way = RSU if by_rsu else target
            if window.link_of[way] == NONE:
                window.link_of[way] = trace_link(world, window, task, server, 8 * size_bytes)
            link, option = window.links[window.link_of[way]], _new_option(window, target)
            option.link, option.uploads = window.link_of[way], True
            option.bits, option.cycles = (
                8 * fragment.size_bytes,
                fragment.cycles + listed.seal_cycles,
            )
            cpu_hz = 0.0
            for member in range(target, UAV if target == OTHER_RSU else target + 1):
                if listed.allowed >> member & 1:
                    node = world.nodes[_server(seen, row, member)]
                    cpu_hz = max(cpu_hz, node.cpu_hz)
                    option.cores += node.cores
                    option.servers += 1
            option.cpu, option.work_s = resource(nodes, CPU, server), option.cycles / cpu_hz
            option.return_s = result_bits / link.result_bps
            if by_rsu:
                hop_s = world.setup.backhaul_delay_s if target == OTHER_RSU else 0.0
                option.relayed, option.relay_s = True, option.bits / rules.backhaul_bps + hop_s
                option.return_s += result_bits / rules.backhaul_bps + hop_s * (result_bits > 0)
            if target == OTHER_RSU:
                option.cpu = resource(nodes, POOL, _server(seen, row, RSU))
            if target == CLOUD:
                option.delay_s = cloud_delay_s(world, task.first + nth)
            else:
                option.exposure = per_private_byte * fragment.true_level * fragment.size_bytes
            option.seal_s = listed.seal_cycles / own.cpu_hz
            option.cost = per_joule * own.power_w * option.seal_s
            option.send_cost = per_joule * own.tx_power_w * option.bits / link.peak_bps
            if listed.perturbed >> target & 1:
                option.perturbed = True
                option.exposure *= rules.perturbed_weight
                option.cost += per_perturbed_byte * fragment.size_bytes
            if cacheable >> target & 1:
                _add_hit(world, window, option, fragment.cycles, offered >> target & 1 == 1)

        for step in range(len(SPEEDS)):
            option, speed = _new_option(window, LOCAL), SPEEDS[len(SPEEDS) - 1 - step]
            option.cpu = resource(nodes, CPU, node_of(world, task.vehicle))
            option.cycles, option.cores, option.servers = fragment.cycles / speed, 1, 1
            option.work_s = option.cycles / own.cpu_hz
            option.cost = per_joule * own.power_w * speed * speed * speed * option.work_s
        menu.end = extent.options
        extent.menus += 1


@helper
def _new_option(window: Window, target: int) -> Option:
    option = window.options[window.extent.options]
    window.extent.options += 1
    option.target, option.link, option.cores, option.servers = target, NONE, 0, 0
    option.perturbed = option.awaits_cache = option.uploads = option.relayed = False
    option.exposure = option.send_cost = option.relay_s = option.delay_s = option.return_s = 0.0
    return option


@inline
def _add_hit(world: World, window: Window, miss: Option, cycles: float, offered: bool) -> None:
    """Add the option of a cache hit, after the option `miss` for the same target."""
    if world.rules.caches_inputs and not offered:
        return
    row = window.extent.options
    window.options[row] = miss
    window.extent.options += 1
    hit = window.options[row]
    if world.rules.caches_inputs:
        hit.uploads = hit.relayed = False
        hit.cost = hit.send_cost = 0.0
        hit.cycles, hit.work_s = cycles, miss.work_s * cycles / miss.cycles
        hit.relay_s = world.setup.backhaul_delay_s * miss.relayed
    else:
        hit.cycles, hit.work_s, hit.awaits_cache = 0.0, 0.0, not offered


@helper
def _note_content(
    world: World, seen: Observation, window: Window, task: Task, row: int, nth: int
) -> tuple[int, int]:
    """Note which caches a fragment could fill. Give the set of targets whose caches could serve
    it, and the set of those that an earlier fragment could have filled."""
    serial, cacheable, offered = task.first + nth, 0, 0
    fragment, listed = fragment_at(world, serial), seen.fragments[seen.tasks[row].first + nth]
    if fragment.content == NONE or world.setup.contents == 0:
        return cacheable, offered
    before = window.last_request[fragment.content] - window.extent.first_fragment
    if before >= 0 and window.extent.parts > 0:
        window.menus[before].again_s = world.clock.now_s
    window.last_request[fragment.content] = serial
    for target in range(RSU, CLOUD):
        if (listed.allowed & ~listed.perturbed) >> target & 1:
            server = _server(seen, row, target)
            if caches.cacheable(world, fragment, server):
                entry = server * world.setup.contents + fragment.content
                bit = OTHER_RSU if OTHER_RSU < target < UAV else target
                cacheable |= 1 << bit
                offered |= window.offered[entry] << bit
                window.offered[entry] = 1
    return cacheable, offered
