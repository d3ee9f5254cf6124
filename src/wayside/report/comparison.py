"""The report of `wayside compare`."""

from pathlib import Path

from wayside.report import figures, metrics, tables
from wayside.report.maps import maps
from wayside.report.page import Block, Figure, Section, write_page
from wayside.report.results import Results


def write_report(folder: Path) -> None:
    """Write `report.html` from the `summary.json` and `details.json` in `folder`."""
    results = Results.read(folder)
    write_page(
        folder / "report.html",
        title=f"Offloading policies on {results.summary.scenario}",
        lead=metrics.verdict(results.summary),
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


def _facts(results: Results) -> dict[str, str]:
    summary, details = results.summary, results.details
    any_policy = next(iter(summary.policies.values()))  # all get the same tasks
    return {
        "Simulated": f"{details.duration_s:,.6g} s",
        "Vehicles at once": metrics.number(details.vehicles, 0),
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
