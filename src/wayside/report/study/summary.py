"""A study's `summary.json`: all that its report, figures and tables are made from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from wayside.folders import SUMMARY
from wayside.report.metrics import Estimate

Label = bool | int | float | str
Place = dict[str, Label]
"""A value for each axis, and for `policy`."""


class Cell(BaseModel):
    """One policy at one point. It has no metrics if a run of it failed."""

    place: Place
    runs: int
    failed: int
    metrics: dict[str, Estimate]
    on_front: bool | None = None


class Change(BaseModel):
    """The reference's mean over that at `place`, less 1."""

    place: Place
    metrics: dict[str, Estimate]


class Curve(BaseModel):
    place: Place
    steps: list[float]
    metrics: dict[str, list[Estimate]]


class Failure(BaseModel):
    place: Place
    seed: int
    error: str


class StudySummary(BaseModel):
    format: Literal[1]
    title: str
    quick: bool
    federated: bool
    code: str
    seeds: int
    training_seeds: int
    """0 if the study trained nothing."""
    runs: int
    reused: int
    axes: dict[str, list[Label]]
    """The values of each axis, and last the policies."""
    metrics: list[str]
    """Those that are shown. Cells hold every metric."""
    cells: list[Cell]
    reference: Place
    changes: list[Change]
    pareto: list[str]
    front_axes: list[str]
    """A front compares the policies over these axes. There is one for each value of the others."""
    curves: list[Curve]
    failures: list[Failure]

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / SUMMARY).read_bytes())

    @property
    def varied(self) -> list[str]:
        """The columns that tell cells apart."""
        return [axis for axis, values in self.axes.items() if len(values) > 1] or ["policy"]


def text_of(label: Label) -> str:
    if isinstance(label, bool):
        return str(label).lower()
    return f"{label:.12g}" if isinstance(label, float) else str(label)


def describe(place: Place, columns: Iterable[str]) -> str:
    """Such as `rsus.count = 8, greedy`."""
    return ", ".join(
        text_of(place[key]) if key == "policy" else f"{key} = {text_of(place[key])}"
        for key in columns
    )
