"""DDRL against exact optima, and on its paper's scenario, with five training seeds."""

import itertools

import numpy as np

from benchmarks.learners import TRAINING_SEEDS, train_all
from benchmarks.measure import Clock, duration, shared, table
from benchmarks.reference import ddlo
from wayside.learning.ddrl.solver import Solver
from wayside.learning.settings import Proposing


def best_fixed(problems, count):
    """So many decisions, chosen one by one, whose best is cheapest on `problems`."""
    every = np.array(list(itertools.product((0, 1), repeat=9)))
    costs, chosen = np.array([ddlo.cost(problems, decision) for decision in every]), []
    for _ in range(count):
        least = costs[chosen].min(axis=0, initial=np.inf)
        chosen.append(np.minimum(costs, least).mean(axis=1).argmin())
    return every[chosen]


@table("Optimum over cost", "Training seeds 0 to 4", "One network alone", "A training")
def optima():
    problems, least = ddlo.load(shared("."))
    (training, test), least = np.split(problems, [ddlo.TRAINING]), least[ddlo.TRAINING :]

    def share(*answers):
        return np.mean(least / np.min([ddlo.cost(test, answer) for answer in answers], axis=0))

    for name, settings in {
        "Defaults": Proposing(),
        "As the paper lists it (`draws=0`, `anneal=False`)": Proposing(draws=0, anneal=False),
    }.items():
        with Clock() as clock:
            solvers = [
                Solver(ddlo.cost, 9, settings=settings).fit(training, seed=seed)
                for seed in TRAINING_SEEDS
            ]
        picked = ", ".join(f"{share(solver.solve(test)):.4f}" for solver in solvers)
        alone = np.mean([share(answer) for solver in solvers for answer in solver.propose(test)])
        yield name, picked, f"{alone:.4f}", duration(clock.cpu_s / len(solvers))
    fixed = share(*best_fixed(training, 3))
    yield "The best of three fixed answers, with no learning", f"{fixed:.4f}"


@table("Test", "`random`", "`greedy`", "`optimizer`", "`ddrl`", "Gap closed, by training seed")
def own_scenario():
    _, tests, _ = train_all("ddrl-paper", "ddrl")
    first, own = tests[0], [test["policies"]["ddrl"]["cost"]["mean"] for test in tests]
    others = (first["policies"][name]["cost"]["mean"] for name in ("random", "greedy", "optimizer"))
    yield (
        f"{len(first['seeds'])} × {first['duration_s']:.0f} s",
        *(f"{cost:.4f}" for cost in others),
        f"{min(own):.4f} to {max(own):.4f}",
        ", ".join(f"{test['gap_closed']:.1%}" for test in tests),
    )
