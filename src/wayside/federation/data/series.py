"""Records cut from time series: a stretch of history, and the value some steps after it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from wayside.errors import InputError, require_at_most
from wayside.federation.data.source import Records, Source
from wayside.federation.data.table import value_columns, values
from wayside.federation.job import Data
from wayside.federation.limits import MAX_RECORDS, MAX_VALUES
from wayside.scenario.traces.trace import Trace
from wayside.tables import Table, read_table

_CLOCK_NAME = re.compile(r"|index|step|t|(date|epoch|time|unix).*")


def read_series(file: Path, data: Data, *, overlap: bool) -> Source:
    """A table with a row for each step and a column for each owner, split by time.

    Without `overlap`, no private reading is in two records. An empty cell is a missing reading.
    """
    table = read_table(file)
    chosen = set(map(table.column, data.features or ()))
    clocks = [name for name in table.names if name not in chosen and _is_clock(table, name)]
    for name in clocks:
        _check_even(table, name)
    names = value_columns(table, data, besides=clocks)
    columns = [values(table, name, data) for name in names]
    test_from = round(len(table) * (1 - data.public_test))
    validation_from = round(len(table) * (1 - data.public_test - data.public_validation))

    def period(start: int, end: int, overlap: bool = True) -> Records:
        return windows(enumerate(column[start:end] for column in columns), data, overlap=overlap)

    return Source(
        period(0, validation_from, overlap),
        test=period(test_from, len(table)),
        validation=period(validation_from, test_from),
        owners=np.arange(len(columns)),
    )


def _is_clock(table: Table, name: str) -> bool:
    """By its name, or as a first column that only counts up."""
    if _CLOCK_NAME.fullmatch(name.lower()):
        return True
    if name != table.names[0] or not table.is_numeric(name):
        return False
    steps = np.diff(table.numbers(name, default=np.nan))
    return bool(np.all((steps > 0) & np.isclose(steps, steps[:1])))


def _check_even(table: Table, name: str) -> None:
    gaps = np.diff(table.seconds(name))
    uneven = np.flatnonzero((gaps <= 0) | ~np.isclose(gaps, gaps[:1], rtol=0.01))
    if uneven.size:
        problem = (
            "breaks the even, rising steps. Sort the rows, and add a row for each missing step"
        )
        raise table.error(int(uneven[0]) + 1, name, problem)


def read_speeds(trace: Trace, data: Data, rng: np.random.Generator, *, overlap: bool) -> Source:
    """Each vehicle's speed in m/s, step by step. The public sets are whole vehicles."""
    steps = float((trace.leave_s - trace.enter_s).sum()) / data.step_s
    require_at_most(MAX_RECORDS, steps, "data.step_s: the trace has {} steps", "Raise it.")
    ids = rng.permutation(np.array(trace.vehicle_ids))
    cuts = np.cumsum([data.public_test, data.public_validation]) * len(ids)
    test, validation, private = np.split(ids, np.ceil(cuts).astype(int))
    speeds = [
        (trace.vehicle_ids[vehicle], _speeds_mps(trace, stint, data.step_s))
        for stint, vehicle in enumerate(trace.stint_vehicle)
    ]

    def of(vehicles: NDArray[Any], overlap: bool = True) -> Records:
        wanted = set(vehicles.tolist())
        return windows((each for each in speeds if each[0] in wanted), data, overlap=overlap)

    return Source(of(private, overlap), of(test), of(validation), owners=np.sort(private))


def _speeds_mps(trace: Trace, stint: int, step_s: float) -> NDArray[np.float64]:
    """The distance driven in each step, from the positions, over the step's length."""
    rows = slice(trace.offsets[stint], trace.offsets[stint + 1])
    time_s = trace.time_s[rows]
    legs_m = np.hypot(np.diff(trace.x_m[rows]), np.diff(trace.y_m[rows]))
    grid_s = np.arange(time_s[0], time_s[-1] + step_s * 1e-6, step_s)
    driven_m: NDArray[np.float64] = np.interp(grid_s, time_s, np.cumsum(np.append(0.0, legs_m)))
    return np.diff(driven_m) / step_s


def windows(series: Iterable[tuple[Any, NDArray[Any]]], data: Data, *, overlap: bool) -> Records:
    """The records of (owner, readings) pairs, less those that lack a reading."""
    length = data.history + data.horizon
    wanted = [*range(data.history), length - 1]
    views = [
        (owner, sliding_window_view(readings, length)[:: 1 if overlap else length])
        for owner, readings in series
        if len(readings) >= length
    ]
    size = len(wanted) * sum(len(view) for _, view in views)
    require_at_most(MAX_VALUES, size, "data.history: the windows hold {} values", "Lower it.")
    cuts = (view[:, wanted].astype(np.float32, copy=False) for _, view in views)
    rows = [cut[~np.isnan(cut).any(axis=1)] for cut in cuts]
    table = np.concatenate([np.empty((0, len(wanted)), np.float32), *rows])
    owners = np.repeat([owner for owner, _ in views], np.array(list(map(len, rows)), int))
    return Records(table[:, :-1], table[:, -1:], owners)


def require_windows(source: Source, data: Data) -> Source:
    """`source`, unless a set that the job asks for is too short for one record."""
    for name, wanted, records in (
        ("training", True, source.private),
        ("test", data.public_test, source.test),
        ("validation", data.public_validation, source.validation),
    ):
        if wanted and not records:
            raise InputError(
                f"{data.path or 'the trace'}: the {name} part has no stretch of "
                f"{data.history + data.horizon} steps. Lower data.history or data.horizon."
            )
    return source
