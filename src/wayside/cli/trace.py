"""`wayside trace`: say what a mobility file holds."""

import json
from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.options import Coordinates


def trace(
    file: Annotated[Path, typer.Argument(help="SUMO FCD, an ns-2 script or a table of positions.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    coordinates: Coordinates = None,
    max_gap_s: Annotated[
        float | None,
        typer.Option(help="A vehicle is absent between samples that are further apart."),
    ] = None,
) -> None:
    """Say what a mobility file holds."""
    from wayside.scenario.traces import describe_trace, read_trace

    facts = describe_trace(read_trace(file, coordinates, max_gap_s))
    if as_json:
        print(json.dumps(facts))
        return
    plane = f"degrees, projected to {facts['crs']}" if facts["crs"] else "metres"
    print(
        f"Vehicles   {facts['vehicles']:,}, up to {facts['most_at_once']:,} at once\n"
        f"Samples    {facts['samples']:,}, in {facts['stints']:,} unbroken stints\n"
        f"Duration   {facts['duration_s']:,.10g} s, from {facts['origin_s']:.15g} on its clock\n"
        f"Area       {facts['width_m']:,.1f} m by {facts['height_m']:,.1f} m\n"
        f"Positions  {plane}"
    )
