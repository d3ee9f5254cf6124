"""What a study's figures show, apart from how the page or a PDF draws them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from wayside.report.metrics import Estimate, metric_for
from wayside.report.study.summary import Cell, Curve, StudySummary, describe, text_of

MAX_PANELS = 12
"""Of one metric. The tables hold the rest."""
_LOG_SPAN = 30
_Placed = TypeVar("_Placed", Cell, Curve)


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[float | str]
    y: Sequence[float | None]
    margin: Sequence[float | None]
    filled: Sequence[bool] = ()
    """On a Pareto chart, which points are on the front."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Chart:
    name: str
    """Fit for a file's name."""
    panel: str
    """The values of the axes that the chart does not show."""
    x_title: str
    y_title: str
    series: Sequence[Series]

    @property
    def categorical(self) -> bool:
        return any(isinstance(x, str) for each in self.series for x in each.x)

    @property
    def x_values(self) -> list[float | str]:
        return list(dict.fromkeys(x for each in self.series for x in each.x))

    def positions(self, series: Series) -> Sequence[float | str]:
        """Where its points stand. Names stand at 0, 1, 2 and so on, in the order of `x_values`."""
        return list(map(self.x_values.index, series.x)) if self.categorical else series.x

    @property
    def joined(self) -> bool:
        return not self.categorical and not any(each.filled for each in self.series)

    @property
    def log_x(self) -> bool:
        """For values that rise by factors, such as learning rates."""
        values = sorted({float(x) for each in self.series for x in each.x}) if self.joined else []
        if len(values) < 3 or values[0] <= 0:
            return False
        return values[-1] / values[0] >= _LOG_SPAN and values[-1] / values[-2] >= 2


def metric_charts(summary: StudySummary) -> Iterator[Chart]:
    """Each metric against the longest axis of numbers, with lines for the reference's column."""

    def is_numeric(axis: str) -> bool:
        return not any(isinstance(value, str | bool) for value in summary.axes[axis])

    axes = [axis for axis in summary.varied if axis != "policy"]
    across = max(
        axes, key=lambda axis: (is_numeric(axis), len(summary.axes[axis])), default="policy"
    )
    rest = [axis for axis in summary.varied if axis != across]
    rest.sort(key=lambda axis: axis in summary.reference)
    numeric = is_numeric(across)
    for key in summary.metrics:
        for number, panel, lines in _panels(summary.cells, rest[:-1], rest[-1:]):
            series = []
            for name, cells in lines.items():
                if numeric:
                    cells.sort(key=lambda cell: cell.place[across])
                x = [(float if numeric else text_of)(cell.place[across]) for cell in cells]
                series.append(Series(name, x, *_scaled(key, (c.metrics.get(key) for c in cells))))
            yield Chart(_name(key, number), panel, across, _title(key), series)


def curve_charts(summary: StudySummary) -> Iterator[Chart]:
    """Curves that are the same at several points, as one training serves them, are drawn once."""
    distinct = {(repr(curve.metrics), curve.place["policy"]): curve for curve in summary.curves}
    curves = list(distinct.values())
    varied = [axis for axis in summary.varied if len({each.place[axis] for each in curves}) > 1]
    varied = varied or ["policy"]
    x_title = "Round" if summary.federated else "Fragments decided in training"
    for key in dict.fromkeys(key for curve in curves for key in curve.metrics):
        for number, panel, lines in _panels(curves, varied[:-1], varied[-1:]):
            series = [
                Series(name, curve.steps, *_scaled(key, curve.metrics[key]))
                for name, (curve, *_) in lines.items()
                if key in curve.metrics
            ]
            yield Chart(_name(f"curve-{key}", number), panel, x_title, _title(key), series)


def pareto_charts(summary: StudySummary) -> Iterator[Chart]:
    """Each other objective against the first."""
    ranked = [cell for cell in summary.cells if cell.on_front is not None]
    rest = [axis for axis in summary.varied if axis not in ("policy", *summary.front_axes)]
    for key in summary.pareto[1:]:
        first = metric_for(summary.pareto[0])
        for number, panel, lines in _panels(ranked, rest, ["policy"]):
            series = [
                Series(
                    name,
                    [cell.metrics[first.key].mean * first.scale for cell in cells],
                    *_scaled(key, (cell.metrics[key] for cell in cells)),
                    [bool(cell.on_front) for cell in cells],
                    [describe(cell.place, summary.front_axes) for cell in cells],
                )
                for name, cells in lines.items()
            ]
            yield Chart(
                _name(f"pareto-{key}", number), panel, _title(first.key), _title(key), series
            )


def _panels(
    entries: Sequence[_Placed], by_panel: Sequence[str], by_line: Sequence[str]
) -> Iterator[tuple[int, str, dict[str, list[_Placed]]]]:
    panels: dict[str, dict[str, list[_Placed]]] = {}
    for entry in entries:
        lines = panels.setdefault(describe(entry.place, by_panel), {})
        lines.setdefault(describe(entry.place, by_line or ["policy"]), []).append(entry)
    for number, (panel, lines) in enumerate(list(panels.items())[:MAX_PANELS], 1):
        yield number if len(panels) > 1 else 0, panel, lines


def _scaled(
    key: str, estimates: Iterable[Estimate | None]
) -> tuple[list[float | None], list[float | None]]:
    scale, each = metric_for(key).scale, list(estimates)
    return (
        [e.mean * scale if e else None for e in each],
        [e.margin * scale if e and e.margin is not None else None for e in each],
    )


def _title(key: str) -> str:
    metric = metric_for(key)
    return f"{metric.title} ({metric.unit})" if metric.unit else metric.title


def _name(stem: str, panel: int) -> str:
    return re.sub(r"[^\w-]", "-", stem) + f"-{panel}" * bool(panel)
