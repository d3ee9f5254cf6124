"""The search. It ends in a ladder of designs, from a safe one to one that barely passes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from wayside.progress import progress
from wayside.studies.planning.lab import Lab
from wayside.studies.planning.problem import Design, Trial

RISKS = (0.35, 0.6, 0.8, 1.0)
"""For each rung of the ladder, the share of the allowed misses that it may use in the search."""
_SAFE, _AT_TARGET = RISKS[0], RISKS[-1]
_SCREENING_DOUBT = 1.4
"""A design that screens this many times too risky may yet hold at length."""
_NEARBY_BUDGETS = (0.85, 0.93, 1.0, 1.1, 1.25)
_HOPELESS_PRICE = 1.15
"""A size is given up once it fails at this many times the price of a design that does not."""
_TRIES_FOR_A_RUNG = 3
_ALIKE = 0.05
"""Designs whose risks differ by less are taken to be as good as each other."""
_GUARDS = ((1.0, 3.0),)
"""For each guard, its reach in ranges, and the most that it may multiply the price by."""
_THIN_GUARDS = ((0.8, 3.0), *_GUARDS, (1.0, 1.2))
"""Traffic is thin if the tasks of one vehicle are more than the allowed misses."""


def find_ladder(lab: Lab) -> list[Trial]:
    """Ever cheaper and riskier designs. If none meets the target, only the one nearest to it."""
    plan, sizes = lab.problem.plan, _sizes_by_capacity(lab)
    cheapest_rsu = lab.problem.candidates.price.min() + min(size.price for size in plan.sizes)
    if lab.risk(lab.bare) <= _SAFE and lab.bare.price <= cheapest_rsu:
        return [lab.bare]
    levels = _least_levels(lab, sizes)
    found = {size: lab.screen_level(size, level) for size, level in levels.items()}
    best = lab.cheapest(found.values(), _AT_TARGET) or lab.safest(found.values())
    if lab.risk(best) <= _SCREENING_DOUBT:
        size = next(size for size, trial in found.items() if trial is best)
        _explore(lab, size, levels[size])
    with progress("Rehearsing the best designs", len(RISKS) + 1) as advance:
        for risk in reversed(RISKS):
            _rehearse_within(lab, risk)
            advance(1)
        _try_uavs(lab)
        trials = lab.rehearsed.values()
        rungs = [lab.cheapest(trials, risk) or lab.safest(trials) for risk in RISKS]
        rungs = _guards(lab, rungs[0]) + rungs
    return list({rung.design: rung for rung in rungs}.values())


def _guards(lab: Lab, safest: Trial) -> list[Trial]:
    """Designs above the safest, widest first, for when other traffic finds the gaps that it leaves.

    A gap that the searched window hardly used costs little there, but one vehicle may wait in it.
    """
    if not safest.design.sites or lab.risk(safest) > _AT_TARGET:
        return []
    thin = lab.problem.vehicles(lab.problem.searched) * lab.allowed < 1
    designs = (lab.widened(safest.design, *each) for each in (_THIN_GUARDS if thin else _GUARDS))
    guards = list(map(lab.screen, designs))
    most_risk = lab.risk(lab.screen(safest.design)) + _ALIKE
    return [guard for guard in guards if lab.risk(guard) <= most_risk]


def _least_levels(lab: Lab, sizes: list[int]) -> dict[int, int]:
    """The least budget of each size, or only of the cheapest if the largest does no better."""
    largest, cheapest = sizes[-1], min(sizes, key=lambda size: lab.problem.plan.sizes[size].price)
    with progress("Finding the budget for each size", len(sizes)) as advance:
        level = _least_level(lab, largest, lab.first_level(largest))
        levels = {largest: level}
        advance(1)
        idle = _is_enough(lab, lab.screen_level(largest, level).design, cheapest)
        for size in [cheapest] if idle else reversed(sizes[:-1]):
            levels[size] = level = _least_level(lab, size, level)
            advance(1)
    return levels


def _is_enough(lab: Lab, design: Design, size: int) -> bool:
    """Whether RSUs of `size` do as well as the largest, on the sites of `design`."""
    own, largest = (
        lab.screen(replace(design, sizes=(each,) * len(design.sites)))
        for each in (size, _sizes_by_capacity(lab)[-1])
    )
    return lab.risk(own) <= lab.risk(largest) + _ALIKE and own.price <= largest.price


def _least_level(lab: Lab, size: int, guess: int) -> int:
    """The least budget at which RSUs of one size meet the deadlines, or else the best tried."""
    top, tried = lab.top_level(size), {}
    low, high, level, stride = 0, None, min(guess, top), 1 + guess // 8
    while True:
        trial = lab.screen_level(size, level)
        tried[level] = trial.miss_rate
        low, high = (low, level) if trial.miss_rate <= lab.allowed else (level, high)
        rival = lab.cheapest(lab.screened.values(), _AT_TARGET)
        outbid = rival is not None and trial.price > _HOPELESS_PRICE * rival.price
        if level == low and (level == top or outbid):
            return min(tried, key=tried.__getitem__)
        if high is None:
            level = min(level + stride, top)
        elif high - low <= 1 + high // 30:
            return high
        else:
            level = max(high - stride, (low + high) // 2)
        stride *= 3


def _explore(lab: Lab, size: int, level: int) -> None:
    """Try each mix of sizes at the budgets around `level`, then go on up to a safe design."""
    top = min(lab.top_level(size), 4 * level)
    nearby = {level - 1, level + 1, *(round(level * factor) for factor in _NEARBY_BUDGETS)}
    levels = sorted(each for each in nearby if 0 < each <= top)
    with progress("Mixing sizes", len(levels)) as advance:
        for level in levels:
            last = lab.screen_level(size, level)
            for design in _mixes(lab, last.design):
                if lab.screen(design).miss_rate > _SCREENING_DOUBT * lab.allowed:
                    break
            advance(1)
        # The last is the cheapest for as long as RSUs pay for themselves in charges.
        while level < top and (
            not lab.cheapest(lab.screened.values(), _SAFE / _SCREENING_DOUBT)
            or last is lab.cheapest(lab.screened.values(), _AT_TARGET)
        ):
            level = min(math.ceil(1.25 * level), top)
            last = lab.screen_level(size, level)


def _mixes(lab: Lab, design: Design) -> Iterator[Design]:
    """From the largest size everywhere to the smallest. The least busy sites shrink first.

    There is nothing to mix where the smallest is enough.
    """
    sizes, count = _sizes_by_capacity(lab), len(design.sites)
    if not count or _is_enough(lab, design, sizes[0]):
        return
    yield replace(design, sizes=(sizes[-1],) * count)
    rank = lab.loads(design).argsort().argsort()
    for larger, smaller in pairwise(reversed(sizes)):
        for share in (1 / 3, 2 / 3, 1):
            mix = np.where(rank < round(share * count), smaller, larger)
            yield replace(design, sizes=tuple(mix.tolist()))


def _rehearse_within(lab: Lab, risk: float) -> None:
    """Rehearse the cheapest designs that might stay within `risk`, until one does."""
    for doubt in np.linspace(_SCREENING_DOUBT, 1, _TRIES_FOR_A_RUNG):
        held = lab.cheapest(lab.rehearsed.values(), risk)
        hopes = [
            trial
            for trial in lab.screened.values()
            if trial.design not in lab.rehearsed
            and (held is None or trial.price < 0.99 * held.price)
            and _hoped_risk(lab, trial, doubt) <= risk
        ]
        if hopes:
            lab.rehearse(min(hopes, key=lambda trial: trial.price).design)
    if not lab.cheapest(lab.rehearsed.values(), risk):
        lab.rehearse(lab.safest(lab.screened.values()).design)


def _hoped_risk(lab: Lab, trial: Trial, doubt: float) -> float:
    """A screened design's risk, less the doubt; or corrected by a rehearsal on the same sites."""
    for design, rehearsal in lab.rehearsed.items():
        if design.sites == trial.design.sites and design in lab.screened:
            return lab.risk(trial) + lab.risk(rehearsal) - lab.risk(lab.screened[design])
    return lab.risk(trial) / doubt


def _try_uavs(lab: Lab) -> None:
    """Add UAVs to the nearest failure, while they help and are cheaper than the best design.

    They need time to take off, so a screening cannot judge them. They hover over RSUs, so with no
    longer range they close no gap.
    """
    scenario, best = lab.problem.stage.scenario, lab.cheapest(lab.rehearsed.values(), _AT_TARGET)
    plan = scenario.plan
    ceiling = best.price if best else math.inf
    cheaper = [each for each in lab.screened.values() if each.price + plan.uav_price < ceiling]
    if not cheaper or not plan.max_uavs:
        return
    design, reach_further = (
        lab.safest(cheaper).design,
        scenario.uavs.range_m > scenario.rsus.range_m,
    )
    if not reach_further and lab.gap_rate(design) > _SCREENING_DOUBT * lab.allowed:
        return
    trial = lab.rehearse(design)
    while trial.design.uavs < plan.max_uavs and lab.risk(trial) > _SAFE:
        more = min(max(1, trial.design.uavs // 2), plan.max_uavs - trial.design.uavs)
        if trial.price + more * plan.uav_price >= ceiling:
            return
        helped = lab.rehearse(replace(trial.design, uavs=trial.design.uavs + more))
        if lab.risk(helped) > 0.98 * lab.risk(trial):
            return
        trial = helped


def _sizes_by_capacity(lab: Lab) -> list[int]:
    usual_ghz = sum(lab.problem.stage.scenario.rsus.cpu_ghz) / 2
    ghz = [size.cores * (size.cpu_ghz or usual_ghz) for size in lab.problem.plan.sizes]
    return sorted(range(len(ghz)), key=ghz.__getitem__)
