"""Path loss, line of sight, shadowing, fading and rate.

Ground links follow 3GPP TR 38.901 (urban micro, for RSUs) and TR 37.885 (between vehicles). Links
to UAVs follow Al-Hourani's urban air-to-ground model. Distances named `ground_m` are horizontal.
"""

import math

from wayside.jit import Record, helper, inline
from wayside.scenario.schema import Radio
from wayside.sim.chance import key_of, normal_field, uniform

TO_RSU, TO_UAV, TO_VEHICLE = range(3)
RSU_HEIGHT_M = 10.0
VEHICLE_HEIGHT_M = 1.5
_LIGHT_MPS = 3e8  # as TR 38.901 rounds it
_THERMAL_NOISE_DBW_PER_HZ = -204.0
_SHADOW_SPAN_M = 13.0
_SIGHT_SPAN_M = 50.0
_SIGHT, _SHADOW, _FADING = -1, -2, -3


class Air(Record):
    """The settings of the radio model, in SI units."""

    seed: int
    highway: bool
    shadowing: bool
    fading: bool
    carrier_ghz: float
    lg_carrier: float
    rsu_gain_db: float
    v2v_gain_db: float
    uav_altitude_m: float
    noise_w_per_hz: float
    coherence_s: float


def air_of(radio: Radio, seed: int, uav_altitude_m: float = 100.0) -> Air:
    noise_db = _THERMAL_NOISE_DBW_PER_HZ + radio.noise_figure_db + radio.interference_margin_db
    return Air.one(
        seed=seed,
        highway=radio.environment == "highway",
        shadowing=radio.shadowing,
        fading=radio.fading and radio.model != "fixed",
        carrier_ghz=radio.carrier_ghz,
        lg_carrier=math.log10(radio.carrier_ghz),
        rsu_gain_db=radio.antenna_gain_db,
        v2v_gain_db=radio.v2v_antenna_gain_db,
        uav_altitude_m=uav_altitude_m,
        noise_w_per_hz=10 ** (noise_db / 10),
        coherence_s=radio.coherence_s,
    )


@helper
def rsu_loss_db(air: Air, ground_m: float, in_sight: bool) -> float:
    rise_m = RSU_HEIGHT_M - VEHICLE_HEIGHT_M
    lg_distance = 0.5 * math.log10(ground_m * ground_m + rise_m * rise_m)
    heights = 4 * (RSU_HEIGHT_M - 1) * (VEHICLE_HEIGHT_M - 1)
    break_m = heights * air.carrier_ghz * 1e9 / _LIGHT_MPS
    loss_db = 32.4 + 21 * lg_distance + 20 * air.lg_carrier
    if ground_m > break_m:
        loss_db += 19 * lg_distance - 9.5 * math.log10(break_m * break_m + rise_m * rise_m)
    return loss_db if in_sight else max(loss_db, 22.4 + 35.3 * lg_distance + 21.3 * air.lg_carrier)


@helper
def v2v_loss_db(air: Air, ground_m: float, in_sight: bool) -> float:
    lg_distance = math.log10(max(ground_m, 3.0))
    if not in_sight:
        return 36.85 + 30 * lg_distance + 18.9 * air.lg_carrier
    if air.highway:
        return 32.4 + 20 * lg_distance + 20 * air.lg_carrier
    return 38.77 + 16.7 * lg_distance + 18.2 * air.lg_carrier


@helper
def uav_loss_db(air: Air, ground_m: float, in_sight: bool) -> float:
    squared_m = ground_m * ground_m + air.uav_altitude_m * air.uav_altitude_m
    free_space_db = 32.44 + 10 * math.log10(squared_m) + 20 * air.lg_carrier
    return free_space_db + (1.0 if in_sight else 20.0)


@helper
def sight_probability(air: Air, kind: int, ground_m: float) -> float:
    if kind == TO_UAV:
        elevation_deg = math.degrees(math.atan2(air.uav_altitude_m, ground_m))
        return 1 / (1 + 9.61 * math.exp(-0.16 * (elevation_deg - 9.61)))
    if air.highway:
        if ground_m > 475:
            return max(0.0, 0.54 - 0.001 * (ground_m - 475))
        return min(1.0, (2.1013e-6 * ground_m - 0.002) * ground_m + 1.0193)
    if kind == TO_VEHICLE:
        return min(1.0, 1.05 * math.exp(-0.0114 * ground_m))
    near = 18 / max(ground_m, 18.0)
    return near + math.exp(-ground_m / 36) * (1 - near)


@helper
def mean_gain(air: Air, kind: int, field: int, x_m: float, y_m: float, ground_m: float) -> float:
    """Received over sent power before fading, for a vehicle at (`x_m`, `y_m`).

    Line of sight and shadowing are maps over the ground, one pair for each `field`: a station's
    number, or a number for two vehicles.
    """
    key = key_of(air.seed, field)
    sight = normal_field(key_of(key, _SIGHT), x_m / _SIGHT_SPAN_M, y_m / _SIGHT_SPAN_M)
    in_sight = 0.5 * math.erfc(sight / math.sqrt(2.0)) <= sight_probability(air, kind, ground_m)
    if kind == TO_RSU:
        gain_db = air.rsu_gain_db - rsu_loss_db(air, ground_m, in_sight)
        spread_db = 4.0 if in_sight else 7.82
    elif kind == TO_VEHICLE:
        gain_db = air.v2v_gain_db - v2v_loss_db(air, ground_m, in_sight)
        spread_db = 3.0 if in_sight else 4.0
    else:
        gain_db = air.v2v_gain_db - uav_loss_db(air, ground_m, in_sight)
        spread_db = 0.0
    if air.shadowing:
        shadow = normal_field(key_of(key, _SHADOW), x_m / _SHADOW_SPAN_M, y_m / _SHADOW_SPAN_M)
        gain_db += spread_db * shadow
    return math.exp(gain_db * (math.log(10.0) / 10))


@inline
def fade(air: Air, sender: int, receiver: int, block: int) -> float:
    """The power gain of Rayleigh fading in one coherence block. Its mean is 1."""
    if not air.fading:
        return 1.0
    link = key_of(key_of(air.seed, _FADING), (sender << 32) + receiver)
    return -math.log(uniform(key_of(link, block)))


@inline
def rate_bps(band_hz: float, signal_hz: float) -> float:
    """Shannon's rate in the allotted band. `signal_hz` is received power over noise density."""
    return band_hz * math.log2(1 + signal_hz / band_hz)


@inline
def mean_rate_bps(band_hz: float, signal_hz: float, fading: bool) -> float:
    """`rate_bps` averaged over fading, by a fit to the exponential integral (within 3.5%)."""
    if fading:
        signal_hz *= 0.5615 + 0.4385 / (1 + 0.55 * signal_hz / band_hz)
    return rate_bps(band_hz, signal_hz)


@helper
def shared_rate_bps(
    width: float, fixed: bool, sharers: float, signal_hz: float, fading: bool
) -> float:
    """The mean rate in an equal share of a band. Its `width` is in Hz, or in bit/s if `fixed`."""
    return width / sharers if fixed else mean_rate_bps(width / sharers, signal_hz, fading)
