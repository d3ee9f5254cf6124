"""A study's tables, as text that the page, the terminal and LaTeX all show alike."""

from collections.abc import Sequence
from dataclasses import replace

from wayside.report.metrics import column, metric_for
from wayside.report.page import Cell, Table
from wayside.report.study import summary as s
from wayside.report.study.summary import StudySummary, describe, text_of


def means(summary: StudySummary) -> Table:
    return _table(summary, summary.cells, summary.metrics, f"Means. {intervals(summary)}")


def changes(summary: StudySummary) -> Table:
    reference = describe(summary.reference, summary.reference)
    caption = (
        f"How much higher (+) or lower (-) the mean is with {reference} than in each row, on the "
        f"same seeds. {intervals(summary)} The intervals are not widened for their number."
    )
    return _table(summary, summary.changes, summary.metrics, caption, relative=True)


def front(summary: StudySummary) -> Table:
    caption = (
        "The Pareto front: no other policy or choice of "
        f"{', '.join(summary.front_axes) or 'settings'} has means that are as good in every column "
        f"and better in one. {intervals(summary)}"
    )
    return _table(summary, [c for c in summary.cells if c.on_front], summary.pareto, caption)


def failures(summary: StudySummary) -> Table:
    rows = [
        [each.error, describe(each.place, summary.varied), str(each.seed)]
        for each in summary.failures
    ]
    caption = "A policy has no mean at a point where a run failed. A repeat tries these again."
    return Table(["Error", "Where", "Seed"], rows, caption)


def intervals(summary: StudySummary) -> str:
    """What the intervals cover."""
    if summary.seeds == 1:
        return "One seed gives no interval."
    text = f"± gives the 95% interval over {summary.seeds} seeds"
    if summary.training_seeds > 1:
        return f"{text}, and for a trained policy over its {summary.training_seeds} trainings."
    if summary.training_seeds:
        return f"{text}. Each learner was trained once, so it leaves out the luck of training."
    return f"{text}."


def _table(
    summary: StudySummary,
    entries: Sequence[s.Cell | s.Change],
    keys: Sequence[str],
    caption: str,
    *,
    relative: bool = False,
) -> Table:
    metrics = [metric_for(key) for key in keys]
    if relative:
        metrics = [replace(metric, unit="%", scale=100) for metric in metrics]
    columns = [
        column(metric, [entry.metrics.get(metric.key) for entry in entries], signed=relative)
        for metric in metrics
    ]
    rows = []
    for entry, *readings in zip(entries, *columns, strict=True):
        absent = "failed" if isinstance(entry, s.Cell) and entry.failed else ""
        labels = [Cell(text_of(entry.place[axis])) for axis in summary.varied]
        rows.append([*labels, *(each if each.text else Cell(absent) for each in readings)])
    header = [*map(Cell, summary.varied), *(each.heading for each in metrics)]
    return Table(header, rows, caption, labels=len(summary.varied))
