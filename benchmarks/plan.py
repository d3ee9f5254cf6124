"""The plan against the cheapest uniform grid.

The grids get the same policy, sizes, candidates and test. They also get what the plan does not: any
number of tries at the held-out window.
"""

from collections import Counter
from itertools import product

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp
from scipy.spatial.distance import cdist

import wayside
from benchmarks.measure import bologna, duration, table, timed
from wayside.scenario.stage import load_scenario
from wayside.studies.planning.confirmation import judge
from wayside.studies.planning.problem import Design, Problem

MOST_ACROSS = 12
OFFSETS = (-0.4, -0.2, 0, 0.2, 0.4)
HOPELESS = 2.0
"""A grid is not simulated if its gaps alone suggest this many times the allowed misses."""
FAILING = 1.25
"""Nor is it tested if it has this many times as many on one seed, at the largest size."""


def grids(points):
    """Each lattice over the candidates. A node takes the nearest one in its cell, if any."""
    unit = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(min=1e-9) * (1 - 1e-9)
    found = {}
    for shape in product(range(1, MOST_ACROSS + 1), repeat=2):
        for offset in product(OFFSETS, repeat=2):
            place = unit * shape - offset
            cell = np.floor(place)
            away_m = np.hypot(*((place - cell - 0.5) / shape * np.ptp(points, axis=0)).T)
            inside = np.flatnonzero(((cell >= 0) & (cell < shape)).all(axis=1))
            inside = inside[away_m[inside].argsort()]
            sites = inside[np.unique(cell[inside] @ [1, 1j], return_index=True)[1]]
            found[tuple(sorted(sites.tolist()))] = None
    found.pop((), None)
    return list(found)


def bare_misses(problem):
    """The held-out misses with no RSUs, in groups: the candidates in range of each, and its share
    of all tasks. Those out of range of a layout estimate what its gaps alone will miss."""
    missed = []

    def keep(piece, tasks):
        missed.append(np.column_stack([tasks["x_m"], tasks["y_m"]])[tasks["missed"]])

    tasks = problem.run(Design(), problem.held_out[:1], keep).runs[0].metrics["tasks"]
    away_m = cdist(np.concatenate(missed), problem.candidates.points)
    in_range = away_m <= problem.stage.scenario.rsus.range_m
    groups, counts = np.unique(in_range, axis=0, return_counts=True)
    return groups, counts / tasks


def least_gaps(in_range, share, count):
    """The least that the gaps of any `count` sites miss, with hindsight: a covering MILP."""
    groups, sites = in_range.shape
    is_site = np.r_[np.ones(sites), np.zeros(groups)]
    covered_or_lost = sparse.hstack([sparse.csr_array(in_range * 1.0), sparse.eye(groups)])
    rules = [LinearConstraint(covered_or_lost, lb=1), LinearConstraint(is_site, ub=count)]
    cost = np.r_[np.zeros(sites), 1000 * share]
    return milp(cost, constraints=rules, integrality=is_site, bounds=(0, 1)).fun / 1000


def cheapest_grid(problem, in_range, share):
    """Go through the grids from the cheapest sites up, until none can beat the best that passed."""
    sizes, allowed = problem.plan.sizes, 1 - problem.plan.deadlines_met
    largest = max(range(len(sizes)), key=lambda size: sizes[size].cores)
    best, least_charges = None, np.inf

    def bought(sites, size):
        return sum(problem.purchases(Design(sites, (size,) * len(sites))).values())

    def least_price(sites, size):  # no grid's charges are taken to be 10% under the lowest seen
        return bought(sites, size) + 0.9 * least_charges

    cheapest = min(range(len(sizes)), key=lambda size: sizes[size].price)
    for sites in sorted(
        grids(problem.candidates.points), key=lambda sites: bought(sites, cheapest)
    ):
        if best and least_price(sites, cheapest) >= best.trial.price:
            break
        if share @ ~in_range[:, sites].any(axis=1) > HOPELESS * allowed:
            continue
        first = problem.run(Design(sites, (largest,) * len(sites)), problem.held_out[:1])
        least_charges = min(least_charges, first.price - bought(sites, largest))
        for size in range(len(sizes)) if first.miss_rate <= FAILING * allowed else ():
            if best and least_price(sites, size) >= best.trial.price:
                continue
            verdict = judge(problem, Design(sites, (size,) * len(sites)))
            if verdict.met and (not best or verdict.trial.price < best.trial.price):
                best = verdict
    return best


def counted(sizes):
    return ", ".join(f"{count} {size}" for size, count in Counter(sizes).most_common())


@table("Design", "RSUs", "Price", "Deadlines met", "At least", "CPU time")
def grid():
    result, clock = timed(wayside.plan, bologna())
    found = result.summary["plan"]
    yield (
        f"The plan ({found['status']})",
        counted(rsu["size"] for rsu in found["rsus"]),
        f"{found['price']:,.0f}",
        *(f"{found['held_out'][key]:.2%}" for key in ("deadlines_met", "deadlines_met_at_least")),
        duration(clock.cpu_s),
    )
    problem = Problem.of(load_scenario(bologna()), found["policy"])
    misses = bare_misses(problem)
    best = cheapest_grid(problem, *misses)
    yield (
        "The cheapest grid that passes",
        counted(problem.plan.sizes[size].name for size in best.trial.design.sizes),
        f"{best.trial.price:,.0f}",
        *(f"{1 - missed:.2%}" for missed in (best.trial.miss_rate, best.miss_limit)),
    )
    yield "The plan's price over the grid's", "", f"{found['price'] / best.trial.price:.0%}"
    for count in range(max(len(found["rsus"]) - 2, 1), len(found["rsus"])):
        yield (
            "The best coverage",
            f"Any {count}",
            "",
            f"At most {1 - least_gaps(*misses, count):.2%}",
        )
