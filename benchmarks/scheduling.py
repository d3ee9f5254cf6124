"""The round scheduler beside exhaustive search and its baselines, and rounds on real streets."""

import time
from dataclasses import replace
from typing import get_args

import numpy as np

from benchmarks.scheduling_reference import exhaustive_optimum, random_problem
from wayside.federation.scheduling import Scheduling, Work
from wayside.federation.scheduling.roads import Roads
from wayside.federation.scheduling.scheduler import schedule
from wayside.federation.scheduling.settings import Method
from wayside.scenario.stage import Stage

METHODS = get_args(Method)
PUBLIC_SHARES = (0.0, 0.5)
TIE = 1e-4


def timed(function, *arguments):
    """The result, and the CPU time in milliseconds."""
    start_s = time.process_time()
    return function(*arguments), 1e3 * (time.process_time() - start_s)


def beside_exhaustive_search(cases=24):
    gaps = []
    for seed in range(cases):
        problem = random_problem(6 + seed % 2, 3, seed, public_share=seed % 3 / 2)
        problem = replace(problem, total_power_w=0.3)
        gaps.append(schedule(problem).round_s / exhaustive_optimum(problem) - 1)
    print(
        f"Over exhaustive search in {cases} cases: mean {np.mean(gaps):.4%}, worst {max(gaps):.4%}"
    )


def beside_baselines():
    print("\nMean round time, then ga-pso's wins/ties/losses against it, and CPU time")
    for vehicles, rsus, seeds in [(50, 10, 30), (200, 14, 10), (600, 20, 5)]:
        for share in PUBLIC_SHARES:
            problems = [random_problem(vehicles, rsus, seed, share) for seed in range(seeds)]
            print(f"{vehicles} vehicles, {rsus} RSUs, {share:.0%} public")
            round_s = {}
            for method in METHODS:
                plans, cpu_ms = zip(*(timed(schedule, p, method) for p in problems), strict=True)
                round_s[method] = np.array([plan.round_s for plan in plans])
                excess = round_s[method] / round_s["ga-pso"] - 1
                wins, losses = (excess > TIE).sum(), (excess < -TIE).sum()
                print(
                    f"  {method:12}{round_s[method].mean():7.3f} s {excess.mean():+7.2%} "
                    f"{wins:3}/{seeds - wins - losses}/{losses} {np.mean(cpu_ms):7.1f} ms"
                )


def on_the_city(rounds=16):
    print("\nA CNN of 25,810 parameters on `city`: planned and played time, delivery, CPU time")
    stage, bits = Stage.load("city"), 32 * 25_810
    work = Work(bits, bits, bits, samples=160, flops_per_sample=6e6)
    for vehicles in (50, 600):
        print(f"{vehicles} vehicles")
        for method in METHODS:
            roads, rows = Roads(stage, Scheduling(method=method), vehicles, seed=1), []
            for number in range(-1, rounds):  # the first one warms up
                chosen = np.flatnonzero(roads.reach(7.0 * number) >= 0)
                outcome, cpu_ms = timed(roads.play, number + 1, 7.0 * number, chosen, work)
                rows.append((outcome.planned_s, outcome.duration_s, outcome.delivery_ratio, cpu_ms))
            planned_s, played_s, delivery, cpu_ms = np.mean(rows[1:], axis=0)
            print(
                f"  {method:12}{planned_s:7.3f} s{played_s:7.3f} s {delivery:7.2%}{cpu_ms:7.1f} ms"
            )


if __name__ == "__main__":
    for public_share in PUBLIC_SHARES:
        _, first_ms = timed(schedule, random_problem(5, 2, 0, public_share))
        print(f"First call, {public_share:.0%} public (compiles if not cached): {first_ms:.0f} ms")
    beside_exhaustive_search()
    beside_baselines()
    on_the_city()
