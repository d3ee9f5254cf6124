"""What holds in every scenario, whatever a policy does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sim.harness import Scripted, play, random_stage, staged
from wayside.policies.baselines import Always, Random
from wayside.policies.planners import Greedy, Optimizer
from wayside.privacy.gaussian import epsilon_after, gaussian_sigma
from wayside.scenario.stage import Stage
from wayside.scenario.workload import batches
from wayside.sim.simulation import Simulation
from wayside.sim.targets import (
    CLOUD,
    KIND_NAMES,
    KIND_OF_TARGET,
    LOCAL,
    NEIGHBOUR,
    RSU,
    TARGETS,
    UAV,
)

SEEDS = st.integers(0, 10**6)
quickly = settings(max_examples=25)


def any_stage(seed, **more):
    """A random scenario, with the parts that the SimPy model lacks."""
    uavs = {"count": seed % 3, "threshold": 1, "patience_s": 0, "speed_mps": 100, "range_m": 80}
    association = ("nearest", "balanced")[seed // 3 % 2]
    return random_stage(seed, {"uavs": uavs, "rsus.association": association} | more)


def assert_same(one, other):
    for name in one.dtype.names:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name)


class Vandal(Scripted):
    """Also rewrites all that it is shown, so that everything looks public, allowed and free."""

    def decide(self, observation):
        decision = super().decide(observation)
        for table in (observation.tasks, observation.routes, observation.servers):
            table.view(np.uint8)[:] = 0x7F
        observation.fragments.view(np.uint8)[:] = 0
        observation.fragments["allowed"] = 2**TARGETS - 1
        observation.rules["perturbations"], observation.rules["levels"] = 10**9, 1
        observation.slot["fragments"] = observation.slot["servers"] = 10**9
        return decision


class Witness:
    """Notes what it sees of the tasks and channels, and lets another policy decide."""

    def __init__(self, policy):
        self.policy, self.seen = policy, []

    def decide(self, observation):
        columns = observation.size_bytes, observation.cycles, observation.level
        links = observation.rate_bps, observation.of_server("node"), observation.cpu_hz
        self.seen.append(np.column_stack([*columns, observation.time_left_s, *links]))
        return self.policy.decide(observation)


@quickly
@given(SEEDS)
def test_every_task_ends_exactly_once(seed):
    stage, policy, retired = any_stage(seed), Scripted(seed), []
    simulation = Simulation(stage, seed, lambda tasks, _: retired.append(tasks.copy()))
    outcomes = [simulation.take_outcomes()]
    policy.reset(seed)
    while (observation := simulation.next_slot()) is not None:
        simulation.act(policy.decide(observation))
        outcomes.append(simulation.take_outcomes())
    tasks, outcomes = (
        np.concatenate(retired),
        np.concatenate([*outcomes, simulation.take_outcomes()]),
    )

    released_s = np.concatenate([batch.release_s for batch in batches(stage, seed)])
    assert tasks["release_s"].tolist() == released_s.tolist()
    assert sorted(outcomes["task"]) == list(range(len(tasks)))
    assert outcomes["cost"].tolist() == tasks["cost"][outcomes["task"]].tolist()
    assert not tasks["unfinished"].any()
    assert (tasks["latency_s"] > 0).all()
    assert (tasks["latency_s"] <= tasks["deadline_s"] + 2e-9)[~tasks["missed"]].all()
    world = simulation.world
    assert not world.nodes["incoming"].any()
    assert not world.bands["senders"].any()
    assert (world.caches["used_bytes"] <= world.caches["capacity_bytes"]).all()


@quickly
@given(SEEDS)
def test_a_seed_repeats_and_another_differs(seed):
    stage = any_stage(seed)
    first, again, other = (play(stage, Random(), each) for each in (seed, seed, seed + 1))
    assert_same(first.tasks, again.tasks)
    assert_same(first.fragments, again.fragments)
    assert first.metrics["cost"] == again.metrics["cost"] != other.metrics["cost"]


@quickly
@given(SEEDS)
def test_the_mask_is_wrong_only_where_a_budget_runs_out_within_the_slot(seed):
    stage = any_stage(seed, **{"privacy.budget_epsilon": 100.0})
    assert play(stage, Random(), seed).metrics["forbidden"] == 0


@quickly
@given(SEEDS)
def test_every_policy_meets_the_same_tasks_and_channels(seed):
    stage, witnesses = any_stage(seed), [Witness(Always(LOCAL)), Witness(Random())]
    for witness in witnesses:
        play(stage, witness, seed)
    np.testing.assert_array_equal(*(np.concatenate(witness.seen) for witness in witnesses))


@quickly
@given(SEEDS, st.integers(0, TARGETS - 1))
def test_a_fixed_target_gives_the_same_run_without_observations(seed, target):
    stage = any_stage(seed)
    direct, asked = (play(stage, each, seed) for each in (Always(target), Witness(Always(target))))
    assert_same(direct.tasks, asked.tasks)


def test_nothing_is_lost_between_batches():
    stage = Stage.load("city", {"duration_s": 80, "rsus.association": "balanced"})
    counts = [batch.count for batch in batches(stage, 0)]
    played = play(stage, Always(CLOUD))
    assert len(counts) > 2
    assert played.tasks["count"].tolist() == np.concatenate(counts).tolist()
    serials = np.arange(len(played.tasks)).repeat(played.tasks["count"])
    assert played.fragments["task"].tolist() == serials.tolist()
    assert played.metrics["cost"] == pytest.approx(played.tasks["cost"].mean())


def test_under_the_defaults_each_of_local_rsu_and_cloud_is_best_for_some_tasks():
    stage = Stage.load("city", {"duration_s": 120, "workload.rate_hz": 0.1})
    runs = [play(stage, Always(target)) for target in (LOCAL, RSU, CLOUD)]
    costs = np.array([run.tasks["cost"] for run in runs])
    best, second = np.sort(costs, axis=0)[:2]
    winners = costs.argmin(axis=0)[best < 0.95 * second]
    assert (np.bincount(winners, minlength=3) > 0.03 * costs.shape[1]).all()


@settings(max_examples=150)
@given(SEEDS, st.sampled_from([Scripted, Vandal]), st.sets(st.integers(0, TARGETS - 1), min_size=1))
def test_no_policy_gets_round_the_protection_table_or_the_budget(seed, hostile, targets):
    stage = any_stage(seed)
    played = play(stage, hostile(seed, sorted(targets)), seed)
    fragments, privacy = played.fragments, stage.scenario.privacy
    cloud = len(stage.sites.ids) + stage.scenario.uavs.count * bool(stage.sites.ids)
    stint = played.tasks["vehicle"][fragments["task"]]
    away, private = fragments["server"] != cloud + 1 + stint, fragments["level"] > 0

    assert (fragments["server"][private & away] <= cloud).all()
    assert fragments["sealed"][private & away].all()
    assert not (fragments["stored"] | fragments["cache_hit"])[private].any()
    at_edge = (fragments["level"] == 3) & (fragments["server"] < cloud)
    assert fragments["perturbed"].tolist() == at_edge.tolist()
    most = np.bincount(stage.trace.stint_vehicle[stint[at_edge]], minlength=1).max()
    sigma = gaussian_sigma(privacy.epsilon, privacy.delta)
    spent = epsilon_after(most, sigma, privacy.delta) if most else 0
    assert played.metrics["epsilon_max"] == pytest.approx(spent)
    assert spent <= privacy.budget_epsilon


@quickly
@given(SEEDS)
def test_writing_into_the_observation_changes_nothing(seed):
    stage = any_stage(seed)
    assert_same(*(play(stage, policy(seed), seed).tasks for policy in (Scripted, Vandal)))


def test_a_policy_cannot_swap_a_table_that_the_engine_writes_into():
    observation = Simulation(any_stage(0), 0).next_slot()
    with pytest.raises(AttributeError, match="tasks"):
        observation.tasks = observation.tasks[:1].copy()


@settings(max_examples=10)
@given(SEEDS, st.sampled_from([Greedy, Optimizer]))
def test_the_planners_ask_for_nothing_forbidden(seed, planner):
    metrics = play(any_stage(seed), planner(), seed).metrics
    assert metrics["forbidden"] == 0
    assert np.isfinite(list(metrics.values())).all()


def test_a_vehicle_that_returns_brings_its_spent_budget(tmp_path):
    vehicles = {"a": [(time_s, 0, 0) for time_s in (0, 1, 2, 7, 8, 9)]}
    tasks = [(time_s, "a", 100, 1e6, 1, 3) for time_s in (0, 8)]
    privacy = {"privacy.epsilon": 2, "privacy.budget_epsilon": 2.1, "mobility.max_gap_s": 2}
    played = play(staged(tmp_path, vehicles, [(0, 0)], tasks, "level", privacy), Always(RSU))
    assert played.tasks["vehicle"].tolist() == [0, 1]
    assert played.fragments[["target", "perturbed"]].tolist() == [(RSU, True), (LOCAL, False)]
    assert (played.metrics["forbidden"], played.metrics["epsilon_max"]) == pytest.approx((0.5, 2))


def test_a_changed_table_is_what_the_engine_enforces():
    levels = [{"run_on": ["cloud"]}, {"run_on": ["v2v"]}, {}, {"run_on": ["uav"]}]
    stage = Stage.load("city", {"duration_s": 5, "privacy.levels": levels})
    fragments = play(stage, Scripted(1, [RSU, UAV, CLOUD, NEIGHBOUR], evenly=True)).fragments
    kinds = np.array(KIND_NAMES)[KIND_OF_TARGET[fragments["target"]]]
    offloaded = {(level, kind) for level, kind in zip(fragments["level"], kinds, strict=True)}
    offloaded -= {(level, "local") for level in range(4)}
    assert {(0, "cloud"), (1, "v2v")} <= offloaded <= {(0, "cloud"), (1, "v2v"), (3, "uav")}


@quickly
@given(SEEDS)
def test_leaks_through_misclassification_are_counted(seed):
    stage = any_stage(seed, **{"privacy.classifier": "most-probable", "privacy.separation": 1})
    played = play(stage, Scripted(seed), seed)
    fragments = played.fragments[played.fragments["true_level"] > 0]
    kind = np.array(KIND_NAMES)[KIND_OF_TARGET[fragments["target"]]]
    taken_for_public = (fragments["level"] == 0) & (kind != "local")
    bare_secret = (fragments["true_level"] == 3) & (fragments["level"] < 3)
    leaks = taken_for_public | bare_secret & np.isin(kind, ["rsu", "uav"])
    assert played.metrics["under_protected"] == pytest.approx(leaks.sum() / max(len(leaks), 1))


def test_a_better_classifier_leaks_less():
    def leaked(rule):
        overrides = {"duration_s": 10, "privacy.separation": 2, "privacy.classifier": rule}
        return play(Stage.load("city", overrides), Always(RSU)).metrics["under_protected"]

    assert leaked("most-probable") > 2 * leaked("least-loss") > leaked("perfect") == 0
