"""Local search over a slot's targets and speeds, for `greedy` and `optimizer`."""

import math

from wayside.arrays import Floats, Ints
from wayside.jit import Bundle, Record, helper, inline, kernel
from wayside.policies.forecast import forecast
from wayside.policies.moves import MOVES, speed_of, target_of
from wayside.policies.plan import Plan, clear, commit
from wayside.policies.prices import Prices, note_load, note_task, price
from wayside.sim.observation import Observation
from wayside.sim.targets import CLOUD, LOCAL, NONE, RSU, SPEEDS, TARGETS, UAV

_SPREAD = MOVES  # not a move, but a start that deals the fragments out over the RSUs
_STARTS = (LOCAL, RSU, _SPREAD, CLOUD, UAV)
_TIE_BREAK = 1e-3
_GAIN = 1e-9  # anything less is rounding
_DISTURBANCE = 1.02  # a task is planned again if others have raised its cost by this factor


class Effort(Record):
    """How a search works. With everything at 0, each task in turn does what is best for itself."""

    cooperative: bool  # whether a task is charged for its effect on others
    sweeps: int  # the most further passes over the tasks, each seeing all the others
    joint_fragments: int  # a slot of up to so many is searched as one problem
    entropy_payers: int  # scratch: how many tasks' entropy cost a plan answers for


class Search(Bundle):
    effort: Effort
    best: Ints  # moves, by fragment
    reached: Floats  # each task's objective when it was last planned


@kernel
def plan_slot(plan: Plan, seen: Observation, search: Search, prices: Prices) -> None:
    """Leave a decision for the slot in `plan.target` and `plan.speed`."""
    effort, tasks = search.effort, seen.slot.tasks
    clear(plan, seen)
    if effort.cooperative:
        note_load(prices, seen)
    effort.entropy_payers = 0
    for index in range(tasks):
        _start(plan, seen, search, prices, index, index, index + 1, math.inf)
        search.reached[index] = _descend(plan, seen, search, prices, index, index, index + 1)
        commit(plan, seen, index, 1)
    if 1 < seen.slot.fragments <= effort.joint_fragments:
        _search_jointly(plan, seen, search, prices)
    elif tasks > 1:
        _sweep(plan, seen, search, prices)
    for index in range(tasks * effort.cooperative):
        note_task(prices, plan, seen, index)


@inline
def _sweep(plan: Plan, seen: Observation, search: Search, prices: Prices) -> None:
    """Plan again each task that the others have disturbed, until none is or the effort is spent."""
    search.effort.entropy_payers = seen.slot.tasks - 1
    for _ in range(search.effort.sweeps):
        gained = False
        for index in range(seen.slot.tasks):
            commit(plan, seen, index, -1)
            cost = _objective(plan, seen, search, prices, index, index + 1)
            if cost > search.reached[index] * _DISTURBANCE or seen.rules.scores_entropy:
                search.reached[index] = _descend(
                    plan, seen, search, prices, index, index, index + 1
                )
                gained |= search.reached[index] < cost - _GAIN
            commit(plan, seen, index, 1)
        if not gained:
            return


@inline
def _search_jointly(plan: Plan, seen: Observation, search: Search, prices: Prices) -> None:
    """Search against the forecast of the whole slot: task by task, then two fragments at a time."""
    clear(plan, seen)
    tasks, before = seen.slot.tasks, math.inf
    cost = _objective(plan, seen, search, prices, 0, tasks)
    while cost < before - _GAIN:
        for index in range(tasks):
            _objective(plan, seen, search, prices, 0, tasks)
            _start(plan, seen, search, prices, index, 0, tasks, cost)
            cost = _descend(plan, seen, search, prices, index, 0, tasks)
        before = cost
        for row in range(seen.slot.fragments):
            for other in range(row):
                cost = _move_pair(plan, seen, search, prices, row, other, cost)


@inline
def _move_pair(
    plan: Plan,
    seen: Observation,
    search: Search,
    prices: Prices,
    row: int,
    other: int,
    least: float,
) -> float:
    for pair in range(MOVES * MOVES):
        move, other_move = _nth_move(pair // MOVES), _nth_move(pair % MOVES)
        if _is_open(seen, row, move) and _is_open(seen, other, other_move):
            _make_move(plan, row, move)
            _make_move(plan, other, other_move)
            cost = _objective(plan, seen, search, prices, 0, seen.slot.tasks)
            if cost < least - _GAIN:
                least, search.best[row], search.best[other] = cost, move, other_move
    _make_move(plan, row, search.best[row])
    _make_move(plan, other, search.best[other])
    return least


@helper
def _start(
    plan: Plan,
    seen: Observation,
    search: Search,
    prices: Prices,
    index: int,
    first: int,
    end: int,
    least: float,
) -> None:
    """Give a task the best of a few uniform plans, unless its own, which scores `least`, is better.

    A task is as late as its last fragment, so moving one at a time would often never reach these.
    """
    task = seen.tasks[index]
    for row in range(task.first, task.first + task.count):
        search.best[row] = LOCAL if least == math.inf else _move_of(plan, row)
    for attempt in range(len(_STARTS) if task.count > 1 else 0):
        if _set_all(plan, seen, index, _STARTS[attempt]):
            cost = _objective(plan, seen, search, prices, first, end)
            if cost < least - _GAIN:
                least = cost
                for row in range(task.first, task.first + task.count):
                    search.best[row] = _move_of(plan, row)
    for row in range(task.first, task.first + task.count):
        _make_move(plan, row, search.best[row])


@helper
def _descend(
    plan: Plan, seen: Observation, search: Search, prices: Prices, index: int, first: int, end: int
) -> float:
    """Move one of a task's fragments at a time, while that lowers the group's objective."""
    task = seen.tasks[index]
    least = _objective(plan, seen, search, prices, first, end)
    for row in range(task.first, task.first + task.count):
        search.best[row] = _move_of(plan, row)
        _make_move(plan, row, search.best[row])
    row, unchanged = task.first, 0
    while unchanged < task.count:
        unchanged += 1
        present, present_cost, on_board = search.best[row], least, math.inf
        for n in range(MOVES):
            move = _nth_move(n)
            if not _is_open(seen, row, move):
                continue
            cost = present_cost
            if move != present:
                _make_move(plan, row, move)
                cost = _objective(plan, seen, search, prices, first, end)
            if cost < least - _GAIN:
                least, search.best[row], unchanged = cost, move, 1
            if target_of(move) == LOCAL:
                if cost > on_board:
                    break  # slower still would be worse still
                on_board = cost
        _make_move(plan, row, search.best[row])
        row = row + 1 if row + 1 < task.first + task.count else task.first
    forecast(plan, seen, first, end)
    for row in range(task.first, task.first + task.count):
        _make_move(plan, row, _move_of(plan, row))
    return least


@inline
def _nth_move(n: int) -> int:
    """The order of search: the targets, and then ever slower running on board."""
    return n if n < TARGETS else MOVES - 1 - (n - TARGETS)


@inline
def _is_open(seen: Observation, row: int, move: int) -> bool:
    return move >= TARGETS or seen.fragments[row].allowed >> move & 1 == 1


@inline
def _make_move(plan: Plan, row: int, move: int) -> None:
    plan.target[row], plan.speed[row] = target_of(move), speed_of(move)


@inline
def _move_of(plan: Plan, row: int) -> int:
    """The move that the last forecast took, after any fallback to running locally."""
    leg = plan.legs[row]
    return leg.target if leg.speed == 1 else TARGETS - 1 + int(leg.speed * len(SPEEDS))


@inline
def _set_all(plan: Plan, seen: Observation, index: int, start: int) -> bool:
    """Set every fragment of a task by one rule, and say whether any of them can follow it."""
    task, possible = seen.tasks[index], False
    for i in range(task.count):
        move = RSU + i % (UAV - RSU) if start == _SPREAD else start
        if start == _SPREAD and seen.routes[index * TARGETS + move].server == NONE:
            move = RSU
        possible |= _is_open(seen, task.first + i, move)
        _make_move(plan, task.first + i, move)
    return possible


@helper
def _objective(
    plan: Plan, seen: Observation, search: Search, prices: Prices, first: int, end: int
) -> float:
    """The group's forecast cost, plus what it would cost others."""
    effort, cost = search.effort, forecast(plan, seen, first, end)
    cost += effort.entropy_payers * seen.rules.privacy_weight * plan.summary.concentration
    for index in range(first, end):
        # Among equal costs, prefer ending sooner: that leads off plateaus and out of sure misses.
        result = plan.forecasts[index]
        cost += _TIE_BREAK * (result.latency_s / seen.tasks[index].deadline_s - result.slack)
        if effort.cooperative:
            cost += price(prices, plan, seen, index)
    return cost
