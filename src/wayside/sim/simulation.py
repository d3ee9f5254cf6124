"""One run of a scenario, slot by slot."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from wayside.config import check_seed
from wayside.errors import InputError
from wayside.jit import Table
from wayside.scenario.limits import MAX_SLOT_FRAGMENTS
from wayside.scenario.stage import Stage
from wayside.sim import engine
from wayside.sim.building import build_world
from wayside.sim.decision import spell_out
from wayside.sim.feed import Feed, Retired
from wayside.sim.observation import Decision, Observation
from wayside.sim.rules import TIME_TOLERANCE_S
from wayside.sim.survey import survey
from wayside.sim.targets import NONE, TARGETS
from wayside.sim.uavs import Squadron
from wayside.sim.world import Outcome

_LONGEST_DRAIN_S = 3600.0
_LONGEST_DRAIN_RUNS = 100


class Simulation:
    """Call `next_slot` and `act` in turn, until `next_slot` gives `None`."""

    def __init__(self, stage: Stage, seed: int, retired: Retired | None = None) -> None:
        check_seed(seed)
        self.stage = stage
        self.world = build_world(stage, seed)
        self.feed = Feed(stage, seed, self.world, retired)
        self.propulsion_j = 0.0
        """What UAVs spent on staying aloft, between the warm-up and the end of arrivals."""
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
            self._make_room(self._pending)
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
        return taken[0] if len(taken) == 1 else cast(Table[Outcome], np.concatenate(taken))

    def _advance(self, fixed_target: int) -> int:
        while (status := engine.advance(self.world, fixed_target)) < 0:
            if status == engine.NEEDS_TASKS:
                self.feed.retire()
                self.feed.add_batch()
                self._renew_outcomes()
            elif status == engine.CONTROL_ROUND:
                self._check_drain()
                self._order_uavs()
            else:
                self.world.clock.reported_tasks = self.world.clock.slot_end
                self.feed.retire()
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
        if fragments > MAX_SLOT_FRAGMENTS:
            raise InputError(
                f"the slot at {self.world.clock.now_s:g} s has {fragments:,} fragments, past the "
                f"limit of {MAX_SLOT_FRAGMENTS:,}. Shorten slot_s, or spread the tasks over time."
            )
        room = min(2 * fragments, MAX_SLOT_FRAGMENTS)
        self._observation = Observation.with_room(self.world.rules, room)
        self.world.chosen_target = np.zeros(room, int)
        self.world.chosen_speed = np.zeros(room)
        self.world.chosen_admit = np.zeros(room, int)

    def _renew_outcomes(self) -> None:
        """Have room for the outcome of every task that is held."""
        world, clock = self.world, self.world.clock
        if self._outcomes is not None:
            self._outcomes.append(world.outcomes[: clock.outcomes].copy())
        world.outcomes, clock.outcomes = Outcome.table(len(world.tasks)), 0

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
