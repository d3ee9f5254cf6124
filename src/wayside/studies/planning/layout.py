"""Choosing the sites that save the most within a budget, when each spot uses its best site."""

import copy
from collections.abc import Callable, Sequence

import numpy as np

from wayside.arrays import Flags, Floats, Ints

_ROUNDS_PER_SITE = 80
_MOST_ROUNDS = 1000
_MOST_REMOVED = 3
_NOISE = 0.2
_TEMPERATURE = 0.03
"""At first, the share of one site's mean saving that a round is likely to give up."""
_MOVES = 12
_MOST_SWEEPS = 6


class Layout:
    """Open sites, and what each other would add. An update touches only the spots nearby.

    `site` and `saving` have a row for each spot: some candidates, and what each would save there.
    """

    def __init__(self, site: Ints, saving: Floats, candidates: int) -> None:
        self._site, self._saving = site, saving
        spot, column = np.nonzero(saving)
        order = site[spot, column].argsort(kind="stable")
        ends = np.bincount(site[spot, column], minlength=candidates).cumsum()
        self._spots_of = np.split(spot[order], ends[:-1])
        self.open = np.zeros(candidates, bool)
        self.saved = np.zeros(len(site))
        self.gain = np.bincount(site.ravel(), saving.ravel(), candidates)

    def switch(self, candidate: int) -> None:
        """Open a closed site, or close an open one."""
        self.open[candidate] ^= True
        spots = self._spots_of[candidate]
        site, saving, before = self._site[spots], self._saving[spots], self.saved[spots]
        self.saved[spots] = after = (saving * self.open[site]).max(axis=1)
        moved = after != before
        saving, before, after = saving[moved], before[moved, None], after[moved, None]
        change = np.maximum(saving - after, 0) - np.maximum(saving - before, 0)
        self.gain += np.bincount(site[moved].ravel(), change.ravel(), len(self.gain))

    def copy(self) -> "Layout":
        twin = copy.copy(self)
        twin.open, twin.saved, twin.gain = self.open.copy(), self.saved.copy(), self.gain.copy()
        return twin

    def fill(self, price: Floats, budget: float, appeal: Floats) -> None:
        """Open the site with the most gain × `appeal`, for as long as one is affordable."""
        while True:
            affordable = ~self.open & _affordable(self.open, price, budget)
            score = self.gain * appeal * (affordable & (self.gain > 1e-13))
            if not score.any():
                return
            self.switch(int(score.argmax()))


def best_sites(
    empty: Layout, points: Floats, price: Floats, budget: float, start: Sequence[int] = ()
) -> Flags:
    """A greedy choice, or `start` if that is better, improved by annealing.

    Each round closes a few neighbouring sites and spends the money anew, with some noise.
    """
    rng = np.random.default_rng(0)
    greedy, resumed = empty.copy(), empty.copy()
    for site in rng.permutation(np.array(start, int)):
        if _affordable(resumed.open, price, budget)[site]:
            resumed.switch(site)
    for layout in (greedy, resumed):
        layout.fill(price, budget, 1 / price)
    best = current = max(greedy, resumed, key=_worth)
    count = int(best.open.sum())
    rounds = min(_ROUNDS_PER_SITE * count, _MOST_ROUNDS)
    for heat in np.linspace(1, 0, rounds) ** 2:
        trial, opened = current.copy(), np.flatnonzero(current.open)
        away = np.hypot(*(points[opened] - points[rng.choice(opened)]).T)
        away *= rng.uniform(0.3, 1, len(opened))
        for site in opened[away.argsort()[: rng.integers(_MOST_REMOVED) + 1]]:
            trial.switch(site)
        noise = np.exp(_NOISE * rng.random() ** 2 * rng.standard_normal(len(price)))
        trial.fill(price, budget, noise / price ** rng.integers(2))
        allowance = _TEMPERATURE * heat * _worth(best) / count**2 * rng.exponential()
        if _worth(trial) >= _worth(current) - allowance:
            current = trial
            best = max(best, trial, key=_worth)
    return best.open


def polish(
    chosen: Flags,
    points: Floats,
    price: Floats,
    budget: float,
    loss: Callable[[Flags], float],
    tries: int,
) -> Flags:
    """Move single sites to candidates nearby while `loss` falls, in about `tries` calls of it."""
    least = loss(chosen)
    for _ in range(_MOST_SWEEPS):
        before = least
        for site in np.flatnonzero(chosen):
            others = chosen.copy()
            others[site] = False
            free = np.flatnonzero(~chosen & _affordable(others, price, budget))
            for move in free[np.hypot(*(points[free] - points[site]).T).argsort()[:_MOVES]]:
                trial = others.copy()
                trial[move] = True
                if (value := loss(trial)) < least:
                    chosen, least = trial, value
            if (tries := tries - _MOVES) < 0:
                return chosen
        if least == before:
            break
    return chosen


def _affordable(chosen: Flags, price: Floats, budget: float) -> Flags:
    return np.asarray(price <= budget * (1 + 1e-9) - price @ chosen)


def _worth(layout: Layout) -> float:
    return float(layout.saved.sum())
