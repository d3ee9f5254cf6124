"""The report of `wayside compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wayside.folders import REPORT
from wayside.report import metrics
from wayside.report.charts import colours
from wayside.report.comparison import figures, tables
from wayside.report.maps import maps
from wayside.report.metrics import number
from wayside.report.page import Block, Figure, Section, write_page
from wayside.report.results import Results, Summary
from wayside.report.terminal import TerminalTable


def write_report(folder: Path) -> None:
    """Write `report.html` from the `summary.json` and `details.json` in `folder`."""
    results = Results.read(folder)
    write_page(
        folder / REPORT,
        title=f"Offloading policies on {results.summary.scenario}",
        lead=verdict(results.summary),
        facts=_facts(results),
        sections=[
            Section("Results", [tables.headline(results)]),
            Section("Map", maps(results)),
            Section("Paired differences", _differences(results)),
            Section("Latency", [figures.latencies(results), figures.misses_by_type(results)]),
            Section("Trade-offs", _trade_offs(results)),
            Section("Privacy", [tables.privacy(results)]),
            Section(
                "Load, energy and prices",
                [
                    figures.targets(results),
                    figures.energy(results),
                    *figures.rsu_loads(results),
                    tables.running(results),
                ],
            ),
        ],
    )


def terminal_table(summary: Mapping[str, Any], caption: str = "") -> TerminalTable:
    """The policies of a `summary.json`, best first, by default with the verdict beneath."""
    found = Summary.model_validate(summary)
    caption = caption or verdict(found) + " ± gives the 95% interval." * (len(found.seeds) > 1)
    colour = colours(found.policies)
    return TerminalTable(
        tables.by_policy(colour, metrics.HEADLINE, found.ranked, caption, bound=found.bound)
    )


def verdict(summary: Summary) -> str:
    """One sentence: which policy did best, and whether that is clear of the noise."""
    best, *others = summary.ranked
    cost, *other_costs = (stats["cost"].mean for stats in summary.ranked.values())
    if not others:
        return f"“{best}”, the only policy run, had a mean cost of {number(cost)}."
    tied = [name for name, other in zip(others, other_costs, strict=True) if other == cost]
    if tied:
        return f"{_listed([best, *tied])} tied for the lowest mean cost, {number(cost)}."

    lead = number(100 * (1 - cost / other_costs[0]), 0)
    finding = f"“{best}” had the lowest mean cost, {lead}% below that of “{others[0]}”"
    seeds = len(summary.seeds)
    if seeds == 1:
        return f"{finding}, but one seed cannot tell that from noise."
    close = [name for name, stats in summary.differences.items() if not stats["cost"].clear_of_zero]
    if close:
        return (
            f"{finding}, but over {seeds} paired seeds its lead on {_listed(close)} may be noise."
        )
    return f"{finding}, and over {seeds} paired seeds its lead is clear of the noise."


def _listed(names: Sequence[str]) -> str:
    *first, last = (f"“{name}”" for name in names)
    return f"{', '.join(first)} and {last}" if first else last


def _facts(results: Results) -> dict[str, str]:
    summary, details = results.summary, results.details
    any_policy = next(iter(summary.policies.values()))  # all get the same tasks
    return {
        "Simulated": f"{details.duration_s:,.6g} s",
        "Vehicles at once": number(details.vehicles, 0),
        "RSUs": f"{len(details.sites.ids):,}",
        "Tasks per seed": f"{any_policy['tasks'].mean:,.0f}",
        "Fragments per seed": f"{any_policy['fragments'].mean:,.0f}",
        "Seeds": str(len(summary.seeds)),
    }


def _differences(results: Results) -> list[Block]:
    if not results.summary.differences:
        return []
    return [figures.costs(results), figures.cost_differences(results), tables.differences(results)]


def _trade_offs(results: Results) -> list[Figure]:
    if len(results.summary.policies) == 1:
        return []
    by_entropy = results.details.privacy_measure == "entropy"
    privacy, corner = (metrics.ENTROPY, "upper") if by_entropy else (metrics.EXPOSURE, "lower")
    return [
        figures.trade_off(results, "Latency and privacy", privacy, f"The {corner} left is best."),
        figures.trade_off(
            results, "Latency and energy", metrics.VEHICLE_ENERGY, "The lower left is best."
        ),
    ]
