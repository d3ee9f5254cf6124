"""A plan for a slot: its choices so far, and the load that they put on each server."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.jit import Bundle, Record, Table, helper
from wayside.privacy.measures import Holding, add_to_spread, spread_size
from wayside.scenario.spans import MAX_FRAGMENTS
from wayside.sim.observation import Observation
from wayside.sim.targets import LOCAL, NONE, TARGETS

MARGINS = {"upload": 0.02, "fading": 0.2, "sharing": 0.3, "waiting": 0.3, "saturation": 0.0}


class Leg(Record):
    """The forecast for one fragment. Times are from now."""

    target: int  # after forbidden choices have fallen back to running locally
    server: int
    station: int
    perturbed: bool
    frees_core: bool  # scratch: no later fragment has taken over its core yet
    sent: bool  # whether it is uploaded
    speed: float
    airtime_s: float  # of the whole band
    sharers: float  # of its band, itself included
    upload_s: float
    service_s: float
    arrival_s: float
    wait_s: float
    computed_s: float
    doubt_s: float  # the scale of the error in `computed_s`


class Forecast(Record):
    """The forecast for one task."""

    latency_s: float
    energy_j: float
    exposure: float
    accuracy_loss: float
    miss_probability: float
    cost: float
    risk_cost_per_s: float  # how fast the cost of a miss grows as offloaded fragments are delayed
    slack: float  # mean time that fragments end before the last, over the deadline


class Crowd(Record):
    """What the plan's committed tasks ask of one server."""

    senders: int
    airtime_s: float
    fragments: int
    service_s: float
    radio_s: float  # if the server is a vehicle: how long its own uploads take
    perturbations: int  # and how much of its budget they spend


class Share(Record):
    """The rate last worked out for a route, and for how many sharers of its band."""

    sharers: float
    rate_bps: float


class Margins(Record):
    """How far a forecast may be off, as shares of the times that it is made of."""

    upload: float
    fading: float
    sharing: float
    waiting: float
    saturation: float  # added to `waiting` as a server nears full load


class Summary(Record):
    """What the last forecast found for the slot as a whole."""

    concentration: float


class Plan(Bundle):
    margins: Margins
    summary: Summary
    target: Ints
    speed: Floats
    legs: Table[Leg]
    order: Ints
    forecasts: Table[Forecast]
    shares: Table[Share]
    crowds: Table[Crowd]
    holdings: Table[Holding]
    spread: Floats

    @classmethod
    def for_slots_like(
        cls, observation: Observation, margins: Mapping[str, float] = MARGINS
    ) -> Self:
        """A plan with room for any slot that fits `observation`."""
        room, rules = len(observation.fragments), observation.rules
        return cls(
            margins=Margins.one(**margins),
            summary=Summary.one(),
            target=np.zeros(room, int),
            speed=np.ones(room),
            legs=Leg.table(room),
            order=np.zeros(room, int),
            forecasts=Forecast.table(room),
            shares=Share.table(room * TARGETS),
            crowds=Crowd.table(len(observation.servers)),
            holdings=Holding.table(MAX_FRAGMENTS),
            spread=np.zeros(spread_size(rules.levels, rules.rsus if rules.scores_entropy else 0)),
        )


@helper
def clear(plan: Plan, seen: Observation) -> None:
    """Start on a new slot."""
    for row in range(seen.slot.servers):
        crowd = plan.crowds[row]
        crowd.senders = crowd.fragments = crowd.perturbations = 0
        crowd.airtime_s = crowd.service_s = crowd.radio_s = 0.0
    for row in range(seen.slot.tasks * TARGETS):
        plan.shares[row].sharers = 0.0
    for cell in range(len(plan.spread)):
        plan.spread[cell] = 0.0


@helper
def commit(plan: Plan, seen: Observation, index: int, sign: int) -> None:
    """Add a task's last forecast to the crowds or, with a `sign` of -1, take it out again."""
    commit_uploads(plan, seen, index, sign)
    task = seen.tasks[index]
    own = plan.crowds[seen.routes[index * TARGETS + LOCAL].server]
    for row in range(task.first, task.first + task.count):
        leg = plan.legs[row]
        plan.crowds[leg.server].fragments += sign
        plan.crowds[leg.server].service_s += sign * leg.service_s
        own.radio_s += sign * leg.upload_s
        own.perturbations += sign * leg.perturbed
    commit_spread(plan, seen, task.first, task.first + task.count, sign)


@helper
def commit_uploads(plan: Plan, seen: Observation, index: int, sign: int) -> None:
    task = seen.tasks[index]
    for row in range(task.first, task.first + task.count):
        leg = plan.legs[row]
        if leg.station != NONE:
            first_on_band = True
            for earlier in range(task.first, row):
                first_on_band &= plan.legs[earlier].station != leg.station
            plan.crowds[leg.station].senders += sign * first_on_band
            plan.crowds[leg.station].airtime_s += sign * leg.airtime_s


@helper
def commit_spread(plan: Plan, seen: Observation, first_row: int, end_row: int, sign: int) -> None:
    if not seen.rules.scores_entropy:
        return
    for row in range(first_row, end_row):
        fragment, server = seen.fragments[row], seen.servers[plan.legs[row].server]
        if server.is_rsu:
            size = sign * fragment.size_bytes
            add_to_spread(plan.spread, seen.rules.levels, fragment.level, server.node, size)
