"""The radio against the standards' reference values and the laws of its random parts."""

import math

import numpy as np
import pytest
from scipy import special, stats

from benchmarks.reference.simpy_radio import sight_probability as standard_sight
from wayside.jit import kernel
from wayside.scenario.schema import Radio
from wayside.sim import radio
from wayside.sim.radio import TO_RSU, TO_UAV, TO_VEHICLE, air_of


@pytest.mark.parametrize(
    ("loss_db", "environment", "in_sight", "expected_db"),
    [
        (radio.v2v_loss_db, "highway", True, [66.3794, 86.3794, 106.3794]),
        (radio.v2v_loss_db, "urban", True, [68.1913, 84.8913, 101.5913]),
        (radio.v2v_loss_db, "urban", False, [80.0605, 110.0605, 140.0605]),
        (radio.rsu_loss_db, "urban", True, [69.8591, 88.4122, 119.3114]),
        (radio.rsu_loss_db, "urban", False, [76.7563, 107.9432, 143.1886]),
    ],
)
def test_path_loss(loss_db, environment, in_sight, expected_db):
    air = air_of(Radio(carrier_ghz=5.0, environment=environment), 0)
    found_db = [loss_db(air, ground_m, in_sight) for ground_m in (10, 100, 1000)]
    assert found_db == pytest.approx(expected_db, abs=1e-4)


def test_a_uav_covers_most_ground_at_an_elevation_of_42_44_degrees():
    def loss_at_1_km_db(elevation_deg):
        air = air_of(Radio(), 0, 1000 * math.tan(math.radians(elevation_deg)))
        sight = radio.sight_probability(air, TO_UAV, 1000)
        clear_db, blocked_db = (radio.uav_loss_db(air, 1000, seen) for seen in (True, False))
        return sight * clear_db + (1 - sight) * blocked_db

    assert min(np.arange(40, 45, 0.01), key=loss_at_1_km_db) == pytest.approx(42.44)


def test_a_uav_link_loses_1_or_20_db_over_free_space():
    air = air_of(Radio(carrier_ghz=2.0), 0, 300.0)
    free_space_db = 20 * math.log10(4 * math.pi * 500 * 2e9 / 3e8)
    excess_db = [radio.uav_loss_db(air, 400, seen) - free_space_db for seen in (True, False)]
    assert excess_db == pytest.approx([1, 20], abs=0.01)


@kernel
def _fill_gains(air, kind, ground_m, x_m, gains):
    for i in range(len(gains)):
        gains[i] = radio.mean_gain(air, kind, 3, x_m[i], 0.37 * x_m[i], ground_m)


@kernel
def _fill_fades(air, sender, fades):
    for block in range(len(fades)):
        fades[block] = radio.fade(air, sender, 0, block)


def gains_db(settings, kind, x_m):
    gains = np.empty(len(x_m))
    _fill_gains(air_of(settings, 1), kind, 80.0, x_m, gains)
    return 10 * np.log10(gains)


@pytest.mark.parametrize(("kind", "spreads_db"), [(TO_RSU, (4, 7.82)), (TO_VEHICLE, (3, 4))])
def test_sight_and_shadowing_follow_the_standard_and_are_correlated_in_space(kind, spreads_db):
    x_m = 217.3 * np.arange(40_000)
    plain_db = gains_db(Radio(shadowing=False), kind, x_m)
    in_sight = plain_db == plain_db.max()
    assert in_sight.mean() == pytest.approx(standard_sight(80, kind == TO_VEHICLE, False), abs=0.01)

    here_db = gains_db(Radio(), kind, x_m)
    for where, spread_db in zip((in_sight, ~in_sight), spreads_db, strict=True):
        shadow_db = (here_db - plain_db)[where]
        assert stats.kstest(shadow_db, stats.norm(0, spread_db).cdf).pvalue > 0.001
    near, far = (np.corrcoef(here_db, gains_db(Radio(), kind, x_m + m))[0, 1] for m in (1, 110))
    assert near > 0.9
    assert abs(far) < 0.03


def test_fading_is_rayleigh_and_independent_between_blocks_and_links():
    one, other = np.empty((2, 50_000))
    _fill_fades(air_of(Radio(), 0), 0, one)
    _fill_fades(air_of(Radio(), 0), 1, other)
    assert stats.kstest(one, "expon").pvalue > 0.001
    assert abs(np.corrcoef([one[1:], one[:-1], other[1:]])[0, 1:]).max() < 0.02


def test_the_mean_rate_is_within_3_5_percent_of_the_exponential_integral():
    snr = np.geomspace(0.01, 1e6, 200)
    exact = np.exp(1 / snr) * special.exp1(1 / snr) / math.log(2)
    assert [radio.mean_rate_bps(1.0, each, True) for each in snr] == pytest.approx(exact, rel=0.035)
