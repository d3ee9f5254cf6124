"""Colours, labels and the traces that several reports draw, as plain Plotly dictionaries."""

import html
from collections.abc import Iterable, Sequence
from itertools import cycle

from wayside.report.page import Spec

# Okabe and Ito's colours, then some of Paul Tol's: both sets are made for colour-blind readers.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#999933", "#882255", "#44aa99", "#555555", "#ddcc77"),
)
INK = "#1f2933"
MUTED = "#66727f"


def colours(names: Iterable[str]) -> dict[str, str]:
    """A colour for each name. Call it once for a page, so that a name keeps its colour."""
    return dict(zip(names, cycle(PALETTE)))


def label(text: str) -> str:
    """Escape a user's text for Plotly, which reads tags, `%{...}` and `$...$` in its labels."""
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def axis(title: str, **settings: object) -> Spec:
    """An axis with a title and any of Plotly's other settings."""
    return {"title": {"text": label(title)}, **settings}


def colour_bar(**settings: object) -> Spec:
    """A slim colour bar above the plot, where it takes no width from a phone's screen."""
    place = {"orientation": "h", "y": 1, "yanchor": "bottom", "ypad": 6}
    size = {"len": 0.95, "thickness": 9, "outlinewidth": 0}
    return {**place, **size, "tickangle": 0, "tickfont": {"size": 11}, **settings}


def line(name: str, x: Sequence[float], y: Sequence[float | None], colour: str) -> Spec:
    """A named line. A lone point is drawn as a dot."""
    return {
        "type": "scatter",
        "mode": "lines" if len(x) > 1 else "markers",
        "name": label(name),
        "x": list(x),
        "y": list(y),
        "line": {"color": colour, "width": 2},
    }
