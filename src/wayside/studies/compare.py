"""The main job: run policies on the same traffic, and write a result folder."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayside import config
from wayside.errors import InputError
from wayside.folders import SUMMARY, result_folder
from wayside.policies.bound import lower_bound
from wayside.policies.registry import BUILT_IN, PolicyMaker, find_policy
from wayside.policies.running import Run, simulate
from wayside.progress import progress
from wayside.report.comparison import write_report
from wayside.scenario.stage import ScenarioSource, Stage
from wayside.studies.records import RecordWriter, join_parts
from wayside.studies.summary import detail, summarise

MAX_SEEDS = 1000


@dataclass(frozen=True)
class Comparison:
    folder: Path
    summary: dict[str, Any]
    """The content of `summary.json`."""


def compare(
    scenario: ScenarioSource,
    policies: Sequence[str | PolicyMaker] = (),
    *,
    seeds: int = 3,
    records: bool = False,
    bound: bool = True,
    overrides: config.Overrides | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Run each policy (by default, every built-in one) on the seeds 0 to `seeds` - 1.

    `out`, or a new folder under `results/`, gets `report.html`, `summary.json`, `details.json` and
    the resolved `scenario.toml`; with `records`, also `fragments.parquet`.
    """
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"--seeds {seeds}: give a number from 1 to {MAX_SEEDS}")
    name = Path(scenario).stem if isinstance(scenario, str | Path) else "scenario"
    stage = Stage.load(scenario, overrides)
    makers = _by_name(policies or list(BUILT_IN), stage)
    with (
        result_folder(out, name, overwrite=overwrite) as folder,
        tempfile.TemporaryDirectory(dir=folder.draft) as parts,
    ):
        runs: dict[str, list[Run]] = {policy: [] for policy in makers}
        with progress("Simulating", len(makers) * seeds) as advance:
            for number, (policy, make) in enumerate(makers.items()):
                for seed in range(seeds):
                    stem = Path(parts, f"{number:04}-{seed:04}")
                    writer = RecordWriter(stage, policy, seed, stem) if records else None
                    runs[policy].append(simulate(stage, make(), seed, writer))
                    advance(1)
        if records:
            join_parts(Path(parts), folder.draft / "fragments.parquet")
        summary = summarise(name, range(seeds), runs, _bounds(stage, seeds) if bound else [])
        _write(folder.draft / SUMMARY, json.dumps(summary, indent=1, allow_nan=False))
        _write(folder.draft / "details.json", json.dumps(detail(stage, runs), allow_nan=False))
        _write(folder.draft / "scenario.toml", config.dumps(stage.scenario))
        write_report(folder.draft)
    return Comparison(folder.path, summary)


def _bounds(stage: Stage, seeds: int) -> list[float]:
    bounds = []
    with progress("Bounding", seeds) as advance:
        for seed in range(seeds):
            bounds.append(lower_bound(stage, seed))
            advance(1)
    return bounds


def _by_name(policies: Sequence[str | PolicyMaker], stage: Stage) -> dict[str, PolicyMaker]:
    makers: dict[str, PolicyMaker] = {}
    for source in dict.fromkeys(policies):
        name, make = find_policy(source, stage)
        if name in makers:
            raise InputError(f"--policy: two policies are named {name}. Rename one of them.")
        makers[name] = make
    return makers


def _write(file: Path, text: str) -> None:
    file.write_text(text, encoding="utf-8")
