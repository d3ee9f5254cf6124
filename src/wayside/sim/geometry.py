"""Where vehicles are, what they can reach, and by which link.

Nothing here depends on a policy's choices, so every policy meets the same candidates.
"""

import math

from wayside.jit import helper, inline
from wayside.sim.radio import TO_RSU, TO_UAV, TO_VEHICLE, mean_gain
from wayside.sim.targets import CLOUD, LOCAL, NEIGHBOUR, NONE, OTHER_RSU, OTHER_RSUS, RSU, UAV
from wayside.sim.world import Node, Vehicle, World, node_of


@helper
def position(world: World, vehicle: Vehicle, epoch: int) -> tuple[float, float]:
    """Its place as `epoch` begins. Before and after its stint, it stands at that end."""
    time_s, i = world.setup.start_s + epoch * world.setup.update_s, vehicle.sample
    while i < vehicle.last_sample and world.sample_s[i + 1] <= time_s:
        i += 1
    while i > vehicle.first_sample and world.sample_s[i] > time_s:
        i -= 1
    vehicle.sample = i
    x_m, y_m = world.sample_x_m[i], world.sample_y_m[i]
    if i < vehicle.last_sample and world.sample_s[i] < time_s:
        share = (time_s - world.sample_s[i]) / (world.sample_s[i + 1] - world.sample_s[i])
        x_m += share * (world.sample_x_m[i + 1] - x_m)
        y_m += share * (world.sample_y_m[i + 1] - y_m)
    return x_m, y_m


@inline
def distance_m(vehicle: Vehicle, other: Node | Vehicle) -> float:
    east_m, north_m = vehicle.x_m - other.x_m, vehicle.y_m - other.y_m
    return math.sqrt(east_m * east_m + north_m * north_m)


@inline
def nearby_rsus(world: World, vehicle: Vehicle) -> tuple[int, int]:
    """The part of `world.cell_rsus` that holds every RSU that could be in range."""
    setup = world.setup
    column = math.floor((vehicle.x_m - setup.grid_x_m) / setup.cell_m)
    row = math.floor((vehicle.y_m - setup.grid_y_m) / setup.cell_m)
    if not (0 <= column < setup.columns and 0 <= row < setup.rows):
        return 0, 0
    cell = row * setup.columns + column
    return world.cell_starts[cell], world.cell_starts[cell + 1]


@inline
def located(world: World, index: int) -> Vehicle:
    """The vehicle, with its position and serving RSU up to date."""
    vehicle = world.vehicles[index]
    if vehicle.epoch != world.clock.epoch:
        _locate(world, vehicle)
    return vehicle


@helper
def _locate(world: World, vehicle: Vehicle) -> None:
    vehicle.epoch, vehicle.serving, vehicle.serving_gain = world.clock.epoch, NONE, -1.0
    vehicle.x_m, vehicle.y_m = position(world, vehicle, world.clock.epoch)
    best_m = math.inf
    first, end = nearby_rsus(world, vehicle)
    for i in range(first, end):
        rsu = world.cell_rsus[i]
        away_m = distance_m(vehicle, world.nodes[rsu])
        if away_m <= world.setup.rsu_range_m and (away_m < best_m or rsu == vehicle.assigned):
            vehicle.serving, best_m = rsu, -1.0 if rsu == vehicle.assigned else away_m


@helper
def server_for(world: World, index: int, target: int) -> int:
    """The node that `target` means for a vehicle now, or `NONE` if it can reach no such node."""
    setup, vehicle = world.setup, located(world, index)
    if target == LOCAL:
        return node_of(world, index)
    if target == CLOUD:
        reachable = setup.has_cloud and (setup.cellular or vehicle.serving != NONE)
        return setup.cloud if reachable else NONE
    if target == UAV:
        return _nearest_uav(world, vehicle)
    if target >= NEIGHBOUR:
        return _neighbour(world, index, target - NEIGHBOUR) if setup.v2v else NONE
    if target == RSU or vehicle.serving == NONE:
        return vehicle.serving
    return int(world.other_rsus[vehicle.serving * OTHER_RSUS + target - OTHER_RSU])


@inline
def _nearest_uav(world: World, vehicle: Vehicle) -> int:
    nearest, best_m = NONE, world.setup.uav_range_m
    first, end = nearby_rsus(world, vehicle)
    for i in range(first, end):
        below = world.nodes[world.cell_rsus[i]]
        if below.uav != NONE and distance_m(vehicle, below) <= best_m:
            nearest, best_m = below.uav, distance_m(vehicle, below)
    return nearest


@inline
def beacon_cell(world: World, x_m: float, y_m: float, east: int, north: int) -> int:
    """The bucket of the hash grid for a point's cell, or for one `east` and `north` of it."""
    column = math.floor(x_m / world.setup.v2v_range_m) + east
    row = math.floor(y_m / world.setup.v2v_range_m) + north
    return (column * 92_837_111 + row * 689_287_499) & (len(world.beacons) - 1)


@helper
def _neighbour(world: World, index: int, rank: int) -> int:
    """The nearest or second nearest vehicle as of the last control round, if still in range."""
    vehicle = world.vehicles[index]
    if vehicle.neighbours_epoch != world.clock.control_epoch:
        _discover(world, index)
    other = vehicle.second_nearest if rank else vehicle.nearest
    if other == NONE or world.vehicles[other].leave_s < world.clock.now_s:
        return NONE
    in_range = distance_m(vehicle, located(world, other)) <= world.setup.v2v_range_m
    return node_of(world, other) if in_range else NONE


@inline
def _discover(world: World, index: int) -> None:
    vehicle, next_round = world.vehicles[index], world.clock.control_epoch
    x_m, y_m = position(world, vehicle, next_round - world.setup.updates_per_control)
    nearest = second = NONE
    nearest_m2 = second_m2 = world.setup.v2v_range_m * world.setup.v2v_range_m * (1 + 1e-12)
    for cell in range(9):
        other = world.beacons[beacon_cell(world, x_m, y_m, cell % 3 - 1, cell // 3 - 1)]
        while other != NONE:
            beacon = world.vehicles[other]
            east_m, north_m = beacon.beacon_x_m - x_m, beacon.beacon_y_m - y_m
            away_m2 = east_m * east_m + north_m * north_m
            if away_m2 < second_m2 and other != index and other != nearest:
                second, second_m2 = other, away_m2
                if away_m2 < nearest_m2:
                    nearest, nearest_m2, second, second_m2 = other, away_m2, nearest, nearest_m2
            other = beacon.next_beacon
    vehicle.neighbours_epoch, vehicle.nearest, vehicle.second_nearest = next_round, nearest, second


@helper
def band_to(world: World, index: int, server: int) -> int:
    """The band that links a vehicle to `server` now, or `NONE`.

    That is the server's own band if it is a vehicle or a hovering UAV in range, the vehicle's
    cellular link if that is the way to the cloud, and else the band of the serving RSU.
    """
    setup, vehicle = world.setup, located(world, index)
    if server > setup.cloud:
        other = located(world, server - setup.cloud - 1)
        return server if distance_m(vehicle, other) <= setup.v2v_range_m else NONE
    if server == setup.cloud:
        return len(world.nodes) + index if setup.cellular else vehicle.serving
    if server >= world.rules.rsus and distance_m(vehicle, world.nodes[server]) <= setup.uav_range_m:
        return server
    return vehicle.serving


@helper
def signal_hz_per_w(world: World, index: int, band: int) -> float:
    """Received power over noise density, for each watt sent between a vehicle and a band's node."""
    vehicle = world.vehicles[index]
    if world.bands[band].fixed:
        return 0.0
    if band == vehicle.serving and vehicle.serving_gain >= 0:
        return vehicle.serving_gain / world.air.noise_w_per_hz
    field, x_m, y_m = band, vehicle.x_m, vehicle.y_m
    if band > world.setup.cloud:
        other, own = world.vehicles[band - world.setup.cloud - 1], node_of(world, index)
        kind, ground_m = TO_VEHICLE, distance_m(vehicle, other)
        field = (min(own, band) << 32) + max(own, band)
        x_m, y_m = (x_m + other.x_m) / 2, (y_m + other.y_m) / 2
    else:
        kind = TO_RSU if band < world.rules.rsus else TO_UAV
        ground_m = distance_m(vehicle, world.nodes[band])
    gain = mean_gain(world.air, kind, field, x_m, y_m, ground_m)
    if band == vehicle.serving:
        vehicle.serving_gain = gain
    return gain / world.air.noise_w_per_hz
