"""The DDRL paper's load-balancing example, and the life of a UAV."""

import numpy as np
import pytest

from tests.sim.harness import play, staged
from wayside.policies.baselines import Always
from wayside.scenario.schema import Uavs
from wayside.scenario.sites import Sites
from wayside.sim import control
from wayside.sim.simulation import Simulation
from wayside.sim.targets import LOCAL, NONE, UAV
from wayside.sim.uavs import Squadron, flight_power_w

SITES = [(0, 0), (100, 0), (50, 80)]
# Place, MB and Gcycles of those in reach of several RSUs. The rest reach only their own.
CHOOSERS = {
    "V10": ((10, 40), 15, 15),
    "V11": ((45, 25), 20, 10),
    "V12": ((45, -20), 15, 20),
    "V15": ((70, 50), 10, 15),
    "V16": ((72, 52), 15, 25),
}
ALONE = {"V17": (50, 130), "V13": (150, 0), "V14": (150, 5)} | {
    f"V0{i}": (-40, i) for i in range(1, 10)
}


def table_2(folder, association):
    vehicles = dict(sorted((ALONE | {name: row[0] for name, row in CHOOSERS.items()}).items()))
    tasks = [(0, name, mb * 1e6, gc * 1e9, 100) for name, (_, mb, gc) in CHOOSERS.items()]
    settings = {
        "rsus.range_m": 65,
        "rsus.association": association,
        "uavs": {"count": 2, "threshold": 6, "patience_s": 0},
    }
    simulation = Simulation(staged(folder, vehicles, SITES, tasks, settings=settings), seed=0)
    simulation.next_slot()
    return simulation, list(simulation.stage.trace.vehicle_ids)


def test_balancing_moves_the_loads_from_12_2_3_to_9_4_4_and_sends_one_uav(tmp_path):
    before, _ = table_2(tmp_path, "nearest")
    assert before.world.nodes["vehicles"][:3].tolist() == [12, 2, 3]
    after, names = table_2(tmp_path, "balanced")
    assert after.world.nodes["vehicles"][:3].tolist() == [9, 4, 4]
    serving = after.world.vehicles["serving"]
    assert [serving[names.index(name)] + 1 for name in CHOOSERS] == [3, 2, 2, 3, 3]
    assert sorted(uav.rsu for uav in after.squadron.uavs) == [NONE, 0]


@pytest.mark.parametrize(
    ("name", "rsu", "others", "time_s"),
    [
        ("V10", 1, 11, 14.4 + 9),
        ("V10", 3, 3, 4.8 + 3),
        ("V11", 1, 10, 17.6 + 5.5),
        ("V11", 2, 2, 4.8 + 1.5),
        ("V11", 3, 4, 8 + 2.5),
        ("V12", 1, 9, 12 + 10),
        ("V12", 2, 3, 4.8 + 4),
        ("V15", 2, 4, 4 + 3.75),
        ("V15", 3, 3, 3.2 + 3),
        ("V16", 2, 4, 6 + 6.25),
        ("V16", 3, 3, 4.8 + 5),
    ],
)
def test_the_times_that_the_balancer_compares(tmp_path, name, rsu, others, time_s):
    simulation, names = table_2(tmp_path, "balanced")
    simulation.world.nodes["vehicles"][rsu - 1] = others
    found_s = control.shared_time_s(simulation.world, names.index(name), rsu - 1)
    assert found_s == pytest.approx(time_s)


def test_a_rotary_wing_hovers_at_168_48_w_and_needs_less_at_a_moderate_speed():
    assert flight_power_w(0) == pytest.approx(168.48, abs=0.005)
    assert flight_power_w(10) < flight_power_w(0) < flight_power_w(30)


def crowd_away_from_base(folder, **uavs):
    """The base is at the middle RSU, 200 m from the crowded one. A task comes each second."""
    tasks = [(time_s + 0.5, "a", 1e6, 1e9, 0.9) for time_s in range(100)]
    settings = {"rsus.range_m": 50, "uavs": {"count": 1, "threshold": 1, "range_m": 50} | uavs}
    sites, crowd = [(0, 0), (200, 0), (400, 0)], {"a": (0, 0), "b": (5, 0)}
    return staged(folder, crowd, sites, tasks, settings=settings, duration_s=100)


def test_a_uav_serves_once_it_has_waited_and_flown_and_pays_for_both(tmp_path):
    stage = crowd_away_from_base(tmp_path)
    played = play(stage, Always(UAV))
    assert played.fragments["target"].tolist() == [LOCAL] * (3 + 10) + [UAV] * 87
    assert played.tasks["latency_s"][13:] == pytest.approx(0.08 + 0.2)
    aloft_j = 10 * flight_power_w(20) + 87 * flight_power_w(0)
    assert 100 * played.metrics["uav_energy_j"] == pytest.approx(aloft_j + 87 * 0.2 * 10)


def test_a_uav_goes_home_for_a_battery_and_comes_back(tmp_path):
    charge_j = 20 * flight_power_w(20) + 20.5 * (flight_power_w(0) + 4 * 10)
    stage = crowd_away_from_base(tmp_path, battery_wh=charge_j / 3600, recharge_s=15)
    served = np.flatnonzero(play(stage, Always(UAV)).fragments["target"] == UAV)
    assert served.tolist() == [*range(13, 33), *range(33 + 10 + 15 + 10, 88)]


@pytest.mark.parametrize("seed", range(5))
def test_no_uav_outruns_its_speed_or_battery_or_shares_an_rsu(seed):
    rng = np.random.default_rng(seed)
    sites = Sites(tuple("abcde"), *rng.uniform(0, 900, (2, 5)))
    squadron = Squadron(Uavs(count=3, threshold=5, battery_wh=5.0, recharge_s=7.0), sites)
    hovered = 0
    for now_s, vehicles in enumerate(rng.integers(0, 12, (30, 5)).repeat(20, axis=0)):
        before = [uav.position for uav in squadron.uavs]
        squadron.update(now_s, vehicles, now_s + 1)
        for uav, was in zip(squadron.uavs, before, strict=True):
            assert abs(uav.position - was) <= 20 + 1e-9
            assert uav.battery_j >= 0
            hovered += uav.hovering
        bound = [uav.rsu for uav in squadron.uavs if uav.rsu != NONE]
        assert len(bound) == len(set(bound))
    assert hovered > 50
