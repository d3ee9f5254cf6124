"""The SimPy model's radio, from the standards' formulas.

Only the random draws are Wayside's. They are compiled, so that the model does not pay for the
engine's way of making them.
"""

import math
from statistics import NormalDist

import numba

from wayside.sim import radio
from wayside.sim.chance import key_of, normal_field, uniform

_NORMAL = NormalDist()


@numba.njit("UniTuple(float64, 2)(int64, int64, float64, float64)")
def _maps(seed, link, x_m, y_m):
    """The standard normal values behind a link's line of sight and its shadowing."""
    key, sight_m, shadow_m = key_of(seed, link), radio._SIGHT_SPAN_M, radio._SHADOW_SPAN_M
    return (
        normal_field(key_of(key, radio._SIGHT), x_m / sight_m, y_m / sight_m),
        normal_field(key_of(key, radio._SHADOW), x_m / shadow_m, y_m / shadow_m),
    )


@numba.njit("float64(int64, int64, int64, int64)")
def _fading_draw(seed, sender, receiver, block):
    return uniform(key_of(key_of(key_of(seed, radio._FADING), (sender << 32) + receiver), block))


def umi_loss_db(ground_m, carrier_ghz, in_sight):
    """3GPP TR 38.901, urban micro, with antennas at 10 m and 1.5 m."""
    lg_d, lg_f = math.log10(math.hypot(ground_m, 8.5)), math.log10(carrier_ghz)
    break_m = 4 * 9 * 0.5 * carrier_ghz / 0.3
    if ground_m <= break_m:
        loss_db = 32.4 + 21 * lg_d + 20 * lg_f
    else:
        loss_db = 32.4 + 40 * lg_d + 20 * lg_f - 9.5 * math.log10(break_m**2 + 8.5**2)
    return loss_db if in_sight else max(loss_db, 22.4 + 35.3 * lg_d + 21.3 * lg_f)


def v2v_loss_db(ground_m, carrier_ghz, in_sight, highway):
    """3GPP TR 37.885."""
    at_1_m, per_distance, per_carrier = (
        (36.85, 30, 18.9) if not in_sight else (32.4, 20, 20) if highway else (38.77, 16.7, 18.2)
    )
    lg_d = math.log10(max(ground_m, 3.0))
    return at_1_m + per_distance * lg_d + per_carrier * math.log10(carrier_ghz)


def sight_probability(ground_m, v2v, highway):
    if highway and ground_m <= 475:
        return min(1.0, 2.1013e-6 * ground_m**2 - 0.002 * ground_m + 1.0193)
    if highway:
        return max(0.0, 0.54 - 0.001 * (ground_m - 475))
    if v2v:
        return min(1.0, 1.05 * math.exp(-0.0114 * ground_m))
    return 1.0 if ground_m <= 18 else 18 / ground_m + math.exp(-ground_m / 36) * (1 - 18 / ground_m)


class Channel:
    def __init__(self, settings, seed):
        self.settings, self.seed, self.latest = settings, seed, {}
        noise_dbm_per_hz = -174 + settings.noise_figure_db + settings.interference_margin_db
        self.noise_w_per_hz = 1e-3 * 10 ** (noise_dbm_per_hz / 10)

    def up_bps(self, vehicle, station, update, block, band_hz):
        snr = (
            vehicle.tx_power_w * self.gain(vehicle, station, update) / self.noise_w_per_hz / band_hz
        )
        if self.settings.fading:
            snr *= -math.log(_fading_draw(self.seed, vehicle.stint, station.number, block))
        return band_hz * math.log2(1 + snr)

    def down_bps(self, vehicle, station, update, band_hz):
        snr = (
            station.tx_power_w * self.gain(vehicle, station, update) / self.noise_w_per_hz / band_hz
        )
        if self.settings.fading:
            snr *= 0.5615 + 0.4385 / (1 + 0.55 * snr)  # the mean over fading
        return band_hz * math.log2(1 + snr)

    def gain(self, vehicle, station, update):
        known_for, gain = self.latest.get(vehicle, (None, None))
        if known_for != (station, update):
            gain = 10 ** (self.gain_db(vehicle, station, update) / 10)
            self.latest[vehicle] = (station, update), gain
        return gain

    def gain_db(self, vehicle, station, update):
        settings, here, there = self.settings, vehicle.at(update), station.at(update)
        v2v, highway = station.kind == "v2v", settings.environment == "highway"
        link, ground_m = station.number, math.dist(here, there)
        if v2v:
            low, high = sorted((vehicle.number, station.number))
            link, here = (low << 32) + high, ((here[0] + there[0]) / 2, (here[1] + there[1]) / 2)
        sight, shadow = _maps(self.seed, link, *here)
        in_sight = _NORMAL.cdf(-sight) <= sight_probability(ground_m, v2v, highway)
        if v2v:
            loss_db = v2v_loss_db(ground_m, settings.carrier_ghz, in_sight, highway)
            gain_db, spread_db = settings.v2v_antenna_gain_db - loss_db, 3 if in_sight else 4
        else:
            loss_db = umi_loss_db(ground_m, settings.carrier_ghz, in_sight)
            gain_db, spread_db = settings.antenna_gain_db - loss_db, 4 if in_sight else 7.82
        return gain_db + spread_db * shadow * settings.shadowing
