"""The report of `wayside plan`."""

import json
from dataclasses import replace
from pathlib import Path

from wayside.folders import REPORT, SUMMARY
from wayside.report.charts import INK, MUTED, PALETTE, axis, label
from wayside.report.maps import maps
from wayside.report.page import Block, Cell, Figure, Section, Spec, Table, Text, write_page
from wayside.report.plan import text
from wayside.report.plan.text import Plan, money, percent
from wayside.report.results import Results

_MOST_LABELS = 30


def write_report(folder: Path) -> None:
    """Write `report.html` from the `summary.json` and `details.json` that `plan` wrote."""
    results, plan = Results.read(folder), json.loads((folder / SUMMARY).read_bytes())["plan"]
    held_out = plan["held_out"]
    write_page(
        folder / REPORT,
        title=f"{'Deployment' if held_out['met'] else 'No'} plan for {results.summary.scenario}",
        lead=text.verdict(plan),
        facts={
            "Target": "Confirmed" if held_out["met"] else "Not confirmed",
            "Price": money(plan["price"]),
            "RSUs": f"{len(plan['rsus']):,}",
            "UAVs": str(plan["uavs"]),
            "Deadlines met": percent(held_out["deadlines_met"], plan),
            "95% lower limit": percent(held_out["deadlines_met_at_least"], plan),
            "Exposure": f"{held_out['exposure']:.3f}",
        },
        sections=[
            Section("Map", _maps(results, plan)),
            Section("Bill", _bill(results, plan)),
            Section("Weak points", _weak_points(plan)),
            Section("Confirmation", [_ladder(plan, len(results.summary.seeds))]),
            Section("Search", [_search(plan)]),
        ],
    )


def _maps(results: Results, plan: Plan) -> list[Figure]:
    traffic, misses = maps(results)
    sites, (west_m, south_m) = results.details.sites, plan["map_origin_m"]
    names = {
        "type": "scatter",
        "mode": "text" if len(sites.ids) <= _MOST_LABELS else "none",
        "x": sites.x_m,
        "y": sites.y_m,
        "text": [f"{label(rsu['id'])}<br>{label(rsu['size'])}<br>&nbsp;" for rsu in plan["rsus"]],
        "textposition": "top center",
        "textfont": {"size": 10, "color": INK, "shadow": "auto"},
        "hoverinfo": "skip",
        "zorder": 2,
    }
    origin = f" The axes start at x {west_m:.0f}, y {south_m:.0f}."
    traffic = replace(traffic, traces=[*traffic.traces, names], caption=traffic.caption + origin)
    traces, caption = [*misses.traces, *misses.choices[plan["policy"]]], misses.caption
    if area := plan["worst_area"]:
        traces.append(_square(area["x_m"] - west_m, area["y_m"] - south_m, area["side_m"]))
        caption += " The square is the worst area."
    return [traffic, replace(misses, traces=traces, choices={}, caption=caption)]


def _square(x_m: float, y_m: float, side_m: float) -> Spec:
    return {
        "type": "scatter",
        "mode": "lines",
        "x": [x_m + side * side_m / 2 for side in (-1, 1, 1, -1, -1)],
        "y": [y_m + side * side_m / 2 for side in (-1, -1, 1, 1, -1)],
        "line": {"color": INK, "width": 2},
        "hoverinfo": "skip",
        "zorder": 2,
    }


def _bill(results: Results, plan: Plan) -> list[Block]:
    items = Table(
        ["Item", "Price"],
        [
            [Cell(each, strong=line[0] == "Total") for each in line]
            for line in text.bill(plan).items()
        ],
        f"Charges are those of the held-out window, for {plan['hours_per_day']:g} hours a day "
        f"over {text.horizon(plan)}.",
    )
    if not plan["rsus"]:
        return [items]
    loads = results.details.policies[plan["policy"]]
    in_degrees = "latitude" in plan["rsus"][0]
    place = {"latitude": ".5f", "longitude": ".5f"} if in_degrees else {"x_m": ".0f", "y_m": ".0f"}
    rows = [
        [
            rsu["id"],
            *(format(rsu[key], style) for key, style in place.items()),
            Cell(rsu["size"], text.counted(rsu["cores"], "core")),
            f"{cpu:.0%}",
            f"{band:.0%}",
            money(rsu["price"]),
        ]
        for rsu, cpu, band in zip(
            plan["rsus"], loads.rsu_cpu_load, loads.rsu_band_load, strict=True
        )
    ]
    where = ["Latitude", "Longitude"] if in_degrees else ["x, m", "y, m"]
    header = ["Site", *where, "Size", "CPU busy", "Band busy", "Price"]
    return [items, Table(header, rows, f"Chosen from {plan['candidates']:,} candidate sites.")]


def _weak_points(plan: Plan) -> list[Block]:
    found = text.findings(plan)
    blocks: list[Block] = [
        Text("The target is for all tasks together, with every RSU working. Parts can fall short."),
        *(Text(f"{name}: {line}.") for name, line in found.items() if name.startswith("Worst")),
        _bars(plan, "Misses by task type", "task_types", "name", "On the held-out window."),
    ]
    if tried := len(plan["outages"]):
        which = f" These {tried} were expected to matter most." * (tried < len(plan["rsus"]))
        caption = f"All tasks, on one seed of the held-out window.{which}"
        blocks.append(_bars(plan, "Misses with one RSU off", "outages", "site", caption))
    return blocks


def _bars(plan: Plan, title: str, entry: str, name: str, caption: str) -> Figure:
    rows = plan[entry]
    places = list(range(len(rows)))
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [1 - row["deadlines_met"] for row in rows],
        "y": places,
        "marker": {"color": PALETTE[0]},
        "hovertemplate": "%{x:.2%}<extra></extra>",
    }
    names = [label(row[name]) for row in rows]
    layout = {
        "xaxis": axis("Missed deadlines", tickformat=".2~%"),
        "yaxis": {"tickvals": places, "ticktext": names, "autorange": "reversed"},
        "shapes": [_allowed(plan, "x", "y")],
        "showlegend": False,
    }
    return Figure(title, [bars], layout, f"{caption} The line is the target.")


def _allowed(plan: Plan, along: str, across: str) -> Spec:
    """A dashed line at the allowed miss rate."""
    miss_rate = 1 - plan["target"]["deadlines_met"]
    line = {"type": "line", "line": {"color": INK, "width": 1, "dash": "dash"}}
    at = {f"{along}0": miss_rate, f"{along}1": miss_rate}
    return line | at | {f"{across}ref": "paper", f"{across}0": 0, f"{across}1": 1}


def _ladder(plan: Plan, seeds: int) -> Table:
    rows: list[list[str | Cell]] = []
    for rung in plan["ladder"]:
        name = f"{text.counted(rung['rsus'], 'RSU')}, {text.counted(rung['uavs'], 'UAV')}"
        held_out = rung["held_out"]
        row: list[str | Cell] = [
            Cell(name, strong=held_out == plan["held_out"]),
            money((held_out or rung)["price"]),
            percent(rung["deadlines_met"], plan),
        ]
        if held_out:
            row += [
                percent(held_out[key], plan) for key in ("deadlines_met", "deadlines_met_at_least")
            ]
            row += [
                text.at_most(held_out["exposure_at_most"]),
                "passed" if held_out["met"] else "failed",
            ]
        rows.append(row if held_out else [*row, "", "", "", "not run"])
    return Table(
        [
            "Design",
            "Price",
            "Met in the search",
            "Met, held out",
            "At least",
            "Exposure at most",
            "Test",
        ],
        rows,
        f"The search saw {text.span(plan['searched_s'])} of the trace and fixed this order. "
        f"They then ran on {text.span(plan['held_out_s'])} with {seeds} seeds, until one failed. "
        "Stopping there keeps the confidence at 95% for all of them together.",
    )


def _search(plan: Plan) -> Figure:
    floor = (1 - plan["target"]["deadlines_met"]) / 100

    def dots(name: str, designs: list[Plan], colour: str, size: int) -> Spec:
        return {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": [design["price"] for design in designs],
            "y": [max(1 - design["deadlines_met"], floor) for design in designs],
            "text": [
                f"{each['rsus']} RSUs, {each['uavs']} UAVs, exposure {each['exposure']:.3f}"
                for each in designs
            ],
            "marker": {"color": colour, "size": size},
        }

    return Figure(
        "What money buys",
        [
            dots("Tried", plan["tried"], MUTED, 6),
            dots("To confirm", plan["ladder"], PALETTE[1], 11),
        ],
        {
            "xaxis": axis("Price"),
            "yaxis": axis("Missed deadlines", type="log", tickformat=".3~%", dtick=1),
            "shapes": [_allowed(plan, "y", "x")],
        },
        "On the searched window, mostly from short runs. The line is the target.",
        wide=True,
    )
