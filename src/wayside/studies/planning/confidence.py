"""One-sided 95% limits for means over tasks, which are not independent.

A queue at a red light outside coverage makes misses for a minute, and a seed fixes the radio's
shadows for a whole run. So the inputs are sums with a row for each seed and a column for each long
batch of time, and the error comes from how those differ.
"""

import math

from scipy.special import betaincinv, ndtri, stdtrit

from wayside.jit import Floats

CONFIDENCE = 0.95
BATCHES = 5
_MOST_CORRELATION = 0.5


def upper_limit(totals: Floats, tasks: Floats) -> float:
    """The limit for the mean of a quantity from 0 to 1, from its `totals` over `tasks`.

    It is Clopper and Pearson's, for as many independent tasks as would give the same margin (after
    Korn and Graubard). That suits rare misses, whose error is skewed, and holds when none is seen.
    """
    count = float(tasks.sum())
    mean = float(totals.sum()) / count
    if mean >= 1:
        return 1.0
    variance, freedom = _variance_of_mean((totals - mean * tasks) / tasks.mean())
    if variance > 0:
        widening = stdtrit(freedom, CONFIDENCE) / ndtri(CONFIDENCE)
        count = min(count, mean * (1 - mean) / variance / widening**2)
    return float(betaincinv(mean * count + 1, (1 - mean) * count, CONFIDENCE))


def fewest_tasks(miss_rate: float) -> int:
    """How many tasks, none of them missed, bring the limit down to `miss_rate`."""
    return math.ceil(math.log1p(-CONFIDENCE) / math.log1p(-miss_rate))


def _variance_of_mean(residuals: Floats) -> tuple[float, float]:
    """The variance that time and seeds give together, and Satterthwaite's degrees of freedom."""
    seeds, batches = residuals.shape
    by_time, by_seed = residuals.mean(axis=0), residuals.mean(axis=1)
    spread = float(by_time @ by_time)
    lagged = float(by_time[1:] @ by_time[:-1]) / spread if spread else 0.0
    # In so short a series, a correlation r of neighbours reads as r - (1 + 4 r) / batches.
    correlation = min(max((batches * lagged + 1) / (batches - 4), 0.0), _MOST_CORRELATION)
    of_time = spread / (batches - 1) / batches * (1 + correlation) / (1 - correlation)
    rest = ((residuals - by_time - by_seed[:, None]) ** 2).sum() / (seeds - 1) / (batches - 1)
    of_seeds = max(float(by_seed.var(ddof=1) - rest / batches), 0.0) / seeds
    variance = of_time + of_seeds
    if variance < 1e-30:
        return 0.0, batches - 1
    return variance, variance**2 / (of_time**2 / (batches - 1) + of_seeds**2 / (seeds - 1))
