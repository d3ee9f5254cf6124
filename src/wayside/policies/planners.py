"""The two policies that search the cost model: `greedy` and `optimizer`.

Their constants gave each its lowest cost on variants of `city`, from light load to overload.
"""

from typing import ClassVar

import numpy as np

from wayside.policies.plan import MARGINS, Plan
from wayside.policies.prices import Demand, Prices, Tariff
from wayside.policies.search import Effort, Search, plan_slot
from wayside.sim.observation import Decision, Observation


class _Planner:
    margins: ClassVar[dict[str, float]] = MARGINS
    effort: ClassVar[dict[str, int]] = {}
    tariff: ClassVar[dict[str, float]] = {}

    def __init__(self) -> None:
        self.reset(0)

    def reset(self, seed: int) -> None:
        self._demand = Demand.one()
        self._sized_for: Observation | None = None

    def decide(self, observation: Observation) -> Decision:
        if observation is not self._sized_for:
            self._make_room(observation)
        plan_slot(self._plan, observation, self._search, self._prices)
        rows = len(observation)
        return Decision(self._plan.target[:rows].copy(), self._plan.speed[:rows].copy())

    def _make_room(self, observation: Observation) -> None:
        room, self._sized_for = len(observation.fragments), observation
        self._plan = Plan.for_slots_like(observation, self.margins)
        self._search = Search(
            effort=Effort.one(**self.effort), best=np.zeros(room, int), reached=np.zeros(room)
        )
        self._prices = Prices(
            tariff=Tariff.one(**self.tariff),
            demand=self._demand,
            pressure=np.zeros(len(observation.servers)),
        )


class Greedy(_Planner):
    """Each task in turn takes the targets and speeds with the least expected cost to itself,
    knowing the queues, the risk of a miss, and the slot's earlier choices."""

    # Wider margins make it shy of full servers, which is its only guard against congestion.
    margins: ClassVar[dict[str, float]] = MARGINS | {"fading": 0.4, "saturation": 10.0}


class Optimizer(_Planner):
    """Plans a slot's tasks together, and charges each for the delay that it causes to others,
    including tasks that recent load says are yet to come."""

    effort: ClassVar[dict[str, int]] = {"cooperative": True, "sweeps": 3, "joint_fragments": 6}
    tariff: ClassVar[dict[str, float]] = {
        "senders": 0.3,
        "band": 0.3,
        "cpu": 0.3,
        "local": 0.08,
        "budget": 0.01,
        "risk": 2.0,
    }
