"""The control round: who is on the road, who is near whom, and which RSU serves each vehicle."""

from wayside.jit import helper, inline
from wayside.sim.geometry import beacon_cell, distance_m, located, nearby_rsus, signal_hz_per_w
from wayside.sim.radio import shared_rate_bps
from wayside.sim.rules import TIME_TOLERANCE_S
from wayside.sim.targets import NONE
from wayside.sim.world import World, fragment_at, node_of, task_at

_BALANCING_PASSES = 4


@helper
def run_control_round(world: World) -> None:
    _update_present(world)
    for rsu in range(world.rules.rsus):
        world.nodes[rsu].vehicles = 0
    for bucket in range(len(world.beacons)):
        world.beacons[bucket] = NONE
    for i in range(world.clock.present):
        index = world.present[i]
        world.vehicles[index].assigned = world.vehicles[index].epoch = NONE
        vehicle = located(world, index)
        if vehicle.serving != NONE:
            world.nodes[vehicle.serving].vehicles += 1
        bucket = beacon_cell(world, vehicle.x_m, vehicle.y_m, 0, 0)
        vehicle.beacon_x_m, vehicle.beacon_y_m = vehicle.x_m, vehicle.y_m
        vehicle.next_beacon, world.beacons[bucket] = world.beacons[bucket], index
    if world.setup.balanced:
        _note_demands(world)
        _balance(world)


@inline
def _update_present(world: World) -> None:
    clock = world.clock
    while clock.entered < len(world.vehicles):
        if world.vehicles[clock.entered].enter_s > clock.now_s + TIME_TOLERANCE_S:
            break
        world.present[clock.present] = clock.entered
        clock.entered += 1
        clock.present += 1
    kept = 0
    for i in range(clock.present):
        if world.vehicles[world.present[i]].leave_s >= clock.now_s - TIME_TOLERANCE_S:
            world.present[kept] = world.present[i]
            kept += 1
    clock.present = kept


@inline
def _note_demands(world: World) -> None:
    """Take each vehicle's latest task as what it will ask of its RSU."""
    clock = world.clock
    while clock.reported_tasks < clock.first_task + len(world.tasks):
        task = task_at(world, clock.reported_tasks)
        if task.release_s > clock.now_s + TIME_TOLERANCE_S:
            break
        vehicle = world.vehicles[task.vehicle]
        vehicle.demand_bits = vehicle.demand_cycles = 0.0
        for serial in range(task.first, task.first + task.count):
            vehicle.demand_bits += 8 * fragment_at(world, serial).size_bytes
            vehicle.demand_cycles += fragment_at(world, serial).cycles
        clock.reported_tasks += 1


@helper
def _balance(world: World) -> None:
    """Hand each vehicle in turn to the RSU in range that would be quickest, until none moves."""
    for _ in range(_BALANCING_PASSES):
        moved = False
        for i in range(world.clock.present):
            index = world.present[i]
            vehicle = world.vehicles[index]
            if vehicle.serving == NONE:
                continue
            world.nodes[vehicle.serving].vehicles -= 1
            best, best_s = vehicle.serving, shared_time_s(world, index, vehicle.serving)
            first, end = nearby_rsus(world, vehicle)
            for j in range(first, end):
                rsu = world.cell_rsus[j]
                in_range = distance_m(vehicle, world.nodes[rsu]) <= world.setup.rsu_range_m
                if in_range and rsu != vehicle.serving:
                    time_s = shared_time_s(world, index, rsu)
                    if time_s < best_s:
                        best, best_s = rsu, time_s
            if best != vehicle.serving:
                vehicle.serving, vehicle.serving_gain, moved = best, -1.0, True
            vehicle.assigned = best
            world.nodes[best].vehicles += 1
        if not moved:
            return


@helper
def shared_time_s(world: World, index: int, rsu: int) -> float:
    """Upload and compute time if the vehicle joined `rsu`, and all its vehicles shared it alike."""
    vehicle, node, band = world.vehicles[index], world.nodes[rsu], world.bands[rsu]
    sharers = node.vehicles + 1.0
    signal_hz = world.nodes[node_of(world, index)].tx_power_w * signal_hz_per_w(world, index, rsu)
    rate_bps = shared_rate_bps(band.width, band.fixed, sharers, signal_hz, world.air.fading)
    cpu_hz = node.cpu_hz * node.cores / sharers
    return vehicle.demand_bits / rate_bps + vehicle.demand_cycles / cpu_hz
