"""From a scenario to the one that this machine can play. Both runs then use that one."""

import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from cryptography.hazmat.primitives.serialization import Encoding

from wayside import config
from wayside.crypto import sealing
from wayside.crypto.certificates import Authority, Role, Trust
from wayside.errors import InputError
from wayside.live.messages import MAX_FRAGMENT_BYTES
from wayside.live.testbed.hashing import Hashing, rounds_per_s
from wayside.progress import progress
from wayside.scenario.sites import Sites
from wayside.scenario.stage import ScenarioSource, Stage, load_scenario
from wayside.scenario.workload import batches

USUAL_S = 20.0
MAX_S = 3600.0
MAX_SERVERS = 32
MAX_VEHICLES = 2000
TRAFFIC, SITES = "traffic.parquet", "sites.parquet"
_FEWEST_VEHICLES = 4
# What is asked of each of the machine's cores, so that the roles do not queue for them:
_CALLS_HZ = 60.0
_BYTES_HZ = 1e7
_HASHING_LOAD = 0.1
_OVERLOAD = 10  # a table of tasks cannot be thinned, and is refused at so many times that
_HASHING_SHARE = 0.3  # of the fastest node's time on a fragment, so that it can keep its pace


@dataclass(frozen=True)
class Calibration:
    stage: Stage
    changes: dict[str, Any]
    """The settings that differ from the scenario's."""
    given_vehicles: float
    """How many there were on average, before any were left out."""
    rounds_per_s: float
    rounds_per_cycle: float
    paced: bool

    def function_at(self, cpu_hz: float) -> Hashing:
        return Hashing(self.rounds_per_cycle, float(cpu_hz) if self.paced else None)


def calibrate(
    source: ScenarioSource, overrides: config.Overrides | None, seed: int, pace: bool, folder: Path
) -> Calibration:
    """Measure this machine, and fit the scenario's length, load and cost of sealing to it.

    `folder` gets the trace and the sites, where they have to be changed.
    """
    given, cores, rounds_hz = load_scenario(source, overrides), os.cpu_count() or 1, rounds_per_s()
    changes: dict[str, Any] = {"vehicles.v2v": False} if given.vehicles.v2v else {}
    if given.duration_s is None and given.workload.tasks is None:
        changes["duration_s"] = given.warmup_s + USUAL_S
    if not pace:
        for node in ("vehicles", "rsus", "uavs", "cloud"):
            changes[f"{node}.cpu_ghz"] = sum(given.rsus.cpu_ghz) / 2
        for node in ("rsus", "uavs", "cloud"):
            changes[f"{node}.cores"] = min(cores, getattr(given, node).cores)
    stage = Stage.load(given, changes)
    if not pace and given.rsus.sites:  # so that no site keeps a size of its own
        changes |= _stored_sites(Sites(stage.sites.ids, stage.sites.x_m, stage.sites.y_m), folder)
        stage = Stage.load(given, changes)
    _check_limit(stage.duration_s, MAX_S, "seconds", "Shorten duration_s.")
    servers = len(stage.sites) + given.uavs.count
    _check_limit(servers, MAX_SERVERS, "RSUs and UAVs", "Use fewer, or `wayside serve` on each.")

    with progress("Measuring the load"):
        scenario, (calls_hz, bytes_hz, cycles_hz) = stage.scenario, _demand(stage, seed)
    _, sites_ghz = stage.sites.hardware(1, np.full(len(stage.sites), scenario.rsus.cpu_ghz[1]))
    speeds_ghz = [scenario.vehicles.cpu_ghz[1], *sites_ghz.tolist(), scenario.uavs.cpu_ghz]
    fastest_hz = 1e9 * max(*speeds_ghz, scenario.cloud.cpu_ghz * scenario.cloud.enabled)
    hashing_load = 0 if pace else cycles_hz / fastest_hz / _HASHING_LOAD
    excess = max(calls_hz / _CALLS_HZ, bytes_hz / _BYTES_HZ, hashing_load) / cores
    if excess > 1 and stage.task_table is None:
        changes |= _thinned(stage, 1 / excess, folder)
        cycles_hz /= excess
    elif excess > _OVERLOAD:
        raise InputError(
            f"{scenario.workload.tasks}: these tasks and their traffic are {excess:.0f} times what "
            "this machine can replay without slowing them. Give fewer."
        )
    per_cycle_s = 1 / fastest_hz
    if pace:
        per_cycle_s = min(_HASHING_SHARE / fastest_hz, _HASHING_LOAD * cores / max(cycles_hz, 1))
    changes |= _sealing_cycles(1e9 * sum(scenario.vehicles.cpu_ghz) / 2)
    given_vehicles, stage = stage.mean_vehicles, Stage.load(given, changes)
    _check_limit(len(stints_in_run(stage)), MAX_VEHICLES, "vehicles", "Shorten duration_s.")
    return Calibration(
        stage, changes, given_vehicles, rounds_hz, float(rounds_hz * per_cycle_s), pace
    )


def stints_in_run(stage: Stage) -> list[int]:
    in_run = (stage.enter_s <= stage.duration_s) & (stage.leave_s >= 0)
    return [int(stint) for stint in np.flatnonzero(in_run)]


def _check_limit(count: float, limit: float, what: str, mend: str) -> None:
    if count > limit:
        raise InputError(f"The testbed takes {limit:,.0f} {what}, not {count:,.0f}. {mend}")


def _thinned(stage: Stage, share: float, folder: Path) -> dict[str, Any]:
    """Settings for a `share` of the load. Vehicles are left out, so that the rest behave as
    before; only a small fleet gets fewer tasks, and not if they come all at once anyway."""
    scenario, trace, stints = stage.scenario, stage.trace, np.array(stints_in_run(stage))
    fewest = 0 if scenario.workload.arrivals == "periodic" else _FEWEST_VEHICLES
    fleet = max(share, min(1.0, fewest / stage.mean_vehicles))
    changes: dict[str, Any] = {}
    if fleet > share:
        changes["workload.rate_hz"] = float(f"{scenario.workload.rate_hz * share / fleet:.2g}")
    if fleet == 1:
        return changes
    kept = stints[np.linspace(0, len(stints) - 1, math.ceil(fleet * len(stints))).astype(int)]
    rows = np.concatenate([np.arange(*trace.offsets[stint : stint + 2]) for stint in kept])
    vehicle = np.repeat([f"v{stint}" for stint in kept], np.diff(trace.offsets)[kept])
    samples = {name: getattr(trace, name)[rows] for name in ("time_s", "x_m", "y_m")}
    pl.DataFrame({"vehicle": vehicle, **samples}).write_parquet(folder / TRAFFIC)
    if len(stage.sites):
        changes |= _stored_sites(stage.sites, folder)
    if scenario.uavs.count:
        changes["uavs.threshold"] = round(scenario.uavs.threshold * fleet)
    return changes | {
        "mobility.trace": str(folder / TRAFFIC),
        "mobility.coordinates": "metres",
        "mobility.max_gap_s": trace.duration_s,
        "start_s": max(0.0, scenario.start_s - float(samples["time_s"].min())),
    }


def _stored_sites(sites: Sites, folder: Path) -> dict[str, str]:
    """The setting for these sites, on the trace's plane and each with any size of its own."""
    names = "x_m", "y_m", "cores", "cpu_ghz"
    columns = {name: np.broadcast_to(getattr(sites, name), len(sites)) for name in names}
    pl.DataFrame({"id": sites.ids, **columns}, nan_to_null=True).write_parquet(folder / SITES)
    return {"rsus.sites": str(folder / SITES)}


def _demand(stage: Stage, seed: int) -> tuple[float, float, float]:
    """Calls (tasks, fragments and beacons), bytes and cycles, each in its busiest second."""
    by_second = np.zeros((3, int(stage.duration_s) + 1))
    for batch in batches(stage, seed):
        largest = np.maximum(batch.size_bytes, batch.result_bytes).max(initial=0)
        if largest > MAX_FRAGMENT_BYTES:
            raise InputError(
                f"workload: a fragment or its result has {largest:,.0f} bytes, past the "
                f"{MAX_FRAGMENT_BYTES:,} that an edge server takes. Split it."
            )
        second = batch.release_s.astype(int).clip(max=int(stage.duration_s)).repeat(batch.count)
        calls = 1 + 1 / batch.count.repeat(batch.count)
        amounts = calls, batch.size_bytes + batch.result_bytes, batch.cycles
        by_second += [np.bincount(second, each, by_second.shape[1]) for each in amounts]
    calls_hz, bytes_hz, cycles_hz = by_second.max(axis=1).tolist()
    return calls_hz + stage.mean_vehicles / stage.scenario.rsus.control_s, bytes_hz, cycles_hz


def _sealing_cycles(cpu_hz: float) -> dict[str, float]:
    """The mean of sealing and opening on this machine, in cycles of a vehicle."""
    authority = Authority.generate(now_s := time.time())
    trust = Trust(authority.certificate, authority.revocations((), 0, now_s))
    key, certificate = authority.issue(Role.VEHICLE, "trial", now_s, 60)
    holder = trust.identify(certificate.public_bytes(Encoding.DER), now_s)
    opener = sealing.Opener(key, holder, trust)

    def cycles(content: bytes) -> float:
        times_s = []
        for _ in range(15):
            started_s = time.thread_time()
            opener.open(sealing.seal(content, key, holder, holder, opener.session, now_s)[0], now_s)
            times_s.append(time.thread_time() - started_s)
        return float(np.median(times_s)) / 2 * cpu_hz

    fixed, megabyte = cycles(b""), cycles(bytes(10**6))
    return {
        "privacy.seal_cycles": float(f"{fixed:.3g}"),
        "privacy.seal_cycles_per_byte": float(f"{max(0, megabyte - fixed) / 1e6:.3g}"),
    }
