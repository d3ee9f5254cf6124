"""The search's means: layouts from a model, and runs on the searched window, each made once."""

import math
import statistics
from collections.abc import Iterable

import numpy as np

from wayside.arrays import Flags, Floats
from wayside.jit import Table
from wayside.sim.world import Task
from wayside.studies.planning.layout import Layout, best_sites, polish
from wayside.studies.planning.misses import Demand, MissModel, Sighting
from wayside.studies.planning.problem import Design, Problem, Trial
from wayside.studies.planning.windows import SETTLING_S, Piece, Window

MAX_RSUS = 1000
_FIRST_SEED = 1000  # above those of the confirmation and of `compare`
_MISSES_IN_A_SCREENING = 150
_EXPOSURE_STEADINESS = 10
_POLISHING_WORK = 300_000_000


class Lab:
    """A design is *screened* on a few seconds from all over the window, and *rehearsed* at length.

    Budgets for sites and their RSUs go in whole steps, and a budget's *level* is their number.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, plan = problem, problem.plan
        self.allowed = 1 - plan.deadlines_met
        sample, share = problem.timeline.sample, 1 - plan.held_out
        tasks = min(max(_MISSES_IN_A_SCREENING / self.allowed, 5_000), 60_000)
        self._short = sample(share, tasks, 8, 1.0, _FIRST_SEED)
        self._long = sample(share, 8 * tasks, 3, SETTLING_S, _FIRST_SEED + len(self._short))
        self.bare, seen = self._watch(Design(), self._long)
        self.screened: dict[Design, Trial] = {}
        self.rehearsed = {Design(): self.bare}
        self._demand = Demand(seen, problem.candidates.points, problem.stage.scenario.rsus.range_m)
        self._models = [MissModel(self._demand) for _ in plan.sizes]
        self._layouts: dict[tuple[int, int], tuple[int, ...]] = {}

    def screen(self, design: Design) -> Trial:
        if design not in self.screened:
            trial, seen = self._watch(design, self._short)
            self.screened[design] = trial
            if len(set(design.sizes)) == 1:
                weight = self.allowed / max(trial.miss_rate, self.allowed)  # far off teaches less
                self._models[design.sizes[0]].learn(self._chosen(design), seen, weight)
        return self.screened[design]

    def rehearse(self, design: Design) -> Trial:
        if design not in self.rehearsed:
            self.rehearsed[design] = self.problem.run(design, self._long)
        return self.rehearsed[design]

    def screen_level(self, size: int, level: int) -> Trial:
        """Screen the model's best layout of one size within a budget."""
        if (size, level) not in self._layouts:
            near = min(reversed(self._layouts), key=lambda key: abs(key[1] - level), default=(0, 0))
            offer = self.problem.candidates.points, self._prices(size), level * self._step(size)
            chosen = best_sites(self._empty_layout(size), *offer, self._layouts.get(near, ()))
            tries = _POLISHING_WORK // self._demand.site.size
            chosen = polish(chosen, *offer, self._models[size].miss_rate, tries)
            self._layouts[size, level] = tuple(np.flatnonzero(chosen).tolist())
        sites = self._layouts[size, level]
        return self.screen(Design(sites, (size,) * len(sites)))

    def widened(self, design: Design, reach: float, most: float) -> Design:
        """`design` with RSUs added until each spot has one within `reach` ranges, if it can.

        They are of its commonest size, and its price grows to at most `most` times what it was.
        """
        demand, size = self._demand, statistics.mode(design.sizes)
        price = self._prices(size)
        worth = demand.in_range * (1.0 + (demand.distance <= reach))
        layout = Layout(demand.site, worth, len(price))
        for site in design.sites:
            layout.switch(site)
        layout.fill(price, most * price[layout.open].sum(), 1 / price)
        added = np.setdiff1d(np.flatnonzero(layout.open), design.sites).tolist()
        return Design((*design.sites, *added), design.sizes + (size,) * len(added), design.uavs)

    def risk(self, trial: Trial) -> float:
        """How near a trial is to failing, where 1 is at the target. Exposure varies less than
        misses do, so a small margin in it counts as much as a large one in misses."""
        limit = self.problem.plan.max_exposure
        exposed = 1 + _EXPOSURE_STEADINESS * (trial.exposure / limit - 1) if limit < 1 else 0
        return max(trial.miss_rate / self.allowed, exposed)

    def cheapest(self, trials: Iterable[Trial], risk: float) -> Trial | None:
        within = (trial for trial in trials if self.risk(trial) <= risk)
        return min(within, key=lambda trial: trial.price, default=None)

    def safest(self, trials: Iterable[Trial]) -> Trial:
        """The cheapest of those whose risk is about the least."""
        trials = list(trials)
        least = min(trials, key=self.risk)
        return self.cheapest(trials, 1.05 * self.risk(least)) or least

    def first_level(self, size: int) -> int:
        """A guess: the level at which the model meets the target, or has nothing more to gain."""
        layout, price, level = self._empty_layout(size), self._prices(size), 1
        while level < self.top_level(size):
            layout.fill(price, level * self._step(size), 1 / price)
            left = self.bare.miss_rate - layout.saved.sum()
            if left <= self.allowed or layout.gain.max() < 1e-3 * self.allowed:
                break
            level += 1 + level // 8
        return level

    def top_level(self, size: int) -> int:
        most = float(np.sort(self._prices(size))[:MAX_RSUS].sum())
        return math.ceil(most / self._step(size) - 1e-9)

    def loads(self, design: Design) -> Floats:
        """The share of tasks that each RSU serves."""
        return self._demand.loads(self._chosen(design))[list(design.sites)]

    def harms(self, design: Design) -> list[float]:
        """The miss rate that the model expects without each RSU."""
        without = map(design.without, range(len(design.sites)))
        return [self._model(design).miss_rate(self._chosen(each)) for each in without]

    def gap_rate(self, design: Design) -> float:
        """The share of tasks that the model expects to miss out of range of every RSU."""
        return self._model(design).gap_rate(self._chosen(design))

    def _model(self, design: Design) -> MissModel:
        return self._models[statistics.mode(design.sizes or [0])]

    def _watch(self, design: Design, window: Window) -> tuple[Trial, Sighting]:
        rows = []

        def keep(piece: Piece, tasks: Table[Task]) -> None:
            rows.append(np.column_stack([tasks["x_m"], tasks["y_m"], tasks["missed"]]))

        trial, seen = self.problem.run(design, window, keep), np.concatenate(rows)
        return trial, Sighting(seen[:, :2], seen[:, 2])

    def _chosen(self, design: Design) -> Flags:
        return np.isin(np.arange(len(self.problem.candidates)), design.sites)

    def _empty_layout(self, size: int) -> Layout:
        return Layout(self._demand.site, self._models[size].savings(), len(self.problem.candidates))

    def _prices(self, size: int) -> Floats:
        return self.problem.candidates.price + self.problem.plan.sizes[size].price

    def _step(self, size: int) -> float:
        """One RSU, or a third of a usual one where prices differ."""
        price = self._prices(size)
        return float(np.median(price) / (3 if np.ptp(price) else 1))
