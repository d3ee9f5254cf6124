"""What is to be planned, and what becomes of one design in simulation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.jit import Table
from wayside.policies.registry import PolicyMaker, PolicySource, find_policy
from wayside.policies.running import Run, simulate
from wayside.scenario.limits import check_size
from wayside.scenario.plan_schema import Plan
from wayside.scenario.schema import Scenario
from wayside.scenario.sites import Sites
from wayside.scenario.stage import Stage
from wayside.sim.tally import after_warmup
from wayside.sim.world import Fragment, Task
from wayside.studies.planning.candidates import Candidates, find_candidates
from wayside.studies.planning.confidence import fewest_tasks
from wayside.studies.planning.windows import SETTLING_S, Piece, Timeline, Window
from wayside.studies.summary import append_run

MAX_CONFIRMED_TASKS = 100_000_000
"""In the held-out window, over all seeds."""
_FEWEST_TASKS = 1000
_SHORTEST_WINDOW_S = 5.0

Watch = Callable[[Piece, Table[Task]], None]
"""Takes the counted tasks of a run, a batch at a time."""


@dataclass(frozen=True)
class Design:
    """What to buy. `sites` index the candidates, and `sizes`, one for each, `plan.sizes`."""

    sites: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    uavs: int = 0

    def without(self, rsu: int) -> "Design":
        """The last RSU takes the freed number, so that the others keep their radio maps."""
        order = list(range(len(self.sites)))
        order[rsu] = order[-1]
        sites, sizes = (tuple(each[i] for i in order[:-1]) for each in (self.sites, self.sizes))
        return Design(sites, sizes, self.uavs)


@dataclass(frozen=True)
class Trial:
    """A design's runs on a window."""

    design: Design
    runs: tuple[Run, ...]
    miss_rate: float
    exposure: float
    bill: dict[str, float]
    """The prices over the horizon of `sites`, `rsus`, `uavs`, `cloud` and `backhaul`."""

    @property
    def price(self) -> float:
        return sum(self.bill.values())

    @property
    def counts(self) -> dict[str, Floats]:
        """The histograms of all the runs, which the first one holds."""
        return self.runs[0].counts


@dataclass(frozen=True)
class Problem:
    stage: Stage
    """The scenario, bare of RSUs and UAVs."""
    timeline: Timeline
    candidates: Candidates
    policy: str
    make_policy: PolicyMaker
    searched: Piece
    """The only time that the search may look at."""
    held_out: Window
    """The time after it, once for each seed."""

    @classmethod
    def of(cls, scenario: Scenario, policy: PolicySource) -> "Problem":
        bare = scenario.rsus.model_copy(update={"sites": None, "count": 0})
        stage, plan = Stage.load(scenario.model_copy(update={"rsus": bare})), scenario.plan
        timeline = Timeline(stage)
        searched = timeline.piece(0, 1 - plan.held_out, 0, 0)
        held_out = timeline.piece(1 - plan.held_out, 1, SETTLING_S, 0)
        _check_length(plan, timeline, searched, held_out)
        candidates = find_candidates(stage, searched.from_s, searched.until_s)
        repeats = tuple(replace(held_out, seed=seed) for seed in range(plan.seeds))
        return cls(stage, timeline, candidates, *find_policy(policy, stage), searched, repeats)

    @property
    def plan(self) -> Plan:
        return self.stage.scenario.plan

    @property
    def charged_s(self) -> float:
        """How much of the scenario's traffic the horizon holds."""
        return self.plan.horizon_years * 365 * self.plan.hours_per_day * 3600

    def vehicles(self, piece: Piece) -> int:
        """How many different vehicles drive while `piece` counts tasks."""
        trace = self.stage.trace
        present = (trace.enter_s < piece.until_s) & (trace.leave_s > piece.from_s)
        return len(np.unique(trace.stint_vehicle[present]))

    def built(self, design: Design) -> Stage:
        """The scenario with the design's RSUs and UAVs."""
        scenario, sizes = self.stage.scenario, [self.plan.sizes[size] for size in design.sizes]
        x_m, y_m = self.candidates.points[list(design.sites)].T
        sites = Sites(
            ids=tuple(self.candidates.ids[site] for site in design.sites),
            x_m=x_m,
            y_m=y_m,
            cores=np.array([size.cores for size in sizes], float),
            cpu_ghz=np.array([size.cpu_ghz or np.nan for size in sizes], float),
        )
        counts = {
            "rsus": scenario.rsus.model_copy(update={"count": len(sites)}),
            "uavs": scenario.uavs.model_copy(update={"count": design.uavs}),
        }
        return replace(self.stage, scenario=scenario.model_copy(update=counts), sites=sites)

    def purchases(self, design: Design) -> dict[str, float]:
        return {
            "sites": float(self.candidates.price[list(design.sites)].sum()),
            "rsus": float(sum(self.plan.sizes[size].price for size in design.sizes)),
            "uavs": design.uavs * self.plan.uav_price,
        }

    def run(self, design: Design, window: Window, watch: Watch | None = None) -> Trial:
        stage = self.built(design)
        check_size(stage)
        runs: list[Run] = []
        for piece in window:
            part = piece.of(stage)
            retired = partial(_show, watch, piece, part) if watch else None
            append_run(runs, simulate(part, self.make_policy(), piece.seed, retired))
        tasks = [run.metrics["tasks"] for run in runs]
        miss_rate, exposure = (
            float(np.average([run.metrics[name] for run in runs], weights=tasks))
            for name in ("miss_rate", "exposure")
        )
        repeats = self.charged_s / sum(piece.until_s - piece.from_s for piece in window)
        charges = {
            item: repeats * sum(run.metrics[f"{item}_price"] for run in runs)
            for item in ("cloud", "backhaul")
        }
        return Trial(design, tuple(runs), miss_rate, exposure, self.purchases(design) | charges)


def _show(
    watch: Watch, piece: Piece, stage: Stage, tasks: Table[Task], fragments: Table[Fragment]
) -> None:
    watch(piece, after_warmup(stage, tasks, fragments)[0])


def _check_length(plan: Plan, timeline: Timeline, searched: Piece, held_out: Piece) -> None:
    spans_s = [piece.until_s - piece.from_s for piece in (searched, held_out)]
    tasks = timeline.tasks * min(plan.held_out, 1 - plan.held_out)
    if tasks < _FEWEST_TASKS or min(spans_s) < _SHORTEST_WINDOW_S:
        raise InputError(
            f"duration_s: the search and the confirmation need {_SHORTEST_WINDOW_S:g} s and "
            f"{_FEWEST_TASKS:,} tasks each, and one would get {min(spans_s):.3g} s and "
            f"{tasks:,.0f}. Use a longer run."
        )
    needed = fewest_tasks(1 - plan.deadlines_met)
    if (given := timeline.tasks * plan.held_out * plan.seeds) < needed:
        raise InputError(
            f"plan.deadlines_met: confirming {plan.deadlines_met} takes {needed:,} tasks even if "
            f"none misses, and the held-out window has {given:,.0f}. Use a longer run, more "
            "plan.seeds or a lower target."
        )
    if given > MAX_CONFIRMED_TASKS:
        raise InputError(
            f"duration_s: the held-out window has {given:,.0f} tasks over its {plan.seeds} seeds, "
            f"and the limit is {MAX_CONFIRMED_TASKS:,}. Choose the busy hour with start_s and "
            "duration_s, or lower plan.seeds."
        )
