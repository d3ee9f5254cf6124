"""Made-up result files of any shape, so that the report is tested without a simulation."""

import json

import numpy as np
import pytest
from scipy import stats

METRICS = {
    **{"latency_s": 0.2, "latency_p99_s": 0.9, "miss_rate": 0.05, "exposure": 0.3},
    **{"vehicle_energy_j": 0.8, "neighbour_energy_j": 0.1, "rsu_energy_j": 1.2},
    **{"uav_energy_j": 0.2, "cloud_energy_j": 0.6, "total_energy_j": 2.9, "entropy_bits": 12},
    **{"under_protected": 0.002, "perturbed": 0.04, "accuracy_loss": 0.01, "forbidden": 0},
    **{"epsilon_mean": 2, "epsilon_max": 4, "cache_hit_rate": 0.1, "wall_s": 0.3},
    **{"cloud_price": 0.02, "backhaul_price": 0.4, "tasks": 80_000, "fragments": 200_000},
}
KINDS = ("local", "v2v", "rsu", "uav", "cloud")


def stat(values):
    mean, count = float(np.mean(values)), len(values)
    margin = stats.t.ppf(0.975, count - 1) * stats.sem(values) if count > 1 else None
    interval = None if margin is None else [mean - margin, mean + margin]
    return {"mean": mean, "ci95": interval, "seeds": [float(value) for value in values]}


def summary_of(costs, bound=None, scenario="town"):
    """`costs` holds each policy's cost on each seed; the other metrics are drawn."""
    rng = np.random.default_rng(0)
    seeds = len(next(iter(costs.values())))
    runs = {
        name: {"cost": np.array(cost, dtype=float)}
        | {
            key: size * rng.uniform(0.3, 1.5) * rng.normal(1, 0.02, seeds)
            for key, size in METRICS.items()
        }
        | ({"bound_gap": np.divide(cost, bound) - 1} if bound else {})
        for name, cost in costs.items()
    }
    best = min(runs, key=lambda name: runs[name]["cost"].mean())
    return {
        "format": 1,
        "scenario": scenario,
        "seeds": list(range(seeds)),
        "policies": {name: {key: stat(run[key]) for key in run} for name, run in runs.items()},
        "paired": {
            "reference": best,
            "policies": {
                name: {key: stat(run[key] - runs[best][key]) for key in run}
                for name, run in runs.items()
                if name != best
            },
        },
    } | ({"bound": {"cost": stat([bound] * seeds)}} if bound else {})


def details_of(policies, sites, types, columns, rows):
    """Streets run along every sixth row and column. A later policy misses more."""
    rng = np.random.default_rng(0)
    row, column = np.divmod(np.arange(rows * columns), columns)
    tasks = ((row % 6 == 0) | (column % 6 == 0)) * rng.integers(1, 400, rows * columns)
    shares = np.linspace(0.01, 1, 100)
    return {
        "format": 1,
        "duration_s": 300,
        "vehicles": 270.4,
        "weights": {"latency": 1, "energy": 0.3, "privacy": 0.5, "accuracy": 0.5, "miss": 2},
        "privacy_measure": "exposure",
        "max_entropy_bits": 18,
        "budget_epsilon": 8,
        "range_m": 300,
        "sites": {
            "ids": list(sites),
            "x_m": rng.uniform(0, 40 * columns, len(sites)).tolist(),
            "y_m": rng.uniform(0, 40 * rows, len(sites)).tolist(),
        },
        "map": {"cell_m": 40, "columns": columns, "rows": rows, "traffic": tasks.tolist()},
        "task_types": list(types),
        "policies": {
            name: {
                "latency_quantiles": {
                    "share": shares.tolist(),
                    "latency_s": (-0.1 * place * np.log(1.001 - shares)).tolist(),
                },
                "targets": dict(zip(KINDS, rng.integers(0, 9999, 5).tolist(), strict=True)),
                "rsu_cpu_load": rng.random(len(sites)).tolist(),
                "rsu_band_load": rng.random(len(sites)).tolist(),
                "cell_tasks": tasks.tolist(),
                "cell_misses": rng.binomial(tasks, min(0.01 * place**2, 1)).tolist(),
                "type_tasks": [1000] * len(types),
                "type_misses": rng.integers(0, 50 * place, len(types)).tolist(),
            }
            for place, name in enumerate(policies, start=1)
        },
    }


def write_results(
    folder,
    policies=("optimizer", "greedy", "rsu", "local"),
    seeds=3,
    bound=0.35,
    sites=tuple("12345678"),
    types=("detection", "map update", "speech"),
    columns=48,
    rows=42,
    scenario="town",
):
    costs = {
        name: [0.4 + 0.1 * place + 0.01 * seed * (1 + place) for seed in range(seeds)]
        for place, name in enumerate(policies)
    }
    folder.mkdir(exist_ok=True)
    (folder / "summary.json").write_text(json.dumps(summary_of(costs, bound, scenario)))
    details = details_of(policies, sites, types, columns, rows)
    (folder / "details.json").write_text(json.dumps(details))
    return folder


@pytest.fixture(scope="session")
def make_summary():
    return summary_of


@pytest.fixture
def make_results(tmp_path):
    return lambda **shape: write_results(tmp_path, **shape)
