"""From loose samples to stints: sorted, free of repeats, and split at gaps and jumps."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.scenario.traces.samples import MAX_TIME_S, Samples
from wayside.scenario.traces.trace import TICK_S, Trace

FASTEST_MPS = 100.0
_ACCELERATION_MPS2 = 8.0
_LANE_CHANGE_M = 4.0
_GPS_ERROR_M = 30.0
_BLOCK_SAMPLES = 500_000


def sort_samples(samples: Samples) -> None:
    """Order by vehicle, and then by time to the microsecond."""
    far = np.abs(samples.time_s) > MAX_TIME_S
    if far.any():
        raise samples.error(int(far.argmax()), "is too late or early to be a time in seconds")
    samples.time_s.round(6, out=samples.time_s)
    if (samples.time_s[1:] >= samples.time_s[:-1]).all():
        samples.keep(np.argsort(samples.vehicle, kind="stable"))
    else:
        samples.keep(np.lexsort((samples.time_s, samples.vehicle)))


def drop_repeats(samples: Samples) -> None:
    """Keep one of a vehicle's samples for each time, if they agree to within a GPS error."""
    again = np.flatnonzero(
        (samples.vehicle[1:] == samples.vehicle[:-1]) & (samples.time_s[1:] == samples.time_s[:-1])
    )
    if not len(again):
        return
    apart = np.hypot(*(v[again + 1] - v[again] for v in (samples.x, samples.y)))
    if apart.max() > _GPS_ERROR_M:
        raise samples.error(
            again[apart.argmax()],
            "is in two places. Give each vehicle its own id, and times that are fine enough",
        )
    for values in (samples.x, samples.y):  # their mean, so that the order of rows does not matter
        first = again[np.r_[True, np.diff(again) > 1]]
        last = again[np.r_[np.diff(again) > 1, True]] + 1
        groups = np.searchsorted(first, again, "right") - 1
        shifts = np.bincount(groups, values[again + 1] - values[first][groups])
        values[first] += shifts / (last - first + 1)
    keep = np.ones(len(samples.time_s), dtype=bool)
    keep[again + 1] = False
    samples.keep(keep)


def build_trace(samples: Samples, crs: str | None, max_gap_s: float | None) -> Trace:
    """Split sorted samples in metres into stints. Their arrays become the trace's."""
    starts = np.concatenate(
        [rows.start + _stint_starts(samples, rows, max_gap_s) for rows in _vehicle_blocks(samples)]
    )
    _refuse_only_jumps(samples, len(starts))
    lengths = np.diff(starts, append=len(samples.time_s))
    order = np.argsort(samples.time_s[starts], kind="stable")
    offsets = np.r_[0, np.cumsum(lengths[order])]
    stint_vehicle = samples.vehicle[starts[order]]
    rows = np.repeat(starts[order] - offsets[:-1], lengths[order])
    rows += np.arange(len(rows))
    samples.keep(rows)
    origin_s = float(samples.time_s[0])
    samples.time_s -= origin_s
    samples.time_s.round(6, out=samples.time_s)
    return Trace(
        samples.vehicle_ids,
        stint_vehicle,
        offsets,
        samples.time_s,
        samples.x,
        samples.y,
        origin_s,
        crs,
    )


def _vehicle_blocks(samples: Samples) -> Iterator[slice]:
    """Runs of whole vehicles, which keep the working memory small."""
    start, count = 0, len(samples.vehicle)
    while start < count:
        last = samples.vehicle[min(start + _BLOCK_SAMPLES, count) - 1]
        stop = int(np.searchsorted(samples.vehicle, last, "right"))
        yield slice(start, stop)
        start = stop


def _stint_starts(samples: Samples, rows: slice, max_gap_s: float | None) -> NDArray[np.int64]:
    vehicle = samples.vehicle[rows]
    same = vehicle[1:] == vehicle[:-1]
    step_s = np.where(same, np.diff(samples.time_s[rows]), np.nan)
    step_m = np.hypot(np.diff(samples.x[rows]), np.diff(samples.y[rows]))
    if samples.source == "waypoints":
        broken = (step_s < 2 * TICK_S) & (step_m > 1)
    else:
        broken = step_m > _reach_m(samples, rows, step_s, step_m)
    if max_gap_s is not None:
        broken |= step_s > max_gap_s + TICK_S
    elif samples.source != "waypoints" and same.any():
        gap = step_s > _longest_step_s(vehicle[1:], step_s, samples)
        broken |= gap if samples.source == "sumo" else gap & (step_m > 0)
    return np.flatnonzero(np.r_[True, broken | ~same])


def _reach_m(samples: Samples, rows: slice, step_s: Floats, step_m: Floats) -> Floats:
    """How far a vehicle can have driven in each step, from its speed before and after."""
    reported = samples.speed_mps[rows]
    known_mps = np.maximum(reported[1:], reported[:-1])
    pace_mps = np.r_[np.nan, step_m / step_s, np.nan]
    around_mps = np.maximum(pace_mps[2:], pace_mps[:-2])
    speed_mps = np.where(np.isnan(known_mps), around_mps, known_mps)
    fastest_mps = np.fmax(known_mps, FASTEST_MPS)
    mean_mps = np.fmin(speed_mps + _ACCELERATION_MPS2 * step_s / 2, fastest_mps)
    slack_m = _LANE_CHANGE_M if samples.source == "sumo" else _GPS_ERROR_M
    return np.asarray(mean_mps * step_s + slack_m)


def _longest_step_s(vehicle: NDArray[np.int32], step_s: Floats, samples: Samples) -> Floats:
    """The longest step that is no gap, from the vehicle's usual step, or the fleet's."""
    step = pl.col("step").fill_nan(None)
    usual = step.quantile(0.5, "lower")
    own = pl.when(step.count().over("vehicle") >= 3).then(usual.over("vehicle")).otherwise(usual)
    steps = pl.DataFrame({"vehicle": vehicle, "step": step_s})
    usual_s: Floats = steps.select(own).to_series().to_numpy()
    on_the_beat = np.abs(step_s - usual_s) < 0.01 * usual_s
    clockwork = on_the_beat.sum() >= 0.8 * np.isfinite(step_s).sum()
    if samples.source == "sumo" or (clockwork and samples.coordinates == "metres"):
        return 1.5 * usual_s
    return np.asarray(np.clip(10 * usual_s, 30, np.maximum(300, 3 * usual_s)))


def _refuse_only_jumps(samples: Samples, stints: int) -> None:
    """Refuse a trace in which vehicles hardly ever get from one sample to the next."""
    vehicles, count = len(samples.vehicle_ids), len(samples.time_s)
    if count == vehicles:
        raise InputError(
            f"{samples.path}: no vehicle has more than one sample. "
            "If the id column numbers the rows, name the vehicles' column vehicle_id."
        )
    if stints - vehicles > 0.5 * (count - vehicles):
        raise InputError(
            f"{samples.path}: most steps between samples are gaps, or faster than "
            f"{FASTEST_MPS:g} m/s. Check that times are in seconds, positions in metres or "
            "degrees, and that each vehicle has its own id."
        )
