"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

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
OnePolicy = Annotated[
    str,
    typer.Option(metavar="P", help="A built-in name, a folder written by train, or file.py:Class."),
]
