"""Links between a round's vehicles and the RSUs, over the simulator's radio."""

import math

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.federation.scheduling.records import Dropout
from wayside.federation.scheduling.trips import Drives
from wayside.jit import Record, Table, helper, kernel
from wayside.scenario.stage import Stage
from wayside.sim.radio import TO_RSU, Air, air_of, fade, mean_gain, mean_rate_bps, rate_bps

_MOST_UPDATES = 256
"""How many positions of each vehicle are looked up at once."""
UNDER_WAY = -1


class Transfer(Record):
    """Bits to move between a vehicle and an RSU, in either direction."""

    vehicle: int
    rsu: int
    bits: float
    """Those still to be moved."""
    power_w: float
    band_hz: float
    clock_s: float
    """Since the round began: when the transfer starts, and afterwards when it ended."""
    limit_s: float
    dropout: int
    """A `Dropout`, or `UNDER_WAY`."""


class Place(Record):
    rsu: int
    x_m: float
    y_m: float
    ground_m: float
    lost: int
    """The `Dropout` of a vehicle that needs its link here."""


class Links:
    """The radio from `start_s` on, for the vehicles of `drives`."""

    def __init__(self, stage: Stage, seed: int, drives: Drives, start_s: float) -> None:
        radio = stage.scenario.radio
        self._stage, self._drives, self._start_s = stage, drives, start_s
        self._air = air_of(radio, seed)
        self.update_s = radio.update_s
        self.fixed = radio.model == "fixed"
        self.band_hz = 1e6 * (radio.rsu_rate_mbps if self.fixed else radio.bandwidth_mhz)
        """The fixed model is a band that carries one bit a second in each hertz."""

    def efficiency(self, power_w: Floats, rsus: Ints, elapsed_s: Floats) -> Floats:
        """Mean bits per second and hertz over the whole band, by vehicle and column of `rsus`.

        It is 0 out of reach.
        """
        places = self._places(np.arange(len(power_w))[:, None], rsus, elapsed_s[:, None])
        if self.fixed:
            return np.where(places["lost"], 0.0, 1.0)
        rates_bps = np.zeros(places.shape)
        _expect(self._air, places, power_w, self.band_hz, rates_bps)
        return rates_bps / self.band_hz

    def gain_per_w(self, cap_w: Floats, rsus: Ints, elapsed_s: Floats) -> Floats:
        """The gain of a steady channel as quick as the fading one, for vehicles at their caps."""
        return np.expm1(math.log(2) * self.efficiency(cap_w, rsus, elapsed_s)) / cap_w[:, None]

    def carry(self, transfers: Table[Transfer], pause_s: float = math.inf) -> None:
        """Run each transfer until it is done, its link is lost, its time is up, or `pause_s`."""
        update_s, updates = self.update_s, 2
        while True:
            due = (transfers["dropout"] == UNDER_WAY) & (transfers["clock_s"] < pause_s)
            if not due.any():
                return
            rows, running = np.flatnonzero(due), transfers[due]
            elapsed_s = running["clock_s"][:, None] + update_s * np.arange(updates)
            places = self._places(rows[:, None], running["rsu"][:, None], elapsed_s)
            _carry(self._air, self.fixed, self._start_s, update_s, pause_s, running, places)
            transfers[rows] = running
            updates = min(4 * updates, _MOST_UPDATES)

    def _places(self, rows: Ints, rsus: Ints, elapsed_s: Floats) -> np.ndarray:
        sites, range_m = self._stage.sites, self._stage.scenario.rsus.range_m
        x_m, y_m, present = self._drives.after(rows, elapsed_s)
        ground_m = np.hypot(x_m - sites.x_m[rsus], y_m - sites.y_m[rsus])
        places = np.empty(ground_m.shape, Place.dtype)
        places["x_m"], places["y_m"], places["ground_m"] = x_m, y_m, ground_m
        places["rsu"] = rsus
        covered = np.where(ground_m <= range_m, Dropout.NONE, Dropout.LEFT_COVERAGE)
        places["lost"] = np.where(present, covered, Dropout.LEFT_TRACE)
        return places


@helper
def _signal_hz(air: Air, place: Place, power_w: float) -> float:
    gain = mean_gain(air, TO_RSU, place.rsu, place.x_m, place.y_m, place.ground_m)
    return power_w * gain / air.noise_w_per_hz


@kernel
def _expect(
    air: Air, places: np.ndarray, power_w: Floats, band_hz: float, rates_bps: Floats
) -> None:
    for v in range(places.shape[0]):
        for column in range(places.shape[1]):
            if not places[v, column].lost:
                signal_hz = _signal_hz(air, places[v, column], power_w[v])
                rates_bps[v, column] = mean_rate_bps(band_hz, signal_hz, air.fading)


@kernel
def _carry(
    air: Air,
    fixed: bool,
    start_s: float,
    update_s: float,
    pause_s: float,
    transfers: Table[Transfer],
    places: np.ndarray,
) -> None:
    for row in range(len(transfers)):
        transfer = transfers[row]
        for place in places[row]:
            if transfer.clock_s >= pause_s:
                break
            if place.lost:
                transfer.dropout = place.lost
                break
            signal_hz = _signal_hz(air, place, transfer.power_w)
            until_s = min(transfer.clock_s + update_s, min(transfer.limit_s, pause_s))
            _send(air, fixed, start_s, transfer, signal_hz, until_s)
            if transfer.bits == 0:
                transfer.dropout = Dropout.NONE.value
                break
            if transfer.clock_s >= transfer.limit_s:
                transfer.dropout = Dropout.LATE.value
                break


@helper
def _send(
    air: Air, fixed: bool, start_s: float, transfer: Transfer, signal_hz: float, until_s: float
) -> None:
    """Send through one fade after another, until `until_s` or the last bit."""
    block = math.floor((start_s + transfer.clock_s) / air.coherence_s)
    while transfer.bits > 0 and transfer.clock_s < until_s:
        end_s = max(transfer.clock_s, min((block + 1) * air.coherence_s - start_s, until_s))
        faded_hz = signal_hz * fade(air, transfer.vehicle, transfer.rsu, block)
        speed_bps = transfer.band_hz if fixed else rate_bps(transfer.band_hz, faded_hz)
        bits = min(transfer.bits, speed_bps * (end_s - transfer.clock_s))
        transfer.bits -= bits
        transfer.clock_s = end_s if transfer.bits > 0 else transfer.clock_s + bits / speed_bps
        block += 1
