"""The end of a fragment, and the scoring of a task when its last fragment ends."""

from wayside.jit import helper, inline
from wayside.privacy.measures import NOBODY, exposure
from wayside.sim.rules import TIME_TOLERANCE_S, dropped_cost, task_cost
from wayside.sim.targets import LOCAL
from wayside.sim.world import Fragment, Task, World, fragment_at, task_at


@inline
def leave_path(world: World, fragment: Fragment) -> None:
    """The fragment is no longer on its way to its server."""
    server = world.nodes[fragment.server]
    server.incoming -= 1
    server.incoming_cycles = server.incoming_cycles - fragment.cycles if server.incoming else 0.0


@inline
def stranded(world: World, task: Task) -> bool:
    """Whether a task with no link would wait for ever: its vehicle has left the trace."""
    gone_s = world.vehicles[task.vehicle].leave_s + world.setup.update_s
    return not world.rules.drop_late and world.clock.now_s > gone_s


@helper
def finish(world: World, fragment: Fragment, end_s: float) -> None:
    """End the fragment at `end_s`, which may lie ahead. At its task's drop time, it is lost."""
    task = task_at(world, fragment.task)
    fragment.end_s = min(end_s, task.drop_s)
    task.end_s = max(task.end_s, fragment.end_s)
    task.dropped |= end_s >= task.drop_s
    task.unfinished -= 1
    if task.unfinished == 0:
        _score(world, task)
        outcome = world.outcomes[world.clock.outcomes]
        outcome.task, outcome.vehicle, outcome.cost = fragment.task, task.vehicle, task.cost
        world.clock.outcomes += 1
        world.clock.open_tasks -= 1


@inline
def abandon(world: World, fragment: Fragment) -> None:
    """Give up on a fragment: at its task's drop time, or now if it is stranded."""
    task_at(world, fragment.task).dropped = True
    finish(world, fragment, world.clock.now_s)


@inline
def _score(world: World, task: Task) -> None:
    rules = world.rules
    size_bytes = perturbed_bytes = 0.0
    for i in range(task.count):
        fragment, holding = fragment_at(world, task.first + i), world.holdings[i]
        size_bytes += fragment.size_bytes
        perturbed_bytes += fragment.size_bytes * fragment.perturbed
        holding.weight = fragment.true_level * fragment.size_bytes
        holding.legible = holding.weight * (rules.perturbed_weight if fragment.perturbed else 1.0)
        is_reader = fragment.target != LOCAL and fragment.server != world.setup.cloud
        holding.server = fragment.server if fragment.arrived and is_reader else NOBODY
        holding.relay = NOBODY if fragment.sealed else fragment.relay
    task.exposure = exposure(world.holdings, task.count, rules.coalition)
    task.accuracy_loss = rules.accuracy_loss * perturbed_bytes / max(size_bytes, 1.0)
    task.ended, task.latency_s = True, task.end_s - task.release_s
    task.missed = task.dropped or task.latency_s > task.deadline_s + TIME_TOLERANCE_S
    energy = task.energy_j / task.local_energy_j
    if task.dropped:
        if rules.drop_late or task.latency_s < task.deadline_s:
            task.latency_s = task.deadline_s
        latency = task.latency_s / task.deadline_s
        task.cost = dropped_cost(rules, latency, energy, task.accuracy_loss)
    else:
        latency = task.latency_s / task.deadline_s
        privacy = task.concentration if rules.scores_entropy else task.exposure
        task.cost = task_cost(rules, latency, energy, privacy, task.accuracy_loss, task.missed)
