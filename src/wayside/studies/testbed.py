"""The testbed: one policy, played live on this machine and simulated, on the same tasks."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from wayside import config
from wayside.config import check_seed
from wayside.folders import result_folder
from wayside.live.testbed.air import Air
from wayside.live.testbed.calibration import SITES, TRAFFIC, calibrate
from wayside.live.testbed.replay import Replay
from wayside.live.testbed.scoring import Scorer
from wayside.policies.registry import find_policy
from wayside.policies.running import simulate
from wayside.progress import stderr, warn
from wayside.report.comparison import write_report
from wayside.scenario.stage import ScenarioSource, name_of
from wayside.studies.compare import Comparison
from wayside.studies.summary import summarise, write_results

_BUSY_LAG_S = 0.002


def run_testbed(
    scenario: ScenarioSource,
    policy: str = "greedy",
    *,
    seed: int = 0,
    pace: bool = True,
    overrides: config.Overrides | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Calibrate the scenario to this machine, simulate it, and replay it through real servers.

    The folder is that of `compare`, with the entries `live` and `simulated`, and with the
    calibrated `scenario.toml`. Without `pace`, every core runs at this machine's own speed.
    """
    check_seed(seed)
    name = name_of(scenario)
    with (
        result_folder(out, "testbed", name, overwrite=overwrite) as folder,
        tempfile.TemporaryDirectory(prefix="wayside-testbed-") as scratch,
    ):
        calibration = calibrate(scenario, overrides, seed, pace, folder.draft)
        stage = calibration.stage
        policy_name, make = find_policy(policy, stage)
        beside = {str(folder.draft / file): file for file in (TRAFFIC, SITES)}
        changes = {key: beside.get(value, value) for key, value in calibration.changes.items()}
        stderr.print(
            f"Playing {stage.duration_s:g} s, with {stage.mean_vehicles:.0f} of the scenario's "
            f"{calibration.given_vehicles:.0f} vehicles. Calibrated: "
            + ", ".join(f"{key} = {json.dumps(value)}" for key, value in changes.items())
        )
        simulated, scorer = simulate(stage, make(), seed), Scorer(stage, seed)
        air = Air(stage, seed, scorer.tasks, scorer.fragments)
        replay = Replay(calibration, air, Path(scratch))
        replay.run(policy, seed)
        live = scorer.score(air, wall_s=float(scorer.fragments["end_s"].max()))
        runs = {"live": [live], "simulated": [simulated]}
        summary = summarise(name, [seed], runs, [])
        summary["testbed"] = {
            "policy": policy_name,
            "paced": pace,
            "changes": changes,
            "rounds_per_s": calibration.rounds_per_s,
            "rounds_per_cycle": calibration.rounds_per_cycle,
            "fallbacks": replay.fallbacks,
            "timer_lag_s": (lag_s := fmean(replay.lags_s)),
            "cores": os.cpu_count(),
            "load_average": os.getloadavg()[0],
        }
        if lag_s > _BUSY_LAG_S:
            warn(
                f"This machine was busy: timers ran {1e3 * lag_s:.0f} ms late on average, which "
                "adds to the live latency at every step. Run it again when the machine is quiet."
            )
        write_results(folder.draft, summary, stage, runs)
        calibrated = config.dumps(stage.scenario).replace(f"{folder.draft.resolve()}/", "")
        (folder.draft / "scenario.toml").write_text(calibrated, "utf-8")
        write_report(folder.draft)
    return Comparison(folder.path, summary)


def finding(summary: Mapping[str, Any]) -> str:
    """A testbed's result in a sentence or two."""
    live, simulated = (summary["policies"][run] for run in ("live", "simulated"))
    live_s, simulated_s = live["latency_s"]["mean"], simulated["latency_s"]["mean"]
    facts = summary["testbed"]
    return (
        f"Mean latency: {1e3 * live_s:.1f} ms live and {1e3 * simulated_s:.1f} ms simulated "
        f"({live_s / simulated_s - 1:+.1%}), over {live['tasks']['mean']:,.0f} tasks. "
        f"{facts['fallbacks']:,} fragments fell back to their vehicles. "
        f"Load average: {facts['load_average']:.1f} on {facts['cores']} cores."
    )
