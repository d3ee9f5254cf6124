"""A fragment's way from the end of its upload: backhaul, CPU, and the result's return.

Every queue here is first come, first served, and a task's drop time is known in advance. So a
fragment's start and end follow as soon as it joins a queue, and no queue needs to be stored.
"""

from wayside.jit import helper, inline
from wayside.sim import caches, heap
from wayside.sim.chance import key_of
from wayside.sim.endings import abandon, finish, leave_path, stranded
from wayside.sim.geometry import band_to, signal_hz_per_w
from wayside.sim.radio import shared_rate_bps
from wayside.sim.rules import seal_cycles
from wayside.sim.targets import KIND_OF_TARGET, LOCAL, NONE, RSU
from wayside.sim.world import (
    ARRIVED,
    COMPUTED,
    RESULT_DUE,
    Fragment,
    World,
    fragment_at,
    next_epoch_s,
    schedule,
    task_at,
)

_CLOUD_DELAY = -4


@helper
def forward(world: World, serial: int, band: int, size_bytes: float) -> None:
    """Carry `size_bytes` of a fragment from the node that has just received them to its server."""
    fragment, arrival_s = fragment_at(world, serial), world.clock.now_s
    if band != fragment.server and band < world.rules.rsus:
        if size_bytes > 0:
            arrival_s = _relay(world, fragment, band, size_bytes)
        if fragment.server != world.setup.cloud:
            arrival_s += world.setup.backhaul_delay_s
    if fragment.server == world.setup.cloud:
        arrival_s += cloud_delay_s(world, serial)
    if arrival_s > world.clock.now_s:
        schedule(world, min(arrival_s, task_at(world, fragment.task).drop_s), ARRIVED, serial)
    else:
        arrive(world, serial)


@inline
def _relay(world: World, fragment: Fragment, rsu: int, size_bytes: float) -> float:
    """Queue for an RSU's backhaul, and say when the bytes are through it or the task is dropped."""
    relay, drop_s = world.nodes[rsu], task_at(world, fragment.task).drop_s
    start_s = max(world.clock.now_s, relay.backhaul_free_s)
    end_s = start_s + 8 * size_bytes / world.rules.backhaul_bps
    fragment.relay = rsu
    if start_s < drop_s:
        relay.backhaul_free_s = min(end_s, drop_s)
        carried = 1.0 if end_s <= drop_s else (drop_s - start_s) / (end_s - start_s)
        fragment.backhaul_bytes = carried * size_bytes
    return min(end_s, drop_s)


@inline
def cloud_delay_s(world: World, serial: int) -> float:
    draw = key_of(key_of(world.air.seed, _CLOUD_DELAY), serial)
    return float(world.cloud_delays_s[draw % len(world.cloud_delays_s)])


@helper
def arrive(world: World, serial: int) -> None:
    """The fragment has reached its server: serve it from the cache, or queue it for a core."""
    fragment, now_s = fragment_at(world, serial), world.clock.now_s
    task, server = task_at(world, fragment.task), world.nodes[fragment.server]
    leave_path(world, fragment)
    if now_s >= task.drop_s:
        return abandon(world, fragment)
    fragment.arrived = True
    cycles = fragment.cycles
    if fragment.sealed and not fragment.cache_hit:
        cycles += seal_cycles(world.rules, fragment.size_bytes)
    if world.rules.caches_inputs:
        caches.store(world, fragment)
    elif caches.request(world, fragment):
        fragment.cache_hit = True
        return send_result(world, serial)

    cpu_hz = server.cpu_hz * fragment.speed
    start_s = max(now_s, world.cores[server.first_core].key)
    end_s = start_s + cycles / cpu_hz
    if start_s < task.drop_s:
        stop_s = min(end_s, task.drop_s)
        heap.replace_least(world.cores, server.first_core, server.cores, stop_s, 0)
        server.busy_s += stop_s - start_s
        energy_j = server.power_w * fragment.speed**3 * (stop_s - start_s)
        if fragment.target == LOCAL:
            task.energy_j += energy_j
        else:
            fragment.server_energy_j += energy_j
            fragment.server_cycles = cpu_hz * (stop_s - start_s)
    more_to_do = fragment.result_bytes > 0 or fragment.content != NONE
    if more_to_do and fragment.target != LOCAL and end_s < task.drop_s:
        return schedule(world, end_s, COMPUTED, serial)
    return finish(world, fragment, end_s)


@helper
def send_result(world: World, serial: int) -> None:
    """Return the result through whichever station serves the vehicle now, or wait for one."""
    fragment, now_s = fragment_at(world, serial), world.clock.now_s
    task, bits = task_at(world, fragment.task), 8 * fragment.result_bytes
    if bits == 0:
        return finish(world, fragment, now_s)
    index = band_to(world, task.vehicle, fragment.server)
    if now_s >= task.drop_s or (index == NONE and stranded(world, task)):
        return abandon(world, fragment)
    if index == NONE:
        return schedule(world, next_epoch_s(world), RESULT_DUE, serial)
    band = world.bands[index]
    if index >= len(world.nodes):
        return finish(world, fragment, now_s + bits / band.width)

    station = world.nodes[index]
    signal_hz = station.tx_power_w * signal_hz_per_w(world, task.vehicle, index)
    start_s = max(now_s, station.downlink_free_s)
    end_s = start_s + bits / shared_rate_bps(
        band.width, band.fixed, 1.0, signal_hz, world.air.fading
    )
    if start_s < task.drop_s:
        station.downlink_free_s = min(end_s, task.drop_s)
        fragment.result_energy_j = station.tx_power_w * (station.downlink_free_s - start_s)
        fragment.result_kind = KIND_OF_TARGET[RSU if index < world.rules.rsus else fragment.target]
    if index != fragment.server:
        fragment.backhaul_bytes += fragment.result_bytes
        end_s += bits / world.rules.backhaul_bps
        if fragment.server != world.setup.cloud:
            end_s += world.setup.backhaul_delay_s
    return finish(world, fragment, end_s)
