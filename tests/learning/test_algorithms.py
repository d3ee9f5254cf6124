import numpy as np
import pytest
import safetensors.numpy
import torch

from benchmarks.reference.agent_loop import AgentLoop
from tests.learning.small_stages import small_stage
from wayside.errors import InputError
from wayside.learning.actor_critic import ActorCritic
from wayside.learning.algorithms import make_learner, section_name
from wayside.learning.pool import Pool
from wayside.learning.run import measure
from wayside.learning.seeds import Trial, training_seed
from wayside.learning.settings import CtmaAc, load_training
from wayside.policies.baselines import Always
from wayside.policies.registry import BUILT_IN
from wayside.policies.running import simulate
from wayside.scenario.stage import Stage
from wayside.sim.targets import CLOUD

ALGORITHMS = ("ctma-ac", "sac", "dqn")


def learner_of(algorithm, stage, seed=0, **settings):
    overrides = {f"train.{section_name(algorithm)}.{key}": v for key, v in settings.items()}
    return make_learner(algorithm, stage, load_training(None, overrides), seed)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_short_training_closes_most_of_the_gap(algorithm):
    stage = small_stage("fleet")
    learner = learner_of(algorithm, stage, decisions=8000, updates=250, rounds=5, batch_size=64)
    for _ in range(learner.rounds):
        learner.advance()
    own, worst, least = (
        np.mean(measure(make, [Trial(stage, seed) for seed in range(5)])["cost"])
        for make in (learner.trained().policy, BUILT_IN["random"], BUILT_IN["optimizer"])
    )
    assert (worst - own) / (worst - least) > 0.7


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_restored_learner_goes_on_exactly_as_the_first_would(algorithm):
    small = {"decisions": 3000, "updates": 12, "rounds": 4, "episodes_at_once": 2}
    first, second = (
        learner_of(algorithm, small_stage("road"), pool_size=1000, **small) for _ in range(2)
    )
    for _ in range(2):
        first.advance()
    second.restore(safetensors.numpy.load(safetensors.numpy.save(first.state())))
    for learner in (first, second, first, second):
        learner.advance()
    np.testing.assert_equal(first.state(), second.state())
    assert first.decisions == 3000


@pytest.mark.parametrize("network", ["flat", "per-move"])
def test_the_stacked_update_is_that_of_each_agent_by_itself(network):
    settings = CtmaAc(shared=False, network=network, hidden=(8, 8), batch_size=16, anneal=False)
    learner = ActorCritic(small_stage("fleet"), settings, 0)
    learner.pool.fill(learner.explorer(), 50)
    learner.update(0)
    loop, before = AgentLoop(learner), learner.actor.weight0.detach().clone()
    for _ in range(3):
        batch = learner.pool.sample((10, 16), learner.rng)
        learner.learn(batch)
        loop.learn(batch)
    assert (learner.actor.weight0 - before).abs().mean() > 1e-3
    for role in ("actor", "critic", "target_actor", "target_critic"):
        alone = torch.stack([getattr(agent, role)[0].weight.T for agent in loop.agents])
        # Adam magnifies the rounding of gradients that are all but zero, so a few may differ.
        assert (getattr(learner, role).weight0 - alone).abs().quantile(0.95) < 1e-6


def test_each_task_s_true_cost_goes_to_its_own_decisions():
    stage, tasks = small_stage("road"), []
    seed = training_seed(np.random.default_rng([0, 1, 0, 0]))
    simulate(stage, Always(CLOUD), seed, lambda ended, _: tasks.extend(ended.copy()))
    pool = Pool(stage, CtmaAc(episodes_at_once=1, penalty=0.0), 0, 1)
    pool.fill(lambda *_: (np.array([CLOUD]), CLOUD), sum(task.count for task in tasks))
    rewards, discounts = (pool.state()[name][:, 0] for name in ("rewards", "discounts"))
    firsts = [task.first for task in tasks]
    assert -np.add.reduceat(rewards, firsts) == pytest.approx([t.cost for t in tasks], abs=1e-5)
    assert np.flatnonzero(discounts < 1).tolist() == [t.first + t.count - 1 for t in tasks]


def test_the_paper_s_preset_has_its_hyperparameters_and_budget():
    paper = load_training("ctma-ac-paper", {}).ctma_ac
    assert (paper.hidden, paper.learning_rate, paper.batch_size) == ((128, 128), 3e-4, 64)
    assert (paper.tau, paper.pool_size, paper.shared) == (0.005, 10**6, False)
    episode = simulate(Stage.load("ctma-ac-paper"), Always(CLOUD)).metrics["fragments"]
    assert paper.decisions == 500 * episode


def test_a_network_for_each_vehicle_of_a_large_fleet_is_refused():
    stage = Stage.load("ctma-ac-paper", {"mobility.road.vehicles": 101})
    with pytest.raises(InputError, match="101 vehicles"):
        learner_of("ctma-ac", stage, shared=False)
