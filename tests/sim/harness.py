"""Small scenarios, and runs that keep every task."""

from dataclasses import dataclass, replace

import numpy as np

from wayside.policies.running import simulate
from wayside.scenario.schema import Scenario
from wayside.scenario.sites import Sites
from wayside.scenario.stage import Stage
from wayside.sim.observation import Decision
from wayside.sim.targets import SPEEDS, TARGETS

BY_HAND = {
    "vehicles.cpu_ghz": 1,
    "vehicles.compute_power_w": 1,
    "rsus.cpu_ghz": 20,
    "rsus.cores": 1,
    "rsus.backhaul_mbps": float("inf"),
    "rsus.backhaul_delay_s": 0,
    "radio.model": "fixed",
}


@dataclass
class Played:
    tasks: np.ndarray
    fragments: np.ndarray
    metrics: dict


def play(stage, policy, seed=0):
    parts = []
    run = simulate(stage, policy, seed, lambda *tables: parts.append([t.copy() for t in tables]))
    return Played(*map(np.concatenate, zip(*parts, strict=True)), run.metrics)


def write_rows(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return str(path)


def staged(folder, vehicles, sites, tasks=None, extra="", settings=None, duration_s=10):
    """`vehicles` maps a name to a parking place, or to a list of (time, x, y).

    A task is (time, vehicle, bytes, cycles, deadline), and then the columns named in `extra`.
    """
    samples = sorted(
        (time_s, name, x_m, y_m)
        for name, way in vehicles.items()
        for time_s, x_m, y_m in (way if isinstance(way, list) else [(0, *way), (duration_s, *way)])
    )
    overrides = BY_HAND | {
        "mobility.trace": write_rows(folder / "trace.csv", "time,id,x,y", samples),
        "mobility.coordinates": "metres",
        "rsus.sites": write_rows(
            folder / "sites.csv", "id,x,y", [(f"r{i}", *site) for i, site in enumerate(sites)]
        ),
    }
    if tasks:
        header = f"time_s,vehicle,size_bytes,cycles,deadline_s,{extra}".rstrip(",")
        overrides["workload.tasks"] = write_rows(folder / "tasks.csv", header, tasks)
    return stage_of(overrides | (settings or {}))


def stage_of(overrides):
    """The default scenario with `overrides` on top."""
    return Stage.load(Scenario(), overrides)


class Scripted:
    """Makes choices that were drawn beforehand, by fragment, whatever the mask says."""

    def __init__(self, seed, targets=range(TARGETS), evenly=False, fragments=20_000):
        rng = np.random.default_rng(seed)
        weights = None if evenly else rng.dirichlet(np.ones(len(targets)))
        self.target = rng.choice(targets, fragments, p=weights)
        self.speed, self.admit = rng.choice(SPEEDS, fragments), rng.random(fragments) < 0.8

    def reset(self, seed):
        self.done = 0

    def decide(self, observation):
        rows = slice(self.done, self.done + len(observation))
        self.done = rows.stop
        return Decision(self.target[rows], self.speed[rows], self.admit[rows])

    def choose(self, serial):
        return int(self.target[serial]), float(self.speed[serial]), bool(self.admit[serial])


def random_stage(seed, overrides=None):
    """A short, busy road with gaps in its coverage, and every mechanism on or off at random."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    kinds = [
        {
            "name": f"type {i}",
            "fragments": [1, pick(1, 3, 6)],
            "size_kb": [5, pick(20, 100, 400)],
            "cycles_per_byte": [100, pick(500, 4000)],
            "result_kb": pick(0, 2, 40),
            "deadline_s": pick(0.15, 0.5, 2.0, "local"),
            "levels": pick([1], [3, 1, 1, 1], [1, 1, 1, 3]),
            "contents": pick(0, 12),
        }
        for i in range(3)
    ]
    settings = {
        "start_s": pick(0, 3.3),
        "duration_s": 4,
        "slot_s": pick(0.005, 0.02, 0.13),
        "drop_late": pick(True, True, False),
        "mobility.road.length_m": pick(300, 700),
        "mobility.road.vehicles": pick(4, 10, 16),
        "mobility.road.max_speed_mps": 60,
        "mobility.road.seed": seed,
        "vehicles.v2v": pick(True, True, False),
        "vehicles.v2v_range_m": pick(40, 150),
        "vehicles.tx_power_w": [0.1, 0.3],
        "rsus.count": 0,
        "rsus.range_m": pick(50, 200),
        "rsus.cpu_ghz": [2, 8],
        "rsus.cores": pick(1, 3),
        "rsus.cache_mb": pick(0, 0.1, 0.5),
        "rsus.backhaul_mbps": pick(10, 300, float("inf")),
        "rsus.control_s": pick(0.2, 1.0),
        "cloud.enabled": pick(True, True, False),
        "cloud.access": pick("rsu", "rsu", "cellular"),
        "cloud.cores": pick(1, 4),
        "radio.model": pick("3gpp", "3gpp", "fixed"),
        "radio.environment": pick("urban", "highway"),
        "radio.bandwidth_mhz": pick(3, 20),
        "radio.rsu_rate_mbps": pick(15, 100),
        "radio.shadowing": pick(True, True, False),
        "radio.fading": pick(True, False),
        "radio.coherence_s": pick(0.01, 0.037),
        "cache.holds": pick("results", "inputs"),
        "cache.eviction": pick("lru", "value"),
        "workload.rate_hz": pick(2, 4),
        "workload.types": kinds,
        "privacy.separation": pick(1.5, 4),
        "privacy.coalition": pick(1, 2, 3),
        "privacy.budget_epsilon": pick(0, 4, 10),
    }
    count = pick(0, 1, 3, 5, 5)
    x_m, y_m = rng.uniform(0, settings["mobility.road.length_m"], count), rng.normal(0, 10, count)
    sites = Sites(tuple(f"r{i}" for i in range(count)), x_m, y_m)
    return replace(stage_of(settings | (overrides or {})), sites=sites)
