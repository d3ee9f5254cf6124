import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binomtest

from wayside.studies.planning.confidence import BATCHES, fewest_tasks, upper_limit

SEEDS, STEPS, TASKS, RATE = 3, 200 // BATCHES, 200, 0.01
"""A batch has STEPS seconds of TASKS tasks each."""


def exact_limit(misses, tasks):
    return binomtest(misses, tasks, alternative="less").proportion_ci(0.95).high


@pytest.mark.parametrize("misses", [0, 7])
def test_even_batches_give_the_exact_binomial_limit(misses):
    totals, tasks = np.full((2, BATCHES), float(misses)), np.full((2, BATCHES), 500.0)
    assert upper_limit(totals, tasks) == pytest.approx(
        exact_limit(int(totals.sum()), BATCHES * 1000)
    )


def test_the_fewest_tasks_are_just_enough():
    fewest = fewest_tasks(0.001)
    assert exact_limit(0, fewest) <= 0.001 < exact_limit(0, fewest - 1)


def test_nothing_is_promised_if_all_miss():
    assert upper_limit(np.ones((2, BATCHES)), np.ones((2, BATCHES))) == 1


@pytest.mark.parametrize(
    ("memory_s", "time_spread", "seed_spread", "binomial_fails"),
    [(1, 0, 0, False), (5, 0.6, 0, True), (20, 0.4, 0, True), (5, 0.3, 0.1, True)],
)
def test_the_limit_holds_when_misses_come_in_spells(
    memory_s, time_spread, seed_spread, binomial_fails
):
    """The miss rate is log-normal, with a part that drifts in time and a part fixed by the seed."""
    rng, repeats, kept = np.random.default_rng(0), 2000, np.exp(-1 / memory_s)
    shocks = rng.standard_normal((repeats, 1, 200 + BATCHES * STEPS))
    drift = lfilter([(1 - kept**2) ** 0.5], [1, -kept], shocks)[..., 200:]
    log = time_spread * drift + seed_spread * rng.standard_normal((repeats, SEEDS, 1))
    rates = RATE * np.exp(log - (time_spread**2 + seed_spread**2) / 2)
    misses = rng.binomial(TASKS, rates).reshape(repeats, SEEDS, BATCHES, STEPS).sum(axis=-1)
    tasks = np.full((SEEDS, BATCHES), float(TASKS * STEPS))

    limits = np.array([upper_limit(each, tasks) for each in misses])
    covered = int(np.sum(limits >= RATE))
    assert binomtest(covered, repeats, 0.95, alternative="less").pvalue > 0.05
    assert np.median(limits) < 1.6 * RATE
    means = misses.mean(axis=(1, 2)) / (TASKS * STEPS)
    binomial = means + 1.645 * np.sqrt(means / tasks.sum())
    assert (np.mean(binomial >= RATE) < 0.85) == binomial_fails
