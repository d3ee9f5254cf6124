"""The privacy budgets. Each has one price for the whole run, which is chosen after the run."""

from dataclasses import dataclass

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.scenario.stage import Stage
from wayside.sim.rules import Rules, dropped_cost

_PRICES = np.append(0.0, np.geomspace(1e-3, 1, 23))  # as shares of a dropped task's cost


@dataclass(frozen=True)
class Savings:
    """What perturbing saves some owners in one window, at each candidate price."""

    owners: Ints
    by_price: Floats


class Budgets:
    def __init__(self, stage: Stage, rules: Rules) -> None:
        self._stage, self._budget = stage, rules.perturbations
        self._prices = _PRICES * dropped_cost(rules, 1.0, 1.0, 0.0)
        self._saved = np.zeros((len(stage.trace.vehicle_ids), len(_PRICES)))
        self._stay_s = self._present_s(stage.duration_s)
        self._share = np.ones(len(self._saved))

    def advance(self, time_s: float) -> None:
        """Make the share of each budget available that is due by `time_s`, at an even pace."""
        slot_s = self._stage.scenario.slot_s
        self._share = (self._present_s(time_s) + slot_s) / (self._stay_s + slot_s)

    def savings(self, owner: Ints, least: Floats) -> Savings:
        """`least` has a row for each part, and a column for each number of perturbed fragments."""
        rows = np.flatnonzero(least[:, -1] < least[:, 0])
        rows = rows[owner[rows].argsort(kind="stable")]
        owners, first = np.unique(owner[rows], return_index=True)
        saved = np.zeros((len(rows), len(self._prices)))
        for count in range(1, least.shape[1]):
            gain = least[rows, 0] - least[rows, count]
            np.maximum(saved, gain[:, None] - count * self._prices, out=saved)
        return Savings(owners, np.add.reduceat(saved, first))

    def paced(self, savings: Savings) -> tuple[Floats, float]:
        """The owners' prices if the run ended here, and what `savings` would then be worth."""
        before = self._saved[savings.owners]
        before += np.outer(self._share[savings.owners] * self._budget, self._prices)
        after = before + savings.by_price
        return self._prices[after.argmin(axis=1)], (after.min(axis=1) - before.min(axis=1)).sum()

    def add(self, savings: Savings) -> None:
        self._saved[savings.owners] += savings.by_price

    def most_saved(self) -> float:
        """No policy saves more than this by perturbing within the budgets."""
        return float((self._saved + self._budget * self._prices).min(axis=1).sum())

    def _present_s(self, until_s: float) -> Floats:
        stage = self._stage
        span_s = stage.scenario.warmup_s, min(until_s, stage.duration_s)
        stays_s = stage.leave_s.clip(*span_s) - stage.enter_s.clip(*span_s)
        return np.bincount(stage.trace.stint_vehicle, stays_s, len(self._saved)).astype(float)
