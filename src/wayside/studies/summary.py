"""`summary.json` and `details.json`: all that the comparison's report is made from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wayside.folders import DETAILS, SUMMARY
from wayside.policies.running import Run
from wayside.privacy.measures import max_entropy_bits
from wayside.scenario.stage import Stage
from wayside.scenario.workload import kind_names
from wayside.sim.tally import MapGrid, latency_quantiles_s
from wayside.sim.targets import KIND_NAMES
from wayside.studies.statistics import over_seeds

FORMAT = 1
_SHARES = np.concatenate([np.linspace(0, 0.99, 199), 1 - np.geomspace(0.009, 1e-4, 12), [1]])

Runs = Mapping[str, Sequence[Run]]
"""For each policy, its run on each seed."""


def write_results(folder: Path, summary: Mapping[str, Any], stage: Stage, runs: Runs) -> None:
    (folder / SUMMARY).write_text(json.dumps(summary, indent=1, allow_nan=False), "utf-8")
    (folder / DETAILS).write_text(json.dumps(_details(stage, runs), allow_nan=False), "utf-8")


def append_run(runs: list[Run], run: Run) -> None:
    """Add a seed's run to a policy's. Its histograms, which are large, go into the first one's."""
    if runs:
        for name, counts in run.counts.items():
            runs[0].counts[name] += counts
    runs.append(replace(run, counts={}) if runs else run)


def summarise(
    name: str, seeds: Sequence[int], runs: Runs, bounds: Sequence[float]
) -> dict[str, Any]:
    values = {
        policy: {metric: [run.metrics[metric] for run in each] for metric in each[0].metrics}
        for policy, each in runs.items()
    }
    if bounds and min(bounds) > 0:
        for metrics in values.values():
            metrics["bound_gap"] = (np.divide(metrics["cost"], bounds) - 1).tolist()
    best = min(values, key=lambda policy: sum(values[policy]["cost"]))
    return {
        "format": FORMAT,
        "scenario": name,
        "seeds": list(seeds),
        "policies": {
            policy: {metric: over_seeds(each) for metric, each in metrics.items()}
            for policy, metrics in values.items()
        },
        **({"bound": {"cost": over_seeds(bounds)}} if bounds else {}),
        "paired": {
            "reference": best,
            "policies": {
                policy: {
                    metric: over_seeds(np.subtract(each, values[best][metric]).tolist())
                    for metric, each in metrics.items()
                }
                for policy, metrics in values.items()
                if policy != best
            },
        },
    }


def _details(stage: Stage, runs: Runs) -> dict[str, Any]:
    scenario, sites, grid = stage.scenario, stage.sites, MapGrid.over(stage)
    return {
        "format": FORMAT,
        "duration_s": stage.duration_s,
        "vehicles": stage.mean_vehicles,
        "weights": dict(scenario.objective),
        "privacy_measure": scenario.privacy.measure,
        "max_entropy_bits": max_entropy_bits(len(scenario.privacy.levels), len(sites.ids)),
        "budget_epsilon": scenario.privacy.budget_epsilon,
        "range_m": scenario.rsus.range_m,
        "sites": {
            "ids": list(sites.ids),
            "x_m": (sites.x_m - grid.x_m).round(1).tolist(),
            "y_m": (sites.y_m - grid.y_m).round(1).tolist(),
        },
        "map": {
            "cell_m": grid.cell_m,
            "columns": grid.columns,
            "rows": grid.rows,
            "traffic": _vehicle_seconds(stage, grid),
        },
        "task_types": kind_names(stage),
        "policies": {policy: _policy_detail(each) for policy, each in runs.items()},
    }


def _vehicle_seconds(stage: Stage, grid: MapGrid, snapshots: int = 400) -> list[float]:
    """Traffic in each cell, from evenly spaced snapshots of the run."""
    step_s = stage.duration_s / snapshots
    times_s = stage.scenario.start_s + step_s * (np.arange(snapshots) + 0.5)
    vehicles = sum(grid.count(*stage.trace.positions_at(time_s)[1:]) for time_s in times_s)
    return np.round(vehicles * step_s, 2).tolist()  # type: ignore[no-any-return]


def _policy_detail(runs: Sequence[Run]) -> dict[str, Any]:
    counts: dict[str, Any] = {
        name: sum(run.counts.get(name, 0) for run in runs) for name in runs[0].counts
    }
    latency, targets = counts.pop("latency"), counts.pop("targets")
    return {
        "latency_quantiles": {
            "share": _SHARES.round(6).tolist(),
            "latency_s": latency_quantiles_s(latency, _SHARES).round(7).tolist(),
        },
        "targets": dict(zip(KIND_NAMES, targets.astype(int).tolist(), strict=True)),
        "rsu_cpu_load": np.mean([run.rsu_cpu_load for run in runs], axis=0).round(4).tolist(),
        "rsu_band_load": np.mean([run.rsu_band_load for run in runs], axis=0).round(4).tolist(),
        **{name: values.astype(int).tolist() for name, values in counts.items()},
    }
