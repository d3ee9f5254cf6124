"""Giving the engine its tasks batch by batch, and taking back those that have ended."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from wayside.errors import InputError
from wayside.jit import Table, kernel
from wayside.scenario.stage import Stage
from wayside.scenario.workload import Batch, batches
from wayside.sim.heap import Entry
from wayside.sim.rules import TIME_TOLERANCE_S
from wayside.sim.targets import NONE
from wayside.sim.world import Fragment, Task, World

MAX_HELD_FRAGMENTS = 10_000_000

Retired = Callable[[Table[Task], Table[Fragment]], None]
"""Takes tasks that have ended, with their fragments: each once, and in order of release."""


class Feed:
    """Keeps in `world` the tasks from the oldest that is still under way to the last one drawn."""

    def __init__(self, stage: Stage, seed: int, world: World, retired: Retired | None) -> None:
        self._scenario, self._world, self._retired = stage.scenario, world, retired
        self._batches = batches(stage, seed)
        self._tasks, self._fragments = _Queue(world.tasks), _Queue(world.fragments)
        self.loading_s = 0.0
        """Time spent on drawing or reading tasks."""

    def retire(self) -> None:
        """Let go of the tasks before the oldest that is still needed."""
        world, clock = self._world, self._world.clock
        tasks = _ended_in_a_row(world)
        if world.setup.balanced:
            tasks = min(tasks, clock.reported_tasks - clock.first_task)
        fragments = int(world.tasks["count"][:tasks].sum())
        if tasks and self._retired:
            self._retired(world.tasks[:tasks], world.fragments[:fragments])
        world.tasks, world.fragments = self._tasks.drop(tasks), self._fragments.drop(fragments)
        clock.first_task += tasks
        clock.first_fragment += fragments

    def add_batch(self) -> None:
        started, world, clock = time.perf_counter(), self._world, self._world.clock
        batch = next(self._batches, None)
        self.loading_s += time.perf_counter() - started
        clock.fed_until_s = math.inf if batch is None else batch.until_s
        if batch is not None and len(batch.stint):
            if len(world.fragments) + len(batch.cycles) > MAX_HELD_FRAGMENTS:
                raise InputError(
                    f"at {clock.now_s:,.0f} s, the oldest task under way is more than "
                    f"{MAX_HELD_FRAGMENTS:,} fragments behind, which is the limit. Set drop_late = "
                    "true with shorter deadlines, or lower workload.rate_hz or duration_s."
                )
            tasks, fragments = self._tasks_of(batch), self._fragments_of(batch)
            world.tasks, world.fragments = self._tasks.add(tasks), self._fragments.add(fragments)
        # A fragment has at most one event of its own, and supersedes a band's event as it joins.
        room = clock.events + 3 * len(world.fragments) + 2 * len(world.bands)
        if room > len(world.events):
            events = Entry.table(2 * room)
            events[: clock.events] = world.events[: clock.events]
            world.events = events

    def _tasks_of(self, batch: Batch) -> Table[Task]:
        world, scenario = self._world, self._scenario
        slots = np.ceil((batch.release_s - TIME_TOLERANCE_S) / scenario.slot_s).clip(min=0)
        decided_s = slots * scenario.slot_s
        first, own = batch.count.cumsum() - batch.count, world.setup.cloud + 1 + batch.stint
        local_s = np.add.reduceat(batch.cycles, first) / world.nodes["cpu_hz"][own]
        by_itself = np.isnan(batch.deadline_s)
        deadline_s = np.where(by_itself, decided_s - batch.release_s + local_s, batch.deadline_s)
        due_s = batch.release_s + deadline_s + TIME_TOLERANCE_S
        return Task.table(
            len(first),
            vehicle=batch.stint,
            kind=batch.kind,
            first=world.clock.first_fragment + len(world.fragments) + first,
            count=batch.count,
            release_s=batch.release_s,
            decided_s=decided_s,
            deadline_s=deadline_s,
            drop_s=due_s if scenario.drop_late else np.inf,
            local_energy_j=local_s * world.nodes["power_w"][own],
        )

    def _fragments_of(self, batch: Batch) -> Table[Fragment]:
        first_task = self._world.clock.first_task + len(self._world.tasks)
        return Fragment.table(
            len(batch.cycles),
            task=(first_task + np.arange(len(batch.count))).repeat(batch.count),
            size_bytes=batch.size_bytes,
            cycles=batch.cycles,
            result_bytes=batch.result_bytes,
            level=batch.level,
            true_level=batch.true_level,
            content=batch.content,
            relay=NONE,
            next=NONE,
        )


class _Queue:
    """A table that grows at its end and shrinks at its start. It keeps spare room in proportion
    to its length, so that the long queues of an overload are not copied for every batch."""

    def __init__(self, empty: Any) -> None:
        self._store, self._rows = empty, 0

    def drop(self, rows: int) -> Any:
        self._store, self._rows = self._store[rows:], self._rows - rows
        return self._store[: self._rows]

    def add(self, more: Any) -> Any:
        held, rows = self._store[: self._rows], self._rows + len(more)
        if rows > len(self._store):
            self._store = np.empty(rows + len(held) // 2, held.dtype)
            _copy(held, self._store)
        _copy(more, self._store[len(held) :])
        self._rows = rows
        return self._store[:rows]


def _copy(rows: Any, out: Any) -> None:
    """As bytes, since NumPy copies structured rows field by field."""
    out[: len(rows)].view(np.uint8)[:] = rows.view(np.uint8)


@kernel
def _ended_in_a_row(world: World) -> int:
    count = 0
    while count < len(world.tasks) and world.tasks[count].ended:
        count += 1
    return count
