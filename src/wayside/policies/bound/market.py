"""The bound, summed window by window: what tasks would pay, less the worth of the capacity."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wayside.arrays import Floats
from wayside.policies.bound.ascent import Ascent, Demand, Tariff
from wayside.policies.bound.budgets import Budgets, Savings
from wayside.policies.bound.search import Search
from wayside.policies.bound.window import BACKHAUL, BAND, CPU, POOL, Window
from wayside.scenario.stage import Stage
from wayside.sim.targets import NONE, OTHER_RSUS
from wayside.sim.world import World

_CLOSE_ENOUGH = 0.001  # of a window's bound
_SETBACK = 0.01
_MOST_ROUNDS = 30
_FIRST_CREDIT = 800_000  # how many fragments may be searched again; each new one adds a share
_CREDIT_SHARE = 0.25
_MOST_STAIRS = 32
_ENDLESS_BPS = 1e18


@dataclass(frozen=True)
class _Round:
    """A window's tasks at one set of prices."""

    tariff: Tariff
    total: float  # of their least costs, with nothing perturbed
    savings: Savings
    score: float  # about what the window would add to the bound
    demand: Demand


class Market:
    """Prices one window after another, and keeps the running total."""

    def __init__(self, stage: Stage, world: World) -> None:
        nodes, rsus = world.nodes, world.rules.rsus
        self._per_s = np.zeros((POOL, len(nodes)))
        self._per_s[CPU], self._per_s[BAND] = nodes["cpu_hz"] * nodes["cores"], 1.0
        self._per_s[BACKHAUL] = min(world.rules.backhaul_bps, _ENDLESS_BPS)
        pools = world.other_rsus.reshape(rsus, OTHER_RSUS)
        self._pools = pools[:, (pools != NONE).all(axis=0)]
        self._rules, self._run_s = world.rules, stage.duration_s - stage.scenario.warmup_s
        self._budgets = Budgets(stage, world.rules)
        self._search = Search.over(len(stage.trace.vehicle_ids))
        self._ascent = Ascent(self._pools, world.setup.cloud + 1)
        self._tariff = Tariff(0.0, np.zeros_like(self._per_s))
        self._stairs: deque[tuple[float, Floats]] = deque(maxlen=_MOST_STAIRS)
        """The highest prices yet charged for the time ahead, and until when."""
        self._total, self._credit = 0.0, float(_FIRST_CREDIT)

    def total(self) -> float:
        """The least that the tasks of all settled windows cost together."""
        return self._total - self._budgets.most_saved()

    def settle(self, window: Window, out_of_time: Callable[[], bool], *, last: bool) -> None:
        """Add the window's tasks, at the best prices that a few rounds of ascent find."""
        extent = window.extent
        if extent.parts == 0:
            return
        capacity = self._capacity(window, alone=last and not self._stairs)
        self._budgets.advance(extent.last_s)
        best = self._best_round(window, capacity, out_of_time)
        prices = best.tariff.prices(capacity)
        self._total += best.total - self._charge(prices, extent.first_s, extent.due_s)
        self._budgets.add(best.savings)

    def _best_round(
        self, window: Window, capacity: Floats, out_of_time: Callable[[], bool]
    ) -> _Round:
        """Try tariffs, from where the last window left off, while that pays and credit lasts."""
        fragments = window.extent.menus
        self._credit += _CREDIT_SHARE * fragments
        best = start = self._round(window, capacity)
        for _ in range(_MOST_ROUNDS):
            self._tariff, gain = self._ascent.step(start.tariff, start.demand, capacity)
            close = gain <= _CLOSE_ENOUGH * abs(best.score)
            if close or self._credit < fragments or out_of_time():
                break
            self._credit -= fragments
            latest = self._round(window, capacity)
            best = max(best, latest, key=lambda each: each.score)
            setback = latest.score < best.score - _SETBACK * abs(best.score)
            start = latest if self._ascent.keeps(latest.score - start.score, setback) else best
        return best

    def _capacity(self, window: Window, alone: bool) -> Floats:
        """The window's share of the resources, and none of the CPUs that it cannot reach. The time
        from the last decision to the last deadline is spread over the whole run."""
        extent = window.extent
        span_s = extent.last_s - extent.first_s + self._rules.slot_s
        run_s = span_s if alone else max(self._run_s, span_s)
        tail_s = max(0.0, extent.due_s - extent.first_s - span_s)
        capacity = self._per_s * span_s * (1 + tail_s / run_s)
        listed = np.zeros((POOL + 1, capacity.shape[1]), bool)
        listed.ravel()[window.options["cpu"][: extent.options]] = True
        listed[CPU, self._pools[listed[POOL, : len(self._pools)]]] = True
        capacity[CPU] *= listed[CPU]
        return capacity

    def _round(self, window: Window, capacity: Floats) -> _Round:
        prices, pooled = self._tariff.prices(capacity), np.zeros(capacity.shape[1])
        pooled[: len(self._pools)] = prices[CPU, self._pools].min(axis=1, initial=np.inf)
        search, parts = self._search, window.parts[: window.extent.parts]
        least = search.run(window, np.append(prices, pooled), self._rules.coalition)
        savings = self._budgets.savings(parts["owner"], least)
        search.budget_prices[savings.owners], saved = self._budgets.paced(savings)
        total = least[:, 0].sum()
        score = total - saved - (prices * capacity).sum()
        used, squared = (each.reshape(POOL + 1, -1) for each in (search.used, search.used_squared))
        demand = Demand(used, squared, score / len(parts), np.median(parts["lost"]))
        return _Round(self._tariff, total, savings, score, demand)

    def _charge(self, prices: Floats, from_s: float, until_s: float) -> float:
        """The worth of all capacity at `prices` over a stretch of time, less what earlier windows
        have been charged for it. So each instant is charged once, at its highest price."""
        stairs = [stair for stair in self._stairs if stair[0] > from_s]
        if not stairs or stairs[-1][0] < until_s:
            stairs.append((until_s, np.zeros_like(prices)))
        self._stairs.clear()
        worth = 0.0
        for end_s, charged in stairs:
            worth += (end_s - from_s) * (np.maximum(prices - charged, 0) * self._per_s).sum()
            self._stairs.append((end_s, np.maximum(prices, charged)))
            from_s = end_s
        return worth
