"""`wayside testbed`."""

from typing import Annotated

import typer

from wayside.cli.options import OnePolicy, Out, Overwrite, ScenarioArgument, Set
from wayside.errors import require_extra


def run_testbed(
    scenario: ScenarioArgument,
    policy: OnePolicy = "greedy",
    seed: Annotated[int, typer.Option(metavar="N", help="Which tasks and channels.")] = 0,
    pace: Annotated[
        bool, typer.Option(help="Hold cores to the scenario's speeds, or else to this machine's.")
    ] = True,
    out: Out = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Run every role on this machine with real work, and compare its latency with simulation."""
    require_extra("live")
    from rich.console import Console

    from wayside.config import parse_overrides
    from wayside.report.comparison import terminal_table
    from wayside.studies.testbed import finding
    from wayside.studies.testbed import run_testbed as run

    result = run(
        scenario,
        policy,
        seed=seed,
        pace=pace,
        overrides=parse_overrides(assignments or ()),
        out=out,
        overwrite=overwrite,
    )
    Console().print(terminal_table(result.summary, finding(result.summary)))
    print(f"Report: {result.folder / 'report.html'}")
