"""The scenarios that the policy learns from: the presets, with most settings drawn at random."""

import math
from typing import Any

import numpy as np

from wayside.scenario.schema import Objective
from wayside.scenario.stage import Stage
from wayside.scenario.workload_schema import Workload

PRESET_SHARES = {"city": 0.55, "highway": 0.33, "ctma-ac-paper": 0.06, "ddrl-paper": 0.06}
_STREET_S = 6.0


def draw_stage(rng: np.random.Generator) -> Stage:
    """A short scenario. Each setting often keeps its default, as it does for users."""
    preset = str(rng.choice(list(PRESET_SHARES), p=list(PRESET_SHARES.values())))
    if preset in ("city", "highway"):
        return Stage.load(preset, _layout(rng, preset) | _work(rng) | _privacy(rng) | _weights(rng))
    vehicles = _between(rng, 5, 40) if preset == "ctma-ac-paper" else _between(rng, 30, 150)
    changes = {"mobility.road.vehicles": round(vehicles)} if rng.random() < 0.5 else {}
    return Stage.load(preset, changes | (_weights(rng) if rng.random() < 0.3 else {}))


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    """Even on a logarithmic scale."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _some(rng: np.random.Generator, share: float, changes: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in changes.items() if rng.random() < share}


def _layout(rng: np.random.Generator, preset: str) -> dict[str, Any]:
    core_ghz, on_board_ghz = _between(rng, 3, 12), _between(rng, 0.8, 4)
    hardware = {
        "rsus.cores": int(rng.choice([1, 2, 4, 8, 16])),
        "rsus.cpu_ghz": [0.75 * core_ghz, 1.25 * core_ghz],
        "rsus.range_m": _between(rng, 150, 600),
        "rsus.backhaul_mbps": _between(rng, 50, 2000),
        "rsus.association": "balanced",
        "vehicles.cpu_ghz": [0.7 * on_board_ghz, 1.3 * on_board_ghz],
        "vehicles.compute_power_w": _between(rng, 1, 15),
        "radio.bandwidth_mhz": _between(rng, 10, 100),
        "cloud.delay_s": _between(rng, 0.015, 0.2),
        "cloud.cores": round(_between(rng, 4, 128)),
        "cloud.access": "cellular",
    }
    rarities = {
        "cloud.enabled": False,
        "vehicles.v2v": False,
        "radio.model": "fixed",
        "cache.holds": "inputs",
        "drop_late": False,
        "slot_s": _between(rng, 0.005, 0.1),
    }
    place = {
        "duration_s": _STREET_S,
        "rsus.count": 0 if rng.random() < 0.02 else round(_between(rng, 3, 24)),
        "uavs.count": int(rng.choice([0, 0, 2, 6])),
        "uavs.patience_s": 0.0,  # so that UAVs arrive within so short a run
        "uavs.speed_mps": 100.0,
    }
    if preset == "city":
        place["start_s"] = rng.uniform(0, 280)
    else:
        place["mobility.road.vehicles"] = round(_between(rng, 100, 800))
    return place | _some(rng, 0.2, hardware) | _some(rng, 0.06, rarities)


def _work(rng: np.random.Generator) -> dict[str, Any]:
    work = {"workload.rate_hz": _between(rng, 0.4, 7)}
    return work | _some(rng, 0.2, {"workload.arrivals": "bursty", "workload.types": _types(rng)})


def _types(rng: np.random.Generator) -> list[dict[str, Any]]:
    """The usual task types, with other shares, sizes, deadlines, levels and fragment counts."""
    types = []
    for kind in Workload().types:
        scale = _between(rng, 0.4, 2.5)
        changes = {
            "share": _between(rng, 0.05, 1),
            "fragments": [1, int(rng.integers(1, 9))],
            "size_kb": [scale * size for size in kind.size_kb],
            "deadline_s": float(kind.deadline_s) * _between(rng, 0.6, 4),
            "levels": rng.dirichlet(np.ones(4)).tolist(),
        }
        types.append(kind.model_dump(mode="json", exclude_none=True) | _some(rng, 0.6, changes))
    return types


def _privacy(rng: np.random.Generator) -> dict[str, Any]:
    # Small budgets run out within seconds, as the usual one does in a long run.
    budget = {"privacy.budget_epsilon": float(rng.choice([0, 2.1, 3.1, 5]))}
    rarities = {
        "privacy.measure": "entropy",
        "privacy.coalition": int(rng.integers(2, 4)),
        "privacy.noise_tolerance": _between(rng, 1, 10),
    }
    return _some(rng, 0.5, budget) | _some(rng, 0.1, rarities)


def _weights(rng: np.random.Generator) -> dict[str, Any]:
    if rng.random() < 0.5:
        return {}
    return {
        f"objective.{term}": 0.0 if rng.random() < 0.1 else usual * _between(rng, 0.2, 5)
        for term, usual in Objective()
    }
