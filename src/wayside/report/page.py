"""The shell that all reports share: one HTML file of sections, which opens offline.

Every string given to a block is shown as text. Only the dictionaries handed to Plotly are
different, as Plotly reads some HTML: pass users' names there through `charts.label`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar

from jinja2 import Environment, PackageLoader, StrictUndefined

Spec = dict[str, Any]
"""A Plotly trace or layout, as plain JSON values."""


@dataclass(frozen=True)
class Figure:
    """A chart. Figures stand two abreast where there is room, unless `wide`."""

    kind: ClassVar[str] = "figure"
    title: str
    traces: Sequence[Spec]
    layout: Spec = field(default_factory=dict)
    caption: str = ""
    height_px: int = 320
    wide: bool = False
    choices: Mapping[str, Sequence[Spec]] = field(default_factory=dict)
    """The entries of a menu. The chosen entry's traces are drawn over `traces`."""
    chooser: str = "Policy"
    aspect: float | None = None
    """Height over width, for a map. The height then follows the width, up to `height_px`."""


@dataclass(frozen=True)
class Cell:
    """A table's cell with more than text: a second line, emphasis or a colour swatch."""

    text: str
    note: str = ""
    strong: bool = False
    colour: str = ""


@dataclass(frozen=True)
class Table:
    """A table whose first `labels` columns name the rows. The other columns align right."""

    kind: ClassVar[str] = "table"
    header: Sequence[str | Cell]
    rows: Sequence[Sequence[str | Cell]]
    caption: str = ""
    labels: int = 1

    @property
    def cells(self) -> list[list[Cell]]:
        """The header and then the rows."""
        rows = (self.header, *self.rows)
        return [[Cell(each) if isinstance(each, str) else each for each in row] for row in rows]


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    kind: ClassVar[str] = "text"
    text: str


Block = Figure | Table | Text


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it. A section without blocks is left out."""

    title: str
    blocks: Sequence[Block]


def write_page(
    path: Path, *, title: str, lead: str, facts: Mapping[str, str], sections: Sequence[Section]
) -> None:
    """Write a report: `lead` is its finding, and `facts` are a few figures that set the scene."""
    environment = Environment(
        loader=PackageLoader("wayside.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = environment.get_template("page.html").render(
        title=title,
        lead=lead,
        facts=facts,
        sections=[section for section in sections if section.blocks],
        plotly=(files("plotly") / "package_data/plotly.min.js").read_text(encoding="utf-8"),
    )
    path.write_text(html, encoding="utf-8")
