"""Exact transmit powers for vehicles that share one RSU's band equally and one power budget.

A sender of `bits` over a band of `B / G` has the load x = ln 2 · bits · G / B. To finish in the
time t it needs the power (exp(x / t) − 1) / g, where g is its signal-to-noise ratio per watt.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wayside.arrays import Floats
from wayside.jit import Record, Table, helper, kernel


class Sender(Record):
    load_s: float
    ready_s: float
    """When it starts to send."""
    gain_per_w: float
    cap_w: float
    power_w: float


class Allocation(NamedTuple):
    finish_s: float
    power_w: Floats


def allocate_power(
    bits: ArrayLike,
    gain_per_w: ArrayLike,
    bandwidth_hz: float,
    total_w: float,
    cap_w: ArrayLike = math.inf,
    ready_s: ArrayLike = 0.0,
) -> Allocation:
    """The powers with which the last sender finishes soonest, and when that is."""
    size = np.size(bits)
    load_s = math.log(2) * np.asarray(bits) * size / bandwidth_hz
    senders = Sender.table(size, load_s=load_s, ready_s=ready_s, gain_per_w=gain_per_w, cap_w=cap_w)
    return Allocation(set_powers(senders, float(total_w)), senders["power_w"].copy())


@helper
def finish_time(senders: Table[Sender], total_w: float) -> float:
    """The earliest time by which all can finish, within the budget and each one's cap.

    The logarithm of the power needed is convex and falls with time, so Newton's method climbs to
    the root from any lower bound without passing it.
    """
    time_s, first_ready_s = 0.0, math.inf
    for k in range(len(senders)):
        sender = senders[k]
        best_rate = math.log1p(sender.gain_per_w * min(sender.cap_w, total_w))
        time_s = max(time_s, sender.ready_s + sender.load_s / best_rate)
        first_ready_s = min(first_ready_s, sender.ready_s)
    time_s = max(time_s, first_ready_s + second_order_time(senders, total_w))
    for _ in range(100):
        need_w, fall_w_per_s = _power_needed(senders, time_s)
        if need_w <= total_w:
            break
        step_s = math.log(need_w / total_w) * need_w / fall_w_per_s
        time_s += step_s
        if step_s < 1e-10 * time_s:
            break
    return time_s


@helper
def second_order_time(senders: Table[Sender], total_w: float) -> float:
    """The closed form that keeps two terms of each exponential. It is always too short."""
    a = b = 0.0
    for k in range(len(senders)):
        sender = senders[k]
        b += sender.load_s / sender.gain_per_w / total_w
        a += sender.load_s**2 / (2 * sender.gain_per_w) / total_w
    return (math.sqrt(b * b + 4 * a) + b) / 2


@helper
def _power_needed(senders: Table[Sender], time_s: float) -> tuple[float, float]:
    """The total power with which all finish at `time_s`, and how fast it falls with time."""
    need_w = fall_w_per_s = 0.0
    for k in range(len(senders)):
        sender = senders[k]
        window_s = time_s - sender.ready_s
        if sender.load_s > 0 and window_s > 0:
            rate = sender.load_s / window_s
            snr = math.expm1(rate)
            need_w += snr / sender.gain_per_w
            fall_w_per_s += (snr + 1) * rate / (window_s * sender.gain_per_w)
    return need_w, fall_w_per_s


@kernel
def set_powers(senders: Table[Sender], total_w: float) -> float:
    """Set powers that reach `finish_time`, and return that time.

    Where a cap sets that time, the rest of the budget lets the others finish early, which leaves
    them a margin against fading and motion.
    """
    finish_s = finish_time(senders, total_w)
    too_soon_s, soon_enough_s = 0.0, finish_s
    for _ in range(45):
        time_s = (too_soon_s + soon_enough_s) / 2
        if _aim_at(senders, time_s) > total_w:
            too_soon_s = time_s
        else:
            soon_enough_s = time_s
    _aim_at(senders, soon_enough_s)
    return finish_s


@helper
def _aim_at(senders: Table[Sender], time_s: float) -> float:
    """Give each the power to finish at `time_s`, or else its cap. Returns the sum."""
    sum_w = 0.0
    for k in range(len(senders)):
        sender = senders[k]
        window_s = time_s - sender.ready_s
        snr = math.expm1(sender.load_s / window_s) if window_s > 0 else math.inf
        need_w = snr / sender.gain_per_w if sender.load_s > 0 else 0.0
        sender.power_w = min(need_w, sender.cap_w)
        sum_w += sender.power_w
    return sum_w
