"""The table that `wayside compare` prints."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from wayside.report.metrics import BOUND_NAME, HEADLINE, Reading, column, measured, verdict
from wayside.report.results import Summary


def comparison_table(summary: Mapping[str, Any]) -> Table:
    """The policies of a `summary.json`, best first, with the verdict as the caption.

    In a terminal too narrow for it, cells fold onto more lines and lose nothing.
    """
    results = Summary.model_validate(summary)
    rows = list(results.ranked.items())
    if results.bound:
        rows.append((BOUND_NAME, results.bound))
    metrics = measured(HEADLINE, results.policies)
    caption = plain(verdict(results))
    if len(results.seeds) > 1:
        caption.append(" ± gives the 95% interval.")

    table = Table(
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
        caption=Text("\n") + caption,
        caption_justify="left",
        caption_style="none",
    )
    table.add_column("Policy\n", overflow="fold")
    for metric in metrics:
        title = metric.short_title or metric.title
        table.add_column(f"{title}\n{metric.unit}", justify="right", overflow="fold")
    columns = [column(metric, [stats for _, stats in rows]) for metric in metrics]
    for (name, _), *readings in zip(rows, *columns, strict=True):
        table.add_row(plain(name), *map(_cell, readings))
    return table


def _cell(reading: Reading) -> Text:
    text = Text(reading.mean)
    return text.append("\n" + reading.margin, style="dim") if reading.margin else text


def plain(text: str) -> Text:
    """Users' text, free of Rich's markup and of the terminal's control characters."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text))
