import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from wayside.crypto.randomness import Randomness
from wayside.privacy import sampling
from wayside.privacy.sampling import discrete_gaussian, discrete_laplace

SAMPLERS = {2: discrete_gaussian, 1: discrete_laplace}


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("scale", [0.4, 3.0, 70.5, 1000.0])
def test_frequencies_match_the_probability_of_each_integer(scale, power):
    count, reach = 1_000_000, int(40 * scale)
    samples = SAMPLERS[power](scale, count, Randomness.repeatable(1))
    weights = np.exp(-(np.abs(np.arange(-reach, reach + 1) / scale) ** power) / power)
    expected = count * weights / weights.sum()
    seen = np.bincount(samples + reach, minlength=len(expected))
    common = expected > 10
    seen, expected = ([*each[common], each[~common].sum()] for each in (seen, expected))
    assert stats.chisquare(seen, expected).pvalue > 1e-3


@pytest.mark.parametrize("sigma", [1e6, 3e9, 1e17])
def test_wide_noise_is_normal_with_no_gaps_in_its_low_bits(sigma):
    samples = discrete_gaussian(sigma, 300_000, Randomness.repeatable(2))
    assert stats.kstest(samples / sigma, "norm").pvalue > 1e-3
    assert stats.chisquare(np.bincount(samples & 1023)).pvalue > 1e-3
    assert abs(np.corrcoef(samples[1:], samples[:-1])[0, 1]) < 0.01


@settings(max_examples=40)
@given(st.floats(-1, 15), st.sampled_from([1, 2]))
def test_cells_tile_the_area_under_the_curve(log_scale, power):
    """What makes the sampler exact, also in tails that no sample would reach."""
    cover = sampling._cover(10**log_scale, power)
    columns, column, cells = np.unique(cover.left, return_inverse=True, return_counts=True)
    heights = np.stack([cover.curve.height(columns + x) for x in (0, cover.width - 1)])
    assert (np.diff(columns) == cover.width).all()
    assert columns[0] <= -cover.curve.reach <= cover.curve.reach < columns[-1] + cover.width
    assert (cells > heights.max(axis=0)).all()
    assert ((cover.floor >= 0) & (cover.floor < cells[column])).all()
    assert len(np.unique(column * 2**16 + cover.floor)) == 2**16
    assert (cover.floor + 1 <= heights.min(axis=0)[column])[: cover.inside].all()


def test_long_arithmetic_decides_like_floating_point(monkeypatch):
    cover = sampling._cover(500.0, 2)
    x, floor = cover.left[cover.inside :: 5], cover.floor[cover.inside :: 5]
    quick = cover._under_curve(x, floor, Randomness.repeatable(3))
    monkeypatch.setattr(sampling, "_DOUBT", np.inf)
    assert (cover._under_curve(x, floor, Randomness.repeatable(3)) == quick).all()
    assert 0.1 < quick.mean() < 0.9


@pytest.mark.parametrize("sigma", [2.5, 1e5])
def test_agrees_with_opendp(sigma):
    dp = pytest.importorskip("opendp.prelude")
    dp.enable_features("contrib")
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="i64")
    theirs = dp.m.make_gaussian(*space, scale=sigma)([0] * 20_000)
    ours = discrete_gaussian(sigma, 200_000, Randomness.repeatable(4))
    assert stats.ks_2samp(ours, theirs).pvalue > 1e-7  # OpenDP cannot be seeded


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf, 1e18])
def test_a_scale_out_of_range_is_refused(scale):
    with pytest.raises(ValueError, match="out of range"):
        discrete_gaussian(scale, 1, Randomness())
