"""A scenario's traffic: its trace file, or else a synthetic straight road."""

import numpy as np
from numpy.typing import NDArray

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.scenario.mobility_schema import Mobility, Road
from wayside.scenario.traces import Trace, read_trace

LANE_WIDTH_M = 3.5
MAX_ROAD_PASSES = 1_000_000


def load_trace(mobility: Mobility, duration_s: float) -> Trace:
    """The scenario's traffic: the whole trace file, or the road from time 0 to `duration_s`."""
    if mobility.trace is not None:
        return read_trace(mobility.trace, mobility.coordinates, mobility.max_gap_s)
    return road_trace(mobility.road, duration_s)


def road_trace(road: Road, duration_s: float) -> Trace:
    """Traffic in which each of `road.vehicles` places is taken by one pass after another.

    A place keeps its lane and speed, so the traffic is the same at every time, and a longer trace
    begins with the shorter one.
    """
    start_share, speed_share = np.random.default_rng(road.seed).random((road.vehicles, 2)).T
    start_m = start_share * road.length_m
    speed_mps = road.min_speed_mps + speed_share * (road.max_speed_mps - road.min_speed_mps)
    passes = np.maximum(np.ceil((start_m + speed_mps * duration_s) / road.length_m), 1)
    if passes.sum() > MAX_ROAD_PASSES:
        raise InputError(
            f"mobility.road: vehicles would drive it {passes.sum():,.0f} times, past the limit of "
            f"{MAX_ROAD_PASSES:,}. Use a longer road, fewer vehicles or a shorter duration_s."
        )
    place = np.repeat(np.arange(road.vehicles), passes.astype(np.int64))
    lap = np.arange(len(place)) - np.searchsorted(place, place)
    last = lap + 1 == passes[place]
    start_m, speed_mps = start_m[place, None], speed_mps[place, None]

    ends_m = (lap[:, None] + [0, 1]) * road.length_m  # of each pass, along the place's whole way
    time_s = np.clip((ends_m - start_m) / np.maximum(speed_mps, 1e-12), 0, duration_s)
    time_s[last, 1] = duration_s
    along_m = np.clip(start_m + speed_mps * time_s - ends_m[:, :1], 0, road.length_m)
    oncoming = (place % 2 == 1) & road.two_way
    backwards = oncoming ^ ((lap % 2 == 1) & road.fixed_fleet)
    x_m = np.where(backwards[:, None], road.length_m - along_m, along_m)
    y_m = np.repeat(_lane_y_m(road, place, oncoming)[:, None], 2, axis=1)

    if road.fixed_fleet:
        corners = np.stack([lap == 0, np.ones_like(last)], axis=1)
        offsets = np.r_[0, np.cumsum(passes.astype(np.int64) + 1)]
        time_s, x_m, y_m = time_s[corners], x_m[corners], y_m[corners]
    else:
        order = np.argsort(time_s[:, 0], kind="stable")
        offsets = 2 * np.arange(len(order) + 1)
        time_s, x_m, y_m = time_s[order].ravel(), x_m[order].ravel(), y_m[order].ravel()
    stints = np.arange(len(offsets) - 1, dtype=np.int32)
    return Trace(tuple(f"v{stint}" for stint in stints), stints, offsets, time_s, x_m, y_m)


def _lane_y_m(road: Road, place: NDArray[np.int64], oncoming: NDArray[np.bool_]) -> Floats:
    if not road.two_way:
        return (place % road.lanes - (road.lanes - 1) / 2) * LANE_WIDTH_M
    from_middle_m = (place // 2 % road.lanes + 0.5) * LANE_WIDTH_M
    return np.where(oncoming, from_middle_m, -from_middle_m)
