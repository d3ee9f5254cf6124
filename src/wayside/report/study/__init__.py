"""The report of a study, and the table that `wayside study` prints."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from wayside.folders import REPORT
from wayside.report.charts import axis, colours, label
from wayside.report.page import Block, Figure, Section, Spec, Table, Text, write_page
from wayside.report.study import tables
from wayside.report.study.charts import Chart, Series, curve_charts, metric_charts, pareto_charts
from wayside.report.study.summary import StudySummary, describe
from wayside.report.terminal import TerminalTable

MAX_PAGE_ROWS, MAX_TERMINAL_ROWS = 1000, 60
_PRIVACY_NOTE = (
    "Each run's epsilon covers that run alone. Together, and with the choice of settings that they "
    "inform, the runs reveal more of the same records: sweep on public or synthetic data."
)


def finding(summary: StudySummary) -> str:
    """How the study went, in a sentence or two."""
    if summary.failures:
        first = summary.failures[0]
        return (
            f"{len(summary.failures):,} of {summary.runs:,} runs failed, and their points have no "
            f"mean. The first, {describe(first.place, summary.varied)}, seed {first.seed}: "
            f"{first.error}"
        )
    text = f"All {summary.runs:,} runs finished" if summary.runs > 1 else "The run finished"
    text += f"; {summary.reused:,} had been done before." if summary.reused else "."
    return text + " This is the quick version of the study." * summary.quick


def write_report(folder: Path) -> None:
    summary = StudySummary.read(folder)
    groups = [list(charts(summary)) for charts in (metric_charts, pareto_charts, curve_charts)]
    colour = colours(dict.fromkeys(s.name for group in groups for c in group for s in c.series))
    metrics, fronts, curves = ([_figure(chart, colour) for chart in group] for group in groups)
    notes = [Text(_PRIVACY_NOTE)] * summary.federated
    facts = {"Runs": f"{summary.runs:,}", "Seeds": str(summary.seeds)}
    facts |= {name: f"{len(summary.axes[name])} values" for name in summary.varied}
    write_page(
        folder / REPORT,
        title=summary.title,
        lead=finding(summary),
        facts=facts,
        sections=[
            Section("Failed runs", _shown(tables.failures(summary))),
            Section("Figures", [*notes, *metrics]),
            Section("Pareto front", [*fronts, *_shown(tables.front(summary))]),
            Section("Learning curves", curves),
            Section("Changes", _shown(tables.changes(summary))),
            Section("Means", _shown(tables.means(summary))),
        ],
    )


def terminal_table(summary: StudySummary) -> TerminalTable:
    means = _cut(tables.means(summary), MAX_TERMINAL_ROWS)
    caption = means.caption if summary.failures else f"{finding(summary)} {means.caption}"
    return TerminalTable(replace(means, caption=caption + f" {_PRIVACY_NOTE}" * summary.federated))


def _shown(table: Table) -> list[Block]:
    return [_cut(table, MAX_PAGE_ROWS)] if table.rows else []


def _cut(table: Table, rows: int) -> Table:
    if len(table.rows) <= rows:
        return table
    note = f" These are the first {rows:,} of {len(table.rows):,} rows; summary.json has them all."
    return replace(table, rows=table.rows[:rows], caption=table.caption + note)


def _figure(chart: Chart, colour: Mapping[str, str]) -> Figure:
    scale = "log" if chart.log_x else "linear"
    layout: Spec = {"xaxis": axis(chart.x_title, type=scale), "yaxis": axis(chart.y_title)}
    if chart.categorical:
        names = [label(str(x)) for x in chart.x_values]
        layout["xaxis"] |= {"tickvals": list(range(len(names))), "ticktext": names}
        layout["xaxis"] |= {"range": [-0.5, len(names) - 0.5], "zeroline": False}
        layout |= {"scattermode": "group", "scattergap": 0.6}
    traces = [_trace(chart, series, colour[series.name]) for series in chart.series]
    caption = "Filled points are on the front." * any(each.filled for each in chart.series)
    return Figure(": ".join(filter(None, (chart.y_title, chart.panel))), traces, layout, caption)


def _trace(chart: Chart, series: Series, colour: str) -> Spec:
    symbols = ["circle" if filled else "circle-open" for filled in series.filled]
    return {
        "type": "scatter",
        "mode": "lines+markers" if chart.joined else "markers",
        "name": label(series.name),
        "x": list(chart.positions(series)),
        "y": list(series.y),
        "text": list(map(label, series.notes)),
        "error_y": {"array": list(series.margin), "color": colour, "thickness": 1, "width": 2},
        "line": {"color": colour, "width": 2},
        "marker": {
            "color": colour,
            "size": 5 if chart.joined else 8,
            "symbol": symbols or "circle",
        },
    }
