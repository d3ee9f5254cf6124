"""The cost model: what a few tasks would cost as planned, from the observation alone.

The tasks of a group are followed together, fragment by fragment, through shared bands and
first-come cores. All other work is background: what the observation shows as under way, and the
plan's crowds. With no background and no fading, the forecast is the engine's result, except
where one vehicle sends on several bands that others share.
"""

import math

from wayside.jit import helper, inline
from wayside.policies.plan import Leg, Plan, commit_spread
from wayside.privacy.measures import NOBODY, concentration, exposure
from wayside.sim.observation import Observation, Route
from wayside.sim.radio import shared_rate_bps
from wayside.sim.rules import TIME_TOLERANCE_S, dropped_cost, task_cost
from wayside.sim.targets import LOCAL, NONE, TARGETS


@helper
def forecast(plan: Plan, seen: Observation, first: int, end: int) -> float:
    """The expected cost of the tasks `first` to `end`, none of which may be committed.

    It fills in their legs and forecasts. Where entropy is scored, it is that of these tasks and
    the committed ones.
    """
    first_row, end_row = (
        seen.tasks[first].first,
        seen.tasks[end - 1].first + seen.tasks[end - 1].count,
    )
    for index in range(first, end):
        _resolve(plan, seen, first, index)
    for index in range(first, end):
        _upload(plan, seen, first, end, index)
    _compute(plan, seen, first_row, end_row)
    share = 0.0
    if seen.rules.scores_entropy:
        commit_spread(plan, seen, first_row, end_row, 1)
        share = concentration(plan.spread, seen.rules.levels, seen.rules.rsus)
        commit_spread(plan, seen, first_row, end_row, -1)
    plan.summary.concentration = share
    cost = 0.0
    for index in range(first, end):
        cost += _score(plan, seen, index, share)
    return cost


@inline
def _own_server(seen: Observation, index: int) -> int:
    return seen.routes[index * TARGETS + LOCAL].server


@inline
def _resolve(plan: Plan, seen: Observation, first: int, index: int) -> None:
    """Apply the mask and the budget as the engine will, and size each leg."""
    task, own, rules = seen.tasks[index], _own_server(seen, index), seen.rules
    budget = task.perturbations_left - plan.crowds[own].perturbations
    for row in range(seen.tasks[first].first, task.first):
        budget -= plan.legs[row].perturbed and _own_server(seen, seen.fragments[row].task) == own
    for row in range(task.first, task.first + task.count):
        fragment, leg, target = seen.fragments[row], plan.legs[row], plan.target[row]
        allowed = fragment.allowed if budget > 0 else fragment.allowed & ~fragment.perturbed
        leg.speed = plan.speed[row] if target == LOCAL else 1.0
        leg.target = target = target if allowed >> target & 1 else LOCAL
        leg.perturbed = fragment.perturbed >> target & 1 == 1
        budget -= leg.perturbed
        route, hit = seen.routes[index * TARGETS + target], fragment.cached >> target & 1 == 1
        leg.sent = target != LOCAL and not (hit and rules.caches_inputs)
        leg.server, leg.station = route.server, route.station if leg.sent else NONE
        leg.airtime_s = 8 * fragment.size_bytes * leg.sent / route.rate_bps
        cycles = fragment.cycles + fragment.seal_cycles * leg.sent
        if hit and not rules.caches_inputs:
            cycles = 0.0
        leg.service_s = cycles / (seen.servers[route.server].cpu_hz * leg.speed)


@inline
def _upload(plan: Plan, seen: Observation, first: int, end: int, index: int) -> None:
    """Work out when each of a task's fragments reaches its server."""
    task, own, margins = seen.tasks[index], _own_server(seen, index), plan.margins
    free_s, unsent_bits = plan.crowds[own].radio_s, task.unsent_bits
    sealed_s = airtime_s = doubt_s = 0.0
    for row in range(seen.tasks[first].first, task.first):
        if _own_server(seen, seen.fragments[row].task) == own:
            free_s += plan.legs[row].upload_s
            airtime_s += plan.legs[row].airtime_s
    for row in range(task.first, task.first + task.count):
        fragment, leg = seen.fragments[row], plan.legs[row]
        route = seen.routes[index * TARGETS + leg.target]
        leg.upload_s, leg.arrival_s, leg.doubt_s = 0.0, route.delay_s, 0.0
        if not leg.sent:
            continue
        bits, rate_bps = 8 * fragment.size_bytes, route.rate_bps
        if leg.station != NONE:
            sharers = 1 + _company(plan, seen, leg, airtime_s)
            if end - first > 1:
                sharers += _group_company(plan, seen, first, end, own, leg, airtime_s)
            leg.sharers = sharers
            rate_bps = _rate_bps(plan, seen, index * TARGETS + leg.target, sharers)
            faded = seen.rules.fading and not seen.servers[leg.station].fixed_rate
            doubt = margins.upload + margins.fading * faded + margins.sharing * (1 - 1 / sharers)
            doubt_s += doubt * (bits + unsent_bits) / rate_bps
        sealed_s += fragment.seal_cycles / seen.servers[own].cpu_hz
        leg.upload_s = bits / rate_bps
        free_s = max(free_s + unsent_bits / rate_bps, sealed_s) + leg.upload_s
        airtime_s, unsent_bits = airtime_s + leg.airtime_s, 0.0
        leg.arrival_s, leg.doubt_s = free_s + route.delay_s, doubt_s
        if _relayed(route):
            queue_s = max(0.0, seen.servers[leg.station].backhaul_queue_s - free_s)
            leg.arrival_s += queue_s + bits / seen.rules.backhaul_bps


@inline
def _relayed(route: Route) -> bool:
    return route.station != NONE and route.station != route.server


@inline
def _overlap(until_s: float, sent_s: float, airtime_s: float) -> float:
    """The share of an upload that a sender is there for, if it lasts `until_s` of airtime."""
    return min(1.0, max(0.0, until_s - sent_s) / max(airtime_s, 1e-12))


@inline
def _company(plan: Plan, seen: Observation, leg: Leg, sent_s: float) -> float:
    """How many background senders share the band with a leg, on average.

    Present senders finish and others come, so their number drifts toward its recent mean: the
    more slowly, the busier the band is (as in a processor-sharing queue).
    """
    station, crowd = seen.servers[leg.station], plan.crowds[leg.station]
    lasting = (1 + station.mean_senders) / (1.5 + station.mean_senders)
    company = lasting * station.senders + (1 - lasting) * station.mean_senders
    if crowd.senders > 0:
        company += crowd.senders * _overlap(crowd.airtime_s / crowd.senders, sent_s, leg.airtime_s)
    return company


@inline
def _group_company(
    plan: Plan, seen: Observation, first: int, end: int, own: int, leg: Leg, sent_s: float
) -> float:
    """The same for the group's other vehicles. Sharers of a band gain airtime at the same pace."""
    company = 0.0
    for index in range(first, end):
        task, from_s, until_s = seen.tasks[index], math.inf, 0.0
        airtime_s = 0.0
        for row in range(task.first, task.first + task.count * (_own_server(seen, index) != own)):
            if plan.legs[row].station == leg.station:
                from_s = min(from_s, airtime_s)
                until_s += plan.legs[row].airtime_s
            airtime_s += plan.legs[row].airtime_s
        if until_s > 0:
            company += _overlap(from_s + until_s, sent_s, leg.airtime_s)
            company -= _overlap(from_s, sent_s, leg.airtime_s)
    return company


@inline
def _rate_bps(plan: Plan, seen: Observation, route_row: int, sharers: float) -> float:
    share, route = plan.shares[route_row], seen.routes[route_row]
    if share.sharers != sharers:
        band = seen.servers[route.station]
        share.sharers = sharers
        share.rate_bps = shared_rate_bps(
            band.band_width, band.fixed_rate, sharers, route.signal_hz, seen.rules.fading
        )
    return share.rate_bps


@inline
def _compute(plan: Plan, seen: Observation, first_row: int, end_row: int) -> None:
    """In order of arrival, each leg takes the core that is free first: one that an earlier leg
    leaves, or one that only the background has used."""
    order = plan.order
    for row in range(first_row, end_row):
        place = row
        while (
            place > first_row and plan.legs[order[place - 1]].arrival_s > plan.legs[row].arrival_s
        ):
            order[place] = order[place - 1]
            place -= 1
        order[place] = row
    for place in range(first_row, end_row):
        leg = plan.legs[order[place]]
        leg.frees_core, leg.wait_s, leg.computed_s = leg.service_s > 0, 0.0, leg.arrival_s
        if not leg.frees_core:
            continue
        cores_used, before, free_s = 0, NONE, math.inf
        for earlier in range(first_row, place):
            other = plan.legs[order[earlier]]
            if other.server == leg.server and other.frees_core:
                cores_used += 1
                if other.computed_s < free_s:
                    before, free_s = order[earlier], other.computed_s
        background_s = _background_s(plan, seen, leg, cores_used)
        if background_s <= free_s:
            free_s = background_s
        else:
            plan.legs[before].frees_core = False
        leg.wait_s = max(0.0, free_s - leg.arrival_s)
        leg.computed_s = leg.arrival_s + leg.wait_s + leg.service_s
        if leg.target != LOCAL and background_s < math.inf:
            saturation = plan.margins.saturation * min(seen.servers[leg.server].cpu_load, 1.0) ** 8
            leg.doubt_s += (plan.margins.waiting + saturation) * background_s


@inline
def _background_s(plan: Plan, seen: Observation, leg: Leg, cores_used: int) -> float:
    """When the background leaves the server one more core, taking its jobs to be of equal size."""
    server, crowd = seen.servers[leg.server], plan.crowds[leg.server]
    if cores_used == server.cores:
        return math.inf
    if leg.target == LOCAL:
        return server.backlog_s + crowd.service_s
    jobs = server.busy_cores + server.incoming + crowd.fragments
    if jobs + cores_used < server.cores or jobs == 0:
        return 0.0
    coming_s = server.incoming_s + crowd.service_s
    job_s = (server.backlog_s + coming_s) / jobs
    coming_s = max(coming_s, min(server.cpu_load, 1.0) * server.cores * leg.arrival_s)
    even_s = (server.backlog_s + coming_s) / server.cores
    return max(server.queue_s, even_s + job_s * ((cores_used + 0.5) / server.cores - 0.5))


@inline
def _score(plan: Plan, seen: Observation, index: int, concentration_share: float) -> float:
    task, own, rules = seen.tasks[index], _own_server(seen, index), seen.rules
    vehicle, result, left_s = (
        seen.servers[own],
        plan.forecasts[index],
        task.deadline_s - task.waited_s,
    )
    end_s = ends_s = energy_j = size_bytes = perturbed_bytes = 0.0
    lateness, doubt_s = -math.inf, 0.0  # of the fragment most at risk; lateness is in its doubts
    for i in range(task.count):
        fragment, leg, holding = (
            seen.fragments[task.first + i],
            plan.legs[task.first + i],
            plan.holdings[i],
        )
        route, done_s = seen.routes[index * TARGETS + leg.target], leg.computed_s
        if leg.target == LOCAL:
            energy_j += vehicle.power_w * leg.speed * leg.speed * leg.speed * leg.service_s
        elif fragment.result_bytes > 0:
            if route.station != NONE:
                done_s = max(done_s, seen.servers[route.station].downlink_queue_s)
            done_s += 8 * fragment.result_bytes / route.result_bps + route.result_delay_s
        if leg.sent:
            energy_j += task.tx_power_w * leg.upload_s
            energy_j += vehicle.power_w * fragment.seal_cycles / vehicle.cpu_hz
        end_s, ends_s = max(end_s, done_s), ends_s + done_s
        over_s = done_s - left_s - TIME_TOLERANCE_S
        if over_s > lateness * (leg.doubt_s + 1e-15):
            doubt_s = leg.doubt_s + 1e-15
            lateness = over_s / doubt_s
        size_bytes += fragment.size_bytes
        perturbed_bytes += fragment.size_bytes * leg.perturbed
        holding.weight = fragment.level * fragment.size_bytes
        holding.legible = holding.weight * (rules.perturbed_weight if leg.perturbed else 1.0)
        is_reader = leg.target != LOCAL and seen.servers[leg.server].is_reader
        holding.server = leg.server if is_reader and fragment.level > 0 else NOBODY
        in_clear = fragment.level > 0 and not fragment.sealed and _relayed(route)
        holding.relay = leg.station if in_clear else NOBODY

    result.latency_s, result.energy_j = task.waited_s + end_s, energy_j
    result.slack = (end_s - ends_s / task.count) / task.deadline_s
    result.exposure = exposure(plan.holdings, task.count, rules.coalition)
    result.accuracy_loss = rules.accuracy_loss * perturbed_bytes / max(size_bytes, 1.0)
    flatness = 1 / math.sqrt(1 + lateness * lateness)  # the error is Student's t with 2 degrees
    result.miss_probability = risk = 0.5 + 0.5 * lateness * flatness
    latency, energy = result.latency_s / task.deadline_s, energy_j / task.local_energy_j
    privacy = concentration_share if rules.scores_entropy else result.exposure
    in_time = task_cost(rules, min(latency, 1.0), energy, privacy, result.accuracy_loss, False)
    if rules.drop_late:
        late = dropped_cost(rules, 1.0, energy, result.accuracy_loss)
    else:
        late = task_cost(rules, max(latency, 1.0), energy, privacy, result.accuracy_loss, True)
    result.cost = in_time + risk * (late - in_time)
    result.risk_cost_per_s = (late - in_time) * 0.5 * flatness**3 / doubt_s
    return result.cost
