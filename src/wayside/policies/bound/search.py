"""Each task's least cost if it were alone but paid for what it uses, by branch and bound."""

import math
from typing import Self

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.jit import Bundle, Record, Table, inline, kernel
from wayside.policies.bound.links import delayed_s, sent_s
from wayside.policies.bound.window import PART_FRAGMENTS, Menu, Option, Part, Window
from wayside.sim.targets import NONE

COUNTS = PART_FRAGMENTS + 1
"""How many numbers of perturbed fragments a part can have."""
PROMPT, SLOW, MISSED = range(3)
"""How a plan ends: on time with each upload through while its link is known, on time, or not."""


class Step(Record):
    """A plan for a part's first few fragments. No total falls as the plan grows."""

    option: int  # for the last of them
    sealed_s: float
    sent_s: float
    end_s: float
    known_s: float
    cost: float
    rent: float  # for CPUs
    radio: float  # the energy of sending, and the rent for bands and backhauls
    exposure: float
    held: float  # by all readers
    readers: int
    perturbed: int
    # The rest are about the last fragment's target.
    target: int
    first_arrival_s: float
    work_s: float
    private_fragments: int
    held_here: float
    # The least that the fragments still to come will add.
    rest: float


class Search(Bundle):
    """Prices go in, and the least costs and what their plans use come out."""

    prices: Floats  # by resource
    budget_prices: Floats  # by owner; they choose the plans that count towards `used`
    least: Floats  # parts × COUNTS: with at most so many fragments perturbed
    used: Floats
    used_squared: Floats
    steps: Table[Step]  # scratch
    plan: Ints  # scratch

    @classmethod
    def over(cls, owners: int) -> Self:
        return cls(
            prices=np.zeros(0),
            budget_prices=np.zeros(owners),
            least=np.zeros(0),
            used=np.zeros(0),
            used_squared=np.zeros(0),
            steps=Step.table(PART_FRAGMENTS + 1, known_s=math.inf),
            plan=np.zeros(PART_FRAGMENTS, int),
        )

    def run(self, window: Window, prices: Floats, coalition: int) -> Floats:
        """The least costs, with a row for each part."""
        self.prices, self.least = prices, np.empty(window.extent.parts * COUNTS)
        self.used, self.used_squared = np.zeros((2, len(prices)))
        _search_window(window, self, coalition)
        return self.least.reshape(-1, COUNTS)


@kernel
def _search_window(window: Window, search: Search, coalition: int) -> None:
    steps, least = search.steps, search.least
    for row in range(window.extent.parts):
        part, first = window.parts[row], row * COUNTS
        for count in range(COUNTS):
            least[first + count] = part.lost
        _look_ahead(window, search, part)
        best, ending, depth = part.lost, MISSED, 1
        steps[1].option = window.menus[part.first_menu].first - 1
        while depth > 0:
            step, menu = steps[depth], window.menus[part.first_menu + depth - 1]
            step.option += 1
            if step.option == menu.end:
                depth -= 1
                continue
            _extend(window, search, part, menu, depth, coalition)
            value, how = _value(part, step)
            if value >= least[first + step.perturbed]:
                continue
            if depth < part.menus:
                depth += 1
                steps[depth].option = menu.end - 1
                continue
            for count in range(step.perturbed, COUNTS):
                least[first + count] = min(least[first + count], value)
            value += step.perturbed * search.budget_prices[part.owner]
            if value < best:
                best, ending = value, how
                for i in range(depth):
                    search.plan[i] = steps[i + 1].option
        for i in range(0 if ending == MISSED else part.menus):
            _count_use(window, search, window.options[search.plan[i]], ending)


@inline
def _look_ahead(window: Window, search: Search, part: Part) -> None:
    rest = 0.0
    for depth in range(part.menus, 0, -1):
        search.steps[depth].rest = rest
        menu, cheapest = window.menus[part.first_menu + depth - 1], math.inf
        for row in range(menu.first, menu.end):
            option = window.options[row]
            cheapest = min(cheapest, option.cost + search.prices[option.cpu] * option.cycles)
        rest += cheapest


@inline
def _extend(
    window: Window, search: Search, part: Part, menu: Menu, depth: int, coalition: int
) -> None:
    """Work out the step at `depth` from its option and the steps before it."""
    before, step, prices = search.steps[depth - 1], search.steps[depth], search.prices
    option, arrival_s = window.options[step.option], 0.0
    link = window.links[max(option.link, 0)]
    step.cost = before.cost + option.cost
    step.rent = before.rent + prices[option.cpu] * option.cycles
    step.perturbed = before.perturbed + option.perturbed
    step.sealed_s, step.sent_s = before.sealed_s, before.sent_s
    step.radio, step.known_s = before.radio, before.known_s
    if option.uploads:
        step.sealed_s += option.seal_s
        arrival_s = step.sent_s = sent_s(window, link, max(step.sent_s, step.sealed_s), option.bits)
        per_bit = prices[link.band] * link.airtime_per_bit + prices[link.backhaul] * option.relayed
        step.radio += option.send_cost + per_bit * option.bits
        step.known_s = min(step.known_s, link.known_s)
    if option.link != NONE:
        arrival_s = delayed_s(link, arrival_s, option.relay_s) + option.delay_s
    if option.awaits_cache:
        arrival_s = max(arrival_s, min(menu.again_s, window.extent.last_s) - part.decided_s)

    first_arrival_s, work_s, held_here, private_fragments = arrival_s, 0.0, 0.0, 0
    for i in range(1, depth):
        earlier = search.steps[i]
        if earlier.target == option.target:
            first_arrival_s = min(arrival_s, earlier.first_arrival_s)
            work_s, held_here = earlier.work_s, earlier.held_here
            private_fragments = earlier.private_fragments
    step.target, step.first_arrival_s = option.target, first_arrival_s
    step.work_s = work_s + option.work_s
    end_s = max(arrival_s + option.work_s, first_arrival_s + step.work_s / option.cores)
    if option.link != NONE:
        end_s = delayed_s(link, end_s, option.return_s)
    step.end_s = max(before.end_s, end_s)

    step.exposure, step.held, step.readers = before.exposure, before.held, before.readers
    step.private_fragments = private_fragments
    step.held_here = held_here + option.exposure
    if option.exposure > 0:
        step.private_fragments += 1
        step.held += option.exposure
        step.readers += private_fragments < option.servers
        by_one = max(option.exposure, step.held_here / option.servers)
        step.exposure = max(step.exposure, by_one, step.held * min(1.0, coalition / step.readers))


@inline
def _value(part: Part, step: Step) -> tuple[float, int]:
    """The least that any plan which begins with `step` can cost, and how that plan would end."""
    settled = part.waited + step.cost + step.exposure
    value, ending = settled + part.per_s * max(step.end_s, part.due_s) + part.miss, MISSED
    if step.end_s <= part.due_s:
        settled += step.rent + step.rest
        prompt = settled + part.per_s * step.end_s + step.radio
        if prompt < value:
            value, ending = prompt, PROMPT
        if step.known_s <= part.due_s:
            slow = settled + part.per_s * max(step.end_s, step.known_s)
            if slow < value:
                value, ending = slow, SLOW
    return value, ending


@inline
def _count_use(window: Window, search: Search, option: Option, ending: int) -> None:
    _use(search, option.cpu, option.cycles)
    if option.uploads and ending == PROMPT:
        link = window.links[option.link]
        _use(search, link.band, option.bits * link.airtime_per_bit)
        _use(search, link.backhaul, option.bits * option.relayed)


@inline
def _use(search: Search, resource: int, amount: float) -> None:
    search.used[resource] += amount
    search.used_squared[resource] += amount * amount
