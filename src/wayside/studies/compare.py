"""The main job: run policies on the same traffic, and write a result folder."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed

from wayside import config
from wayside.errors import InputError
from wayside.folders import result_folder
from wayside.jit import compile_ahead
from wayside.learning.seeds import TEST_SEEDS
from wayside.policies.bound import lower_bound
from wayside.policies.registry import BUILT_IN, PolicySource, as_it_is_now, find_policy
from wayside.policies.running import Run, simulate
from wayside.progress import progress
from wayside.report.comparison import write_report
from wayside.scenario.stage import ScenarioSource, Stage, name_of
from wayside.scenario.workload import expected_tasks
from wayside.studies.cores import count_workers
from wayside.studies.records import RecordWriter, join_parts
from wayside.studies.summary import append_run, summarise, write_results

MAX_SEEDS = len(TEST_SEEDS)
MAX_POLICIES = 100
MAX_RECORDED_TASKS = 100_000_000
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
    workers: int | None = None,
) -> Comparison:
    """Run each policy (by default, every built-in one) on the seeds 0 to `seeds` - 1.

    `out`, or a new folder under `results/`, gets `report.html`, `summary.json`, `details.json` and
    the resolved `scenario.toml`; with `records`, also `fragments.parquet`. A large comparison
    runs on all cores, unless `workers` gives the most processes.
    """
    _check_counts(len(policies), seeds)
    name, stage = name_of(scenario), Stage.load(scenario, overrides)
    sources = _by_name(policies or list(BUILT_IN), stage)
    tasks = len(sources) * seeds * expected_tasks(stage)
    if records and tasks > MAX_RECORDED_TASKS:
        raise InputError(
            f"--records: these runs have about {tasks:,.0f} tasks, past the limit of "
            f"{MAX_RECORDED_TASKS:,}. Record fewer seeds or policies, or a shorter duration_s."
        )
    if workers is None and tasks <= _TASKS_WORTH_WORKERS:
        workers = 1
    workers = min(count_workers(workers), seeds * (len(sources) + bound))
    with (
        result_folder(out, "compare", name, overwrite=overwrite) as folder,
        tempfile.TemporaryDirectory(dir=folder.draft) as parts,
    ):
        _compile(bool({"greedy", "optimizer"} & set(sources)), bound, workers)
        work = _work(stage, sources, seeds, bound, Path(parts) if records else None)
        runs, bounds = {policy: list[Run]() for policy in sources}, []
        for (policy, _), result in _results("Simulating", work, workers):
            if policy is None:
                bounds.append(result)
            else:
                append_run(runs[policy], result)
        if records:
            join_parts(Path(parts), folder.draft / "fragments.parquet")
        summary = summarise(name, range(seeds), runs, bounds)
        write_results(folder.draft, summary, stage, runs)
        (folder.draft / "scenario.toml").write_text(config.dumps(stage.scenario), "utf-8")
        write_report(folder.draft)
    return Comparison(folder.path, summary)


def _check_counts(policies: int, seeds: int) -> None:
    if policies > MAX_POLICIES:
        raise InputError(f"--policy: {policies} policies are past the limit of {MAX_POLICIES}")
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"--seeds {seeds}: give a number from 1 to {MAX_SEEDS}")


def _by_name(policies: Sequence[PolicySource], stage: Stage) -> dict[str, PolicySource]:
    sources: dict[str, PolicySource] = {}
    for source in map(as_it_is_now, dict.fromkeys(policies)):
        name, _ = find_policy(source, stage)
        if name in sources:
            raise InputError(f"--policy: two policies are named {name}. Rename one of them.")
        sources[name] = source
    return sources


def _compile(planning: bool, bound: bool, workers: int) -> None:
    """Have each large kernel compiled by one worker, and not by all of them, if it is not yet."""
    kernels = [
        "wayside.sim.engine:advance",
        *["wayside.policies.search:plan_slot"] * planning,
        *["wayside.policies.bound.search:_search_window"] * bound,
        *["wayside.policies.bound.options:list_slot"] * bound,
        "wayside.sim.survey:survey",
    ]
    list(_results("Compiling", {each: delayed(compile_ahead)(each) for each in kernels}, workers))


def _work(
    stage: Stage, sources: dict[str, PolicySource], seeds: int, bound: bool, parts: Path | None
) -> dict[tuple[str | None, int], Any]:
    """The delayed calls by policy and seed, with no policy for a bound.

    The first seed's runs lead, so that a broken policy is soon found. The bounds, which are the
    longest calls, come next, so that no worker is left alone with one at the end.
    """
    work: dict[tuple[str | None, int], Any] = {}
    for seed in range(seeds):
        for i, (policy, source) in enumerate(sources.items()):
            stem = parts and parts / f"{i:04}-{seed:04}"
            work[policy, seed] = delayed(_run)(stage, source, seed, stem)
        if bound and seed == 0:
            work |= {(None, each): delayed(lower_bound)(stage, each) for each in range(seeds)}
    return work


def _results(label: str, work: dict[Any, Any], workers: int) -> Iterator[tuple[Any, Any]]:
    """Each key with the result of its delayed call, in their order."""
    with progress(label, len(work)) as advance:
        finished = Parallel(workers, return_as="generator", batch_size=1)(work.values())
        for key, result in zip(work, finished, strict=True):
            yield key, result
            advance(1)


def _run(stage: Stage, source: PolicySource, seed: int, records_stem: Path | None) -> Run:
    name, make = find_policy(source, stage)
    writer = RecordWriter(stage, name, seed, records_stem) if records_stem else None
    return simulate(stage, make(), seed, writer)
