import runpy
import warnings
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test
from stable_baselines3 import PPO

from tests.learning.small_stages import SMALL, small_stage
from wayside.errors import InputError
from wayside.learning import episode, seeds
from wayside.learning.envs import OffloadingEnv, OffloadingVectorEnv
from wayside.learning.parallel import FleetEnv
from wayside.policies.baselines import Always
from wayside.policies.running import simulate
from wayside.policies.trained.agent import Agent
from wayside.sim.targets import CLOUD, LOCAL, UAV


@pytest.fixture(params=SMALL)
def name(request):
    return request.param


def costs_by_vehicle(stage, target, seed):
    costs = Counter()

    def add(tasks, fragments):
        for task in tasks:
            costs[f"vehicle_{task.vehicle}"] += task.cost

    simulate(stage, Always(target), seed, add)
    return costs


def test_gymnasium_s_checker_passes_without_a_warning(name):
    scenario, overrides = SMALL[name]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*unconventional shape")
        env = gymnasium.make("wayside/Offloading-v0", scenario=scenario, overrides=overrides)
        check_env(env.unwrapped)


@pytest.mark.filterwarnings("ignore:No agents present but not all")  # some never have a task
@pytest.mark.filterwarnings("error")
def test_pettingzoo_s_checkers_pass(name):
    env = FleetEnv(small_stage(name))
    parallel_api_test(env)
    assert not env.agents
    parallel_seed_test(lambda: FleetEnv(small_stage(name)))


@pytest.mark.parametrize("target", [LOCAL, CLOUD, UAV])
def test_rewards_add_up_to_the_engine_s_cost_and_the_penalties(name, target):
    env = OffloadingEnv(small_stage(name), penalty=0.25)
    _, info = env.reset(options={"run_seed": 7})
    total, forbidden, over = 0.0, 0, False
    while not over:
        forbidden += not info["action_mask"][target]
        _, reward, over, _, info = env.step(target)
        total += reward
    assert forbidden or target != UAV
    cost = costs_by_vehicle(small_stage(name), target, 7).total()
    assert total == pytest.approx(-cost - 0.25 * forbidden)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(LOCAL)


def test_an_agent_costs_in_a_run_what_it_earns_in_the_environment(name):
    class Arbitrary(Agent):
        def move(self, features):
            return features.sum(axis=1).argmax()

    env = OffloadingEnv(small_stage(name), penalty=0)
    (features, _), total, over = env.reset(options={"run_seed": 7}), 0.0, False
    while not over:
        features, reward, over, _, _ = env.step(Arbitrary().move(features))
        total += reward
    metrics = simulate(small_stage(name), Arbitrary(), 7).metrics
    assert total == pytest.approx(-metrics["cost"] * metrics["tasks"])


def test_each_agent_pays_for_its_own_tasks_while_it_is_there(name):
    env = FleetEnv(small_stage(name), penalty=0)
    _, infos = env.reset(options={"run_seed": 7})
    first, paid, left_early = set(env.agents), Counter(), set()
    while env.agents:
        actions = {agent: CLOUD for agent in env.agents if not infos[agent]["idle"]}
        views, rewards, terminated, _, infos = env.step(actions)
        assert all(env.observation_space(agent).contains(view) for agent, view in views.items())
        paid.subtract(rewards)
        left_early |= {agent for agent, gone in terminated.items() if gone and env.agents}
    assert dict(paid) == pytest.approx(dict(costs_by_vehicle(small_stage(name), CLOUD, 7)))
    assert bool(left_early) == (set(paid) > first) == (name == "road")


def test_the_vector_environment_is_gymnasium_s_loop_over_single_ones(name):
    terms = {"scenario": small_stage(name), "episode_s": 1.0}
    ours = gymnasium.make_vec("wayside/Offloading-v0", 3, **terms)
    loop = gymnasium.make_vec("wayside/Offloading-v0", 3, "sync", **terms)
    assert isinstance(ours, OffloadingVectorEnv)
    np.testing.assert_equal(ours.reset(seed=5), loop.reset(seed=5))
    ours.action_space.seed(0)
    endings = 0
    for _ in range(150):
        actions = ours.action_space.sample()
        np.testing.assert_equal(result := ours.step(actions), loop.step(actions))
        endings += result[2].sum()
    assert endings >= 3


def test_episodes_never_run_on_a_seed_that_validates_or_tests(name, monkeypatch):
    used, real = [], episode.Simulation
    monkeypatch.setattr(episode, "Simulation", lambda s, seed: used.append(seed) or real(s, seed))
    for seed in range(3):
        OffloadingEnv(small_stage(name)).reset(seed=seed)
    assert len(set(used)) == 3
    assert min(used) >= seeds.VALIDATION_SEEDS.stop > seeds.VALIDATION_SEEDS.start
    assert seeds.VALIDATION_SEEDS.start >= seeds.TEST_SEEDS.stop


def test_bad_actions_are_refused_and_change_nothing(name):
    env, twin = (OffloadingVectorEnv(2, small_stage(name)) for _ in range(2))
    env.reset(seed=0)
    twin.reset(seed=0)
    for bad in (-1, 12, 1.5, np.nan):
        with pytest.raises(InputError, match="from 0 to 11"):
            env.step(np.array([0, bad]))
    np.testing.assert_equal(env.step(np.array([1, 1])), twin.step(np.array([1, 1])))
    fleet = FleetEnv(small_stage(name))
    fleet.reset(seed=0)
    with pytest.raises(InputError, match="no action"):
        fleet.step({})


def test_more_copies_than_fit_in_memory_are_refused(monkeypatch):
    with pytest.raises(InputError, match="from 1 to 256"):
        OffloadingVectorEnv(10**9)
    with pytest.raises(InputError, match="pairs of a content and a cache"):
        OffloadingVectorEnv(256, "highway", overrides={"rsus.count": 20, "duration_s": 1})
    monkeypatch.setattr(episode, "MAX_STINTS_AT_ONCE", 29)
    with pytest.raises(InputError, match=r"with 10 stints of vehicles each .* Lower it to 2"):
        OffloadingVectorEnv(3, small_stage("fleet"))


def test_the_ppo_example_is_short_and_runs(monkeypatch, capsys):
    example, learn = Path(__file__).parents[2] / "examples/ppo.py", PPO.learn
    monkeypatch.setattr(PPO, "learn", lambda model, steps: learn(model, min(steps, 1)))
    runpy.run_path(str(example))
    assert len(example.read_text().splitlines()) < 20
    assert capsys.readouterr().out.count("an episode costs") == 2
