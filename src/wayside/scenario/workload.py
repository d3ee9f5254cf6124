"""A run's tasks, in batches, so that a long run never holds them all."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.errors import InputError
from wayside.scenario.levels import LevelSource
from wayside.scenario.stage import Stage
from wayside.scenario.task_table import TaskTable
from wayside.scenario.workload_schema import TaskType, Workload

_BATCH_TASKS = 8192
_RUSH = 32  # the most times its usual size that a batch grows, in the run's busiest moment


@dataclass(frozen=True)
class Batch:
    """Tasks in order of release, on the run's clock. No later batch has one before `until_s`."""

    until_s: float
    release_s: Floats
    stint: Ints
    kind: Ints
    deadline_s: Floats  # NaN for the vehicle's all-local time
    count: Ints
    # The rest are by fragment.
    size_bytes: Floats
    cycles: Floats
    result_bytes: Floats
    level: Ints
    true_level: Ints
    content: Ints


def batches(stage: Stage, seed: int) -> Iterator[Batch]:
    if stage.task_table is not None:
        return _from_table(stage, stage.task_table)
    return _generated(stage, seed)


def expected_tasks(stage: Stage) -> float:
    if stage.task_table is not None:
        return len(table_tasks(stage, stage.task_table))
    return stage.mean_vehicles * stage.scenario.workload.rate_hz * stage.duration_s


def content_count(stage: Stage) -> int:
    if stage.task_table is not None:
        return int(stage.task_table.content.max()) + 1
    return sum(kind.contents for kind in stage.scenario.workload.types)


def kind_names(stage: Stage) -> list[str]:
    if stage.task_table is not None:
        return ["from the table"]
    return [kind.name for kind in stage.scenario.workload.types]


def table_tasks(stage: Stage, table: TaskTable) -> range:
    """The table's tasks that fall in the run."""
    start_s = stage.scenario.start_s
    first = np.searchsorted(table.release_s, start_s, side="left")
    end = np.searchsorted(table.release_s, start_s + stage.duration_s, side="right")
    if first == end:
        raise InputError(
            f"{stage.scenario.workload.tasks}: no task falls in the run, from {start_s:g} to "
            f"{start_s + stage.duration_s:g} s into the trace. Change start_s or duration_s."
        )
    return range(table.task[first], table.task[end - 1] + 1)


def _from_table(stage: Stage, table: TaskTable) -> Iterator[Batch]:
    tasks = table_tasks(stage, table)
    for first in tasks[::_BATCH_TASKS]:
        edges = table.task.searchsorted(np.arange(first, min(first + _BATCH_TASKS, tasks.stop) + 1))
        heads, rows = edges[:-1], slice(edges[0], edges[-1])
        release_s = table.release_s[heads] - stage.scenario.start_s
        yield Batch(
            until_s=release_s[-1],
            release_s=release_s,
            stint=table.stint[heads],
            kind=np.zeros(len(heads), int),
            deadline_s=table.deadline_s[heads],
            count=np.diff(edges),
            size_bytes=table.size_bytes[rows],
            cycles=table.cycles[rows],
            result_bytes=table.result_bytes[rows],
            level=table.level[rows],
            true_level=table.true_level[rows],
            content=table.content[rows],
        )


def _generated(stage: Stage, seed: int) -> Iterator[Batch]:
    workload = stage.scenario.workload
    rng = np.random.default_rng([seed, 1])
    levels = LevelSource(stage.scenario, rng)
    catalogues = [_draw_sizes(kind, kind.contents, rng) for kind in workload.types]
    popularity = [_zipf_cdf(kind.contents, workload.zipf_exponent) for kind in workload.types]
    first_content = np.cumsum([0] + [kind.contents for kind in workload.types])
    share_cdf = _cdf([kind.share for kind in workload.types])
    fewest, most = np.array([kind.fragments for kind in workload.types]).T
    deadlines_s = np.array(
        [math.nan if kind.deadline_s == "local" else kind.deadline_s for kind in workload.types]
    )
    result_bytes = np.round([1e3 * kind.result_kb for kind in workload.types])

    for from_s, until_s in _windows(stage):
        release_s, stint = _arrivals(stage, workload, from_s, until_s, rng)
        task_kind = share_cdf.searchsorted(rng.random(len(stint)), side="right")
        count = rng.integers(fewest[task_kind], most[task_kind], endpoint=True)
        fragment_kind = task_kind.repeat(count)
        size_bytes, cycles = np.empty((2, len(fragment_kind)))
        true_level, content = np.full((2, len(fragment_kind)), -1)
        for index, kind in enumerate(workload.types):
            rows = np.flatnonzero(fragment_kind == index)
            true_level[rows] = _cdf(kind.levels).searchsorted(rng.random(len(rows)), side="right")
            if kind.contents:
                item = popularity[index].searchsorted(rng.random(len(rows)), side="right")
                content[rows] = first_content[index] + item
                size_bytes[rows], cycles[rows] = (each[item] for each in catalogues[index])
            else:
                size_bytes[rows], cycles[rows] = _draw_sizes(kind, len(rows), rng)
        yield Batch(
            until_s=until_s,
            release_s=release_s,
            stint=stint,
            kind=task_kind,
            deadline_s=deadlines_s[task_kind],
            count=count,
            size_bytes=size_bytes,
            cycles=cycles,
            result_bytes=result_bytes[fragment_kind],
            level=levels.classified(true_level),
            true_level=true_level,
            content=content,
        )


def _windows(stage: Stage) -> Iterator[tuple[float, float]]:
    """Stretches of about one batch. With bursts, each holds whole periods."""
    workload = stage.scenario.workload
    vehicles = max(stage.mean_vehicles, stage.most_vehicles / _RUSH)
    window_s = _BATCH_TASKS / max(vehicles * workload.rate_hz, 1e-9)
    if workload.arrivals == "bursty":
        periods = min(window_s / workload.burst_s, 8 * _BATCH_TASKS / max(vehicles, 1))
        window_s = workload.burst_s * max(1, int(periods))
    end_s = min(stage.duration_s, float(stage.leave_s.max()))
    for i in range(math.ceil(end_s / window_s)):
        yield i * window_s, min((i + 1) * window_s, end_s)


def _arrivals(
    stage: Stage, workload: Workload, from_s: float, until_s: float, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """The release times in a window, in order, and the stint of each."""
    stint = np.flatnonzero((stage.enter_s < until_s) & (stage.leave_s >= from_s))
    begin_s, end_s = stage.enter_s[stint].clip(min=from_s), stage.leave_s[stint].clip(max=until_s)
    rate_hz = workload.rate_hz
    if workload.arrivals == "periodic":
        first, end = np.ceil(begin_s * rate_hz - 1e-9), np.ceil(end_s * rate_hz - 1e-9)
        row, nth = _expand((end - first).astype(int))
        release_s = (first[row] + nth) / rate_hz
    else:
        if workload.arrivals == "bursty":
            first, end = np.floor(begin_s / workload.burst_s), np.ceil(end_s / workload.burst_s)
            row, nth = _expand((end - first).astype(int))
            busy = rng.random(len(row)) < workload.burst_share
            row, period_s = row[busy], (first[row] + nth)[busy] * workload.burst_s
            stint, rate_hz = stint[row], rate_hz / workload.burst_share
            begin_s = np.maximum(begin_s[row], period_s)
            end_s = np.minimum(end_s[row], period_s + workload.burst_s)
        span_s = (end_s - begin_s).clip(min=0)
        row, _ = _expand(rng.poisson(rate_hz * span_s))
        release_s = begin_s[row] + span_s[row] * rng.random(len(row))
    order = release_s.argsort(kind="stable")
    return release_s[order], stint[row[order]]


def _expand(counts: Ints) -> tuple[Ints, Ints]:
    """Each row repeated `counts` times, and which repeat each is."""
    row = np.arange(len(counts)).repeat(counts)
    return row, np.arange(len(row)) - (counts.cumsum() - counts)[row]


def _draw_sizes(kind: TaskType, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    size_bytes = np.ceil(1e3 * rng.uniform(*kind.size_kb, count))
    if kind.megacycles:
        return size_bytes, 1e6 * rng.uniform(*kind.megacycles, count)
    least, most = kind.cycles_per_byte or (0.0, 0.0)
    return size_bytes, size_bytes * rng.uniform(least, most, count)


def _zipf_cdf(items: int, exponent: float) -> Floats:
    return _cdf(np.arange(1.0, max(items, 1) + 1) ** -exponent)


def _cdf(weights: Floats | tuple[float, ...] | list[float]) -> Floats:
    totals: Floats = np.cumsum(weights, dtype=float)
    return totals / float(totals[-1])
