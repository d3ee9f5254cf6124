import hashlib
import json

import numba
import numpy as np
import pytest

from wayside.policies.learned.features import Context, Option
from wayside.policies.learned.layers import WIDTH, dense, dot
from wayside.policies.learned.policy import CARD, FORMAT, SHIPPED, WEIGHTS, Learned
from wayside.policies.registry import BUILT_IN
from wayside.policies.running import simulate
from wayside.scenario.stage import Stage
from wayside.sim.simulation import Simulation

TERMS = ("latency", "energy", "privacy", "accuracy", "miss")
ONE_TYPE = {"name": "t", "size_kb": 30, "cycles_per_byte": 1000, "deadline_s": 0.5}


def metrics(stage, name="learned"):
    return simulate(stage, BUILT_IN[name]()).metrics


def test_compiled_layers_give_what_numpy_gives():
    def two_layers(inputs, weights, units):
        dense(inputs, weights, 1, weights[0], -np.inf, units[0])
        dense(units[0], weights, 4, weights[1], 0.0, units[1])
        return dot(units[1], weights[2])

    weights = np.random.default_rng(0).normal(size=(4 + WIDTH, WIDTH)).astype(np.float32)
    plain, compiled = np.zeros((2, 2, WIDTH), np.float32)
    expected = two_layers((0.5, -2.0, 3.0), weights, plain)
    found = numba.njit(two_layers)((0.5, -2.0, 3.0), weights, compiled)
    assert found == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(compiled, plain, atol=1e-4)


def test_the_shipped_weights_were_trained_on_these_features():
    card = json.loads((SHIPPED / CARD).read_bytes())
    assert card["format"] == FORMAT
    assert (tuple(card["context"]), tuple(card["option"])) == (Context._fields, Option._fields)
    assert card["weights_sha256"] == hashlib.sha256((SHIPPED / WEIGHTS).read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("city", {"duration_s": 20}),
        ("highway", {"duration_s": 3, "mobility.road.vehicles": 2000, "rsus.count": 60}),
        ("ddrl-paper", {}),
    ],
)
def test_it_costs_at_most_five_percent_more_than_the_optimizer(preset, changes):
    stage = Stage.load(preset, changes)
    assert metrics(stage)["cost"] <= 1.05 * metrics(stage, "optimizer")["cost"]


def test_it_does_as_well_in_a_city_that_it_never_saw(shared):
    stage = Stage.load(shared / "cases/bologna/scenario.toml", {"duration_s": 30})
    assert metrics(stage)["cost"] <= 1.05 * metrics(stage, "optimizer")["cost"]


@pytest.mark.parametrize(
    ("term", "metric"), [("energy", "vehicle_energy_j"), ("privacy", "exposure")]
)
def test_a_greater_weight_lowers_what_it_weighs(term, metric):
    low, high = (
        metrics(Stage.load("city", {"duration_s": 3, f"objective.{term}": weight}))[metric]
        for weight in (0.05, 2.0)
    )
    assert high < 0.8 * low


@pytest.mark.parametrize(
    "changes",
    [
        {"rsus.count": 0},
        {"rsus.count": 0, "cloud.access": "cellular", "privacy.measure": "entropy"},
        {"rsus.count": 1, "privacy.measure": "entropy", "cloud.enabled": False},
        {f"objective.{term}": 0 for term in TERMS},
        {f"objective.{term}": 1e9 for term in TERMS},
        {"objective.latency": 0, "objective.energy": 0, "objective.privacy": 0},
        {"privacy.budget_epsilon": 2.5, "cloud.enabled": False, "workload.rate_hz": 8},
        {"privacy.coalition": 5, "drop_late": False, "cache.holds": "inputs"},
        {"privacy.levels": [{}], "workload.types": [ONE_TYPE]},
        {
            "privacy.levels": [{"run_on": ["v2v"]}] * 32,
            "workload.types": [ONE_TYPE | {"levels": [1] * 32}],
        },
        {"workload.types": [ONE_TYPE | {"fragments": 64, "deadline_s": "local"}]},
        {"workload.types": [ONE_TYPE | {"deadline_s": 1e-9}]},
        {"radio.antenna_gain_db": -100, "radio.v2v_antenna_gain_db": -100},
        {"radio.model": "fixed", "slot_s": 2},
    ],
    ids=str,
)
def test_it_keeps_to_the_rules_of_any_scenario_and_is_no_worse_than_chance(changes):
    stage = Stage.load("highway", {"duration_s": 2, "mobility.road.vehicles": 100, **changes})
    own = metrics(stage)
    assert own["fragments"] > 0
    assert own["forbidden"] == 0
    assert own["cost"] <= 1.001 * metrics(stage, "random")["cost"]


def test_a_reset_policy_decides_a_kept_observation_as_a_fresh_one_does():
    simulation, policy = Simulation(Stage.load("city", {"duration_s": 1}), 0), Learned()
    for _ in range(10):
        simulation.act(policy.decide(seen := simulation.next_slot()))
    policy.reset(0)
    np.testing.assert_equal(policy.decide(seen.copy()), Learned().decide(seen))
