"""Uploads. A vehicle sends one fragment at a time, and those sending to one node share its band.

Rates are constant between a band's events: a sender joins or finishes, a task is dropped, the
fading is drawn anew, or positions are updated.
"""

from wayside.jit import helper, inline
from wayside.sim.endings import abandon, leave_path, stranded
from wayside.sim.geometry import band_to, signal_hz_per_w
from wayside.sim.radio import fade, rate_bps
from wayside.sim.servers import forward
from wayside.sim.targets import NONE
from wayside.sim.world import (
    BAND_DUE,
    SENDER_DUE,
    Fragment,
    Vehicle,
    World,
    fragment_at,
    next_epoch_s,
    node_of,
    schedule,
    step_at,
    task_at,
)


@inline
def enqueue(world: World, index: int, serial: int) -> None:
    vehicle, fragment = world.vehicles[index], fragment_at(world, serial)
    fragment.bits_left = 8 * fragment.size_bytes
    vehicle.unsent_bits += fragment.bits_left
    last, vehicle.last_queued = vehicle.last_queued, serial
    if vehicle.first_queued == NONE:
        vehicle.first_queued = serial
        resume(world, index)
    else:
        fragment_at(world, last).next = serial


@inline
def _dequeue(vehicle: Vehicle, fragment: Fragment) -> None:
    vehicle.first_queued = fragment.next
    rest = vehicle.unsent_bits - 8 * fragment.size_bytes
    vehicle.unsent_bits = 0.0 if fragment.next == NONE else rest


@helper
def resume(world: World, index: int) -> None:
    """Put the vehicle's first live fragment on a band, or arrange to try again when it can go."""
    vehicle, now_s = world.vehicles[index], world.clock.now_s
    while vehicle.first_queued != NONE:
        fragment = fragment_at(world, vehicle.first_queued)
        task = task_at(world, fragment.task)
        band = band_to(world, index, fragment.server)
        if now_s >= task.drop_s or (band == NONE and stranded(world, task)):
            _dequeue(vehicle, fragment)
            leave_path(world, fragment)
            abandon(world, fragment)
        elif band == NONE or fragment.ready_s > now_s:
            retry_s = fragment.ready_s if fragment.ready_s > now_s else next_epoch_s(world)
            schedule(world, min(retry_s, task.drop_s), SENDER_DUE, index)
            return
        else:
            _drain(world, band)
            tx_power_w = world.nodes[node_of(world, index)].tx_power_w
            vehicle.signal_hz = tx_power_w * signal_hz_per_w(world, index, band)
            if world.bands[band].senders == 0:
                world.bands[band].epoch = world.clock.epoch
            vehicle.next_sender = world.bands[band].first_sender
            world.bands[band].first_sender = index
            world.bands[band].senders += 1
            return


@helper
def _drain(world: World, index: int) -> None:
    """Bring a band's uploads up to the present, before its senders or rates change."""
    band, clock = world.bands[index], world.clock
    if band.changed:
        return
    band.changed, band.next_changed, clock.changed_band = True, clock.changed_band, index
    elapsed_s, band.updated_s = clock.now_s - band.updated_s, clock.now_s
    band.busy_s += elapsed_s * (band.senders > 0)
    band.sender_s += elapsed_s * band.senders
    sender = band.first_sender
    while sender != NONE:
        vehicle = world.vehicles[sender]
        fragment = fragment_at(world, vehicle.first_queued)
        fragment.bits_left = max(0.0, (vehicle.sent_s - clock.now_s) * vehicle.rate_bps)
        tx_power_w = world.nodes[node_of(world, sender)].tx_power_w
        task_at(world, fragment.task).energy_j += tx_power_w * elapsed_s
        sender = vehicle.next_sender


@helper
def serve_band(world: World, index: int) -> None:
    """A band's event is due: pass on what is through, and let every sender find its link again."""
    band = world.bands[index]
    _drain(world, index)
    sender, band.first_sender, band.senders = band.first_sender, NONE, 0
    while sender != NONE:
        vehicle = world.vehicles[sender]
        following, serial = vehicle.next_sender, vehicle.first_queued
        fragment = fragment_at(world, serial)
        if fragment.bits_left == 0:
            _dequeue(vehicle, fragment)
            forward(world, serial, index, fragment.size_bytes)
        resume(world, sender)
        sender = following


@helper
def share_bands(world: World) -> None:
    """Set the rates and the next event of each band that has changed."""
    clock, air = world.clock, world.air
    while clock.changed_band != NONE:
        index = clock.changed_band
        band = world.bands[index]
        band.changed, clock.changed_band, band.due_s = False, band.next_changed, -1.0
        if band.senders == 0:
            continue
        due_s = next_epoch_s(world) if band.epoch == clock.epoch else clock.now_s
        block = step_at(clock.now_s, air.coherence_s)
        if air.fading and not band.fixed:
            due_s = min(due_s, (block + 1) * air.coherence_s)
        share, sender = band.width / band.senders, band.first_sender
        while sender != NONE:
            vehicle = world.vehicles[sender]
            fragment = fragment_at(world, vehicle.first_queued)
            vehicle.rate_bps = share
            if not band.fixed:
                signal_hz = vehicle.signal_hz * fade(air, sender, index, block)
                vehicle.rate_bps = rate_bps(share, signal_hz)
            vehicle.rate_bps = max(vehicle.rate_bps, 1e-3)
            vehicle.sent_s = clock.now_s + fragment.bits_left / vehicle.rate_bps
            due_s = min(due_s, vehicle.sent_s, task_at(world, fragment.task).drop_s)
            sender = vehicle.next_sender
        band.due_s = max(due_s, clock.now_s)
        schedule(world, band.due_s, BAND_DUE, index)
