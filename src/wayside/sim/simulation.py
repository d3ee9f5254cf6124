"""One run of a scenario, slot by slot."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wayside.errors import InputError
from wayside.jit import Table
from wayside.scenario.stage import Stage
from wayside.scenario.workload import Batch, batches
from wayside.sim import engine
from wayside.sim.building import build_world
from wayside.sim.heap import Entry
from wayside.sim.observation import OUT_OF_RANGE, Decision, DecisionError, Observation, spell_out
from wayside.sim.rules import TIME_TOLERANCE_S
from wayside.sim.survey import survey
from wayside.sim.targets import NONE, TARGETS
from wayside.sim.uavs import Squadron
from wayside.sim.world import Fragment, Outcome, Task

_LONGEST_DRAIN_S = 3600.0
_LONGEST_DRAIN_RUNS = 100

Retired = Callable[[Table[Task], Table[Fragment]], None]
"""Takes tasks that have ended, with their fragments: each once, and in order of release."""


class Simulation:
    """Call `next_slot` and `act` in turn, until `next_slot` gives `None`."""

    def __init__(self, stage: Stage, seed: int, retired: Retired | None = None) -> None:
        self.stage = stage
        self.world = build_world(stage, seed)
        self.loading_s = 0.0
        """Time spent on drawing or reading tasks."""
        self.propulsion_j = 0.0
        """What UAVs spent on staying aloft, between the warm-up and the end of arrivals."""
        self._batches = batches(stage, seed)
        self._retired = retired
        self._observation = Observation.with_room(self.world.rules, 0)
        self._pending = 0
        self._outcomes: list[Table[Outcome]] | None = None
        has_uavs = self.world.setup.cloud > self.world.rules.rsus
        self.squadron = Squadron(stage.scenario.uavs, stage.sites) if has_uavs else None

    def next_slot(self) -> Observation | None:
        """Run to the next slot that has tasks. With none left, drain the queues and give `None`."""
        if self._pending:
            raise RuntimeError("the last slot still awaits its decision: call act first")
        self._pending = self._advance(NONE)
        if not self._pending:
            return None
        if self._pending > len(self.world.chosen_target):
            self._make_room(2 * self._pending)
        survey(self.world, self._observation)
        return self._observation

    def act(self, decision: Decision | ArrayLike) -> None:
        """Take the decision for the slot last observed. It is carried out by `next_slot`."""
        world, rows = self.world, self._pending
        spell_out(
            decision,
            world.chosen_target[:rows],
            world.chosen_speed[:rows],
            world.chosen_admit[:rows],
        )
        self._pending = 0

    def run_with_target(self, target: int) -> None:
        """Run to the end with one target for every fragment, and so without observations."""
        if not 0 <= target < TARGETS:
            raise InputError(f"a target is a number from 0 to {TARGETS - 1}, not {target}")
        self._advance(target)

    def take_outcomes(self) -> Table[Outcome]:
        """The tasks whose cost has become known since the last call. Call it once before the run,
        since outcomes are kept only from the first call on."""
        clock = self.world.clock
        taken = [*(self._outcomes or ()), self.world.outcomes[: clock.outcomes].copy()]
        self._outcomes, clock.outcomes = [], 0
        return taken[0] if len(taken) == 1 else _joined(*taken)

    def _advance(self, fixed_target: int) -> int:
        while (status := engine.advance(self.world, fixed_target)) < 0:
            if status == engine.NEEDS_TASKS:
                self._retire()
                self._feed()
            elif status == engine.CONTROL_ROUND:
                self._check_drain()
                self._order_uavs()
            elif status == engine.BAD_DECISION:
                raise DecisionError(OUT_OF_RANGE)
            else:
                self.world.clock.reported_tasks = self.world.clock.slot_end
                self._retire()
                return 0
        return status

    def _check_drain(self) -> None:
        limit_s = _LONGEST_DRAIN_S + _LONGEST_DRAIN_RUNS * self.stage.duration_s
        if self.world.clock.now_s > self.stage.duration_s + limit_s:
            raise InputError(
                f"tasks are still under way {limit_s:,.0f} s after the last was released. Set "
                "drop_late = true with shorter deadlines, or check the sizes and the radio."
            )

    def _make_room(self, fragments: int) -> None:
        self._observation = Observation.with_room(self.world.rules, fragments)
        self.world.chosen_target = np.zeros(fragments, int)
        self.world.chosen_speed = np.zeros(fragments)
        self.world.chosen_admit = np.zeros(fragments, int)

    def _retire(self) -> None:
        """Let go of the tasks before the oldest that is still needed."""
        world, clock = self.world, self.world.clock
        tasks = int(np.append(world.tasks["ended"], False).argmin())
        if world.setup.balanced:
            tasks = min(tasks, clock.reported_tasks - clock.first_task)
        fragments = int(world.tasks["count"][:tasks].sum())
        if tasks and self._retired:
            self._retired(world.tasks[:tasks], world.fragments[:fragments])
        world.tasks, world.fragments = world.tasks[tasks:], world.fragments[fragments:]
        clock.first_task += tasks
        clock.first_fragment += fragments

    def _feed(self) -> None:
        started, world, clock = time.perf_counter(), self.world, self.world.clock
        batch = next(self._batches, None)
        self.loading_s += time.perf_counter() - started
        clock.fed_until_s = math.inf if batch is None else batch.until_s
        if batch is not None:
            self._append(batch)
        if self._outcomes is not None:
            self._outcomes.append(world.outcomes[: clock.outcomes].copy())
        world.outcomes, clock.outcomes = Outcome.table(len(world.tasks)), 0
        # A fragment has at most one event of its own, and supersedes a band's event as it joins.
        room = clock.events + 3 * len(world.fragments) + 2 * len(world.bands)
        if room > len(world.events):
            world.events = _joined(world.events, Entry.table(2 * room))

    def _append(self, batch: Batch) -> None:
        world, clock, scenario = self.world, self.world.clock, self.stage.scenario
        if len(batch.stint) == 0:
            return
        slots = np.ceil((batch.release_s - TIME_TOLERANCE_S) / scenario.slot_s).clip(min=0)
        decided_s = slots * scenario.slot_s
        first, own = batch.count.cumsum() - batch.count, world.setup.cloud + 1 + batch.stint
        local_s = np.add.reduceat(batch.cycles, first) / world.nodes["cpu_hz"][own]
        by_itself = np.isnan(batch.deadline_s)
        deadline_s = np.where(by_itself, decided_s - batch.release_s + local_s, batch.deadline_s)
        tasks = Task.table(
            len(first),
            vehicle=batch.stint,
            kind=batch.kind,
            first=clock.first_fragment + len(world.fragments) + first,
            count=batch.count,
            release_s=batch.release_s,
            decided_s=decided_s,
            deadline_s=deadline_s,
            drop_s=batch.release_s + deadline_s + TIME_TOLERANCE_S
            if scenario.drop_late
            else np.inf,
            local_energy_j=local_s * world.nodes["power_w"][own],
        )
        fragments = Fragment.table(
            len(batch.cycles),
            task=(clock.first_task + len(world.tasks) + np.arange(len(first))).repeat(batch.count),
            size_bytes=batch.size_bytes,
            cycles=batch.cycles,
            result_bytes=batch.result_bytes,
            level=batch.level,
            true_level=batch.true_level,
            content=batch.content,
            relay=NONE,
            next=NONE,
        )
        world.tasks = _joined(world.tasks, tasks)
        world.fragments = _joined(world.fragments, fragments)

    def _order_uavs(self) -> None:
        if self.squadron is None:
            return
        world, scenario, now_s = self.world, self.stage.scenario, self.world.clock.now_s
        nodes, rsus, before_j = world.nodes, world.rules.rsus, self.squadron.propulsion_j
        self.squadron.update(now_s, nodes["vehicles"][:rsus], now_s + scenario.rsus.control_s)
        if scenario.warmup_s < now_s <= world.setup.duration_s + TIME_TOLERANCE_S:
            self.propulsion_j += self.squadron.propulsion_j - before_j
        above, x_m, y_m = nodes["uav"], nodes["x_m"], nodes["y_m"]
        above[:rsus] = NONE
        for node, uav in enumerate(self.squadron.uavs, start=rsus):
            if uav.hovering:
                above[uav.rsu], x_m[node], y_m[node] = node, x_m[uav.rsu], y_m[uav.rsu]
            else:
                x_m[node] = np.inf


def _joined(*tables: Any) -> Any:
    """The tables end to end, copied as bytes: NumPy copies structured rows field by field."""
    return np.concatenate([table.view(np.uint8) for table in tables]).view(tables[0].dtype)
