"""A study: a grid of settings, policies and seeds, run on this machine's cores or on a cluster."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from wayside import config
from wayside.errors import InputError
from wayside.folders import SUMMARY, result_folder
from wayside.progress import progress, stderr, warn
from wayside.report.study import write_report
from wayside.report.study.paper import write_paper
from wayside.report.study.summary import StudySummary
from wayside.studies.cores import count_workers
from wayside.studies.study.dispatch import dispatch
from wayside.studies.study.parcels import Packer, forget_modules, write_files
from wayside.studies.study.rows import Row, resolved_input, rows_of
from wayside.studies.study.schema import Study, load_study
from wayside.studies.study.store import Store, open_store
from wayside.studies.study.summarising import summarise
from wayside.studies.study.table import curves_table, folder_name, outcome_of, results_table
from wayside.studies.study.work import Outcome, Work, load_stage
from wayside.studies.study.workers import open_workers
from wayside.tables import write_csv

STORE = ".runs"


@dataclass(frozen=True)
class Studied:
    folder: Path
    table: pl.DataFrame
    """A row for each run, as in `results.parquet`. A failed run has an `error` and no metrics."""
    summary: dict[str, Any]
    """What `summary.json` holds."""


def study(
    source: str | Path,
    *,
    quick: bool = False,
    overrides: config.Overrides | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    store: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Studied:
    """Run the study in a TOML file or a preset, and write its tables, report and figures.

    The runs are done by `workers` processes (by default one for each core), or by the Dask cluster
    at the address `scheduler`. Those that `store` holds already are not repeated. It is hidden in
    `out`, or without `out` in `results/`. Check `summary["failures"]` of what comes back.
    """
    if workers is not None and scheduler:
        raise InputError("--workers: a cluster has its own. Leave it out, or --scheduler.")
    workers = count_workers(workers)
    overrides = overrides or {}
    settings, file = load_study(source, overrides, quick=quick)
    with _packing(settings) as packer:
        with _blamed_on(file, overrides):
            rows = rows_of(settings, packer)
            if first := rows[0].work.scenario:  # for its warnings, and to parse a trace only once
                load_stage(first, packer.shelf())
        forget_modules(packer.files())  # they may have been imported before their last edit
        overwrite = overwrite or (out is not None and _only_grows(Path(out), rows))
        with result_folder(out, "study", file.stem, overwrite=overwrite) as folder:
            try:
                with open_store(Path(store or Path(out or "results", STORE))) as finished:
                    outcomes, reused = _run(rows, finished, packer, workers, scheduler)
            except KeyboardInterrupt:
                stderr.print("Stopped. Finished runs are kept: repeat the command to go on.")
                raise
            with _blamed_on(file, overrides):
                _refuse_if_all_bad([outcome_of(row, outcomes) for row in rows])
            table, curves = results_table(rows, outcomes), curves_table(rows, outcomes)
            if "untrained" in table and (count := table["untrained"].sum()):
                warn(f"In {count:,.0f} runs no upload reached the model: see the column untrained.")
            summary = summarise(settings, table, curves, file.stem, quick=quick, reused=reused)
            _write(folder.draft, settings, {"results": table, "curves": curves}, summary)
            for training in filter(None, {row.work.needs for row in rows}):
                files = outcomes[training.key].files
                write_files(folder.draft / "policies" / folder_name(training), files)
    return Studied(folder.path, table, summary.model_dump(mode="json"))


@contextmanager
def _packing(settings: Study) -> Iterator[Packer]:
    packer = Packer(settings.files)
    try:
        yield packer
    finally:
        forget_modules(packer.files())


@contextmanager
def _blamed_on(file: Path, overrides: config.Overrides) -> Iterator[None]:
    """A study's settings reach the scenario as overrides, but a fault in one is the file's."""
    try:
        yield
    except InputError as error:
        message = str(error).removeprefix("--set ").removeprefix("settings: ")
        key = message.partition(":")[0]
        if any(key in given for given in overrides):
            raise InputError(f"--set {message}") from None
        raise InputError(f"{file}: {message}") from None


def _only_grows(out: Path, rows: Sequence[Row]) -> bool:
    """Whether `out` holds a study whose every result will be in this one's table too."""
    try:
        earlier = pl.read_csv(out / "results.csv", glob=False, infer_schema=False)
        done = earlier.filter(pl.col("error").is_null())["run"]
    except (OSError, pl.exceptions.PolarsError):
        return False
    keeps_bound = "bound_cost" not in earlier.columns or rows[0].bound is not None
    return keeps_bound and set(done) <= {row.work.key for row in rows}


def _run(
    rows: Sequence[Row], store: Store, packer: Packer, count: int, scheduler: str | None
) -> tuple[dict[str, Outcome], int]:
    """Every outcome by key, and how many rows needed no work. Trainings go first: they are long."""
    wanted: list[Work | None] = [row.work.needs for row in rows]
    wanted += [row.work for row in rows] + [row.bound for row in rows]
    works = {work.key: work for work in wanted if work}
    outcomes = {key: found for key in works if (found := store.get(key))}
    if store.damaged:
        warn(f"the store holds {store.damaged:,} damaged runs, which are done again.")
    reused = sum(row.work.key in outcomes for row in rows)
    todo = [work for key, work in works.items() if key not in outcomes]
    with (
        open_workers(packer, len(todo), count, scheduler) as workers,
        progress(f"Doing {len(todo):,} runs", len(todo)) as advance,
    ):
        failed: list[str] = []

        def finish(some: list[Work]) -> None:
            for done in dispatch(some, workers, outcomes):
                packer.check_unchanged()
                store.put(done)
                outcomes.update(done)
                advance(len(done))
                if not failed and (errors := [each.error for each in done.values() if each.error]):
                    failed.extend(errors)
                    warn(f"a run failed, and the others go on. {errors[0]}")

        finish([work for work in todo if not work.needs])
        for work in todo:
            if work.needs and (training := outcomes[work.needs.key]).error:
                outcomes[work.key] = replace(training, error=f"training failed: {training.error}")
        finish([work for work in todo if work.key not in outcomes])
    return outcomes, reused


def _refuse_if_all_bad(outcomes: Sequence[Outcome]) -> None:
    if all(each.bad_input for each in outcomes):
        raise InputError(str(outcomes[0].error))


def _write(
    folder: Path, settings: Study, tables: Mapping[str, pl.DataFrame], summary: StudySummary
) -> None:
    for name, table in tables.items():
        if not table.is_empty():
            table.write_parquet(folder / f"{name}.parquet")
            write_csv(table, folder / f"{name}.csv")
    for name, text in resolved_input(settings).items():
        (folder / name).write_text(text, encoding="utf-8")
    (folder / SUMMARY).write_text(summary.model_dump_json(indent=1), encoding="utf-8")
    write_report(folder)
    write_paper(folder)
