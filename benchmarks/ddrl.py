"""DDRL's figures, on five training seeds each.

    python -m benchmarks.ddrl ddlo SHARED                # against exact optima; about a minute
    python -m benchmarks.ddrl gaps FOLDER [SCENARIO]...  # against `optimizer`; about four minutes

Policies that are already in FOLDER are used as they are.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import ddlo
from benchmarks.learning_results import TRAINING_SEEDS, trained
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


def against_optima(shared):
    problems, optima = ddlo.load(shared)
    (training, test), optima = np.split(problems, [ddlo.TRAINING]), optima[ddlo.TRAINING :]

    def share(*answers):
        return np.mean(optima / np.min([ddlo.cost(test, answer) for answer in answers], axis=0))

    print(f"Optimum over cost, on {len(test):,} problems that training never saw")
    print(f"The best of three fixed decisions: {share(*best_fixed(training, 3)):.4f}")
    variants = {"Defaults": Proposing(), "As listed": Proposing(draws=0, anneal=False)}
    for name, settings in variants.items():
        started = time.process_time()
        solvers = [
            Solver(ddlo.cost, 9, settings=settings).fit(training, seed=seed)
            for seed in TRAINING_SEEDS
        ]
        each_s = (time.process_time() - started) / len(solvers)
        picked = ", ".join(f"{share(solver.solve(test)):.4f}" for solver in solvers)
        alone = np.mean([share(answer) for solver in solvers for answer in solver.propose(test)])
        print(f"{name}: {picked}; one network alone {alone:.4f}; {each_s:.1f} s of CPU a training")


def against_optimizer(root, scenario):
    folders = trained(root, "ddrl", scenario)
    tests = [json.loads((folder / "summary.json").read_bytes())["test"] for folder in folders]
    print(f"{scenario}, on {len(tests[0]['seeds'])} test seeds of {tests[0]['duration_s']:.0f} s")
    for name in ("random", "greedy", "optimizer"):
        print(f"  {name}: {tests[0]['policies'][name]['cost']['mean']:.4f}")
    print("  ddrl:", ", ".join(f"{test['policies']['ddrl']['cost']['mean']:.4f}" for test in tests))
    print("  gap closed:", ", ".join(f"{test['gap_closed']:.1%}" for test in tests))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["ddlo", shared]:
            against_optima(shared)
        case ["gaps", root, *scenarios]:
            for name in scenarios or ("ddrl-paper", "city"):
                against_optimizer(Path(root), name)
        case _:
            sys.exit(__doc__)
