"""The two policies that search the cost model: `greedy` and `optimizer`."""

from typing import Any, ClassVar

import numpy as np

from wayside.policies.plan import Plan
from wayside.policies.search import Effort, Search, plan_slot
from wayside.sim.observation import Decision, Observation


class _Planner:
    effort: ClassVar[dict[str, Any]]

    def __init__(self) -> None:
        self.reset(0)

    def reset(self, seed: int) -> None:
        self._effort = Effort.one(**self.effort)
        self._planned_for: Observation | None = None

    def decide(self, observation: Observation) -> Decision:
        if observation is not self._planned_for:
            self._planned_for, self._plan = observation, Plan.for_slots_like(observation)
            self._search = Search(
                effort=self._effort,
                best=np.zeros(len(observation.fragments), int),
                pressure=np.zeros(len(observation.servers)),
            )
        plan_slot(self._plan, observation, self._search)
        rows = len(observation)
        return Decision(self._plan.target[:rows].copy(), self._plan.speed[:rows].copy())


class Greedy(_Planner):
    """Each task in turn takes the targets and speeds with the least expected cost to itself,
    knowing the queues, the risk of a miss, and the slot's earlier choices."""

    effort: ClassVar[dict[str, Any]] = {}


class Optimizer(_Planner):
    """Plans a slot's tasks together, and charges each for the delay that it causes to others,
    including tasks that recent load says are yet to come."""

    effort: ClassVar[dict[str, Any]] = {
        "sweeps": 1,
        "joint_fragments": 8,
        "shared_entropy": True,
        "sender_price": 0.5,
        "band_price": 0.5,
        "cpu_price": 1.0,
        "local_price": 1.0,
        "budget_price": 0.02,
        "miss_share": 0.5,
    }
