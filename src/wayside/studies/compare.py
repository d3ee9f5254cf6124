"""The main job: run policies on the same traffic, and write a result folder."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from joblib import Parallel, cpu_count, delayed

from wayside import config
from wayside.errors import InputError
from wayside.folders import SUMMARY, result_folder
from wayside.jit import compile_ahead
from wayside.policies.bound import lower_bound
from wayside.policies.registry import BUILT_IN, PolicySource, find_policy
from wayside.policies.running import Run, simulate
from wayside.progress import progress
from wayside.report.comparison import write_report
from wayside.scenario.stage import ScenarioSource, Stage, name_of
from wayside.scenario.workload import expected_tasks
from wayside.sim.observation import DecisionError
from wayside.studies.records import RecordWriter, join_parts
from wayside.studies.summary import detail, summarise
from wayside.usercode import failure, place_of

MAX_SEEDS = 1000
_TASKS_WORTH_WORKERS = 500_000


@dataclass(frozen=True)
class Comparison:
    folder: Path
    summary: dict[str, Any]
    """The content of `summary.json`."""


def compare(
    scenario: ScenarioSource,
    policies: Sequence[PolicySource] = (),
    *,
    seeds: int = 3,
    records: bool = False,
    bound: bool = True,
    overrides: config.Overrides | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
) -> Comparison:
    """Run each policy (by default, every built-in one) on the seeds 0 to `seeds` - 1.

    `out`, or a new folder under `results/`, gets `report.html`, `summary.json`, `details.json` and
    the resolved `scenario.toml`; with `records`, also `fragments.parquet`. A large comparison
    runs on all cores, unless `jobs` gives the number of processes.
    """
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"--seeds {seeds}: give a number from 1 to {MAX_SEEDS}")
    name = name_of(scenario)
    stage = Stage.load(scenario, overrides)
    sources = _by_name(policies or list(BUILT_IN), stage)
    with (
        result_folder(out, name, overwrite=overwrite) as folder,
        tempfile.TemporaryDirectory(dir=folder.draft) as parts,
    ):
        stems = Path(parts) if records else None
        work = {
            (policy, seed): delayed(_run)(
                stage, source, seed, stems and stems / f"{i:04}-{seed:04}"
            )
            for seed in range(seeds)
            for i, (policy, source) in enumerate(sources.items())
        }
        bounding = {seed: delayed(lower_bound)(stage, seed) for seed in range(seeds) if bound}
        workers = jobs or _workers(stage, len(work))
        if workers > 1:  # so that each kernel is compiled by one worker, not by all of them
            kernels = _kernels(planning=bool({"greedy", "optimizer"} & set(sources)), bound=bound)
            _run_all("Compiling", {each: delayed(compile_ahead)(each) for each in kernels}, workers)
        done = _run_all("Simulating", bounding | work, workers)
        runs = {policy: [done[policy, seed] for seed in range(seeds)] for policy in sources}
        if records:
            join_parts(Path(parts), folder.draft / "fragments.parquet")
        summary = summarise(name, range(seeds), runs, [done[seed] for seed in bounding])
        _write(folder.draft / SUMMARY, json.dumps(summary, indent=1, allow_nan=False))
        _write(folder.draft / "details.json", json.dumps(detail(stage, runs), allow_nan=False))
        _write(folder.draft / "scenario.toml", config.dumps(stage.scenario))
        write_report(folder.draft)
    return Comparison(folder.path, summary)


def _by_name(policies: Sequence[PolicySource], stage: Stage) -> dict[str, PolicySource]:
    sources: dict[str, PolicySource] = {}
    for source in dict.fromkeys(policies):
        name, _ = find_policy(source, stage)
        if name in sources:
            raise InputError(f"--policy: two policies are named {name}. Rename one of them.")
        sources[name] = source
    return sources


def _workers(stage: Stage, runs: int) -> int:
    """One process, unless the work would repay starting more."""
    return min(runs, cpu_count()) if runs * expected_tasks(stage) > _TASKS_WORTH_WORKERS else 1


def _kernels(planning: bool, bound: bool) -> list[str]:
    return [
        "wayside.sim.engine:advance",
        *["wayside.policies.search:plan_slot"] * planning,
        *["wayside.policies.bound.search:_search_window"] * bound,
        *["wayside.policies.bound.options:list_slot"] * bound,
        "wayside.sim.survey:survey",
    ]


def _run_all(label: str, work: dict[Any, Any], workers: int) -> dict[Any, Any]:
    """The result of each delayed call, under its key."""
    done = {}
    with progress(label, len(work)) as advance:
        finished = Parallel(workers, return_as="generator", batch_size=1)(work.values())
        for key, result in zip(work, finished, strict=True):
            done[key] = result
            advance(1)
    return done


def _run(stage: Stage, source: PolicySource, seed: int, records_stem: Path | None) -> Run:
    name, make = find_policy(source)
    writer = RecordWriter(stage, name, seed, records_stem) if records_stem else None
    try:
        return simulate(stage, make(), seed, writer)
    except DecisionError as error:
        raise InputError(f"--policy {name}: {error}") from None
    except Exception as error:
        if place_of(error):
            raise failure(f"--policy {name}, on seed {seed},", error) from error
        raise


def _write(file: Path, text: str) -> None:
    file.write_text(text, encoding="utf-8")
