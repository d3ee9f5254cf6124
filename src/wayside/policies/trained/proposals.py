"""DDRL's policy: every network proposes a decision for the slot, and a scoring function picks."""

from collections.abc import Callable, Sequence

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.errors import InputError
from wayside.policies.estimate import estimate_plan
from wayside.policies.plan import Plan
from wayside.policies.trained.network import Network
from wayside.policies.trained.walk import Walk
from wayside.sim.observation import Decision, Observation
from wayside.sim.targets import NONE

SlotScore = Callable[[Observation, Decision], Floats]
"""The cost of each of a slot's tasks, under a decision with one entry for each fragment."""

_DECLINING = 0.02  # of a task's cost, for each fragment that it keeps out of the caches


class ExpectedCost:
    """The cost model's forecast, which ends with the slot and so cannot see what a cache will
    save. A small charge for declining to cache a fragment with a content id stands in for that."""

    def __init__(self) -> None:
        self._seen: Observation | None = None

    def __call__(self, observation: Observation, decision: Decision) -> Floats:
        if observation is not self._seen:
            self._seen, self._plan = observation, Plan.for_slots_like(observation)
        plan, rows = self._plan, len(observation)
        plan.target[:rows], plan.speed[:rows] = decision.target, decision.speed
        estimate_plan(plan, observation)
        costs: Floats = plan.forecasts["cost"][: observation.slot.tasks].copy()
        declined = np.logical_not(decision.admit) & (
            observation.fragments["content"][:rows] != NONE
        )
        if declined.any():
            costs *= 1 + _DECLINING * np.bincount(observation.task, declined)
        return costs


class Proposals:
    """Takes the best of the networks' decisions, or their best task by task if that is better."""

    def __init__(self, network: Network, score: SlotScore | None = None) -> None:
        self._network, self._score, self._walk = network, score or ExpectedCost(), Walk()

    def decide(self, observation: Observation) -> Decision:
        members = range(self._network.members)
        proposals = [self._walk.play(observation, self._network, member) for member in members]
        return pick(observation, proposals, self._score)[0]


def pick(
    seen: Observation, proposals: Sequence[Decision], score: SlotScore
) -> tuple[Decision, Ints]:
    """The decision to carry out and, for each fragment, the proposal that suited its task best."""
    costs = np.array([score(seen, proposal) for proposal in proposals])
    if costs.shape != (len(proposals), seen.slot.tasks) or np.isnan(costs).any():
        raise InputError("the scoring function must give one cost, never NaN, for each task")
    totals, winners = costs.sum(axis=1), costs.argmin(axis=0)[seen.task]
    best = totals.argmin()
    if costs.min(axis=0).sum() < totals[best]:
        rows = np.arange(len(winners))
        mixed = Decision(*(np.array(part)[winners, rows] for part in zip(*proposals, strict=True)))
        if np.sum(score(seen, mixed)) < totals[best]:  # tasks share servers, so it may not be
            return mixed, winners
    return proposals[best], winners
