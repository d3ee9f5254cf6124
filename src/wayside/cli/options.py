"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

ScenarioArgument = Annotated[
    str,
    typer.Argument(
        metavar="SCENARIO", help="A TOML file, or city, highway, ctma-ac-paper or ddrl-paper."
    ),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The result folder.", show_default="a new one under results/"),
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting. Repeatable."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace the results that are already in --out.")
]
Coordinates = Annotated[
    Literal["metres", "degrees"] | None,
    typer.Option(help="What x and y are, where the trace cannot tell."),
]
Workers = Annotated[
    int | None,
    typer.Option(metavar="N", help="The most processes to use.", show_default="one for each core"),
]
OnePolicy = Annotated[
    str,
    typer.Option(metavar="P", help="A built-in name, a folder written by train, or file.py:Class."),
]
