import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.reference.small_problems import small_problem, true_optimum
from wayside.errors import InputError
from wayside.policies.baselines import Random
from wayside.policies.estimate import estimate
from wayside.policies.planners import Greedy, Optimizer
from wayside.policies.registry import BUILT_IN
from wayside.policies.running import simulate
from wayside.scenario.stage import Stage
from wayside.sim.observation import Decision
from wayside.sim.simulation import Simulation
from wayside.sim.targets import CLOUD, LOCAL, RSU, SPEEDS


def metrics(stage, name, seed=0):
    return simulate(stage, BUILT_IN[name](), seed).metrics


def test_the_optimizer_is_within_one_percent_of_the_true_optimum():
    stages = [small_problem(seed) for seed in range(200)]
    gaps = [metrics(stage, "optimizer")["cost"] / true_optimum(stage) - 1 for stage in stages]
    assert min(gaps) > -1e-9
    assert np.mean(gaps) < 0.01


@given(st.integers(0, 10**6))
@settings(max_examples=150)
def test_the_estimate_is_the_engines_result_for_a_lone_vehicle_without_fading(seed):
    stage, ended = small_problem(seed), []
    stage.task_table.stint[:] = 0
    stage.task_table.result_bytes[:] = 0
    stage.task_table.deadline_s[:] = 100
    simulation = Simulation(stage, 0, lambda tasks, _: ended.append(tasks.copy()))
    observation, rng = simulation.next_slot(), np.random.default_rng(seed)
    decision = Decision(rng.integers(0, 9, len(observation)), rng.choice(SPEEDS, len(observation)))
    expected = estimate(observation, decision)
    simulation.act(decision)
    assert simulation.next_slot() is None
    for field in ("energy_j", "exposure", "accuracy_loss"):
        np.testing.assert_allclose(expected[field], ended[0][field], rtol=1e-9)
    # The estimate leaves out a wait behind the vehicle's own fragments on the backhaul.
    np.testing.assert_allclose(expected["latency_s"], ended[0]["latency_s"], atol=0.02)


@pytest.mark.parametrize(
    ("target", "latencies_s"), [(LOCAL, [2, 1]), (RSU, [0.26, 0.31]), (CLOUD, [0.23, 0.30])]
)
def test_the_estimate_gives_the_two_vehicle_case_as_worked_by_hand(shared, target, latencies_s):
    stage = Stage.load(shared / "cases/two-vehicles/scenario.toml")
    forecasts = estimate(Simulation(stage, 0).next_slot(), target)
    np.testing.assert_allclose(forecasts["latency_s"], latencies_s)


def test_the_estimate_refuses_what_is_not_a_decision():
    observation = Simulation(small_problem(0), 0).next_slot()
    for decision in (9, -1, Decision(0, 0.3), [0] * 99, 0.5):
        with pytest.raises(InputError):
            estimate(observation, decision)


@pytest.mark.parametrize("policy", [Random, Greedy, Optimizer])
def test_policies_that_read_the_mask_never_choose_what_is_out_of_reach(policy):
    stage = Stage.load("city", {"duration_s": 5, "privacy.budget_epsilon": 0})
    assert simulate(stage, policy()).metrics["forbidden"] == 0


@pytest.mark.parametrize("policy", [Greedy, Optimizer])
def test_planners_keep_within_a_budget_that_runs_out_inside_a_slot(policy):
    scarce = {"privacy.budget_epsilon": 2.5, "cloud.enabled": False, "workload.rate_hz": 5}
    result = simulate(Stage.load("city", {"duration_s": 4, **scarce}), policy()).metrics
    assert result["perturbed"] > 0
    assert result["forbidden"] == 0


def test_under_heavy_load_the_optimizer_beats_greedy_and_greedy_the_rest():
    stage = Stage.load("city", {"duration_s": 10, "workload.rate_hz": 7})
    names = ("local", "rsu", "cloud", "random", "greedy", "optimizer")
    cost = {name: metrics(stage, name)["cost"] for name in names}
    assert sorted(cost, key=cost.get)[:2] == ["optimizer", "greedy"]


@pytest.mark.parametrize("cloud", [True, False])
def test_the_optimizer_halves_the_exposure_of_rsu_at_no_more_latency(cloud):
    stage = Stage.load("city", {"duration_s": 20, "cloud.enabled": cloud})
    optimizer, rsu = metrics(stage, "optimizer"), metrics(stage, "rsu")
    assert optimizer["exposure"] <= rsu["exposure"] / 2
    assert optimizer["latency_s"] <= rsu["latency_s"]


def test_entropy_rises_with_its_weight():
    def entropy(weight):
        rest = {f"objective.{term}": (1 - weight) / 2 for term in ("latency", "energy")}
        stage = Stage.load("ctma-ac-paper", {"objective.privacy": weight, **rest})
        return np.mean([metrics(stage, "optimizer", seed)["entropy_bits"] for seed in range(5)])

    none, some, most = map(entropy, (0.0, 0.4, 0.8))
    assert none < some < most <= 2


def test_a_kept_observation_outlives_its_slot():
    simulation = Simulation(Stage.load("city", {"duration_s": 1}), 0)
    observation = simulation.next_slot()
    kept, decision = observation.copy(), Greedy().decide(observation)
    simulation.act(decision)
    simulation.next_slot()
    np.testing.assert_array_equal(Greedy().decide(kept).target, decision.target)
