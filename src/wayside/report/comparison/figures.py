"""The charts of the comparison report. Policies stand in the same order in all of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle

from wayside.report import metrics as m
from wayside.report.charts import INK, MUTED, axis, colour_bar, label, line
from wayside.report.metrics import Metric
from wayside.report.page import Figure, Spec
from wayside.report.results import Results, Stat, Stats

# Places have colours of their own (Paul Tol's light set), so that none is taken for a policy.
_PLACES = (  # name, kind of target, energy metric, colour
    ("Own vehicle", "local", "vehicle_energy_j", "#c5ccd3"),
    ("Neighbour", "v2v", "neighbour_energy_j", "#eedd88"),
    ("RSU", "rsu", "rsu_energy_j", "#77aadd"),
    ("UAV", "uav", "uav_energy_j", "#44bb99"),
    ("Cloud", "cloud", "cloud_energy_j", "#ee8866"),
)
_MISS_COLOUR, _LOAD_COLOUR = "#f57c4a", "#569fd0"
_LEAST_FULL_COLOUR = 0.25  # or the greatest of a few tiny shares would look alarming
# Hollow, so that policies with nearly the same figures do not hide each other.
_SYMBOLS = [f"{shape}-open" for shape in ("circle", "diamond", "square", "triangle-up", "x")]
_LONGEST_NAME = 20
_MOST_NAMED_COLUMNS = 20


def costs(results: Results) -> Figure:
    """Each policy's cost, beside the lower bound."""
    bound = results.summary.bound
    caption = "Small dots are seeds; whiskers are 95% intervals." * (len(results.summary.seeds) > 1)
    if bound:
        caption += " The dashed line is the lower bound."
    rule = bound["cost"].mean if bound else None
    return _intervals(results, "Cost", results.summary.ranked, rule, caption)


def cost_differences(results: Results) -> Figure:
    """How much more each policy costs than the best, seed by seed."""
    title = f"Cost above that of “{next(iter(results.summary.ranked))}”"
    caption = "Pairing by seed cancels the noise that two policies share."
    if len(results.summary.seeds) > 1:
        caption += " A whisker that crosses the dashed line is within the noise."
    return _intervals(results, title, results.summary.differences, 0, caption)


def latencies(results: Results) -> Figure:
    """The distribution of latency under each policy."""
    traces = []
    for rank, (name, policy) in enumerate(results.ranked_details.items()):
        quantiles = policy.latency_quantiles
        latency_ms = [1000 * latency_s for latency_s in quantiles.latency_s]
        trace = line(_short(name), latency_ms, quantiles.share, results.colours[name])
        trace["line"]["dash"] = "solid" if rank < 6 else "dot"
        trace["hovertemplate"] = label(name) + ": %{y:.1%} within %{x:,.4~r} ms<extra></extra>"
        traces.append(trace)
    # The quickest 1% would stretch the axis over decades where nothing happens.
    shown = [x for t in traces for x, y in zip(t["x"], t["y"], strict=True) if x > 0 and y >= 0.01]
    span = [math.log10(min(shown, default=1) / 1.3), math.log10(max(shown, default=1) * 1.3)]
    layout = {
        "xaxis": axis("Latency (ms, log scale)", type="log", range=span, minorloglabels="complete"),
        "yaxis": axis("Share of tasks", tickformat=".0%", range=[0, 1.02]),
    }
    caption = "Further left is faster. A task that is dropped counts at its deadline."
    return Figure(
        "Latency distribution", traces, layout, caption, _height_px(results, 280, each_px=17)
    )


def misses_by_type(results: Results) -> Figure:
    rates = [
        [missed / n if n else None for missed, n in zip(p.type_misses, p.type_tasks, strict=True)]
        for p in results.ranked_details.values()
    ]
    title, caption = "Missed deadlines by task type", "The share of each type's tasks that missed."
    return _matrix(results, title, results.details.task_types, rates, _MISS_COLOUR, caption)


def rsu_loads(results: Results) -> list[Figure]:
    """How busy each RSU's cores and band were; nothing if there are no RSUs."""
    ids, policies = results.details.sites.ids, results.ranked_details.values()
    if not ids:
        return []
    cpu, band = [p.rsu_cpu_load for p in policies], [p.rsu_band_load for p in policies]
    order = sorted(range(len(ids)), key=lambda rsu: -sum(row[rsu] for row in (*cpu, *band)))
    names = [ids[rsu] for rsu in order]

    def figure(part: str, loads: list[list[float]]) -> Figure:
        rows = [[round(row[rsu], 4) for rsu in order] for row in loads]
        caption = f"The share of each RSU's {part} time in use, busiest RSU first."
        return _matrix(results, f"Load per RSU: {part}", names, rows, _LOAD_COLOUR, caption)

    return [figure("CPU", cpu), figure("radio", band)]


def targets(results: Results) -> Figure:
    counts = [policy.targets for policy in results.ranked_details.values()]
    shares = {
        place: [row[kind] / max(sum(row.values()), 1) for row in counts]
        for place, kind, _, _ in _PLACES
    }
    scale = axis("Share of fragments", tickformat=".0%", range=[0, 1])
    return _stacks(results, "Where tasks ran", shares, scale, "%{x:.1%}")


def energy(results: Results) -> Figure:
    spent_j = {
        place: [stats[key].mean for stats in results.summary.ranked.values()]
        for place, _, key, _ in _PLACES
    }
    figure = _stacks(results, "Who spent the energy", spent_j, axis("J per task"), "%{x:.3~r} J")
    flight = "UAVs spend energy on flying, whether or not a policy uses them."
    return replace(figure, caption=flight) if any(spent_j["UAV"]) else figure


def trade_off(results: Results, title: str, against: Metric, caption: str) -> Figure:
    """Each policy as a point, of its mean latency and another metric."""
    traces = []
    for (name, stats), symbol in zip(results.summary.ranked.items(), cycle(_SYMBOLS)):
        x, y, colour = stats[m.LATENCY.key], stats[against.key], results.colours[name]
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": label(_short(name)),
                "x": [x.mean * m.LATENCY.scale],
                "y": [y.mean * against.scale],
                "error_x": _whisker(x, m.LATENCY.scale, colour),
                "error_y": _whisker(y, against.scale, colour),
                "marker": {"color": colour, "size": 13, "symbol": symbol, "line": {"width": 2}},
                "cliponaxis": False,
                "hovertemplate": label(name) + "<br>%{x:,.4~r} ms<br>%{y:.3~r} "
                f"{label(against.unit)}<extra></extra>",
            }
        )
    layout = {
        "xaxis": axis(f"{m.LATENCY.title} ({m.LATENCY.unit})", rangemode="nonnegative"),
        "yaxis": axis(f"{against.title} ({against.unit})", rangemode="tozero"),
    }
    return Figure(title, traces, layout, caption, _height_px(results, 280, each_px=17))


def _intervals(
    results: Results, title: str, policies: Mapping[str, Stats], rule: float | None, caption: str
) -> Figure:
    """A row for each policy with its mean cost, interval and seeds, and a line at `rule`."""
    traces: list[Spec] = []
    for row, (name, stats) in enumerate(policies.items()):
        cost, colour = stats["cost"], results.colours[name]
        dots = {"type": "scatter", "mode": "markers"}
        seeds = {"x": cost.seeds, "y": [row + 0.25] * len(cost.seeds), "hoverinfo": "x"}
        mean = {"x": [cost.mean], "y": [row], "error_x": _whisker(cost, 1, colour)}
        hover = {"hovertemplate": label(name) + ": %{x:.4~r}<extra></extra>"}
        if len(cost.seeds) > 1:
            traces.append(dots | seeds | {"marker": {"color": colour, "size": 4, "opacity": 0.6}})
        traces.append(dots | mean | hover | {"marker": {"color": colour, "size": 9}})
    layout: Spec = {
        "xaxis": axis("Cost per task", rangemode="tozero", zeroline=False),
        "yaxis": _rows(list(policies)),
        "showlegend": False,
    }
    if rule is not None:
        span = {"x0": rule, "x1": rule, "yref": "paper", "y0": 0, "y1": 1}
        style = {"color": MUTED, "width": 1.5, "dash": "dash"}
        layout["shapes"] = [{"type": "line", "line": style, **span}]
    return Figure(title, traces, layout, caption, _height_px(results, 70))


def _stacks(
    results: Results, title: str, parts: Mapping[str, Sequence[float]], scale: Spec, value: str
) -> Figure:
    """A bar for each policy, divided among the places."""
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": place,
            "x": parts[place],
            "marker": {"color": colour, "line": {"color": "white", "width": 1}},
            "hovertemplate": f"{place}: {value}<extra></extra>",
        }
        for place, _, _, colour in _PLACES
        if any(parts[place])
    ]
    rows = _rows(list(results.summary.ranked))
    layout = {"barmode": "stack", "showlegend": True, "xaxis": scale, "yaxis": rows}
    return Figure(title, traces, layout, height_px=_height_px(results, 110))


def _matrix(
    results: Results,
    title: str,
    columns: Sequence[str],
    shares: Sequence[Sequence[float | None]],
    colour: str,
    caption: str,
) -> Figure:
    """A row of coloured shares for each policy, with numbers and column names while these fit."""
    fits = len(columns) <= _MOST_NAMED_COLUMNS
    texts = [["" if share is None else _percent(share) for share in row] for row in shares]
    trace = {
        "type": "heatmap",
        "z": shares,
        "zmin": 0,
        "zmax": max(_LEAST_FULL_COLOUR, *(share or 0 for row in shares for share in row)),
        "colorscale": [[0, "#f7f8fa"], [1, colour]],
        "colorbar": colour_bar(tickformat="~%"),
        "showscale": not fits,
        "text": texts,
        "texttemplate": "%{text}" if fits else "",
        "textfont": {"color": INK},
        "customdata": [[label(name) for name in columns]] * len(shares),
        "hovertemplate": "%{customdata}: %{text}<extra></extra>",
        "hoverongaps": False,
        "xgap": 2 if fits else 0,
        "ygap": 2,
    }
    layout = {
        "xaxis": _names(columns) if fits else {"visible": False},
        "yaxis": _rows(list(results.summary.ranked)),
    }
    wide = len(columns) > _MOST_NAMED_COLUMNS / 2
    return Figure(title, [trace], layout, caption, _height_px(results, 60), wide)


def _percent(share: float) -> str:
    return m.number(100 * share, decimals=0 if share >= 0.1 else 1) + "%"


def _names(names: Sequence[str]) -> Spec:
    """An axis with names at 0, 1, 2 and so on. Plotly's categories would merge like names."""
    return {
        "tickvals": list(range(len(names))),
        "ticktext": [label(_short(name)) for name in names],
        "ticks": "",
        "ticklabelstandoff": 6,
        "showgrid": False,
        "zeroline": False,
        "fixedrange": True,
    }


def _rows(names: Sequence[str]) -> Spec:
    return _names(names) | {"range": [len(names) - 0.5, -0.5]}


def _whisker(stat: Stat, scale: float, colour: str) -> Spec:
    margin = (stat.margin or 0) * scale
    return {"array": [margin], "visible": margin > 0, "color": colour, "width": 0}


def _height_px(results: Results, base_px: int, each_px: int = 30) -> int:
    """A height with room for each policy's row, or for its entry in the legend."""
    return base_px + each_px * max(len(results.summary.policies), 2)


def _short(name: str) -> str:
    """Cut the middle from a long name, as `file.py:Class` tells most at its ends."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
