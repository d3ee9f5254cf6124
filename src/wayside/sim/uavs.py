"""UAVs: sent to RSUs that stay crowded, and home again before the battery runs out."""

import math
from dataclasses import dataclass

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.scenario.schema import Uavs
from wayside.scenario.sites import Sites
from wayside.sim.rules import TIME_TOLERANCE_S
from wayside.sim.targets import NONE


def flight_power_w(speed_mps: float) -> float:
    """Propulsion power of a 20 N rotary-wing UAV in level flight (Zeng, Xu and Zhang, 2019)."""
    air_kg_m3, disc_m2, solidity, tip_mps, weight_n = 1.225, 0.503, 0.05, 120.0, 20.0
    profile_w = 0.012 / 8 * air_kg_m3 * solidity * disc_m2 * tip_mps**3
    downwash_mps = math.sqrt(weight_n / (2 * air_kg_m3 * disc_m2))
    induced_w = 1.1 * weight_n * downwash_mps
    ratio = speed_mps**2 / (2 * downwash_mps**2)
    return (
        profile_w * (1 + 3 * (speed_mps / tip_mps) ** 2)
        + induced_w * math.sqrt(math.sqrt(1 + ratio**2) - ratio)
        + 0.5 * 0.6 * air_kg_m3 * solidity * disc_m2 * speed_mps**3
    )


@dataclass
class Uav:
    position: complex  # x + iy, in metres
    battery_j: float
    rsu: int = NONE  # where it is bound or hovering; with NONE, it is bound for or at the base
    hovering: bool = False
    ready_s: float = 0.0  # infinite while it flies home for a new battery


class Squadron:
    """All the UAVs. A hovering one budgets its battery as if all its cores were busy, so that
    where UAVs are never depends on what a policy sends them."""

    def __init__(self, settings: Uavs, sites: Sites) -> None:
        self._settings = settings
        self._sites = sites.x_m + 1j * sites.y_m
        self._base = complex(self._sites[np.abs(self._sites - self._sites.mean()).argmin()])
        self._full_j = settings.battery_wh * 3600
        self._hover_w = flight_power_w(0.0)
        self._serving_w = self._hover_w + settings.cores * settings.compute_power_w
        self._flight_j_per_m = flight_power_w(settings.speed_mps) / settings.speed_mps
        self._crowded = np.zeros(len(self._sites), bool)
        self._since_s: Floats = np.zeros(len(self._sites))  # when `_crowded` last changed
        self._now_s = 0.0
        self.uavs = [Uav(self._base, self._full_j) for _ in range(settings.count)]
        self.propulsion_j = 0.0

    def update(self, now_s: float, vehicles: Ints, until_s: float) -> None:
        """Fly on to `now_s`, and give orders until `until_s` for the RSUs' counts of `vehicles`."""
        elapsed_s, self._now_s = now_s - self._now_s, now_s
        crowded = vehicles > self._settings.threshold
        self._since_s[crowded != self._crowded] = now_s
        self._crowded = crowded
        settled = now_s - self._since_s >= self._settings.patience_s - TIME_TOLERANCE_S
        for uav in self.uavs:
            self._fly(uav, elapsed_s)
            if uav.rsu != NONE and not self._can_serve(uav, uav.rsu, until_s - now_s):
                uav.rsu, uav.hovering, uav.ready_s = NONE, False, math.inf
            elif uav.rsu != NONE and settled[uav.rsu] and not crowded[uav.rsu]:
                uav.rsu, uav.hovering = NONE, False
        idle = [uav for uav in self.uavs if uav.rsu == NONE and uav.ready_s <= now_s]
        if idle:
            needy = set(np.flatnonzero(crowded & settled).tolist()) - {u.rsu for u in self.uavs}
            for rsu in sorted(needy, key=lambda rsu: (-vehicles[rsu], rsu)):
                self._send(idle, rsu, until_s - now_s)

    def _send(self, idle: list[Uav], rsu: int, stay_s: float) -> None:
        site = self._sites[rsu]
        able = [uav for uav in idle if uav.rsu == NONE and self._can_serve(uav, rsu, stay_s)]
        if able:
            uav = min(able, key=lambda uav: abs(uav.position - site))
            uav.rsu, uav.hovering = rsu, uav.position == site

    def _can_serve(self, uav: Uav, rsu: int, stay_s: float) -> bool:
        site = self._sites[rsu]
        way_m = abs(uav.position - site) + abs(site - self._base)
        return bool(uav.battery_j >= way_m * self._flight_j_per_m + stay_s * self._serving_w)

    def _fly(self, uav: Uav, elapsed_s: float) -> None:
        goal = self._base if uav.rsu == NONE else complex(self._sites[uav.rsu])
        way_m = abs(goal - uav.position)
        flown_m = min(way_m, self._settings.speed_mps * elapsed_s)
        hover_s = 0.0 if uav.rsu == NONE else elapsed_s - flown_m / self._settings.speed_mps
        uav.battery_j -= flown_m * self._flight_j_per_m + hover_s * self._serving_w
        self.propulsion_j += flown_m * self._flight_j_per_m + hover_s * self._hover_w
        if flown_m < way_m:
            uav.position += (goal - uav.position) * flown_m / way_m
            return
        uav.position, uav.hovering = goal, uav.rsu != NONE
        if uav.rsu == NONE and uav.battery_j < self._full_j:
            uav.battery_j, uav.ready_s = self._full_j, self._now_s + self._settings.recharge_s
