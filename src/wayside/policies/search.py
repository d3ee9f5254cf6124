"""Local search over a slot's targets and speeds, for `greedy` and `optimizer`."""

import math

from wayside.jit import Bundle, Floats, Ints, Record, helper, inline, kernel
from wayside.policies.forecast import forecast
from wayside.policies.plan import Plan, clear, commit
from wayside.sim.observation import Observation
from wayside.sim.targets import CLOUD, LOCAL, NONE, RSU, SPEEDS, TARGETS, UAV

_MOVES = TARGETS + len(SPEEDS) - 1  # each target at full speed, then the slower local speeds
_SPREAD = _MOVES  # a start that deals the fragments out over the RSUs
_STARTS = (LOCAL, RSU, _SPREAD, CLOUD, UAV, _MOVES - 1, _MOVES - 2)
_TIE_BREAK = 1e-3
_IMPROVEMENT = 1e-9


class Effort(Record):
    """How a search works. With everything at 0, each task in turn does what is best for itself."""

    sweeps: int  # further passes over the tasks, each seeing all the others
    joint_fragments: int  # a slot of up to so many is also searched as one problem
    shared_entropy: bool  # count the slot's entropy once for each task that pays for it
    sender_price: float  # for each second of airtime and each sender that it slows
    band_price: float  # the same for senders yet to come
    cpu_price: float
    local_price: float
    budget_price: float
    mean_cycles: float  # of the fragments seen so far
    urgency: float  # the cost of delaying one of the tasks seen so far by a second
    miss_share: float  # how much of the weight of a miss that includes
    tasks_seen: int


class Search(Bundle):
    effort: Effort
    best: Ints  # moves
    pressure: Floats  # by server


@kernel
def plan_slot(plan: Plan, seen: Observation, search: Search) -> None:
    """Leave a decision for the slot in `plan.target` and `plan.speed`."""
    effort, tasks = search.effort, seen.slot.tasks
    clear(plan, seen)
    _note_demand(seen, search)
    joint = tasks > 1 and seen.slot.fragments <= effort.joint_fragments
    for sweep in range(1 + (effort.sweeps if tasks > 1 and not joint else 0)):
        for index in range(tasks):
            if sweep > 0:
                commit(plan, seen, index, -1)
            _improve(plan, seen, search, index, index, index + 1, sweep == 0)
            commit(plan, seen, index, 1)
    if joint:
        _search_jointly(plan, seen, search)


@inline
def _search_jointly(plan: Plan, seen: Observation, search: Search) -> None:
    """Replan each task against the exact forecast of the whole slot, until none gains."""
    clear(plan, seen)
    tasks, cost, index, unchanged = seen.slot.tasks, math.inf, 0, 0
    while unchanged < tasks:
        new_cost = _improve(plan, seen, search, index, 0, tasks, True)
        unchanged = 1 if new_cost < cost - _IMPROVEMENT else unchanged + 1
        cost, index = new_cost, (index + 1) % tasks


@inline
def _note_demand(seen: Observation, search: Search) -> None:
    """Update the running means that prices are made from, and each server's pressure."""
    effort, rules = search.effort, seen.rules
    weight = rules.latency_weight + effort.miss_share * rules.miss_weight
    for index in range(seen.slot.tasks):
        task = seen.tasks[index]
        effort.tasks_seen = min(effort.tasks_seen + 1, 1000)
        effort.urgency += (weight / task.deadline_s - effort.urgency) / effort.tasks_seen
        effort.mean_cycles += (
            seen.fragments[task.first].cycles - effort.mean_cycles
        ) / effort.tasks_seen
    for row in range(seen.slot.servers if effort.cpu_price > 0 else 0):
        server = seen.servers[row]
        load = min(server.cpu_load, 0.9)
        # Sakasegawa's approximation of how queueing grows with load, for several cores.
        search.pressure[row] = load ** (math.sqrt(2.0 * server.cores + 2) - 1) / (1 - load)


@helper
def _improve(
    plan: Plan, seen: Observation, search: Search, index: int, first: int, end: int, restart: bool
) -> float:
    """Lower the objective of the tasks `first` to `end` by changing the one at `index`.

    From the best of a few uniform plans, move one fragment at a time until no move gains.
    """
    task, best = seen.tasks[index], search.best
    rows = range(task.first, task.first + task.count)
    least, starts = math.inf, len(_STARTS) if restart else 0
    for attempt in range(-1 if end - first > 1 or not restart else 0, starts):
        if attempt >= 0 and not _start_from(plan, seen, index, _STARTS[attempt]):
            continue
        cost = _objective(plan, seen, search, first, end)
        if cost < least - _IMPROVEMENT or least == math.inf:
            least = cost
            for row in rows:
                best[row] = _move_of(plan, row)
    for row in rows:
        _make_move(plan, row, best[row])

    row, unchanged = task.first, 0
    while unchanged < task.count:
        unchanged += 1
        for move in range(_MOVES):
            if move == best[row] or not _worth_trying(seen, row, move, best[row]):
                continue
            _make_move(plan, row, move)
            cost = _objective(plan, seen, search, first, end)
            if cost < least - _IMPROVEMENT:
                least, best[row], unchanged = cost, move, 1
        _make_move(plan, row, best[row])
        row = row + 1 if row + 1 < rows.stop else task.first

    forecast(plan, seen, first, end)
    for row in rows:
        plan.target[row], plan.speed[row] = plan.legs[row].target, plan.legs[row].speed
    return least


@inline
def _worth_trying(seen: Observation, row: int, move: int, present: int) -> bool:
    return move >= TARGETS or seen.fragments[row].allowed >> move & 1 == 1


@inline
def _make_move(plan: Plan, row: int, move: int) -> None:
    plan.target[row] = move if move < TARGETS else LOCAL
    plan.speed[row] = 1.0 if move < TARGETS else SPEEDS[move - TARGETS]


@inline
def _move_of(plan: Plan, row: int) -> int:
    leg = plan.legs[row]
    return leg.target if leg.speed == 1 else TARGETS + int(leg.speed * len(SPEEDS)) - 1


@inline
def _start_from(plan: Plan, seen: Observation, index: int, start: int) -> bool:
    """Set every fragment of a task by one rule, and say whether that differs from all-local."""
    task, differs = seen.tasks[index], start == LOCAL or TARGETS <= start < _MOVES
    for i in range(task.count):
        move = RSU + i % (UAV - RSU) if start == _SPREAD else start
        if start == _SPREAD and seen.routes[index * TARGETS + move].server == NONE:
            move = RSU
        differs |= move < TARGETS and seen.fragments[task.first + i].allowed >> move & 1 == 1
        _make_move(plan, task.first + i, move)
    return differs and (task.count > 1 or start == LOCAL)


@helper
def _objective(plan: Plan, seen: Observation, search: Search, first: int, end: int) -> float:
    """The group's forecast cost, plus the price of the delay that it would cause to others."""
    effort, rules = search.effort, seen.rules
    cost = forecast(plan, seen, first, end)
    if effort.shared_entropy:
        cost += rules.privacy_weight * plan.summary.concentration * (seen.slot.tasks - end + first)
    for index in range(first, end):
        task, result = seen.tasks[index], plan.forecasts[index]
        # Among equal costs, prefer ending sooner: it leads off plateaus and out of sure misses.
        cost += _TIE_BREAK * (result.latency_s / task.deadline_s - result.slack)
        if effort.cpu_price > 0:
            cost += _price(plan, seen, search, index)
    return cost


@inline
def _price(plan: Plan, seen: Observation, search: Search, index: int) -> float:
    """What a task would cost those that share its bands or queue behind it, now and later.

    The forms are the marginal costs of work in a processor-sharing and a first-come queue.
    """
    task, effort = seen.tasks[index], search.effort
    delay_s = spent = 0.0
    for row in range(task.first, task.first + task.count):
        leg = plan.legs[row]
        if leg.station != NONE:
            station = seen.servers[leg.station]
            senders = station.senders + plan.crowds[leg.station].senders
            coming = station.mean_senders * (1 + senders)
            delay_s += leg.airtime_s * (effort.sender_price * senders + effort.band_price * coming)
        server = seen.servers[leg.server]
        jobs = leg.service_s * server.cpu_hz / effort.mean_cycles
        price = effort.local_price if leg.target == LOCAL else effort.cpu_price
        held_s = leg.wait_s + leg.service_s / (2 * server.cores)
        delay_s += price * search.pressure[leg.server] * jobs * held_s
        spent += leg.perturbed
    scarcity = 1 - task.perturbations_left / max(seen.rules.perturbations, 1)
    return (
        effort.urgency * delay_s + effort.budget_price * scarcity * spent * seen.rules.miss_weight
    )
