"""`wayside study`."""

from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.options import Out, Overwrite, Set, Workers
from wayside.errors import CheckError


def study(
    source: Annotated[
        str,
        typer.Argument(
            metavar="STUDY", help="A TOML file, or a preset. A wrong name lists the presets."
        ),
    ],
    quick: Annotated[
        bool, typer.Option("--quick", help="Run the smaller version in the study's quick table.")
    ] = False,
    workers: Workers = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")
    ] = None,
    store: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where finished runs are kept. Studies may share one.",
            show_default=".runs in --out, or else in results/",
        ),
    ] = None,
    out: Out = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Sweep settings, policies and seeds. Repeat the command to resume a study, or to grow it."""
    from rich.console import Console

    from wayside.config import parse_overrides
    from wayside.report.study import finding, terminal_table
    from wayside.report.study.summary import StudySummary
    from wayside.studies.study.run import study as run

    result = run(
        source,
        quick=quick,
        overrides=parse_overrides(assignments or ()),
        workers=workers,
        scheduler=scheduler,
        store=store,
        out=out,
        overwrite=overwrite,
    )
    summary = StudySummary.model_validate(result.summary)
    Console().print(terminal_table(summary))
    print(f"Table: {result.folder / 'results.csv'}")
    print(f"Report: {result.folder / 'report.html'}")
    if summary.failures:
        raise CheckError(finding(summary))
