"""The event loop."""

import math

from wayside.jit import helper, inline, kernel
from wayside.sim import caches, heap
from wayside.sim.control import run_control_round
from wayside.sim.dispatch import dispatch
from wayside.sim.servers import arrive, send_result
from wayside.sim.targets import NONE
from wayside.sim.uploads import resume, serve_band, share_bands
from wayside.sim.world import (
    ARRIVED,
    BAND_DUE,
    COMPUTED,
    EVENT_BITS,
    SENDER_DUE,
    World,
    fragment_at,
    step_at,
    task_at,
)

DONE, NEEDS_TASKS, CONTROL_ROUND = range(-1, -4, -1)
"""Why `advance` stopped, where it does not return a slot's count of fragments."""


@kernel
def advance(world: World, fixed_target: int) -> int:
    """Carry out the pending decision, and run until a slot needs one or Python has work to do.

    With a `fixed_target`, every fragment is sent there and no slot needs a decision.
    """
    clock, setup = world.clock, world.setup
    while True:
        if clock.slot_first < clock.slot_end:
            dispatch(world, fixed_target)

        fed_end, slot_s = clock.first_task + len(world.tasks), math.inf
        if clock.slot_end < fed_end:
            slot_s = task_at(world, clock.slot_end).decided_s
        if clock.fed_until_s < math.inf and slot_s + world.rules.slot_s >= clock.fed_until_s:
            return NEEDS_TASKS

        while True:
            event_s = world.events[0].key if clock.events else math.inf
            time_s = min(slot_s, event_s)
            if slot_s == math.inf and clock.open_tasks == 0:
                time_s, event_s = max(setup.duration_s, clock.now_s), math.inf
            epoch = step_at(time_s, setup.update_s)
            if epoch >= clock.control_epoch:
                clock.epoch = clock.control_epoch
                clock.now_s = min(time_s, clock.epoch * setup.update_s)
                clock.control_epoch += setup.updates_per_control
                run_control_round(world)
                return CONTROL_ROUND
            clock.now_s, clock.epoch = time_s, epoch
            if event_s > time_s:
                break
            _handle_event(world)

        if slot_s == math.inf:
            return DONE
        while clock.slot_end < fed_end and task_at(world, clock.slot_end).decided_s == slot_s:
            clock.slot_end += 1
        if fixed_target == NONE:
            return _slot_fragments(world)


@inline
def _slot_fragments(world: World) -> int:
    last = task_at(world, world.clock.slot_end - 1)
    return last.first + last.count - task_at(world, world.clock.slot_first).first


@helper
def _handle_event(world: World) -> None:
    event = world.events[0].subject
    heap.pop(world.events, 0, world.clock.events)
    world.clock.events -= 1
    kind, subject = event & (2**EVENT_BITS - 1), event >> EVENT_BITS
    if kind == BAND_DUE:
        if world.bands[subject].due_s == world.clock.now_s:  # else it was superseded
            serve_band(world, subject)
    elif kind == SENDER_DUE:
        resume(world, subject)
    elif kind == ARRIVED:
        arrive(world, subject)
    else:
        if kind == COMPUTED and not world.rules.caches_inputs:
            caches.store(world, fragment_at(world, subject))
        send_result(world, subject)
    share_bands(world)
