"""What a task's plan would cost other tasks, including those yet to come.

The forms are the marginal costs of work in a processor-sharing and a first-come queue. They are
scaled by what a second of delay has been costing tasks of late, so prices rise with congestion.
"""

import math

from wayside.arrays import Floats
from wayside.jit import Bundle, Record, helper, inline
from wayside.policies.plan import Plan
from wayside.sim.observation import Observation
from wayside.sim.targets import LOCAL, NONE

_MEMORY_TASKS = 1000
_MOST_LOCAL_PRESSURE = 0.8  # in overload some work must be lost, and it harms fewest on board
_MOST_RISK_COST = 20.0  # so that one task on a knife's edge does not set the prices


class Tariff(Record):
    """The weight of each kind of harm. With all at 0, a task minds only its own cost."""

    senders: float  # slowing the uploads under way
    band: float  # slowing uploads yet to come
    cpu: float  # delaying work yet to come at a server
    local: float  # the same on board
    budget: float  # spending privacy budget that a later task may need more
    risk: float  # how far a delay's added chance of a miss counts


class Demand(Record):
    """Running means over the tasks planned so far."""

    tasks: int
    cycles: float  # of a fragment
    delay_cost: float  # of a second more latency
    sending_s: float  # how long a vehicle transmits on the energy of running its task itself


class Prices(Bundle):
    tariff: Tariff
    demand: Demand
    pressure: Floats  # by server


@helper
def note_load(prices: Prices, seen: Observation) -> None:
    """Sakasegawa's approximation of how queueing grows with load, for each server's cores."""
    for row in range(seen.slot.servers):
        server = seen.servers[row]
        load = min(server.cpu_load, 0.9)
        prices.pressure[row] = load ** (math.sqrt(2.0 * server.cores + 2) - 1) / (1 - load)


@helper
def note_task(prices: Prices, plan: Plan, seen: Observation, index: int) -> None:
    """Add a planned task to the means."""
    task, rules, demand = seen.tasks[index], seen.rules, prices.demand
    risk_cost = min(plan.forecasts[index].risk_cost_per_s * task.deadline_s, _MOST_RISK_COST)
    delay_cost = rules.latency_weight + prices.tariff.risk * risk_cost
    demand.tasks = min(demand.tasks + 1, _MEMORY_TASKS)
    demand.cycles += (seen.fragments[task.first].cycles - demand.cycles) / demand.tasks
    demand.delay_cost += (delay_cost / task.deadline_s - demand.delay_cost) / demand.tasks
    demand.sending_s += (task.local_energy_j / task.tx_power_w - demand.sending_s) / demand.tasks


@inline
def price(prices: Prices, plan: Plan, seen: Observation, index: int) -> float:
    task, tariff, demand, rules = seen.tasks[index], prices.tariff, prices.demand, seen.rules
    if demand.tasks == 0:
        return 0.0
    slowed_s = queued_s = spent = 0.0
    for row in range(task.first, task.first + task.count):
        leg = plan.legs[row]
        if leg.station != NONE:
            station = seen.servers[leg.station]
            crowd = plan.crowds[leg.station]
            # The slot's other uploads are slowed only while they last.
            senders = station.senders + min(crowd.senders, leg.sharers - 1) / 2
            coming = station.mean_senders * (1 + station.senders) * _lasting(seen, leg.arrival_s)
            band_s = leg.upload_s / leg.sharers
            slowed_s += band_s * (tariff.senders * senders + tariff.band * coming)
        server = seen.servers[leg.server]
        jobs = leg.service_s * server.cpu_hz / demand.cycles * _lasting(seen, leg.computed_s)
        weight = tariff.local if leg.target == LOCAL else tariff.cpu
        held_s = leg.wait_s + leg.service_s / (2 * server.cores)
        pressure = prices.pressure[leg.server]
        if leg.target == LOCAL and rules.drop_late:
            pressure = min(pressure, _MOST_LOCAL_PRESSURE)
        queued_s += weight * pressure * jobs * held_s
        spent += leg.perturbed
    scarcity = 1 - task.perturbations_left / max(rules.perturbations, 1)
    return (
        demand.delay_cost * (slowed_s + queued_s)
        + rules.energy_weight * slowed_s / demand.sending_s
        + tariff.budget * rules.miss_weight * scarcity * spent
    )


@inline
def _lasting(seen: Observation, until_s: float) -> float:
    """The share of a stay that outlasts this slot. The rest cannot hinder a later task."""
    return max(0.0, 1 - seen.rules.slot_s / max(until_s, 1e-9))
