"""Prices for CPUs, bands and backhauls, window by window."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wayside.jit import Floats
from wayside.policies.bound.ascent import next_prices
from wayside.policies.bound.budgets import Budgets, Savings
from wayside.policies.bound.search import Search
from wayside.policies.bound.window import BACKHAUL, BAND, CPU, POOL, Window
from wayside.scenario.stage import Stage
from wayside.sim.targets import NONE, OTHER_RSUS
from wayside.sim.world import World

_CLOSE_ENOUGH = 0.001  # of a window's bound
_MOST_ROUNDS = 30
_FIRST_CREDIT = 200_000  # how many fragments may be searched again; each new one adds a share
_CREDIT_SHARE = 0.5
_FIRST_PACE = 0.4


@dataclass(frozen=True)
class _Round:
    """A window's tasks at one set of prices."""

    prices: Floats
    total: float  # their least costs with nothing perturbed, less the worth of the capacity
    mean_cost: float  # of a part, with its rent
    savings: Savings
    score: float  # `total`, less the savings that the budgets are likely to allow


class Market:
    """Sums the bound over windows, and carries prices from each to the next."""

    def __init__(self, stage: Stage, world: World) -> None:
        nodes, rsus = world.nodes, world.rules.rsus
        self._per_s = np.zeros((POOL, len(nodes)))
        self._per_s[CPU], self._per_s[BAND] = nodes["cpu_hz"] * nodes["cores"], 1.0
        self._per_s[BACKHAUL] = min(world.rules.backhaul_bps, 1e18)
        pools = world.other_rsus.reshape(rsus, OTHER_RSUS)
        self._pools = pools[:, (pools != NONE).all(axis=0)]
        self._coalition, self._slot_s = world.rules.coalition, world.rules.slot_s
        self._budgets = Budgets(stage, world.rules)
        self._search = Search.over(len(stage.trace.vehicle_ids))
        self._prices = self._paid = np.zeros_like(self._per_s)
        self._paid_until_s = self._total = 0.0
        self._credit, self._pace = float(_FIRST_CREDIT), _FIRST_PACE

    def total(self) -> float:
        """The least that the tasks of all settled windows cost together."""
        return self._total - self._budgets.most_saved()

    def settle(self, window: Window, out_of_time: Callable[[], bool]) -> None:
        """Add the window's tasks, at the best prices that a few rounds of ascent find."""
        extent = window.extent
        self._budgets.advance(extent.last_s)
        self._credit += _CREDIT_SHARE * extent.menus
        shared_s = max(0.0, min(self._paid_until_s, extent.due_s) - extent.first_s)
        fresh_s = extent.due_s - extent.first_s - shared_s
        capacity = self._per_s * max(fresh_s, extent.last_s - extent.first_s + self._slot_s)
        best = last = self._round(window, shared_s, fresh_s)
        for _ in range(_MOST_ROUNDS):
            gain = self._ascend(capacity, max(last.mean_cost, 1e-9))
            if (
                gain <= _CLOSE_ENOUGH * abs(best.score)
                or self._credit < extent.menus
                or out_of_time()
            ):
                break
            self._credit -= extent.menus
            before, last = last, self._round(window, shared_s, fresh_s)
            change = 1.2 if last.score > before.score else 0.5
            self._pace = min(max(self._pace * change, 0.05), 1.0)
            best = max(best, last, key=lambda each: each.score)
        self._total += best.total
        self._budgets.add(best.savings)
        self._paid, self._paid_until_s = best.prices, extent.due_s

    def _round(self, window: Window, shared_s: float, fresh_s: float) -> _Round:
        prices, pooled = self._prices, np.zeros(self._prices.shape[1])
        pooled[: len(self._pools)] = prices[CPU, self._pools].min(axis=1, initial=np.inf)
        least = self._search.run(window, np.append(prices, pooled), self._coalition)
        # Where this window's time overlaps the last one's, the higher price is paid, once.
        due = prices * fresh_s + np.maximum(prices - self._paid, 0) * shared_s
        total = least[:, 0].sum() - (due * self._per_s).sum()
        savings = self._budgets.savings(window.parts["owner"][: len(least)], least)
        self._search.budget_prices[savings.owners], saved = self._budgets.paced(savings)
        return _Round(prices, total, least[:, 0].mean(), savings, total - saved)

    def _ascend(self, capacity: Floats, task_cost: float) -> float:
        used, squared = (
            amounts.reshape(POOL + 1, -1)
            for amounts in (self._search.used, self._search.used_squared)
        )
        rent = self._pace * task_cost
        self._prices, gain = next_prices(self._prices, used, squared, capacity, self._pools, rent)
        return gain
