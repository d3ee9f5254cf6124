"""Schedule one federated round: association, offloading ratios and transmit powers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.federation.scheduling import search
from wayside.federation.scheduling.evaluator import Evaluator
from wayside.federation.scheduling.problem import Problem, Schedule
from wayside.federation.scheduling.settings import SchedulerName


def schedule(
    problem: Problem, method: SchedulerName = "ga-pso", seed: int | Sequence[int] = 0
) -> Schedule:
    """The schedule that `method` finds. The same seed gives the same schedule."""
    if not len(problem.vehicles):
        raise InputError("a round to schedule needs at least one vehicle")
    evaluator = Evaluator(problem, equal_power=method == "equal-power")
    rng = np.random.default_rng(seed)
    match method:
        case "ga-pso" | "equal-power":
            return evaluator.schedule(search.hybrid(evaluator, rng))
        case "greedy":
            return evaluator.schedule(search.greedy(evaluator))
        case "ga":
            return evaluator.schedule(search.genetic(evaluator, rng))
        case "relay":
            plan = evaluator.schedule(search.strongest(evaluator))
            radio_s = plan.offload_s + problem.edge_rounds * plan.edge_s
            rsu_s = with_backhaul(problem, method, radio_s)
            return replace(plan, rsu_s=np.where(plan.rsu_s > 0, rsu_s, 0.0))
    raise InputError(f"there is no scheduling method {method!r}")


def with_backhaul(problem: Problem, method: SchedulerName, radio_s: Floats) -> Floats:
    """RSUs' whole rounds. A full-duplex relay uses its backhaul and its radio at the same time."""
    join = np.maximum if method == "relay" else np.add
    rsu_s: Floats = join(radio_s, problem.backhaul_transfer_s) + problem.backhaul_delay_s
    return rsu_s
