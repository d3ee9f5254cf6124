"""The maps of the comparison report: traffic, coverage and missed deadlines."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from wayside.report.charts import INK, colour_bar, label
from wayside.report.metrics import number
from wayside.report.page import Figure, Spec
from wayside.report.results import Details, Grid, PolicyDetails, Results

# Bands, since miss rates span orders of magnitude, and one scale serves all policies.
_MISS_LIMITS = (0, 0.01, 0.03, 0.1, 0.3, 1)
_MISS_NAMES = ("none", "≤1%", "≤3%", "≤10%", "≤30%", ">30%")
_MISS_COLOURS = ("#c3cad2", "#fed976", "#fea044", "#f0602b", "#c4161f", "#67001f")
_CIRCLE_STEPS = 36
_MANY_SITES = 60


def maps(results: Results) -> list[Figure]:
    """Two maps of the same ground: where the traffic is, and where each policy's tasks miss."""
    details, grid = results.details, results.details.map
    ground = _ground(details)
    reach = f" Triangles are RSUs; green is their {details.range_m:g} m reach."
    traffic = replace(
        ground,
        title="Traffic and coverage",
        traces=[*ground.traces, _traffic(details)],
        caption=f"Mean vehicles in each {number(grid.cell_m, 0)} m cell."
        + (reach if details.sites.ids else ""),
    )
    misses = replace(
        ground,
        title="Missed deadlines",
        choices={name: [_misses(grid, own)] for name, own in results.ranked_details.items()},
        caption="The share of the tasks released in each cell that missed their deadline.",
    )
    return [traffic, misses]


def _ground(details: Details) -> Figure:
    """The RSUs and their coverage, to scale, in a frame that has the shape of the place."""
    grid, sites = details.map, details.sites
    x_m = [0, grid.columns * grid.cell_m, *sites.x_m]
    y_m = [0, grid.rows * grid.cell_m, *sites.y_m]
    width_m, height_m = max(x_m) - min(x_m), max(y_m) - min(y_m)
    pad_m = 0.03 * max(width_m, height_m)
    aspect = (height_m + 2 * pad_m) / (width_m + 2 * pad_m)
    frame = {"showgrid": False, "zeroline": False, "constrain": "domain", "ticksuffix": " m"}
    frame |= {"exponentformat": "none", "separatethousands": True}
    east = {"range": [min(x_m) - pad_m, max(x_m) + pad_m], "nticks": 6}
    north = {"range": [min(y_m) - pad_m, max(y_m) + pad_m], "nticks": 2 + min(int(4 * aspect), 4)}
    layout = {
        "xaxis": frame | east,
        "yaxis": frame | north | {"scaleanchor": "x"},
        "showlegend": False,
    }
    traces = [_coverage(details), _sites(details)]
    return Figure("", traces, layout, height_px=560, wide=aspect < 0.4, aspect=aspect)


def _coverage(details: Details) -> Spec:
    """All discs as one shape, so that overlaps do not darken."""
    angles = [2 * math.pi * step / _CIRCLE_STEPS for step in range(_CIRCLE_STEPS)]

    def outlines(centres_m: Sequence[float], phase: float) -> list[int | None]:
        offsets_m = [details.range_m * math.sin(angle + phase) for angle in angles]
        rings = ([round(centre + offset) for offset in offsets_m] for centre in centres_m)
        return [point for ring in rings for point in (*ring, None)]

    return {
        "type": "scatter",
        "mode": "none",
        "x": outlines(details.sites.x_m, math.pi / 2),
        "y": outlines(details.sites.y_m, 0),
        "fill": "toself",
        "fillcolor": "#e6f4ea",
        "hoverinfo": "skip",
        "zorder": -1,
    }


def _sites(details: Details) -> Spec:
    sites = details.sites
    size = 5 if len(sites.ids) > _MANY_SITES else 12
    edge = {"color": INK, "width": size / 8}
    return {
        "type": "scatter",
        "mode": "markers",
        "x": sites.x_m,
        "y": sites.y_m,
        "text": [label(site) for site in sites.ids],
        "hoverinfo": "text",
        "marker": {"symbol": "triangle-up", "size": size, "color": "white", "line": edge},
        "zorder": 1,
    }


def _traffic(details: Details) -> Spec:
    """Coloured by the logarithm, or one jammed junction would leave all streets pale."""
    total = sum(details.map.traffic) or 1
    vehicles = [details.vehicles * seconds / total for seconds in details.map.traffic]
    top = math.log10(max(vehicles, default=0) or 1)
    powers = range(math.ceil(top - 3), math.floor(top) + 1)
    return _cells(
        details.map,
        [round(math.log10(mean), 2) if mean else None for mean in vehicles],
        [f"{mean:.3g} vehicles" if mean else "" for mean in vehicles],
    ) | {
        "colorscale": [[0, "#c9dcee"], [0.5, "#6aaed6"], [1, "#08306b"]],
        "zmin": top - 3,
        "zmax": top,
        "colorbar": colour_bar(tickvals=list(powers), ticktext=[f"{10**p:g}" for p in powers]),
    }


def _misses(grid: Grid, policy: PolicyDetails) -> Spec:
    counts = list(zip(policy.cell_misses, policy.cell_tasks, strict=True))
    bands = len(_MISS_LIMITS)
    return _cells(
        grid,
        [bisect_left(_MISS_LIMITS, missed / tasks) if tasks else None for missed, tasks in counts],
        [f"{missed:,} of {tasks:,} tasks missed" if tasks else "" for missed, tasks in counts],
    ) | {
        "colorscale": [
            [edge / bands, colour]
            for band, colour in enumerate(_MISS_COLOURS)
            for edge in (band, band + 1)
        ],
        "zmin": -0.5,
        "zmax": bands - 0.5,
        "colorbar": colour_bar(tickvals=list(range(bands)), ticktext=_MISS_NAMES),
    }


def _cells(grid: Grid, values: Sequence[float | None], texts: Sequence[str]) -> Spec:
    starts = range(0, grid.rows * grid.columns, grid.columns)
    return {
        "type": "heatmap",
        "x": [edge * grid.cell_m for edge in range(grid.columns + 1)],
        "y": [edge * grid.cell_m for edge in range(grid.rows + 1)],
        "z": [values[start : start + grid.columns] for start in starts],
        "text": [texts[start : start + grid.columns] for start in starts],
        "hoverinfo": "text",
        "hoverongaps": False,
    }
