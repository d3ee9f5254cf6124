import itertools
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.reference import ddlo
from tests.learning.small_stages import small_stage
from wayside.errors import InputError
from wayside.learning.ddrl.ensemble import Memory, gumbel
from wayside.learning.ddrl.learner import DdrlLearner
from wayside.learning.ddrl.solver import Solver
from wayside.learning.settings import Ddrl, Proposing
from wayside.policies.baselines import Random
from wayside.policies.estimate import estimate
from wayside.policies.planners import Optimizer
from wayside.policies.running import simulate
from wayside.policies.trained.proposals import ExpectedCost, Proposals, pick
from wayside.scenario.stage import Stage
from wayside.sim.observation import Decision
from wayside.sim.simulation import Simulation
from wayside.sim.targets import CLOUD, LOCAL

SHORT = Ddrl(rounds=8, decisions_per_round=500, updates_per_round=25)


@pytest.fixture(scope="module")
def stage():
    return Stage.load("ddrl-paper", {"duration_s": 120})


def trained_network(stage, score=None):
    learner = DdrlLearner(stage, SHORT, 0, score)
    for _ in range(learner.rounds):
        learner.advance()
    return learner.trained().network


def test_the_ddlo_cost_has_the_published_optima(shared):
    problems, optima = ddlo.load(shared)
    costs = [ddlo.cost(problems[:500], np.array(d)) for d in itertools.product((0, 1), repeat=9)]
    np.testing.assert_allclose(np.min(costs, axis=0), optima[:500], rtol=1e-6)


def test_it_comes_within_half_a_percent_of_the_ddlo_optima_without_seeing_any(shared):
    problems, optima = ddlo.load(shared)
    training, test = np.split(problems, [ddlo.TRAINING])
    answers = Solver(ddlo.cost, 9).fit(training, updates=3000).solve(test)
    assert np.mean(optima[ddlo.TRAINING :] / ddlo.cost(test, answers)) >= 0.995


def test_it_learns_any_score_even_one_that_rules_answers_out():
    def price(prices, answers):
        paid = np.take_along_axis(prices, answers, axis=1)[:, 0]
        return np.where(answers[:, 0] == 3, np.inf, paid)

    prices = np.random.default_rng(0).uniform(0, 1e6, (1500, 4))
    solver = Solver(price, 1, 4, Proposing(hidden=(16,))).fit(prices[:1000], updates=300)
    assert np.mean(solver.solve(prices[1000:])[:, 0] == prices[1000:, :3].argmin(axis=1)) > 0.9


def test_the_solver_is_repeatable_and_takes_its_best_proposal():
    problems = np.random.default_rng(0).uniform(10, 30, (50, 9))
    first, second = (Solver(ddlo.cost, 9).fit(problems, updates=2) for _ in range(2))
    np.testing.assert_array_equal(first.propose(problems), second.propose(problems))
    costs = np.array([ddlo.cost(problems, answer) for answer in first.propose(problems)])
    assert np.ptp(costs, axis=0).any()
    np.testing.assert_array_equal(ddlo.cost(problems, first.solve(problems)), costs.min(axis=0))


@pytest.mark.parametrize(
    ("score", "problems", "message"),
    [
        (ddlo.cost, [1.0] * 9, "a row for each problem"),
        (ddlo.cost, [[np.nan] * 9], "finite"),
        (lambda problems, answers: 0.0, [[1.0] * 9], "one cost"),
        (lambda problems, answers: problems[:, 0] * np.nan, [[1.0] * 9], "NaN"),
    ],
)
def test_the_solver_refuses_bad_problems_and_scores(score, problems, message):
    with pytest.raises(InputError, match=message):
        Solver(score, 9).fit(problems, updates=1)


@given(st.integers(1, 8), st.lists(st.integers(1, 20), min_size=1, max_size=6))
def test_the_memory_holds_the_latest_picks_with_their_states(size, counts):
    memory, picks = Memory(size, (1,), 1), np.arange(sum(counts))[:, None]
    for part in np.split(picks, np.cumsum(counts)[:-1]):
        memory.store(-part, part)
    assert sorted(memory.picks[: len(memory), 0]) == picks[-size:, 0].tolist()
    np.testing.assert_array_equal(memory.states, -memory.picks)


def test_the_noise_draws_from_the_softmax():
    odds = np.array([0.7, 0.2, 0.1])
    draws = (np.log(odds) + gumbel((100_000, 3), np.random.default_rng(0))).argmax(axis=1)
    np.testing.assert_allclose(np.bincount(draws) / len(draws), odds, atol=0.005)


def test_the_pick_never_costs_more_than_any_proposal(stage):
    simulation, rng, mixed = Simulation(stage, 0), np.random.default_rng(0), 0
    while (seen := simulation.next_slot()) is not None:
        ones = np.ones(len(seen))
        proposals = [Decision(rng.integers(0, 9, len(seen)), ones, ones > 0) for _ in range(3)]
        decision, winners = pick(seen, proposals, ExpectedCost())
        costs = np.array([estimate(seen, each)["cost"] for each in proposals])
        assert estimate(seen, decision)["cost"].sum() <= costs.sum(axis=1).min()
        np.testing.assert_array_equal(winners, costs.argmin(axis=0)[seen.task])
        mixed += not any(decision is each for each in proposals)
        simulation.act(decision)
    assert mixed


def test_a_short_training_closes_the_gap_and_learns_to_cache(stage):
    network = trained_network(stage)
    own, worst, least = (
        simulate(stage, policy).metrics["cost"]
        for policy in (Proposals(network), Random(), Optimizer())
    )
    assert (worst - own) / (worst - least) > 0.9
    assert np.mean(Proposals(network).decide(Simulation(stage, 0).next_slot()).admit) > 0.9


def test_the_networks_learn_what_a_user_s_own_score_wants(stage):
    def on_board_and_uncached(seen, decision):
        return np.bincount(seen.task, 1.0 * (decision.target != LOCAL) + decision.admit)

    network = trained_network(stage, on_board_and_uncached)
    indifferent = Proposals(network, lambda seen, _: np.zeros(seen.slot.tasks))
    decision = indifferent.decide(Simulation(stage, 0).next_slot())
    assert np.mean(decision.target == LOCAL) > 0.95
    assert np.mean(decision.admit) < 0.05


def test_a_score_for_the_whole_slot_is_refused(stage):
    with pytest.raises(InputError, match="for each task"):
        pick(Simulation(stage, 0).next_slot(), [Decision(CLOUD)], lambda seen, decision: 1.0)


def test_a_restored_learner_goes_on_exactly_as_the_first_would():
    settings = Ddrl(rounds=4, decisions_per_round=60, updates_per_round=3, memory_size=100)
    first, second = (DdrlLearner(small_stage("road"), settings, 0) for _ in range(2))
    for _ in range(2):
        first.advance()
    second.restore(safetensors.numpy.load(safetensors.numpy.save(first.state())))
    for learner in (first, second, first, second):
        learner.advance()
    np.testing.assert_equal(first.state(), second.state())


def test_a_scenario_without_tasks_is_refused():
    idle = Stage.load("highway", {"duration_s": 1, "workload.rate_hz": 1e-12})
    with pytest.raises(InputError, match="no task"):
        DdrlLearner(idle, SHORT, 0).advance()


def test_a_trained_folder_runs_in_compare_without_pytorch(wayside):
    short = ["duration_s=5", "train.validations=1", "train.ddrl.rounds=2"]
    short += ["train.validation_tasks=1", "train.test_tasks=1", "train.ddrl.decisions_per_round=99"]
    settings = [word for each in short for word in ("--set", each)]
    assert (
        wayside("train", "ctma-ac-paper", "--algo", "ddrl", "--out", "mine", *settings).status == 0
    )
    script = (
        "import sys; sys.modules['torch'] = None; import wayside;"
        "done = wayside.compare('ctma-ac-paper', ['mine', 'learned'], seeds=1, bound=False);"
        "print(*done.summary['policies'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["mine", "learned"], done.stderr
