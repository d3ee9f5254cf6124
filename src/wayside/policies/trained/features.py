"""What a learned policy sees: a row of features for each move that a fragment could make.

A slot's fragments are decided one after another. A move is described by the forecast of its task
as far as that is decided, in the light of the tasks already planned. Every feature is a ratio or
a count, so none depends on the number of vehicles or RSUs, or on where they are.
"""

import math
from typing import Self

import numpy as np

from wayside.arrays import Floats, Singles
from wayside.jit import Bundle, Record, Table, helper, inline
from wayside.policies.forecast import forecast
from wayside.policies.moves import MOVES, speed_of, target_of
from wayside.policies.plan import Plan, clear, commit
from wayside.privacy.measures import add_to_spread, concentration, spread_size
from wayside.sim.observation import Observation
from wayside.sim.targets import LOCAL, NONE, TARGETS

FEATURE_NAMES = (
    *("allowed", "added_cost", "regret", "least_added_cost", "mean_occupancy"),
    *("added_latency", "added_energy", "added_privacy", "latency", "exposure", "miss_risk"),
    *("computed", "upload", "wait", "service", "core_share", "occupancy", "cpu_load"),
    *("senders", "mean_senders", "hindrance", "on_board", "speed", "reader", "budget_spent"),
    *("rest_service", "rest_airtime", "rest_on_board", "rest_private", "own_private"),
    *("fragments_left", "tasks_left"),
)
FEATURES = len(FEATURE_NAMES)
LIMIT = 2.0
"""No feature is further than this from 0."""
ALLOWED, ADDED_COST, _REGRET, _LEAST, _MEAN_OCCUPANCY, _FIRST_OF_MOVE = range(6)
_OCCUPANCY = FEATURE_NAMES.index("occupancy")


class Standing(Record):
    """The weighted terms of a task's cost, over the fragments decided so far."""

    latency: float
    energy: float
    exposure: float
    cost: float  # all terms but entropy


class Outlook(Record):
    """What is still to decide, after the fragment in hand."""

    rest_cycles: float  # these three are of its task
    rest_bytes: float
    rest_private: float  # a share of the task's level × bytes
    own_private: float
    decided_bytes: float  # a share of the task's bytes, with the fragment in hand
    entropy_cost: float  # of the whole slot, before the fragment in hand


class Draft(Bundle):
    """A slot that is partly decided. It goes with a `Plan`, which holds the choices."""

    outlook: Outlook
    trial: Standing
    standings: Table[Standing]  # by task
    spread: Floats  # of decided bytes, and the others as if dealt evenly over the RSUs

    @classmethod
    def for_slots_like(cls, observation: Observation) -> Self:
        rules = observation.rules
        return cls(
            outlook=Outlook.one(),
            trial=Standing.one(),
            standings=Standing.table(len(observation.fragments)),
            spread=np.zeros(spread_size(rules.levels, rules.rsus if rules.scores_entropy else 0)),
        )


@helper
def begin(draft: Draft, plan: Plan, seen: Observation) -> None:
    """Start on a new slot."""
    clear(plan, seen)
    draft.outlook.entropy_cost = 0.0
    for index in range(seen.slot.tasks):
        standing = draft.standings[index]
        standing.latency = standing.energy = standing.exposure = standing.cost = 0.0
    for cell in range(len(draft.spread)):
        draft.spread[cell] = 0.0
    for row in range(seen.slot.fragments):
        _deal(draft, seen, row, 1)


@helper
def describe(draft: Draft, plan: Plan, seen: Observation, row: int, out: Singles) -> None:
    """Fill `out`, moves × features, for the first undecided fragment of a task."""
    _look_ahead(draft, seen, row)
    _deal(draft, seen, row, -1)
    least, occupancy, allowed = math.inf, 0.0, 0
    for move in range(MOVES):
        if _try(draft, plan, seen, row, move):
            added = _describe_move(draft, plan, seen, row, out[move])
            least, allowed = min(least, added), allowed + 1
            occupancy += out[move, _OCCUPANCY]
        else:
            for column in range(FEATURES):
                out[move, column] = 0.0
    _deal(draft, seen, row, 1)
    for move in range(MOVES):
        if out[move, ALLOWED]:
            added = out[move, ADDED_COST]
            out[move, ADDED_COST], out[move, _LEAST] = _squash(added), _squash(least)
            out[move, _REGRET] = _squash(4 * max(0.0, added - np.float32(least)))
            out[move, _MEAN_OCCUPANCY] = occupancy / allowed


@helper
def choose(draft: Draft, plan: Plan, seen: Observation, row: int, move: int) -> float:
    """Decide the first undecided fragment of a task, and give the forecast cost that this adds
    to the slot. A forbidden move runs on board."""
    _look_ahead(draft, seen, row)
    _deal(draft, seen, row, -1)
    while not _try(draft, plan, seen, row, move):
        move = LOCAL
    index, trial, outlook = seen.fragments[row].task, draft.trial, draft.outlook
    task, standing = seen.tasks[index], draft.standings[index]
    _place(draft, plan, seen, row, 1)
    entropy_cost = _entropy_cost(draft, seen)
    added = trial.cost - standing.cost + entropy_cost - outlook.entropy_cost
    standing.latency, standing.energy = trial.latency, trial.energy
    standing.exposure, standing.cost = trial.exposure, trial.cost
    outlook.entropy_cost = entropy_cost
    if row == task.first + task.count - 1:
        commit(plan, seen, index, 1)
    return added


@inline
def _look_ahead(draft: Draft, seen: Observation, row: int) -> None:
    own, outlook = seen.fragments[row], draft.outlook
    task = seen.tasks[own.task]
    size_bytes = private = outlook.rest_cycles = outlook.rest_bytes = outlook.rest_private = 0.0
    for other in range(task.first, task.first + task.count):
        fragment = seen.fragments[other]
        size_bytes += fragment.size_bytes
        private += fragment.level * fragment.size_bytes
        if other > row:
            outlook.rest_cycles += fragment.cycles
            outlook.rest_bytes += fragment.size_bytes
            outlook.rest_private += fragment.level * fragment.size_bytes
    outlook.rest_private /= max(private, 1.0)
    outlook.own_private = own.level * own.size_bytes / max(private, 1.0)
    outlook.decided_bytes = 1 - outlook.rest_bytes / max(size_bytes, 1.0)


@helper
def _try(draft: Draft, plan: Plan, seen: Observation, row: int, move: int) -> bool:
    """Forecast the task as if it ended with this fragment, and say if the move is allowed."""
    fragment, target = seen.fragments[row], target_of(move)
    if not fragment.allowed >> target & 1:
        return False
    plan.target[row], plan.speed[row] = target, speed_of(move)
    task = seen.tasks[fragment.task]
    count, task.count = task.count, row - task.first + 1
    forecast(plan, seen, fragment.task, fragment.task + 1)
    task.count = count

    rules, result, trial = seen.rules, plan.forecasts[fragment.task], draft.trial
    exposure = 0.0 if rules.scores_entropy else result.exposure * (1 - draft.outlook.rest_private)
    trial.latency = rules.latency_weight * min(result.latency_s / task.deadline_s, LIMIT)
    trial.energy = rules.energy_weight * min(result.energy_j / task.local_energy_j, LIMIT)
    trial.exposure = rules.privacy_weight * exposure
    trial.cost = trial.latency + trial.energy + trial.exposure
    trial.cost += rules.accuracy_weight * result.accuracy_loss * draft.outlook.decided_bytes
    trial.cost += rules.miss_weight * result.miss_probability
    return plan.legs[row].target == target  # unless the vehicle's privacy budget has run out


@inline
def _describe_move(draft: Draft, plan: Plan, seen: Observation, row: int, out: Singles) -> float:
    """Describe the move last tried. Its added cost is left unsquashed, and returned."""
    index, leg = seen.fragments[row].task, plan.legs[row]
    trial, standing, outlook = draft.trial, draft.standings[index], draft.outlook
    task, server = seen.tasks[index], seen.servers[leg.server]
    vehicle, per_s = seen.servers[seen.routes[index * TARGETS].server], 1 / task.deadline_s
    _place(draft, plan, seen, row, 1)
    added_entropy = _entropy_cost(draft, seen) - outlook.entropy_cost
    _place(draft, plan, seen, row, -1)
    senders = mean_senders = 0.0
    if leg.station != NONE:
        senders = seen.servers[leg.station].senders + plan.crowds[leg.station].senders
        mean_senders = seen.servers[leg.station].mean_senders
    booked_s = server.backlog_s + server.incoming_s + plan.crowds[leg.server].service_s
    budget_left = task.perturbations_left / max(seen.rules.perturbations, 1)
    values = (
        trial.latency - standing.latency,
        trial.energy - standing.energy,
        trial.exposure - standing.exposure + added_entropy,
        plan.forecasts[index].latency_s * per_s,
        trial.exposure,
        plan.forecasts[index].miss_probability,
        leg.computed_s * per_s,
        leg.upload_s * per_s,
        leg.wait_s * per_s,
        leg.service_s * per_s,
        leg.service_s * per_s / server.cores,
        booked_s * per_s / server.cores,
        server.cpu_load,
        senders / 8,
        mean_senders / 8,
        leg.airtime_s * per_s * (senders + mean_senders),
        1.0 * (leg.target == LOCAL),
        leg.speed,
        1.0 * (leg.target != LOCAL and server.is_reader),
        leg.perturbed * (1 - 0.75 * budget_left),
        outlook.rest_cycles / server.cpu_hz * per_s,
        8 * outlook.rest_bytes / seen.routes[index * TARGETS + leg.target].rate_bps * per_s,
        outlook.rest_cycles / vehicle.cpu_hz * per_s,
        outlook.rest_private,
        outlook.own_private,
        (task.first + task.count - 1 - row) / 4,
        (seen.slot.tasks - 1 - index) / 8,
    )
    for column in range(len(values)):
        out[_FIRST_OF_MOVE + column] = _squash(values[column])
    added = trial.cost - standing.cost + added_entropy
    out[ALLOWED], out[ADDED_COST] = 1.0, added
    return added


@inline
def _squash(value: float) -> float:
    """A signed root, which tells small values apart and keeps large ones within `LIMIT`."""
    return math.copysign(min(LIMIT, math.sqrt(abs(value))), value)


@helper
def _deal(draft: Draft, seen: Observation, row: int, sign: int) -> None:
    """Spread an undecided fragment evenly over the RSUs, or take it back."""
    fragment, rules = seen.fragments[row], seen.rules
    if rules.scores_entropy and fragment.level > 0:
        for rsu in range(rules.rsus):
            share = sign * (fragment.size_bytes // rules.rsus)
            add_to_spread(draft.spread, rules.levels, fragment.level, rsu, share)


@inline
def _place(draft: Draft, plan: Plan, seen: Observation, row: int, sign: int) -> None:
    fragment, server = seen.fragments[row], seen.servers[plan.legs[row].server]
    if seen.rules.scores_entropy and fragment.level > 0 and server.is_rsu:
        size = sign * fragment.size_bytes
        add_to_spread(draft.spread, seen.rules.levels, fragment.level, server.node, size)


@inline
def _entropy_cost(draft: Draft, seen: Observation) -> float:
    """What the slot's tasks would pay together for its entropy."""
    rules = seen.rules
    if not rules.scores_entropy:
        return 0.0
    share = concentration(draft.spread, rules.levels, rules.rsus)
    return rules.privacy_weight * seen.slot.tasks * share
