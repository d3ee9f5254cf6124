"""`wayside plan`."""

from typing import Annotated

import typer

from wayside.cli.options import Out, Overwrite, ScenarioArgument, Set
from wayside.errors import CheckError


def plan(
    scenario: ScenarioArgument,
    policy: Annotated[
        str,
        typer.Option(metavar="P", help="The policy that the deployment will run, as in compare."),
    ] = "optimizer",
    out: Out = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the cheapest RSUs, sizes and UAVs that meet a target on unseen traffic."""
    from wayside.config import parse_overrides
    from wayside.report.plan import text as plan_text
    from wayside.studies.planning.run import plan as run

    overrides = parse_overrides(assignments or ())
    result = run(scenario, policy, overrides=overrides, out=out, overwrite=overwrite)
    found = result.summary["plan"]
    print(plan_text.overview(found))
    print(f"\nScenario: {result.scenario}\nReport: {result.folder / 'report.html'}")
    if not result.confirmed:
        raise CheckError(plan_text.headline(found))
