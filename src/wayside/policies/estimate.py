"""`estimate`: what a decision is expected to cost, task by task."""

import numpy as np
from numpy.typing import ArrayLike

from wayside.jit import Table, kernel
from wayside.policies.forecast import forecast
from wayside.policies.plan import Forecast, Plan, clear, commit, commit_spread, commit_uploads
from wayside.sim.decision import spell_out
from wayside.sim.observation import Decision, Observation

_GROUP_TASKS = 6


def estimate(observation: Observation, decision: Decision | ArrayLike) -> Table[Forecast]:
    """A row for each of the slot's tasks, with the columns `cost`, `latency_s`, `energy_j`,
    `exposure`, `accuracy_loss` and `miss_probability`.

    It uses the engine's formulas but only what the observation shows: classified levels, mean
    rates, and no later arrivals.
    """
    plan, rows = Plan.for_slots_like(observation), len(observation)
    spell_out(decision, plan.target[:rows], plan.speed[:rows], np.empty(rows, int))
    estimate_plan(plan, observation)
    return plan.forecasts[: observation.slot.tasks]


@kernel
def estimate_plan(plan: Plan, seen: Observation) -> float:
    """Forecast every task as `plan.target` and `plan.speed` have it, and give the total cost.

    A task shares bands with all others, and queues for cores behind the groups before its own.
    """
    clear(plan, seen)
    tasks, cost = seen.slot.tasks, 0.0
    for index in range(tasks):
        forecast(plan, seen, index, index + 1)
        commit_uploads(plan, seen, index, 1)
    commit_spread(plan, seen, 0, seen.slot.fragments, 1)
    for first in range(0, tasks, _GROUP_TASKS):
        end = min(first + _GROUP_TASKS, tasks)
        for index in range(first, end):
            task = seen.tasks[index]
            commit_uploads(plan, seen, index, -1)
            commit_spread(plan, seen, task.first, task.first + task.count, -1)
        cost += forecast(plan, seen, first, end)
        for index in range(first, end):
            commit(plan, seen, index, 1)
    return cost
