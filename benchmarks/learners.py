"""Every learner on five training seeds, beside the other policies and the bound."""

from statistics import fmean

import numpy as np

import wayside
from benchmarks.measure import duration, interval, table, timed
from wayside.learning.algorithms import ALGORITHMS
from wayside.policies.trained.features import FEATURE_NAMES, FEATURES
from wayside.policies.trained.network import Network
from wayside.policies.trained.policy import NetworkPolicy
from wayside.studies.statistics import over_seeds

TRAINING_SEEDS = range(5)
OTHERS = ("local", "rsu", "cloud", "random", "greedy", "optimizer")
COLUMNS = "Cost", "Missed", "Gap closed, by training seed", "In `train`'s own test", "A training"


def untrained():
    """The move with the least `added_cost`: what the features give without any learning."""
    weights = np.zeros((1, FEATURES, 1))
    weights[0, FEATURE_NAMES.index("regret")] = -1
    return NetworkPolicy(Network([(weights, np.zeros((1, 1)))]))


def train_all(scenario, algorithm):
    """The folder of each training seed's policy, each one's own test, and the mean CPU time."""
    folders = [f"{algorithm}-{seed}" for seed in TRAINING_SEEDS]
    runs = [
        timed(wayside.train, scenario, algorithm, seed=seed, out=folder)
        for seed, folder in zip(TRAINING_SEEDS, folders, strict=True)
    ]
    tests = [run.summary["test"] for run, _ in runs]
    return folders, tests, fmean(clock.cpu_s for _, clock in runs)


def costs(scenario, test_seeds):
    trained = {algorithm: train_all(scenario, algorithm) for algorithm in ALGORITHMS}
    learned = [folder for folders, *_ in trained.values() for folder in folders]
    summary = wayside.compare(scenario, [*OTHERS, untrained, *learned], seeds=test_seeds).summary

    def mean(name, metric="cost"):
        return summary["policies"][name][metric]["mean"]

    def gap_closed(name):
        return f"{(mean('random') - mean(name)) / (mean('random') - mean('optimizer')):.1%}"

    for name in (*OTHERS, "untrained"):
        cost = interval(summary["policies"][name]["cost"])
        gap = gap_closed(name) if name in ("greedy", "untrained") else ""
        yield f"`{name}`", cost, f"{mean(name, 'miss_rate'):.2%}", gap
    for algorithm, (folders, tests, cpu_s) in trained.items():
        yield (
            f"`{algorithm}`",
            interval(over_seeds([mean(folder) for folder in folders])),
            f"{fmean(mean(folder, 'miss_rate') for folder in folders):.2%}",
            ", ".join(map(gap_closed, folders)),
            f"{fmean(test['gap_closed'] for test in tests):.1%}",
            duration(cpu_s),
        )
    yield "Bound", interval(summary["bound"]["cost"])


@table("`ctma-ac-paper`", *COLUMNS)
def ctma_ac_paper():
    return costs("ctma-ac-paper", test_seeds=10)


@table("`city`", *COLUMNS)
def city():
    return costs("city", test_seeds=3)


@table("CTMA-AC on `ctma-ac-paper`", "Gap closed in `train`'s own test", "CPU time")
def paper_settings():
    run, clock = timed(wayside.train, "ctma-ac-paper", "ctma-ac", settings="ctma-ac-paper")
    gap = run.summary["test"]["gap_closed"]
    yield "The paper's settings and 500 × 80 steps", f"{gap:.1%}", duration(clock.cpu_s)
