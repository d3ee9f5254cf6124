"""Carrying out a slot's decision, within the protection table and the privacy budget."""

from wayside.jit import helper, inline
from wayside.privacy.measures import add_to_spread, concentration
from wayside.sim import caches
from wayside.sim.geometry import band_to, located, server_for
from wayside.sim.rules import permitted_targets, seal_cycles
from wayside.sim.servers import arrive, forward
from wayside.sim.targets import LOCAL, NONE
from wayside.sim.uploads import enqueue, share_bands
from wayside.sim.world import Fragment, Task, World, fragment_at, node_of, task_at


@helper
def dispatch(world: World, fixed_target: int) -> None:
    """Start the slot's tasks: all at `fixed_target`, or as chosen if that is `NONE`."""
    clock, row = world.clock, 0
    for serial in range(clock.slot_first, clock.slot_end):
        task = task_at(world, serial)
        vehicle = located(world, task.vehicle)
        task.x_m, task.y_m, task.unfinished = vehicle.x_m, vehicle.y_m, task.count
        for i in range(task.first, task.first + task.count):
            if fixed_target == NONE:
                target, speed = world.chosen_target[row], world.chosen_speed[row]
                admit = world.chosen_admit[row] != 0
            else:
                target, speed, admit = fixed_target, 1.0, True
            _place(world, task, fragment_at(world, i), target, speed, admit)
            row += 1
    share = _concentration(world) if world.rules.scores_entropy else 0.0
    clock.open_tasks += clock.slot_end - clock.slot_first
    for serial in range(clock.slot_first, clock.slot_end):
        task = task_at(world, serial)
        task.concentration = share
        for i in range(task.first, task.first + task.count):
            _start(world, task, i)
    clock.slot_first = clock.slot_end
    share_bands(world)


@inline
def _place(
    world: World, task: Task, fragment: Fragment, target: int, speed: float, admit: bool
) -> None:
    """Settle where a fragment runs. A choice that is forbidden or out of reach runs locally."""
    protection, owner = world.protection[fragment.level], world.vehicles[task.vehicle].owner
    server = server_for(world, task.vehicle, target)
    permitted = permitted_targets(protection, world.perturbations_left[owner])
    if server == NONE or not permitted >> target & 1:
        fragment.forbidden = True
        target, server, speed = LOCAL, node_of(world, task.vehicle), 1.0
    if protection.perturbed_targets >> target & 1:
        fragment.perturbed = True
        world.perturbations_left[owner] -= 1
    fragment.target, fragment.server, fragment.admit = target, server, admit
    fragment.speed = speed if target == LOCAL else 1.0
    fragment.sealed = protection.sealed and target != LOCAL
    world.nodes[server].incoming += 1
    world.nodes[server].incoming_cycles += fragment.cycles


@inline
def _concentration(world: World) -> float:
    """The slot's entropy cost. The spread is filled, read and emptied again."""
    rules, last = world.rules, task_at(world, world.clock.slot_end - 1)
    share = 0.0
    for sign in (1.0, -1.0):
        for serial in range(task_at(world, world.clock.slot_first).first, last.first + last.count):
            fragment = fragment_at(world, serial)
            if fragment.server < rules.rsus:
                size = sign * fragment.size_bytes
                add_to_spread(
                    world.spread, rules.levels, fragment.true_level, fragment.server, size
                )
        share += concentration(world.spread, rules.levels, rules.rsus) * (sign > 0)
    return share


@inline
def _start(world: World, task: Task, serial: int) -> None:
    fragment, now_s = fragment_at(world, serial), world.clock.now_s
    if fragment.target == LOCAL:
        arrive(world, serial)
    elif world.rules.caches_inputs and caches.request(world, fragment):
        fragment.cache_hit = True
        forward(world, serial, band_to(world, task.vehicle, fragment.server), 0.0)
    else:
        if fragment.sealed:
            vehicle, own = world.vehicles[task.vehicle], world.nodes[node_of(world, task.vehicle)]
            seal_s = seal_cycles(world.rules, fragment.size_bytes) / own.cpu_hz
            vehicle.sealer_free_s = fragment.ready_s = max(now_s, vehicle.sealer_free_s) + seal_s
            task.energy_j += own.power_w * seal_s
        enqueue(world, task.vehicle, serial)
