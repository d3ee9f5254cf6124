import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.learning.small_stages import SMALL, small_stage
from wayside.learning.stack import Stack, repeatable
from wayside.policies.estimate import estimate
from wayside.policies.moves import MOVES, moves_of
from wayside.policies.trained.agent import Agent
from wayside.policies.trained.features import ALLOWED, FEATURE_NAMES, FEATURES, LIMIT
from wayside.policies.trained.walk import OWN_MEMBER, Walk
from wayside.scenario.stage import Stage
from wayside.sim.simulation import Simulation
from wayside.sim.targets import LOCAL, TARGETS


def slots(stage, seed=0):
    simulation = Simulation(stage, seed)
    while (seen := simulation.next_slot()) is not None:
        yield seen
        simulation.act(1)


def shown(seen, moves):
    """What an agent sees of each fragment as it makes `moves`."""
    views = []

    class Scripted(Agent):
        def move(self, features):
            views.append(features)
            return moves[len(views) - 1]

    Scripted().decide(seen)
    return np.array(views)


@pytest.mark.parametrize("name", SMALL)
@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_features_are_bounded_and_allow_only_what_the_engine_does(name, seed):
    rng = np.random.default_rng(seed)
    for seen in slots(small_stage(name), seed):
        before = np.asarray(seen.tasks).tobytes()
        features = shown(seen, rng.integers(MOVES, size=len(seen)))
        allowed = features[..., ALLOWED] == 1
        assert np.abs(features).max() <= LIMIT
        assert not features[~allowed].any()
        assert allowed[:, [LOCAL, *range(TARGETS, MOVES)]].all()
        assert (allowed[:, :TARGETS] == seen.mask)[~seen.perturbed].all()
        assert (features[..., FEATURE_NAMES.index("regret")] + ~allowed).min(axis=1).max() == 0
        assert np.asarray(seen.tasks).tobytes() == before


@pytest.mark.parametrize("name", SMALL)
def test_a_lone_task_s_added_costs_come_to_its_estimate_if_it_is_sure_to_be_in_time(name):
    scenario, overrides = SMALL[name]
    calm = {"mobility.road.vehicles": 1, "radio.model": "fixed", "duration_s": 30, "slot_s": 0.01}
    rng, walk, checked = np.random.default_rng(0), Walk(), 0
    for seen in slots(Stage.load(scenario, overrides | calm)):
        walk.begin(seen)
        added = sum(walk.choose(row, int(rng.integers(TARGETS))) for row in range(len(seen)))
        forecast = estimate(seen, walk.decision())
        if len(forecast) == 1 and forecast["miss_probability"][0] < 1e-3:
            assert added == pytest.approx(forecast["cost"][0], abs=2e-3)
            checked += 1
    assert checked >= 5


@pytest.mark.parametrize("sizes", [(FEATURES, 8, 1), (FEATURES, 5, 7, 1), (384, 9, 6, 4, MOVES)])
def test_compiled_networks_choose_as_pytorch_does(sizes):
    with repeatable(0):
        stack = Stack(10, sizes)
    network, walk = stack.network(), Walk()
    for seen in slots(small_stage("fleet")):
        features = np.zeros((len(seen), MOVES, FEATURES), np.float32)
        moves = moves_of(walk.play(seen, network, OWN_MEMBER, features))
        vehicles, rows = seen.of_task("vehicle"), np.arange(len(seen))
        scores = stack.scores(torch.from_numpy(features).expand(10, -1, -1, -1)).detach().numpy()
        scores = scores[vehicles, rows]
        assert network.scores(features, vehicles) == pytest.approx(scores, abs=1e-5)
        scores[features[..., ALLOWED] == 0] = -np.inf
        assert scores[rows, moves] == pytest.approx(scores.max(axis=1), abs=1e-5)
        np.testing.assert_array_equal(shown(seen, moves), features)


def test_a_member_that_does_not_exist_is_an_error():
    network, seen = Stack(2, (FEATURES, 1)).network(), next(slots(small_stage("fleet")))
    with pytest.raises(ValueError, match="only 2 members"):
        Walk().play(seen, network, OWN_MEMBER)
    with pytest.raises(ValueError, match="members"):
        network.scores(np.zeros((1, MOVES, FEATURES), np.float32), 2)
