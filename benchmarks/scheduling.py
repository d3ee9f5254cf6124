"""The round scheduler beside exhaustive search and its baselines, and rounds on real streets."""

from dataclasses import replace
from typing import get_args

import numpy as np

from benchmarks.inputs import CNN_PARAMETERS
from benchmarks.measure import duration, table, timed
from benchmarks.reference.scheduling import exhaustive_optimum, random_problem
from wayside import Stage
from wayside.federation.scheduling import Scheduling, Work
from wayside.federation.scheduling.roads import Roads
from wayside.federation.scheduling.scheduler import schedule
from wayside.federation.scheduling.settings import SchedulerName

BASELINES = [method for method in get_args(SchedulerName) if method != "ga-pso"]
TIE = 1e-4


@table("`ga-pso` above the optimum", "On average", "At worst")
def optimum():
    gaps = []
    for seed in range(24):
        problem = random_problem(6 + seed % 2, 3, seed, public_share=seed % 3 / 2)
        problem = replace(problem, total_power_w=0.3)
        gaps.append(schedule(problem).round_s / exhaustive_optimum(problem) - 1)
    yield "24 cases of 6 or 7 vehicles and 3 RSUs", f"{np.mean(gaps):.4%}", f"{max(gaps):.4%}"


def beside_baselines(problems):
    schedule(problems[0])  # compiles
    own_s, clock = timed(lambda: np.array([schedule(each).round_s for each in problems]))
    yield from (duration(own_s.mean()), duration(clock.cpu_s / len(problems)))
    for method in BASELINES:
        excess = [schedule(each, method).round_s for each in problems] / own_s - 1
        wins, losses = (excess > TIE).sum(), (excess < -TIE).sum()
        yield f"{excess.mean():+.1%} ({wins}/{len(problems) - wins - losses}/{losses})"


@table("Vehicles, RSUs", "Public", "`ga-pso`", "To schedule", *(f"`{m}`" for m in BASELINES))
def baselines():
    for vehicles, rsus, seeds in [(50, 10, 30), (200, 14, 10), (600, 20, 5)]:
        for share in (0.0, 0.5):
            problems = [random_problem(vehicles, rsus, seed, share) for seed in range(seeds)]
            yield f"{vehicles}, {rsus}", f"{share:.0%}", *beside_baselines(problems)


@table("Vehicles", "Method", "Planned", "Played", "Delivered", "To schedule and play")
def city():
    stage, bits = Stage.load("city"), 32 * CNN_PARAMETERS
    work = Work(bits, bits, bits, samples=160, flops_per_sample=6e6)
    for vehicles in (50, 600):
        for method in ("ga-pso", *BASELINES):
            roads, rows = Roads(stage, Scheduling(method=method), vehicles, seed=1), []
            for number in range(-1, 16):  # the first one warms up
                chosen = np.flatnonzero(roads.reach(7.0 * number) >= 0)
                got, clock = timed(roads.play, number + 1, 7.0 * number, chosen, work)
                rows.append((got.planned_s, got.duration_s, got.delivery_ratio, clock.cpu_s))
            planned_s, played_s, delivery, cpu_s = np.mean(rows[1:], axis=0)
            times = f"{planned_s:.2f} s", f"{played_s:.2f} s"
            yield vehicles, f"`{method}`", *times, f"{delivery:.1%}", duration(cpu_s)
