"""The most that a link could carry, from the channel that the run will really draw."""

import math

from wayside.jit import helper, inline
from wayside.policies.bound.window import BACKHAUL, BAND, LINK_PIECES, Link, Window, resource
from wayside.sim.geometry import band_to, signal_hz_per_w
from wayside.sim.radio import fade, mean_rate_bps, rate_bps
from wayside.sim.rules import TIME_TOLERANCE_S
from wayside.sim.world import Task, World, node_of, step_at

_LOOK_AHEAD_S = 0.1
_MOST_STEPS = 128
_LEAST_BPS = 1e-3


@inline
def latest_end_s(task: Task) -> float:
    """A task that ends after this has missed its deadline, however times are rounded."""
    return task.release_s + task.deadline_s + 2 * TIME_TOLERANCE_S


@helper
def trace_link(world: World, window: Window, task: Task, server: int, bits: float) -> int:
    """Follow the band to `server` until `bits` could be through, and give the new link's row.

    The first few fading blocks each get a piece, and the rest share one at the peak rate.
    """
    clock, air, extent, nodes = world.clock, world.air, window.extent, len(world.nodes)
    link, now_s, epoch = window.links[extent.links], clock.now_s, clock.epoch
    index = band_to(world, task.vehicle, server)
    band, tx_power_w = world.bands[index], world.nodes[node_of(world, task.vehicle)].tx_power_w
    due_s = latest_end_s(task)
    look_s = due_s if band.fixed else min(due_s, now_s + _LOOK_AHEAD_S)
    # A control round may move a UAV, or hand the vehicle to another RSU.
    movable = index < world.setup.cloud and (world.setup.balanced or index >= world.rules.rsus)
    fading = air.fading and not band.fixed

    link.first_piece, last_piece = extent.pieces, extent.pieces + LINK_PIECES - 1
    time_s, per_watt, best_per_watt, peak_hz = now_s, -1.0, 0.0, 0.0
    for _ in range(_MOST_STEPS):
        if per_watt < 0:
            per_watt = signal_hz_per_w(world, task.vehicle, index)
            best_per_watt = max(best_per_watt, per_watt)
        until_s, signal_hz = (clock.epoch + 1) * world.setup.update_s, tx_power_w * per_watt
        if fading:
            block = step_at(time_s, air.coherence_s)
            until_s = min(until_s, (block + 1) * air.coherence_s)
            signal_hz *= fade(air, task.vehicle, index, block)
        peak_hz = max(peak_hz, signal_hz)
        if bits > 0:
            rate = _whole_band_bps(band.width, band.fixed, signal_hz)
            bits -= rate * (until_s - time_s)
            if extent.pieces < last_piece:
                _add_piece(window, until_s - now_s, rate)
        time_s = until_s
        if step_at(time_s, world.setup.update_s) > clock.epoch:
            clock.epoch, per_watt = clock.epoch + 1, -1.0
            enough = time_s > look_s if bits <= 0 else time_s > due_s and world.rules.drop_late
            moved = movable and clock.epoch >= clock.control_epoch
            if enough or moved or band_to(world, task.vehicle, server) != index:
                break
    clock.epoch = epoch

    link.known_s, link.peak_bps = time_s - now_s, _whole_band_bps(band.width, band.fixed, peak_hz)
    _add_piece(window, link.known_s, link.peak_bps)
    link.end_piece, link.result_bps, link.airtime_per_bit = extent.pieces, band.width, 0.0
    link.band = link.backhaul = 0
    if index < nodes:
        link.band, link.backhaul = resource(nodes, BAND, index), resource(nodes, BACKHAUL, index)
        link.airtime_per_bit = 1 / band.width
    if not band.fixed:
        back_hz = world.nodes[index].tx_power_w * best_per_watt
        link.result_bps = max(mean_rate_bps(band.width, back_hz, air.fading), _LEAST_BPS)
        link.airtime_per_bit = _least_airtime_per_bit(world, task, link, band.width, peak_hz)
    extent.links += 1
    return extent.links - 1


@inline
def _whole_band_bps(width: float, fixed: bool, signal_hz: float) -> float:
    return max(width if fixed else rate_bps(width, signal_hz), _LEAST_BPS)


@inline
def _add_piece(window: Window, until_s: float, rate: float) -> None:
    piece = window.pieces[window.extent.pieces]
    piece.until_s, piece.rate_bps = until_s, rate
    window.extent.pieces += 1


@inline
def _least_airtime_per_bit(
    world: World, task: Task, link: Link, band_hz: float, peak_hz: float
) -> float:
    """A narrow share of a band carries more bits for each hertz. The share is at least one in
    all the vehicles, and wide enough for the task's smallest fragment to be through in time."""
    first, bits = task.first - world.clock.first_fragment, math.inf
    for row in range(first, first + task.count):
        bits = min(bits, 8 * world.fragments[row].size_bytes)
    share, per_bit = 1 / len(world.vehicles), 0.0
    for _ in range(2):
        per_bit = share / _whole_band_bps(share * band_hz, False, peak_hz)
        share = max(share, bits * per_bit / link.known_s)
    return per_bit


@inline
def sent_s(window: Window, link: Link, start_s: float, bits: float) -> float:
    """The soonest that `bits` are through, if sending starts no sooner than `start_s`."""
    for row in range(link.first_piece, link.end_piece):
        piece = window.pieces[row]
        if start_s < piece.until_s:
            room_bits = (piece.until_s - start_s) * piece.rate_bps
            if bits <= room_bits:
                return start_s + bits / piece.rate_bps
            start_s, bits = piece.until_s, bits - room_bits
    return start_s


@inline
def delayed_s(link: Link, time_s: float, delay_s: float) -> float:
    """The soonest end of a delay that is certain only for as long as the link is known."""
    return min(time_s + delay_s, max(time_s, link.known_s))
