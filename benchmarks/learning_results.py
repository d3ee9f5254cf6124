"""Train every learner on five seeds, and set it beside the other policies and the bound.

    python -m benchmarks.learning_results FOLDER [SCENARIO]...

Policies that are already in FOLDER are used as they are. Training them all takes a quarter of
an hour.
"""

import sys
from pathlib import Path

import numpy as np

from wayside.learning.algorithms import ALGORITHMS
from wayside.policies.learned.features import FEATURE_NAMES, FEATURES
from wayside.policies.learned.network import Network
from wayside.policies.learned.policy import LearnedPolicy
from wayside.studies.compare import compare
from wayside.studies.statistics import over_seeds
from wayside.studies.train import train

TRAINING_SEEDS = range(5)
TEST_SEEDS = {"ctma-ac-paper": 10, "city": 3}
OTHERS = ("local", "rsu", "cloud", "random", "greedy", "optimizer")


def untrained():
    """The move with the least `added_cost`: what the features give without any learning."""
    weights = np.zeros((1, FEATURES, 1))
    weights[0, FEATURE_NAMES.index("regret")] = -1
    return LearnedPolicy(Network([(weights, np.zeros((1, 1)))]))


def trained(root, algorithm, scenario):
    folders = [root / f"{algorithm}-{scenario}-{seed}" for seed in TRAINING_SEEDS]
    for seed, folder in zip(TRAINING_SEEDS, folders, strict=True):
        if not (folder / "summary.json").exists():
            train(scenario, algorithm, seed=seed, out=folder)
    return folders


def with_interval(result):
    return f"{result['mean']:.4f} ± {result['ci95'][1] - result['mean']:.4f}"


def table(root, scenario):
    folders = {algorithm: trained(root, algorithm, scenario) for algorithm in ALGORITHMS}
    learned = [str(folder) for each in folders.values() for folder in each]
    policies = [*OTHERS, untrained, *learned]
    seeds, out = TEST_SEEDS.get(scenario, 3), root / f"compare-{scenario}"
    summary = compare(scenario, policies, seeds=seeds, out=out, overwrite=True).summary
    results = summary["policies"]
    worst, least = (results[name]["cost"]["mean"] for name in ("random", "optimizer"))

    print(f"\n| `{scenario}` | Cost | Missed | Gap closed, by training seed |\n|---|---|---|---|")
    for name in (*OTHERS, "untrained"):
        cost, missed = with_interval(results[name]["cost"]), results[name]["miss_rate"]["mean"]
        gap = (worst - results[name]["cost"]["mean"]) / (worst - least)
        print(f"| `{name}` | {cost} | {missed:.2%} | {f'{gap:.1%} ' * (name == 'untrained')}|")
    for algorithm, each in folders.items():
        costs, misses = (
            [results[folder.name][metric]["mean"] for folder in each]
            for metric in ("cost", "miss_rate")
        )
        gaps = ", ".join(f"{(worst - cost) / (worst - least):.1%}" for cost in costs)
        cost = with_interval(over_seeds(costs))
        print(f"| `{algorithm}` | {cost} | {np.mean(misses):.2%} | {gaps} |")
    print(f"| Bound | {with_interval(summary['bound']['cost'])} | | |")


if __name__ == "__main__":
    for name in sys.argv[2:] or TEST_SEEDS:
        table(Path(sys.argv[1]), name)
