import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from wayside.crypto.errors import OutOfRangeError
from wayside.crypto.local import LocalFleet
from wayside.crypto.randomness import Randomness
from wayside.errors import InputError
from wayside.privacy.gaussian import epsilon_after
from wayside.privacy.noise import (
    SMOOTHING_VARIANCE,
    GaussianNoise,
    add_laplace,
    clip_norm,
    perturb,
)


def test_the_noise_added_is_the_noise_accounted_for():
    noise = GaussianNoise(50_000, clip=0.1, noise_multiplier=1.3, bound=60.0)
    values = np.random.default_rng(0).uniform(-60, 60, (4, 50_000))
    added = noise.add(values, Randomness.repeatable(0)) - values
    assert 0.13 < noise.sigma < 0.13 * 1.006
    assert stats.kstest(added.ravel() / noise.sigma, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(added)[0, 1]) < 0.02


@given(
    st.integers(1, 10**7),
    st.floats(1e-6, 1e6),
    st.floats(1e-6, 1e3),
    st.integers(1, 600),
    st.data(),
)
def test_shares_cover_the_rounding_and_fit_the_grid(length, clip, multiplier, cohort, data):
    shares = data.draw(st.integers(1, cohort))
    noise = GaussianNoise(length, clip, multiplier, cohort=cohort, shares=shares)
    grid = noise.grid
    needed = multiplier * (clip / grid.step + np.sqrt(length))
    assert shares * (noise.sigma_steps**2 - SMOOTHING_VARIANCE) >= needed**2
    assert grid.bound / grid.step + 0.5 + 20 * noise.sigma_steps <= grid.limit


@pytest.mark.parametrize("shares", [1, 7])
@pytest.mark.parametrize(("sigma", "shift"), [(2.0, 1), (30.0, 40), (300.0, 100)])
def test_a_sum_of_discrete_shares_is_as_private_as_the_continuous_gaussian(shares, sigma, shift):
    variance = sigma**2 / shares + SMOOTHING_VARIANCE
    reach = int(12 * variance**0.5) + shift
    share = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * variance))
    total = np.ones(1)
    for _ in range(shares):
        total = np.convolve(total, share / share.sum())
    epsilon = epsilon_after(1, sigma / shift, 1e-5)
    assert np.maximum(total - np.exp(epsilon) * np.roll(total, shift), 0).sum() <= 1e-5


def test_the_fewest_survivors_still_carry_the_whole_noise():
    noise = GaussianNoise(40_000, clip=1.0, noise_multiplier=2.0, cohort=10, shares=7)
    rng, fleet = Randomness.repeatable(1), LocalFleet(10)
    uploads = {vehicle: noise.encode(np.zeros(40_000), rng) for vehicle in range(7)}
    opened = fleet.sum(fleet.plan(range(10), noise.grid), uploads)
    assert noise.grid.decode(opened.total).std() == pytest.approx(2.0, rel=0.01)


def test_a_share_is_never_released_alone():
    with pytest.raises(ValueError, match="secure sum"):
        GaussianNoise(3, 1.0, 1.0, cohort=5, shares=4).add(np.zeros(3), Randomness())


def test_outputs_lie_on_one_grid_whatever_the_input():
    noise = GaussianNoise(1000, 1.0, 1.0)
    for value in (0.0, 1e-300, 1 / 3):
        steps = noise.add(np.full(1000, value), Randomness()) / noise.grid.step
        assert (steps == np.rint(steps)).all()


@pytest.mark.parametrize("value", [1.01, np.nan, -np.inf])
def test_values_past_the_bound_are_refused(value):
    with pytest.raises(OutOfRangeError):
        GaussianNoise(1, 1.0, 1.0).add([value], Randomness())


@pytest.mark.parametrize(("clip", "sigma"), [(0, 1), (-1, 1), (np.nan, 1), (1, 0), (1, np.inf)])
def test_bad_settings_are_refused(clip, sigma):
    with pytest.raises(InputError):
        perturb([1.0], clip=clip, sigma=sigma)


@given(arrays(float, st.integers(1, 30)), st.floats(1e-6, 1e6))
def test_clipping_bounds_any_array(values, clip):
    assert np.linalg.norm(clip_norm(values, clip)) <= clip * (1 + 1e-12)


def test_clipping_keeps_direction_and_short_vectors():
    assert clip_norm([3e200, 4e200], 1) == pytest.approx([0.6, 0.8])
    assert clip_norm([0.3, 0.4], 1) == pytest.approx([0.3, 0.4])
    assert not clip_norm([np.nan, 1], 1).any()


def test_perturb_clips_then_adds_noise():
    noised = perturb(np.full((200, 200), 9.0), clip=200, sigma=0.01, rng=Randomness.repeatable(2))
    assert noised.shape == (200, 200)
    assert stats.kstest(noised.ravel(), stats.norm(1, 2).cdf).pvalue > 1e-3
    assert (
        perturb([1.0, 2.0], clip=1, sigma=1).tolist() != perturb([1, 2], clip=1, sigma=1).tolist()
    )


def test_laplace_noise_has_its_scale():
    noised = add_laplace(np.full(100_000, 5.0), 0.3, Randomness.repeatable(3))
    assert stats.kstest(noised, "laplace", args=(5, 0.3)).pvalue > 1e-3
