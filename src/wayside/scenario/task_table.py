"""A user's table of tasks, a row for each fragment."""

import difflib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.progress import warn
from wayside.scenario.spans import LEAST_AMOUNT, MAX_FRAGMENTS
from wayside.scenario.traces import Trace
from wayside.scenario.traces.tabular import TIME_NAMES
from wayside.tables import Table, read_table

MAX_ROWS = 10_000_000
MAX_BYTES = 1e15
MAX_CYCLES = 1e18
MAX_DEADLINE_S = 1e9

_COLUMNS = {
    "time_s": ("release_s", *TIME_NAMES),
    "date": (),
    "vehicle": ("vehicle_id",),
    "task": ("task_id",),
    "size_bytes": ("bytes", "input_bytes"),
    "cycles": ("cpu_cycles",),
    "deadline_s": (),
    "level": ("privacy_level",),
    "true_level": (),
    "content": ("content_id",),
    "result_bytes": ("result_size_bytes", "output_bytes"),
}


@dataclass(frozen=True)
class TaskTable:
    """Arrays by fragment, in order of release. A task's fragments are adjacent, in file order."""

    task: Ints
    """An index into `task_ids`, rising from 0."""
    release_s: Floats
    """Seconds since the trace's first sample."""
    stint: Ints
    size_bytes: Floats
    cycles: Floats
    deadline_s: Floats
    """Counted from the release."""
    level: Ints
    true_level: Ints
    content: Ints
    """An index shared by the fragments of one content id, or -1."""
    result_bytes: Floats
    task_ids: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.task)


def read_tasks(path: str | Path, trace: Trace, top_level: int) -> TaskTable:
    """Read the tasks of `trace`'s vehicles, whose privacy levels go from 0 up to `top_level`."""
    table = read_table(path, _COLUMNS, max_rows=MAX_ROWS)
    table.refuse_misspelt({name: others for name, others in _COLUMNS.items() if name != "date"})
    table.require("time_s", "vehicle", "size_bytes", "cycles", "deadline_s")
    release_s = (table.seconds("time_s", "date") - trace.origin_s).round(6)
    vehicle = _vehicles(table, trace)
    size_bytes = table.numbers("size_bytes", at_least=0, at_most=MAX_BYTES)
    cycles = table.numbers("cycles", above=0, at_least=LEAST_AMOUNT, at_most=MAX_CYCLES)
    deadline_s = table.numbers("deadline_s", above=0, at_least=LEAST_AMOUNT, at_most=MAX_DEADLINE_S)
    result_bytes = table.numbers("result_bytes", 0, at_least=0, at_most=MAX_BYTES)
    level = _levels(table, "level", top_level)
    true_level = _levels(table, "true_level", top_level) if "true_level" in table else level
    stint = _stints(table, trace, vehicle, release_s)

    task, task_ids = _tasks(table)
    for name, values in (("vehicle", vehicle), ("time_s", release_s), ("deadline_s", deadline_s)):
        _refuse_disagreement(table, "task", task, name, values)
    content, _ = table.codes("content")
    _refuse_disagreement(table, "content", content, "size_bytes", size_bytes)
    _warn_of_doubts(table)

    order = np.lexsort((task, release_s))
    begins = np.r_[True, np.diff(task[order]) != 0]
    return TaskTable(
        task=np.cumsum(begins) - 1,
        release_s=np.maximum(release_s, 0)[order],
        stint=stint[order],
        size_bytes=size_bytes[order],
        cycles=cycles[order],
        deadline_s=deadline_s[order],
        level=level[order],
        true_level=true_level[order],
        content=content[order],
        result_bytes=result_bytes[order],
        task_ids=tuple(task_ids[index] for index in task[order][begins].tolist()),
    )


def _warn_of_doubts(table: Table) -> None:
    if table.unread:
        warn(f"{table.path}: these columns are not used: {', '.join(table.unread):.300}.")
    table.warn_of_repeats("Each counts as more work")


def _levels(table: Table, name: str, top_level: int) -> Ints:
    """An absent column is all public, but an empty cell is not taken to be."""
    return table.integers(name, None if name in table else 0, at_least=0, at_most=top_level)


def _tasks(table: Table) -> tuple[Ints, tuple[str, ...]]:
    if "task" not in table:
        return np.arange(len(table)), tuple(map(str, range(len(table))))
    table.refuse(~table.filled("task"), "task", "is empty. Name every row's task, or none")
    task, task_ids = table.codes("task")
    rows = np.bincount(task)
    if rows.max() > MAX_FRAGMENTS:
        problem = (
            f"has {rows.max():,} rows, and a task may have {MAX_FRAGMENTS}. Merge or split them"
        )
        raise table.error(int(rows[task].argmax()), "task", problem)
    return task, task_ids


def _vehicles(table: Table, trace: Trace) -> Ints:
    table.refuse(~table.filled("vehicle"), "vehicle", "is empty. Fill it in")
    codes, names = table.codes("vehicle")
    indices = {name: index for index, name in enumerate(trace.vehicle_ids)}
    vehicle = np.array([indices.get(name, -1) for name in names])[codes]
    if (vehicle < 0).any():
        row = int(vehicle.argmin())
        close = difflib.get_close_matches(names[codes[row]][:100], trace.vehicle_ids[:10_000], 3, 0)
        known = ", ".join(map(repr, close))
        raise table.error(row, "vehicle", f"is an unknown vehicle. The trace has ids like {known}")
    return vehicle


def _stints(table: Table, trace: Trace, vehicle: Ints, release_s: Floats) -> Ints:
    stint = trace.stints_at(vehicle, release_s)
    if (stint < 0).any():
        row = int(stint.argmin())
        own = np.flatnonzero(trace.stint_vehicle == vehicle[row])
        spans_s = np.column_stack([trace.enter_s[own], trace.leave_s[own]])
        nearest = np.abs(spans_s - release_s[row]).min(axis=1).argmin()
        enter_s, leave_s = spans_s[nearest] + trace.origin_s
        raise table.error(
            row,
            "time_s",
            f"is a time at which vehicle {trace.vehicle_ids[vehicle[row]]!r} is not in the trace. "
            f"Its nearest stay is from {enter_s:.15g} to {leave_s:.15g} on the trace file's clock",
        )
    return stint


def _refuse_disagreement(
    table: Table, group_name: str, group: Ints, name: str, values: Floats | Ints
) -> None:
    """Rows of one group (-1 is none) must have the value of its first row."""
    _, first, inverse = np.unique(group, return_index=True, return_inverse=True)
    differs = (group >= 0) & (values != values[first[inverse]])
    if differs.any():
        row = int(differs.argmax())
        raise table.error(
            row,
            name,
            f"differs from {table.line_word} {table.lines[first[inverse[row]]]}, which has the "
            f"same {group_name}, {table.text(group_name, '')[row]!r}. Make them agree, or give "
            f"each {group_name} its own id",
        )
