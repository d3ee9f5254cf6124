"""One-sided 95% limits for means over tasks, which are not independent.

A queue at a red light outside coverage makes misses for a minute, and a seed fixes the radio's
shadows for a whole run. So the inputs are sums with a row for each seed and a column for each long
batch of time, and the error comes from how those differ.
"""

import math
from typing import NamedTuple

from scipy.special import betaincinv, ndtri, stdtrit

from wayside.arrays import Floats

CONFIDENCE = 0.95
BATCHES = 8
_LONGEST_MEMORY = 0.1
"""The limit allows for a miss rate whose correlation falls by e in this share of the window. So
short a window cannot measure that time, and a limit that tries to is too often too low."""
_SKEW = 0.5
"""A window that happens to miss the worst spells shows both a low mean and a small spread. So a
margin grows by this much of its own ratio to the mean, up to a ratio of 1."""


class Margins(NamedTuple):
    """The parts of a limit's distance from the mean, each by Student's t."""

    time: float
    seeds: float


def upper_limit(totals: Floats, tasks: Floats) -> float:
    """The limit for the mean of a quantity from 0 to 1, from its `totals` over `tasks`.

    It is Clopper and Pearson's, for as many independent tasks as would give the same margin (after
    Korn and Graubard). That suits rare misses, and holds when none is seen.
    """
    count = float(tasks.sum())
    mean = float(totals.sum()) / count
    if mean >= 1:
        return 1.0
    if margin := math.hypot(*margins(totals, tasks)):
        margin *= 1 + _SKEW * min(margin / mean, 1)
        count = min(count, mean * (1 - mean) * (ndtri(CONFIDENCE) / margin) ** 2)
    return float(betaincinv(mean * count + 1, (1 - mean) * count, CONFIDENCE))


def margins(totals: Floats, tasks: Floats) -> Margins:
    seeds, batches = totals.shape
    residuals = (totals - totals.sum() / tasks.sum() * tasks) / tasks.mean()
    by_time, by_seed = residuals.mean(axis=0), residuals.mean(axis=1)
    rest = ((residuals - by_time - by_seed[:, None]) ** 2).sum() / (seeds - 1) / (batches - 1)
    of_window, of_batch = _variance_over(1), _variance_over(1 / batches)
    of_time = by_time.var() * of_window / (of_batch - of_window)
    of_seeds = max(by_seed.var(ddof=1) - rest / batches, 0.0) / seeds
    return Margins(
        time=float(stdtrit(batches - 1, CONFIDENCE)) * math.sqrt(of_time),
        seeds=float(stdtrit(seeds - 1, CONFIDENCE)) * math.sqrt(of_seeds),
    )


def fewest_tasks(miss_rate: float) -> int:
    """How many tasks, none of them missed, bring the limit down to `miss_rate`."""
    return math.ceil(math.log1p(-CONFIDENCE) / math.log1p(-miss_rate))


def _variance_over(share: float) -> float:
    """Of the mean over a share of the window, of a rate with variance 1 and the longest memory."""
    memories = share / _LONGEST_MEMORY
    return 2 * (memories + math.expm1(-memories)) / memories**2
