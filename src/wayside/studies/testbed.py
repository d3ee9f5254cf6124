"""The testbed: one policy, played live on this machine and simulated, on the same tasks."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wayside import config
from wayside.errors import InputError
from wayside.folders import SUMMARY, result_folder
from wayside.live.testbed.air import Air
from wayside.live.testbed.calibration import calibrate
from wayside.live.testbed.replay import Replay
from wayside.live.testbed.scoring import Scorer
from wayside.policies.registry import find_policy
from wayside.policies.running import simulate
from wayside.progress import progress, stderr
from wayside.report.comparison import write_report
from wayside.scenario.stage import ScenarioSource, name_of
from wayside.studies.compare import Comparison
from wayside.studies.summary import detail, summarise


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
    if seed < 0:
        raise InputError(f"--seed {seed}: give a number from 0 up")
    name = name_of(scenario)
    calibration = calibrate(scenario, overrides, seed, pace)
    stage = calibration.stage
    policy_name, make = find_policy(policy, stage)
    with (
        result_folder(out, f"{name}-testbed", overwrite=overwrite) as folder,
        tempfile.TemporaryDirectory(prefix="wayside-testbed-") as scratch,
    ):
        changes = ", ".join(f"{key} = {json.dumps(v)}" for key, v in calibration.changes.items())
        stderr.print(f"Calibrated for both runs: {changes}")
        simulated, scorer = simulate(stage, make(), seed), Scorer(stage, seed)
        air = Air(stage, seed, scorer.tasks, scorer.fragments)
        replay = Replay(calibration, air, Path(scratch))
        with progress("Replaying", len(scorer.tasks)) as advance:
            replay.run(policy, seed, advance)
        live = scorer.score(air, wall_s=float(scorer.fragments["end_s"].max()))
        runs = {"live": [live], "simulated": [simulated]}
        summary = summarise(name, [seed], runs, [])
        summary["testbed"] = {
            "policy": policy_name,
            "paced": pace,
            "changes": calibration.changes,
            "rounds_per_s": calibration.rounds_per_s,
            "rounds_per_cycle": calibration.rounds_per_cycle,
            "fallbacks": replay.fallbacks,
            "cores": os.cpu_count(),
            "load_average": os.getloadavg()[0],
        }
        for file, text in (
            (SUMMARY, json.dumps(summary, indent=1, allow_nan=False)),
            ("details.json", json.dumps(detail(stage, runs), allow_nan=False)),
            ("scenario.toml", config.dumps(stage.scenario)),
        ):
            (folder.draft / file).write_text(text, encoding="utf-8")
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
