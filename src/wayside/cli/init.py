"""`wayside init`."""

from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.options import Coordinates


def init(
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The traffic. Without it, a plain road.")
    ] = None,
    coordinates: Coordinates = None,
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="A .toml file, or a folder for scenario.toml.")
    ] = Path("scenario.toml"),
) -> None:
    """Write a commented scenario to start from."""
    from wayside.scenario.starter import init as write

    file = out if out.suffix == ".toml" else out / "scenario.toml"
    write(file, trace, coordinates)
    print(f"Wrote {file}. Run it with: wayside compare {file}")
