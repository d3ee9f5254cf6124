"""`wayside train`."""

from typing import Annotated

import typer

from wayside.cli.options import Out, Overwrite, ScenarioArgument, Set


def train(
    scenario: ScenarioArgument,
    algo: Annotated[str, typer.Option(metavar="A", help="ctma-ac, ddrl, sac or dqn.")],
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of the training.")] = 0,
    settings: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Training settings: a TOML file, or the preset ctma-ac-paper. "
            "Change one with --set train.KEY=VALUE.",
        ),
    ] = None,
    out: Out = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Train an offloading policy and test it. Repeat with the same --out to resume."""
    from wayside.config import parse_overrides
    from wayside.report.training import finding
    from wayside.studies.train import train as run

    result = run(
        scenario,
        algo,
        seed=seed,
        settings=settings,
        overrides=parse_overrides(assignments or ()),
        out=out,
        overwrite=overwrite,
    )
    print(finding(result.summary))
    print(f"Policy: {result.folder}")
    print(f"Report: {result.folder / 'report.html'}")
