"""The lower bound is never above what any policy achieves, and is close where theory says so."""

import dataclasses
import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.reference.small_problems import small_problem, true_optimum
from wayside.errors import InputError
from wayside.policies import bound
from wayside.policies.bound import lower_bound
from wayside.policies.bound.options import list_slot
from wayside.policies.bound.search import Search
from wayside.policies.bound.window import POOL, Window
from wayside.policies.registry import BUILT_IN
from wayside.policies.running import simulate
from wayside.scenario.sites import Sites
from wayside.scenario.stage import Stage, load_scenario
from wayside.scenario.task_table import TaskTable
from wayside.sim.observation import Decision
from wayside.sim.simulation import Simulation
from wayside.sim.targets import LOCAL, SPEEDS, TARGETS

PLACES = ["v2v", "rsu", "uav", "cloud"]


class Reckless:
    """Any target, allowed or not, with any speed and admission."""

    def reset(self, seed):
        self.rng = np.random.default_rng(seed)

    def decide(self, observation):
        rows, rng = len(observation), self.rng
        targets = rng.integers(TARGETS, size=rows)
        return Decision(targets, rng.choice(SPEEDS, rows), rng.random(rows) < 0.8)


POLICIES = [*BUILT_IN.values(), Reckless]


def random_stage(seed):
    """A few seconds of the city, with every feature drawn at random."""
    rng = np.random.default_rng([seed, 5])

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def level():
        use = rng.choice(3, len(PLACES), p=[0.6, 0.2, 0.2])
        run_on, perturbed_on = (list(itertools.compress(PLACES, use == way)) for way in (0, 1))
        flags = {"sealed": pick(True, False), "cached": pick(True, True, False)}
        return {"run_on": run_on, "perturbed_on": perturbed_on, **flags}

    def task_type(name):
        return {
            "name": name,
            "fragments": pick([1, 1], [1, 4], [1, 4], [3, 9]),
            "size_kb": pick([1, 20], [20, 200]),
            "megacycles": pick([1, 30], [30, 400]),
            "result_kb": pick(0, 2, 50),
            "deadline_s": pick(0.06, 0.3, 1.0, "local"),
            "levels": rng.random(4).tolist(),
            "contents": pick(0, 5, 300),
        }

    settings = {
        "start_s": rng.uniform(0, 40),
        "duration_s": 2.0,
        "warmup_s": pick(0, 0, 0.7),
        "slot_s": pick(0.013, 0.02, 0.25),
        "drop_late": pick(True, True, False),
        "vehicles.v2v": pick(True, True, False),
        "vehicles.tx_power_w": pick(0.2, [0.1, 20]),
        "rsus.count": pick(0, 1, 3, 8, 8),
        "rsus.range_m": pick(120, 300),
        "rsus.cores": pick(1, 6),
        "rsus.cpu_ghz": [3, 12],
        "rsus.cache_mb": pick(0, 0.5, 100),
        "rsus.backhaul_mbps": pick(5, 300, float("inf")),
        "rsus.backhaul_delay_s": pick(0, 0.003, 0.04),
        "rsus.association": pick("nearest", "balanced"),
        "rsus.control_s": pick(0.2, 1.0),
        "uavs.count": pick(0, 3),
        "uavs.threshold": 2,
        "uavs.patience_s": 0,
        "uavs.speed_mps": 100,
        "cloud.enabled": pick(True, True, False),
        "cloud.access": pick("rsu", "cellular"),
        "cloud.cores": pick(1, 16),
        "radio.model": pick("3gpp", "3gpp", "fixed"),
        "radio.bandwidth_mhz": pick(2, 40),
        "radio.rsu_rate_mbps": pick(5, 100),
        "radio.fading": pick(True, True, False),
        "radio.coherence_s": pick(0.001, 0.01, 0.07),
        "radio.update_s": pick(0.02, 0.1),
        "cache.holds": pick("results", "inputs"),
        "cache.eviction": pick("lru", "value"),
        "workload.rate_hz": pick(0.3, 1, 4),
        "workload.arrivals": pick("poisson", "bursty"),
        "workload.types": [task_type(name) for name in "abc"],
        "privacy.separation": pick(1, 4),
        "privacy.measure": pick("exposure", "exposure", "entropy"),
        "privacy.coalition": pick(1, 2, 5),
        "privacy.budget_epsilon": pick(0, 2.5, 10),
        **({"privacy.levels": [level() for _ in range(4)]} if pick(True, False) else {}),
        **{
            f"objective.{term}": pick(0, 0.2, 1, 1, 3)
            for term in ("latency", "energy", "privacy", "accuracy", "miss")
        },
    }
    stage = Stage.load("city", settings)
    return dataclasses.replace(stage, cloud_delays_s=rng.uniform(0, 0.1, 20))


def least_cost_of_each_task(stage, seed):
    """With every price at zero, by the task's serial number."""
    simulation = Simulation(stage, seed)
    world = simulation.world
    window = Window.of(world)
    window.empty(20_000)
    while (seen := simulation.next_slot()) is not None:
        list_slot(world, seen, window, stage.scenario.warmup_s)
        simulation.act(LOCAL)
    free = np.zeros((POOL + 1) * len(world.nodes))
    least = Search.over(len(stage.trace.vehicle_ids)).run(window, free, world.rules.coalition)
    return np.bincount(window.parts["task"][: len(least)], least[:, -1])


def cost_of_each_task(stage, policy, seed):
    costs = []
    run = simulate(stage, policy, seed, lambda tasks, _: costs.append(tasks["cost"].copy()))
    return run.metrics["cost"], np.concatenate(costs)


def test_never_above_the_optimum_of_small_problems():
    stages = [small_problem(seed) for seed in range(200)]
    ratios = np.array([lower_bound(stage, 0) / true_optimum(stage) for stage in stages])
    assert ratios.max() <= 1
    assert ratios.mean() > 0.9


@pytest.mark.parametrize("seed", range(30))
def test_never_above_any_policy_in_the_mean_or_for_any_task(seed, monkeypatch):
    monkeypatch.setattr(bound, "_WINDOW_FRAGMENTS", [50, 400, 20_000][seed % 3])
    stage = random_stage(seed)
    least_mean, least = lower_bound(stage, seed), least_cost_of_each_task(stage, seed)
    for make in POLICIES:
        mean, costs = cost_of_each_task(stage, make(), seed)
        assert least_mean <= mean
        assert np.flatnonzero(least > costs + 1e-7).tolist() == []


def crowd(tasks, settings, **columns):
    """One parked vehicle beside one RSU, with `tasks` tasks of one fragment each."""
    stage = small_problem(0)
    fields = {"release_s": 0.0, "stint": 0, "size_bytes": 1e3, "cycles": 1e9, "deadline_s": 1.0}
    fields |= {"level": 0, "true_level": 0, "content": -1, "result_bytes": 0.0, **columns}
    table = TaskTable(
        task=np.arange(tasks),
        task_ids=tuple(map(str, range(tasks))),
        **{name: np.full(tasks, value) for name, value in fields.items()},
    )
    usual = {
        "drop_late": True,
        "vehicles.v2v": False,
        "vehicles.cpu_ghz": 0.01,  # too slow to be of use
        "cloud.enabled": False,
        "rsus.cores": 1,
        "rsus.cpu_ghz": 1e6,
        "radio.model": "fixed",
        "radio.rsu_rate_mbps": 1e9,
        "privacy.seal_cycles": 0,
        "privacy.seal_cycles_per_byte": 0,
        **{f"objective.{term}": 0 for term in ("latency", "energy", "privacy", "accuracy")},
        "objective.miss": 1,
    }
    return dataclasses.replace(
        stage,
        scenario=load_scenario(stage.scenario, usual | settings),
        sites=Sites(("0",), stage.trace.x_m[:1], stage.trace.y_m[:1]),
        task_table=table,
    )


@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        ({"rsus.cpu_ghz": 10}, {}),
        ({"radio.rsu_rate_mbps": 80}, {"size_bytes": 1e6}),
        (
            {
                "rsus.cpu_ghz": 0.01,
                "rsus.backhaul_mbps": 80,
                "cloud.enabled": True,
                "cloud.access": "rsu",
                "cloud.cpu_ghz": 1e6,
            },
            {"size_bytes": 1e6},
        ),
    ],
    ids=["cpu", "band", "backhaul"],
)
def test_a_resource_with_room_for_ten_of_forty_tasks_makes_three_quarters_miss(settings, columns):
    assert 0.7 <= lower_bound(crowd(40, settings, **columns), 0) <= 0.75


@pytest.mark.parametrize("window", [20, 100])
def test_capacity_is_counted_once_where_windows_overlap(window, monkeypatch):
    """400 tasks of 0.1 s come in 10 s and are due 1 s later, so one core can serve 109."""
    monkeypatch.setattr(bound, "_WINDOW_FRAGMENTS", window)
    stage = crowd(400, {"rsus.cpu_ghz": 10}, release_s=np.arange(400) / 40)
    assert 0.65 < lower_bound(dataclasses.replace(stage, duration_s=10.0), 0) <= 1 - 109 / 400


def test_no_more_tasks_are_served_than_the_privacy_budget_pays_for():
    stage = crowd(40, {"privacy.budget_epsilon": 10}, level=3, true_level=3)
    served = Simulation(stage, 0).world.rules.perturbations
    assert 0 < served < 40
    assert lower_bound(stage, 0) == pytest.approx(1 - served / 40, rel=1e-6)


def test_a_lone_task_costs_its_upload_and_its_computing():
    settings = {"objective.latency": 1, "rsus.cpu_ghz": 5, "radio.rsu_rate_mbps": 80}
    assert lower_bound(crowd(1, settings, size_bytes=1e6), 0) == pytest.approx(0.1 + 0.2)


def test_overload_raises_the_bound_and_the_same_seed_repeats_it():
    light, heavy = (
        Stage.load("city", {"duration_s": 2, "workload.rate_hz": rate}) for rate in (1, 40)
    )
    assert lower_bound(heavy, 0) == lower_bound(heavy, 0) > 1.5 * lower_bound(light, 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_bound_cut_short_is_looser_and_says_so(seed, monkeypatch, capsys):
    stage = Stage.load("city", {"duration_s": 4, "warmup_s": seed, "workload.rate_hz": 2})
    run, whole = simulate(stage, BUILT_IN["optimizer"](), seed), lower_bound(stage, seed)
    assert capsys.readouterr().err == ""
    ticks = itertools.count()
    monkeypatch.setattr(bound, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    at_once, midway = (lower_bound(stage, seed, limit) for limit in (0, 150))
    assert 0 < at_once < midway < whole <= run.metrics["cost"]
    assert capsys.readouterr().err.count(f"of {run.metrics['tasks']:,.0f} tasks to go") == 2


def test_memory_does_not_grow_with_the_run(monkeypatch):
    monkeypatch.setattr(bound, "_WINDOW_FRAGMENTS", 4096)
    peaks = []
    for duration_s in (40, 160):
        stage = Stage.load("city", {"duration_s": duration_s, "workload.rate_hz": 2, "slot_s": 0.1})
        tracemalloc.start()
        lower_bound(stage, 0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize("limit_s", [-1, float("nan")])
def test_a_meaningless_time_limit_is_refused(limit_s):
    with pytest.raises(InputError, match="time limit"):
        lower_bound(small_problem(0), 0, limit_s)
