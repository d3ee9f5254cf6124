"""Limits on products of a scenario's keys, past which a run would exhaust memory or take days.

Each key has its own bound in the schema. The counts here are expectations, known before a run.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.scenario.placement import traffic_points

if TYPE_CHECKING:
    from wayside.scenario.stage import Stage

MAX_RUN_FRAGMENTS = 10**9
MAX_SLOT_FRAGMENTS = 500_000
MAX_BURST_FRAGMENTS = 2_000_000
MAX_BURST_DRAWS = 10**10
MAX_CONTENTS = 10_000_000
MAX_EDGE_CORES = 2_000_000
MAX_CONTROL_ROUNDS = 10**7
MAX_RADIO_STEPS = 10**9
MAX_UAV_ROUNDS = 10**8
MAX_RSU_CHECKS = 10**10
MAX_NEIGHBOUR_CHECKS = 10**11

_SHORTEN = "set a shorter duration_s"


class _Size(NamedTuple):
    what: str
    amount: float
    limit: int
    mend: str


def check_size(stage: "Stage") -> None:
    for sizes in (_time, _work, _servers, _neighbours):
        for what, amount, limit, mend in sizes(stage):
            if amount > limit:
                raise InputError(
                    f"This scenario makes {amount:,.0f} {what}, past the limit of {limit:,}. "
                    f"{mend}."
                )


def _rounds(stage: "Stage") -> float:
    return min(stage.duration_s, float(stage.leave_s.max())) / stage.scenario.rsus.control_s


def _time(stage: "Stage") -> Iterator[_Size]:
    scenario, radio = stage.scenario, stage.scenario.radio
    shorten = f"It lasts {stage.duration_s:,.0f} s: {_SHORTEN}"
    rounds = _rounds(stage)
    yield _Size("control rounds", rounds, MAX_CONTROL_ROUNDS, f"{shorten}, or raise rsus.control_s")
    yield _Size(
        "steps of the radio",
        rounds * scenario.rsus.control_s / min(radio.coherence_s, radio.update_s),
        MAX_RADIO_STEPS,
        f"{shorten}, or raise radio.coherence_s and radio.update_s",
    )


def _work(stage: "Stage") -> Iterator[_Size]:
    scenario, workload = stage.scenario, stage.scenario.workload
    if stage.task_table is not None:
        slots = np.ceil(stage.task_table.release_s / scenario.slot_s)
        most = np.unique(slots, return_counts=True)[1].max()
        spread = f"Shorten slot_s, or spread out the times in {workload.tasks}"
        yield _Size("fragments in one slot", most, MAX_SLOT_FRAGMENTS, spread)
        return
    contents = sum(kind.contents for kind in workload.types)
    yield _Size("catalogue items", contents, MAX_CONTENTS, "Lower workload.types' contents")

    shares = [kind.share for kind in workload.types]
    per_task = float(np.average([np.mean(kind.fragments) for kind in workload.types], 0, shares))
    each_hz, vehicle_s = per_task * workload.rate_hz, stage.mean_vehicles * stage.duration_s
    lower = "Lower workload.rate_hz or the count of vehicles"
    yield _Size("fragments", each_hz * vehicle_s, MAX_RUN_FRAGMENTS, f"{lower}, or {_SHORTEN}")

    vehicles = stage.most_vehicles
    each = each_hz * min(scenario.slot_s, stage.duration_s)
    if workload.arrivals == "periodic":
        each = max(each, per_task)
    if workload.arrivals == "bursty":
        vehicles = max(vehicles, round(1 / workload.burst_share))  # one busy vehicle is that many
        in_burst = vehicles * each_hz * min(workload.burst_s, stage.duration_s)
        shorten = f"{lower}, or shorten workload.burst_s"
        yield _Size("fragments in one burst", in_burst, MAX_BURST_FRAGMENTS, shorten)
        draws, lengthen = vehicle_s / workload.burst_s, f"Raise workload.burst_s, or {_SHORTEN}"
        yield _Size("busy and quiet spells", draws, MAX_BURST_DRAWS, lengthen)
    yield _Size(
        "fragments in one slot", vehicles * each, MAX_SLOT_FRAGMENTS, f"{lower}, or shorten slot_s"
    )


def _servers(stage: "Stage") -> Iterator[_Size]:
    rsus, uavs, sites = stage.scenario.rsus, stage.scenario.uavs, stage.sites
    cores = sites.hardware(rsus.cores, np.ones(1))[0].sum() + uavs.count * uavs.cores
    yield _Size("cores at the edge", cores, MAX_EDGE_CORES, "Lower rsus.cores or uavs.cores")
    rounds, rarer = _rounds(stage), f"raise rsus.control_s, or {_SHORTEN}"
    yield _Size(
        "orders for UAVs", rounds * uavs.count, MAX_UAV_ROUNDS, f"Lower uavs.count, {rarer}"
    )
    in_reach = 1.0
    if rounds * stage.mean_vehicles * len(sites) > MAX_RSU_CHECKS:
        points = np.column_stack([sites.x_m, sites.y_m])
        in_reach = len(sites) * _share_of_pairs(points, rsus.range_m)
    yield _Size(
        "checks of which RSU serves a vehicle",
        rounds * (len(sites) + stage.mean_vehicles * in_reach),
        MAX_RSU_CHECKS,
        f"Use fewer vehicles or RSUs, lower rsus.range_m, {rarer}",
    )


def _neighbours(stage: "Stage") -> Iterator[_Size]:
    """A vehicle looks through those near it at most once a round, and only if it has a task."""
    scenario = stage.scenario
    looks_hz = 1 / scenario.rsus.control_s
    if stage.task_table is None:
        looks_hz = min(looks_hz, scenario.workload.rate_hz)
    pairs = looks_hz * stage.duration_s * stage.mean_vehicles**2
    if scenario.vehicles.v2v and pairs > MAX_NEIGHBOUR_CHECKS:
        start_s = scenario.start_s
        points = traffic_points(stage.trace, start_s, start_s + stage.duration_s, 5_000)
        yield _Size(
            "checks of which vehicles are neighbours",
            pairs * _share_of_pairs(points, scenario.vehicles.v2v_range_m),
            MAX_NEIGHBOUR_CHECKS,
            f"Use fewer vehicles, lower vehicles.v2v_range_m, turn vehicles.v2v off, or {_SHORTEN}",
        )


def _share_of_pairs(points: Floats, range_m: float) -> float:
    tree = KDTree(points)
    return float(tree.count_neighbors(tree, range_m)) / len(points) ** 2
