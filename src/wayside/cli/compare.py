"""`wayside compare`."""

from typing import Annotated

import typer

from wayside.cli.options import Out, Overwrite, ScenarioArgument, Set, Workers


def compare(
    scenario: ScenarioArgument,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="P",
            help="local, rsu, cloud, random, greedy, optimizer, learned, a folder written by "
            "train, or file.py:Class. Repeatable.",
            show_default="every built-in policy",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each policy.")] = 3,
    records: Annotated[
        bool, typer.Option("--records", help="Also write a row for each fragment.")
    ] = False,
    bound: Annotated[bool, typer.Option(help="Compute a lower bound on any policy's cost.")] = True,
    workers: Workers = None,
    out: Out = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Run offloading policies on the same traffic, print a table and write a report."""
    from rich.console import Console

    from wayside.config import parse_overrides
    from wayside.report.comparison import terminal_table
    from wayside.studies.compare import compare as run

    result = run(
        scenario,
        policy or (),
        seeds=seeds,
        records=records,
        bound=bound,
        overrides=parse_overrides(assignments or ()),
        out=out,
        overwrite=overwrite,
        workers=workers,
    )
    Console().print(terminal_table(result.summary))
    print(f"Report: {result.folder / 'report.html'}")
