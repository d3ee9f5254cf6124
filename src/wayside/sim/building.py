"""Building the engine's state from a stage, for one seed."""

import numpy as np
from scipy.spatial import KDTree

from wayside.arrays import Floats, Ints
from wayside.errors import InputError
from wayside.jit import Table
from wayside.privacy.measures import Holding, spread_size
from wayside.scenario.sites import Sites
from wayside.scenario.spans import MAX_FRAGMENTS
from wayside.scenario.stage import Stage
from wayside.scenario.workload import content_count
from wayside.sim.heap import Entry
from wayside.sim.radio import air_of
from wayside.sim.rules import protection_of, rules_of
from wayside.sim.targets import NONE, OTHER_RSUS
from wayside.sim.world import (
    Band,
    Cache,
    Cached,
    Clock,
    Fragment,
    Node,
    Outcome,
    Setup,
    Task,
    Vehicle,
    World,
)

MAX_CACHE_ENTRIES = 100_000_000
_MAX_CELLS_ACROSS = 1000
_NEAR_RSUS = 16  # enough to hold all that tie for a place on a regular grid


def build_world(stage: Stage, seed: int) -> World:
    scenario, trace = stage.scenario, stage.trace
    rsus = len(stage.sites.ids)
    uavs = scenario.uavs.count if rsus else 0
    reach_m = max(scenario.rsus.range_m, scenario.uavs.range_m if uavs else 0)
    grid, cell_starts, cell_rsus = _grid(stage.sites, reach_m)
    rules, nodes = rules_of(scenario, rsus), _nodes(stage, uavs, seed)
    cache_bytes = cache_sizes_bytes(stage)
    contents = content_count(stage) if cache_bytes.any() else 0
    if contents * len(cache_bytes) > MAX_CACHE_ENTRIES:
        raise InputError(
            f"rsus.cache_mb: {contents:,} contents at {len(cache_bytes):,} edge servers is past "
            f"the limit of {MAX_CACHE_ENTRIES:,} pairs. Use fewer contents, or no caches."
        )
    setup = Setup.one(
        start_s=scenario.start_s,
        duration_s=min(stage.duration_s, stage.leave_s.max()),
        update_s=scenario.radio.update_s,
        updates_per_control=round(scenario.rsus.control_s / scenario.radio.update_s),
        cloud=rsus + uavs,
        has_cloud=scenario.cloud.enabled,
        cellular=scenario.cloud.access == "cellular",
        v2v=scenario.vehicles.v2v,
        balanced=scenario.rsus.association == "balanced",
        evicts_by_value=scenario.cache.eviction == "value",
        rsu_range_m=scenario.rsus.range_m,
        uav_range_m=scenario.uavs.range_m,
        v2v_range_m=scenario.vehicles.v2v_range_m,
        backhaul_delay_s=scenario.rsus.backhaul_delay_s,
        mean_cloud_delay_s=stage.cloud_delays_s.mean(),
        contents=contents,
        **grid,
    )
    return World(
        rules=rules,
        setup=setup,
        air=air_of(scenario.radio, seed, scenario.uavs.altitude_m),
        clock=Clock.one(changed_band=NONE),
        protection=protection_of(scenario.privacy),
        events=Entry.table(0),
        tasks=Task.table(0),
        fragments=Fragment.table(0),
        outcomes=Outcome.table(0),
        nodes=nodes,
        cores=Entry.table(int(nodes["cores"].sum())),
        bands=_bands(stage, uavs),
        vehicles=_vehicles(stage),
        perturbations_left=np.full(len(trace.vehicle_ids), rules.perturbations),
        caches=Cache.table(len(cache_bytes), capacity_bytes=cache_bytes),
        cached=Cached.table(len(cache_bytes) * contents),
        evictions=Entry.table(len(cache_bytes) * contents),
        sample_s=trace.time_s,
        sample_x_m=trace.x_m,
        sample_y_m=trace.y_m,
        cell_starts=cell_starts,
        cell_rsus=cell_rsus,
        other_rsus=_other_rsus(stage.sites),
        present=np.zeros(len(stage.enter_s), int),
        beacons=np.zeros(2 ** int(4 * stage.mean_vehicles + 16).bit_length(), int),
        cloud_delays_s=stage.cloud_delays_s,
        holdings=Holding.table(MAX_FRAGMENTS),
        spread=np.zeros(spread_size(rules.levels, rsus)),
        chosen_target=np.zeros(0, int),
        chosen_speed=np.zeros(0),
        chosen_admit=np.zeros(0, int),
    )


def cache_sizes_bytes(stage: Stage) -> Floats:
    """For each RSU, and then each UAV."""
    rsus, uavs, sites = stage.scenario.rsus, stage.scenario.uavs, len(stage.sites.ids)
    counts = sites, uavs.count if sites else 0
    sizes_bytes: Floats = 1e6 * np.repeat([rsus.cache_mb, uavs.cache_mb], counts)
    return sizes_bytes


def _nodes(stage: Stage, uavs: int, seed: int) -> Table[Node]:
    scenario, trace, rng = stage.scenario, stage.trace, np.random.default_rng([seed, 0])
    rsu, uav, cloud, vehicle = scenario.rsus, scenario.uavs, scenario.cloud, scenario.vehicles
    counts = len(stage.sites.ids), uavs, 1, len(trace.stint_vehicle)

    def column(*values: float | Floats) -> Floats:
        return np.concatenate([np.broadcast_to(v, n) for v, n in zip(values, counts, strict=True)])

    def drawn(span: tuple[float, float]) -> Floats:
        return rng.uniform(*span, len(trace.vehicle_ids))[trace.stint_vehicle]

    cpu_ghz, power_w, tx_w = map(
        drawn, (vehicle.cpu_ghz, vehicle.compute_power_w, vehicle.tx_power_w)
    )
    rsu_cores, rsu_ghz = stage.sites.hardware(rsu.cores, rng.uniform(*rsu.cpu_ghz, counts[0]))
    cores = column(rsu_cores, uav.cores, cloud.cores, 1)
    return Node.table(
        sum(counts),
        x_m=column(stage.sites.x_m, np.inf, 0, 0),
        y_m=column(stage.sites.y_m, np.inf, 0, 0),
        cpu_hz=1e9 * column(rsu_ghz, uav.cpu_ghz, cloud.cpu_ghz, cpu_ghz),
        power_w=column(rsu.compute_power_w, uav.compute_power_w, cloud.compute_power_w, power_w),
        tx_power_w=column(rsu.tx_power_w, uav.tx_power_w, 0, tx_w),
        cores=cores,
        first_core=cores.cumsum() - cores,
        uav=NONE,
    )


def _bands(stage: Stage, uavs: int) -> Table[Band]:
    radio, cloud, stints = stage.scenario.radio, stage.scenario.cloud, len(stage.enter_s)
    counts = len(stage.sites.ids), uavs, 1, stints, stints * (cloud.access == "cellular")
    fixed = radio.model == "fixed"
    if fixed:
        widths = radio.rsu_rate_mbps, radio.uav_rate_mbps, 0.0, radio.v2v_rate_mbps
    else:
        widths = radio.bandwidth_mhz, radio.bandwidth_mhz, 0.0, radio.v2v_bandwidth_mhz
    return Band.table(
        sum(counts),
        width=1e6 * np.repeat([*widths, cloud.cellular_mbps], counts),
        fixed=np.repeat([fixed, fixed, fixed, fixed, True], counts),
        first_sender=NONE,
    )


def _vehicles(stage: Stage) -> Table[Vehicle]:
    offsets = stage.trace.offsets
    return Vehicle.table(
        len(stage.enter_s),
        owner=stage.trace.stint_vehicle,
        enter_s=stage.enter_s,
        leave_s=stage.leave_s,
        sample=offsets[:-1],
        first_sample=offsets[:-1],
        last_sample=offsets[1:] - 1,
        epoch=NONE,
        assigned=NONE,
        first_queued=NONE,
    )


def _grid(sites: Sites, reach_m: float) -> tuple[dict[str, float], Ints, Ints]:
    """A grid over the sites, and for each cell the RSUs whose square of reach meets it."""
    if not sites.ids:
        return {"cell_m": 1.0}, np.zeros(1, int), np.zeros(0, int)
    points = np.column_stack([sites.x_m, sites.y_m])
    corner = points.min(axis=0) - reach_m
    cell_m = max(reach_m / 2, (points.max(axis=0) + reach_m - corner).max() / _MAX_CELLS_ACROSS)
    low, high = (((points + side - corner) // cell_m).astype(int) for side in (-reach_m, reach_m))
    columns, rows = high.max(axis=0) + 1
    steps = np.arange((high - low).max() + 1)
    column, row = (low.clip(min=0)[:, axis, None] + steps for axis in (0, 1))
    inside = (row <= high[:, 1:])[:, :, None] & (column <= high[:, :1])[:, None, :]
    cell = (row[:, :, None] * columns + column[:, None, :])[inside]
    order = cell.argsort(kind="stable")
    starts = cell[order].searchsorted(np.arange(columns * rows + 1))
    shape = {"grid_x_m": corner[0], "grid_y_m": corner[1], "columns": columns, "rows": rows}
    return {**shape, "cell_m": cell_m}, starts, np.nonzero(inside)[0][order]


def _other_rsus(sites: Sites) -> Ints:
    """For each RSU, the nearest others. Of two that are as near, the first listed wins."""
    points, rsus = np.column_stack([sites.x_m, sites.y_m]), len(sites.ids)
    nearest = np.full((rsus, OTHER_RSUS), NONE)
    if rsus > 1:
        near = KDTree(points).query(points, min(rsus, _NEAR_RSUS))[1]
        away_m = np.hypot(*np.moveaxis(points[near] - points[:, None], -1, 0))
        away_m[near == np.arange(rsus)[:, None]] = np.inf
        order = np.lexsort((near, away_m))[:, : min(rsus - 1, OTHER_RSUS)]
        nearest[:, : order.shape[1]] = np.take_along_axis(near, order, axis=1)
    return nearest.ravel()
