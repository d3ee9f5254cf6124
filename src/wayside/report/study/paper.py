"""A study's figures as PDF and its tables as LaTeX, sized for one column of a paper."""

import importlib.util
import itertools
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from wayside.errors import printable
from wayside.progress import warn
from wayside.report.charts import colours
from wayside.report.page import Cell, Table
from wayside.report.study import tables
from wayside.report.study.charts import Chart, curve_charts, metric_charts, pareto_charts
from wayside.report.study.summary import StudySummary

_SIZE_INCHES = (3.5, 2.7)
_MARKERS = "os^Dv<>P"
_STYLE = {
    "font.size": 8,
    "legend.fontsize": 7,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}", "ε": r"$\varepsilon$"}
)


def write_paper(folder: Path) -> None:
    """Write `tables/*.tex`, and with Matplotlib installed, `figures/*.pdf`."""
    summary = StudySummary.read(folder)
    (folder / "tables").mkdir(exist_ok=True)
    for make in (tables.means, tables.changes, tables.front):
        if (table := make(summary)).rows:
            text = latex(table)
            (folder / "tables" / f"{make.__name__}.tex").write_text(text, encoding="utf-8")
    if importlib.util.find_spec("matplotlib") is None:
        warn('For PDF figures, run pip install ".[figures]" in a clone, and repeat the command.')
        return
    (folder / "figures").mkdir(exist_ok=True)
    charts = [*metric_charts(summary), *pareto_charts(summary), *curve_charts(summary)]
    colour = colours(dict.fromkeys(each.name for chart in charts for each in chart.series))
    for chart in charts:
        draw(chart, colour, folder / "figures" / f"{chart.name}.pdf")


def latex(table: Table) -> str:
    """A float for the booktabs package."""

    def text(cell: Cell, form: str) -> str:
        return _escaped(form.format(cell.text, cell.note) if cell.note else cell.text)

    def signed(cell: str) -> str:
        return f"$-${cell[1:]}" if cell[:1] == "-" and cell[1:2].isdigit() else cell

    header, *body = table.cells
    rows = [[signed(text(cell, "{} {}")) for cell in row] for row in body]
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_escaped(table.caption)}}}",
        rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.header) - table.labels)}}}",
        r"\toprule",
        " & ".join(text(cell, "{} ({})") for cell in header) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    """Braces keep TeX from setting two hyphens as a dash."""
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))


def draw(chart: Chart, colour: Mapping[str, str], file: Path) -> None:
    """Markers differ as well as colours, for print in grey."""
    import matplotlib
    from matplotlib.figure import Figure

    marker = dict(zip(colour, itertools.cycle(_MARKERS)))
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(_SIZE_INCHES, layout="constrained")
        plot = figure.subplots()
        categories = chart.x_values
        handles = []
        for number, each in enumerate(chart.series):
            x = np.array(chart.positions(each))
            x = x + chart.categorical * 0.5 * ((number + 0.5) / len(chart.series) - 0.5)
            y, margin = np.array(each.y, float), np.array(each.margin, float)
            look = {"color": colour[each.name], "marker": marker[each.name], "markersize": 3.5}
            look |= {"linewidth": 1, "linestyle": "-" if chart.joined else "none"}
            plot.vlines(x, y - margin, y + margin, colour[each.name], linewidth=0.6)
            handles += plot.plot(x, y, **look)  # type: ignore[arg-type]
            if each.filled:
                hollow = ~np.array(each.filled)
                plot.plot(x[hollow], y[hollow], markerfacecolor="white", **look)  # type: ignore[arg-type]
        if chart.log_x:
            plot.set_xscale("log")
            plot.minorticks_off()
            plot.set_xticks(np.array(categories), [f"{x:g}" for x in categories])
        elif chart.categorical:
            slanted = sum(len(str(x)) for x in categories) > 40
            plot.set_xticks(range(len(categories)), map(str, categories), rotation=25 * slanted)
        plot.set(xlabel=chart.x_title, ylabel=chart.y_title)
        plot.set_title(chart.panel, fontsize=8)
        plot.grid(linewidth=0.3, color="0.85")
        if len(names := [each.name for each in chart.series]) > 1:
            columns = max(1, min(4, 48 // (max(map(len, names)) + 6)))
            figure.legend(handles, names, loc="outside upper center", ncols=columns, frameon=False)
        figure.savefig(file)
