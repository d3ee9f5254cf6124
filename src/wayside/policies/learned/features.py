"""What the network is told of a fragment (`Context`) and of one way to run it (`Option`).

Fragments are placed one after another, and the features include what the earlier ones took.
Each is a ratio, mostly to the task's deadline, and none says which server or how many there are:
that is what lets one network serve any city. Changing a feature means training again.
"""

from typing import NamedTuple

from wayside.jit import helper, inline
from wayside.policies.learned.placing import Placing
from wayside.sim.observation import Observation
from wayside.sim.targets import CLOUD, LOCAL, NEIGHBOUR, NONE, RSU, TARGETS, UAV

_LONGEST = 2.0  # times beyond this many deadlines all look alike


class Context(NamedTuple):
    """`later` is of the task's fragments that are still to be placed after this one."""

    latency_weight: float
    energy_weight: float
    privacy_weight: float
    accuracy_weight: float
    miss_weight: float
    scores_entropy: float
    coalition: float
    time_left: float
    tightness: float
    end_so_far: float
    exposure_so_far: float
    private_share: float
    local_time: float
    edge_time: float
    airtime: float
    local_queue: float
    local_load: float
    is_last: float
    later_count: float
    later_private_share: float
    later_local_time: float
    later_confined_time: float
    later_upload: float
    radio_busy: float
    company: float
    edge_occupancy: float
    edge_servers: float
    cloud_delay: float
    budget_spent: float


class Option(NamedTuple):
    is_local: float
    is_cloud: float
    is_vehicle: float
    order: float
    slowness: float
    end: float
    lengthening: float
    risk: float
    upload: float
    wait: float
    service: float
    energy: float
    exposure: float
    held: float
    perturbed: float
    occupancy: float
    cpu_load: float
    cpu_burden: float
    band_burden: float
    own_cost: float


@inline
def _capped(value: float) -> float:
    return min(value, _LONGEST)


@inline
def _squashed(value: float) -> float:
    return value / (1 + value)


@helper
def context_of(placing: Placing, seen: Observation, row: int) -> Context:
    fragment, rules, now = seen.fragments[row], seen.rules, placing.now
    task, routes = seen.tasks[fragment.task], fragment.task * TARGETS
    own, per_deadline = seen.routes[routes + LOCAL].server, 1 / task.deadline_s
    vehicle, serving, cloud = (
        seen.servers[own],
        seen.routes[routes + RSU],
        seen.routes[routes + CLOUD],
    )
    per_cycle, later = per_deadline / vehicle.cpu_hz, task.first + task.count - 1 - row
    edge_time, occupancy = _LONGEST, 1.0
    if serving.server != NONE:
        edge_time = fragment.cycles / seen.servers[serving.server].cpu_hz * per_deadline
        occupancy = _occupancy(placing, seen, serving.server)
    link = placing.links[RSU]
    return Context(
        rules.latency_weight * now.per_weight,
        rules.energy_weight * now.per_weight,
        rules.privacy_weight * now.per_weight,
        rules.accuracy_weight * rules.accuracy_loss * now.per_weight,
        _squashed(rules.miss_weight * now.per_weight),
        1.0 * rules.scores_entropy,
        1 - 1 / rules.coalition,
        max(0.0, 1 - task.waited_s * per_deadline),
        _squashed(now.urgency_hz * task.deadline_s),
        _capped(now.end_s * per_deadline),
        now.exposure,
        fragment.level * fragment.size_bytes * now.per_private,
        _capped(fragment.cycles * per_cycle),
        _capped(edge_time),
        _capped(8 * fragment.size_bytes * link.s_per_bit * per_deadline),
        _capped((vehicle.backlog_s + placing.loads[own].work_s) * per_deadline),
        _capped(vehicle.cpu_load),
        1.0 * (later == 0),
        _squashed(later / 2),
        now.later_private * now.per_private,
        _capped(now.later_cycles * per_cycle),
        _capped(now.later_confined_cycles * per_cycle),
        _capped(8 * now.later_bytes * link.s_per_bit * per_deadline),
        _capped((placing.loads[own].radio_s + now.unsent_bits * link.s_per_bit) * per_deadline),
        _squashed(link.company / 2),
        occupancy,
        now.edge_servers / 4,
        _capped(cloud.delay_s * per_deadline) if fragment.allowed >> CLOUD & 1 else _LONGEST,
        1 - task.perturbations_left / max(rules.perturbations, 1),
    )


@inline
def _occupancy(placing: Placing, seen: Observation, row: int) -> float:
    server = seen.servers[row]
    jobs = server.busy_cores + server.incoming + placing.loads[row].jobs
    return jobs / (jobs + server.cores)


@helper
def option_of(placing: Placing, seen: Observation, row: int, move: int) -> Option:
    """The features of a move, which `placing.try_move` has just tried."""
    fragment, rules, now, trial = seen.fragments[row], seen.rules, placing.now, placing.trials[move]
    task, server = seen.tasks[fragment.task], seen.servers[trial.server]
    per_deadline, link = 1 / task.deadline_s, placing.links[trial.target]
    lengthening = _capped(max(0.0, trial.end_s - now.end_s) * per_deadline)
    lateness = (trial.end_s + task.waited_s) * per_deadline - 1 - 1e-6
    doubt = 0.4 * (trial.end_s - trial.service_s) * per_deadline * (trial.target != LOCAL)
    risk = 0.5 + 0.5 * lateness / (abs(lateness) + doubt + 1e-9)
    energy = _capped(trial.energy_j / task.local_energy_j)
    exposure = max(0.0, trial.held - now.exposure)
    perturbed = trial.perturbed * fragment.size_bytes * now.per_byte
    load = min(server.cpu_load, 0.9)
    held_s = trial.wait_s + trial.service_s / server.cores
    own_cost = (
        rules.latency_weight * lengthening
        + rules.energy_weight * energy
        + rules.privacy_weight * exposure
        + rules.accuracy_weight * rules.accuracy_loss * perturbed
    )
    return Option(
        1.0 * (trial.target == LOCAL),
        1.0 * (trial.target == CLOUD),
        1.0 * (trial.target >= NEIGHBOUR),
        trial.target / 4 * (trial.target <= UAV),
        1 - trial.speed,
        _capped(trial.end_s * per_deadline),
        lengthening,
        risk,
        _capped(trial.upload_s * per_deadline),
        _capped(trial.wait_s * per_deadline),
        _capped(trial.service_s * per_deadline),
        energy,
        exposure,
        trial.held,
        1.0 * trial.perturbed,
        _occupancy(placing, seen, trial.server),
        load,
        _squashed(now.urgency_hz * held_s * load * load / (1 - load)),
        _squashed(now.urgency_hz * trial.upload_s * link.company),
        _capped(2 * own_cost * now.per_weight),
    )
