"""Cases small enough to work by hand."""

import numpy as np
import pytest

from tests.sim.harness import play, staged, write_rows
from wayside.errors import InputError
from wayside.policies.baselines import Always
from wayside.scenario.stage import Stage
from wayside.sim.observation import Decision
from wayside.sim.targets import CLOUD, LOCAL, NEIGHBOUR, OTHER_RSU, RSU

PARKED = {"a": (10, 0), "b": (0, 20)}
MB = 10**6
TWO_VEHICLES = [
    (LOCAL, [2, 1], 1.5, 0.3),
    (RSU, [0.26, 0.31], 0.04, 0.057),
    (CLOUD, [0.23, 0.30], 0.04, 0.053),
]


class Asks:
    def __init__(self, *decision):
        self.decision = Decision(*decision)

    def decide(self, observation):
        return self.decision


def latencies_s(stage, target):
    return play(stage, Always(target)).tasks["latency_s"]


@pytest.fixture(params=["rebuilt", "shared"])
def two_vehicles(request, tmp_path):
    if request.param == "shared":
        return Stage.load(request.getfixturevalue("shared") / "cases/two-vehicles/scenario.toml")
    settings = {
        "slot_s": 0.1,
        "drop_late": False,
        "cloud": {"cpu_ghz": 100, "cores": 1, "delay_s": 0.05},
        "objective": {"latency": 1, "energy": 0, "privacy": 0, "accuracy": 0, "miss": 0},
    }
    tasks = [(0, "a", MB, 2e9, 5), (0, "b", 2 * MB, 1e9, 5)]
    return staged(tmp_path, PARKED, [(0, 0)], tasks, settings=settings)


@pytest.mark.parametrize("policy", [Always, Asks])
@pytest.mark.parametrize(("target", "each_s", "energy_j", "cost"), TWO_VEHICLES)
def test_two_vehicles(two_vehicles, policy, target, each_s, energy_j, cost):
    played = play(two_vehicles, policy(target))
    assert played.tasks["latency_s"] == pytest.approx(each_s)
    expected = {"latency_s": np.mean(each_s), "vehicle_energy_j": energy_j, "cost": cost}
    assert {name: played.metrics[name] for name in expected} == pytest.approx(expected)
    assert played.metrics["latency_p99_s"] == pytest.approx(max(each_s), rel=1e-3)


def test_the_wait_for_a_slot_counts_and_the_warm_up_does_not(tmp_path):
    tasks = [(0.5, "a", 1, 4e8, 5), (2.03, "a", 1, 1e8, 5)]
    stage = staged(tmp_path, PARKED, [(0, 0)], tasks, settings={"slot_s": 0.1, "warmup_s": 1})
    metrics = play(stage, Always(LOCAL)).metrics
    assert (metrics["tasks"], metrics["latency_s"]) == (1, pytest.approx(0.07 + 0.1))


@pytest.mark.parametrize("speed", [0.25, 0.5, 0.75, 1.0])
def test_a_slower_core_takes_longer_and_draws_the_cube(tmp_path, speed):
    stage = staged(tmp_path, PARKED, [(0, 0)], [(0, "a", 1, 1e9, 5)])
    (task,) = play(stage, Asks(LOCAL, speed)).tasks
    assert (task["latency_s"], task["energy_j"]) == pytest.approx((1 / speed, speed**2))


def test_a_dropped_task_frees_its_core_and_scores_in_full(tmp_path):
    weights = {"objective": {"latency": 1, "energy": 0.3, "privacy": 0.5, "miss": 2}}
    tasks = [(0, "a", 1, 4e9, 1), (0, "a", 1, 1e9, 3)]
    stage = staged(tmp_path, PARKED, [(0, 0)], tasks, settings=weights)
    late, next_up = play(stage, Always(LOCAL)).tasks
    assert (late["missed"], late["latency_s"], late["energy_j"]) == pytest.approx((True, 1, 1))
    assert late["cost"] == pytest.approx(1 + 0.3 + 0.5 + 2)
    assert next_up["latency_s"] == pytest.approx(2)


def test_a_dropped_fragment_frees_the_backhaul(tmp_path):
    tasks = [(0, "a", 5 * MB, 1e6, 1), (2, "b", 1000, 1e6, 1)]  # the first needs 40 s of wire
    stage = staged(tmp_path, PARKED, [(0, 0)], tasks, settings={"rsus.backhaul_mbps": 1})
    assert play(stage, Always(CLOUD)).tasks["missed"].tolist() == [True, False]


def test_a_run_does_not_wait_for_a_fragment_that_is_dropped_on_its_way(tmp_path):
    tasks, far = [(0, "a", 1, 1e6, 1)], {"cloud.delay_s": 1e6}
    assert latencies_s(staged(tmp_path, PARKED, [(0, 0)], tasks, settings=far), CLOUD) == [1]


def test_sealing_costs_time_and_energy_at_both_ends(tmp_path):
    settings = {"privacy.seal_cycles": 1e8, "privacy.seal_cycles_per_byte": 100}
    stage = staged(tmp_path, PARKED, [(0, 0)], [(0, "a", MB, 1e9, 5, 1)], "level", settings)
    metrics = play(stage, Always(RSU)).metrics
    assert metrics["latency_s"] == pytest.approx(0.2 + 0.08 + 1.2e9 / 20e9)
    assert metrics["vehicle_energy_j"] == pytest.approx(0.2 * 1 + 0.08 * 0.2)
    assert metrics["rsu_energy_j"] == pytest.approx(0.06 * 25)


def test_a_neighbour_and_another_rsu(tmp_path):
    settings = {"rsus.backhaul_mbps": 80, "rsus.backhaul_delay_s": 0.01}
    task = (0, "a", MB, 1e9, 5, MB / 10)
    stage = staged(tmp_path, PARKED, [(0, 0), (900, 0)], [task], "result_bytes", settings)
    assert latencies_s(stage, NEIGHBOUR) == pytest.approx([0.16 + 1 + 0.016])
    assert latencies_s(stage, OTHER_RSU) == pytest.approx([0.08 + 0.11 + 0.05 + 0.02 + 0.008])


def test_an_upload_stalls_between_two_rsus_and_goes_on_at_the_second(tmp_path):
    driving = {"a": [(0, 0, 0), (10, 300, 0)]}  # out of reach at the updates from 1.1 s to 2.9 s
    settings = {"rsus.range_m": 31, "rsus.backhaul_delay_s": 0.01}
    tasks = [(0, "a", 25 * MB, 2e9, 9)]
    stage = staged(tmp_path, driving, [(0, 0), (120, 0)], tasks, settings=settings)
    played = play(stage, Always(RSU))
    assert played.fragments[["server", "relay"]].tolist() == [(0, 1)]
    assert played.metrics["latency_s"] == pytest.approx(2 + 1.9 + 0.01 + 0.1)
    assert played.metrics["vehicle_energy_j"] == pytest.approx(2 * 0.2)


def test_a_sender_loses_its_link_although_another_joins_at_that_update(tmp_path):
    vehicles = {"a": [(0, 0, 0), (10, 300, 0)], "b": (0, 0)}  # a is out of reach at 0.3 s
    tasks = [(0, "a", 4 * MB, 1e6, 5), (0.3, "b", MB, 2e7, 5)]
    stage = staged(tmp_path, vehicles, [(0, 0)], tasks, settings={"rsus.range_m": 8})
    assert latencies_s(stage, RSU) == pytest.approx([5, 0.08 + 0.001])


def test_a_vehicle_that_has_left_the_trace_finishes_where_it_was(tmp_path):
    vehicles = {"a": [(0, 0, 0), (1, 10, 0)], "b": [(t, 0, 0) for t in range(11)]}
    stage = staged(tmp_path, vehicles, [(0, 0)], [(1, "a", 25 * MB, 2e9, 9)])
    assert latencies_s(stage, RSU) == pytest.approx([2.1])


@pytest.mark.parametrize(("holds", "hit_s"), [("results", 0.08), ("inputs", 0.05)])
def test_a_hit_skips_what_the_cache_holds_if_it_was_admitted(tmp_path, holds, hit_s):
    tasks = [(0, "a", MB, 1e9, 5, "tile"), (1, "b", MB, 1e9, 5, "tile")]
    stage = staged(tmp_path, PARKED, [(0, 0)], tasks, "content", {"cache.holds": holds})
    assert latencies_s(stage, RSU) == pytest.approx([0.13, hit_s])
    assert play(stage, Asks(RSU, 1.0, False)).tasks["latency_s"] == pytest.approx([0.13, 0.13])


def test_prices_follow_cloud_cycles_and_backhaul_bytes(tmp_path):
    settings = {"cloud.price_per_tcycle": 3, "cloud.price_per_gb": 7}
    stage = staged(tmp_path, PARKED, [(0, 0)], [(0, "a", MB, 1e9, 5, MB)], "result_bytes", settings)
    metrics = play(stage, Always(CLOUD)).metrics
    assert (metrics["cloud_price"], metrics["backhaul_price"]) == pytest.approx((3e-3, 14e-3))


def test_measured_delays_are_drawn_evenly_and_charged_once(tmp_path):
    delays = write_rows(tmp_path / "delays.csv", "rtt_ms", [[10], [10], [10], [70]])
    tasks = [(i / 5, "a", 25_000, 12e6, 5, 2500) for i in range(2000)]
    stage = staged(tmp_path, PARKED, [(0, 0)], tasks, "result_bytes", {"cloud.delays": delays}, 400)
    delays_s = latencies_s(stage, CLOUD) - (0.01 + 0.001 + 0.001)  # up, compute, down
    assert set(delays_s.round(9)) == {0.01, 0.07}
    assert np.mean(delays_s > 0.05) == pytest.approx(0.25, abs=0.03)


def test_a_slots_entropy_does_not_depend_on_earlier_slots(tmp_path):
    sizes = [1000.1, 2000.2, 3000.4]  # adding these and taking them away leaves 5e-13
    tasks = [*((0, "a", size, 1e6, 5, 1) for size in sizes), (1, "a", 1, 1e6, 5, 0)]
    sites, settings = [(0, 0), (900, 0)], {"privacy.measure": "entropy"}
    played = play(staged(tmp_path, PARKED, sites, tasks, "level", settings), Always(RSU))
    assert played.tasks["concentration"] == pytest.approx([1 / 6, 1 / 6, 1 / 6, 0])


def test_queues_that_would_drain_for_days_are_refused(tmp_path):
    tasks = [(0, "a", 1e13, 1e6, 5)]
    stage = staged(tmp_path, PARKED, [(0, 0)], tasks, settings={"drop_late": False})
    with pytest.raises(InputError, match="drop_late"):
        play(stage, Always(RSU))
