"""How metrics are named and rounded, alike on the page and in the terminal."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wayside.report.results import Stat, Stats, Summary


@dataclass(frozen=True)
class Metric:
    """A key of the summary, and how it is shown: `scale` turns the stored value into `unit`."""

    key: str
    title: str
    unit: str = ""
    scale: float = 1.0
    short_title: str = ""
    """The title in the terminal, where `title` is too long."""


COST = Metric("cost", "Cost")
GAP = Metric("bound_gap", "Gap to bound", "%", 100, "Gap")
LATENCY = Metric("latency_s", "Mean latency", "ms", 1000, "Latency")
TAIL = Metric("latency_p99_s", "p99 latency", "ms", 1000, "p99")
MISSED = Metric("miss_rate", "Missed", "%", 100)
VEHICLE_ENERGY = Metric("vehicle_energy_j", "Vehicle energy", "J/task", 1, "Vehicle")
TOTAL_ENERGY = Metric("total_energy_j", "Total energy", "J/task", 1, "Total")
EXPOSURE = Metric("exposure", "Exposure", "%", 100)
ENTROPY = Metric("entropy_bits", "Entropy", "bits")
HEADLINE = (COST, GAP, LATENCY, TAIL, MISSED, VEHICLE_ENERGY, TOTAL_ENERGY, EXPOSURE)
BOUND_NAME = "lower bound"

_MOST_DECIMALS = 6
_ROUNDING_ERROR = 1e-12


@dataclass(frozen=True)
class Reading:
    """A rounded mean and the margin of its 95% interval. Either may be empty."""

    mean: str = ""
    margin: str = ""


def decimals_for(values: Sequence[float]) -> int:
    """Decimals for a column: three digits of its least value, but at most four of its greatest."""
    sizes = [abs(value) for value in values if _ROUNDING_ERROR <= abs(value) < math.inf]
    if not sizes:
        return 0
    size = max(min(sizes), max(sizes) / 10)
    return min(max(2 - math.floor(math.log10(size)), 0), _MOST_DECIMALS)


def number(value: float, decimals: int | None = None, *, signed: bool = False) -> str:
    """Round for reading. What is not zero never reads as zero: it keeps its first digit."""
    if abs(value) < _ROUNDING_ERROR:
        return "0"
    if decimals is None:
        decimals = decimals_for([value])
    sign = "+" if signed else ""
    if not 10**-_MOST_DECIMALS <= abs(value) < 1e7:
        return f"{value:{sign}.3g}"
    decimals = max(decimals, -math.floor(math.log10(abs(value))))
    return f"{value:{sign},.{decimals}f}"


def column(metric: Metric, rows: Sequence[Stats], *, signed: bool = False) -> list[Reading]:
    """One metric of each row, rounded alike. A row without the metric reads as empty."""
    stats = [row.get(metric.key) for row in rows]
    decimals = decimals_for([stat.mean * metric.scale for stat in stats if stat])

    def read(stat: Stat) -> Reading:
        mean = number(stat.mean * metric.scale, decimals, signed=signed)
        if stat.margin is None:
            return Reading(mean)
        return Reading(mean, "±" + number(stat.margin * metric.scale, decimals))

    return [read(stat) if stat else Reading() for stat in stats]


def measured(metrics: Sequence[Metric], policies: Mapping[str, Stats]) -> list[Metric]:
    """Those of `metrics` that some policy has."""
    return [m for m in metrics if any(m.key in stats for stats in policies.values())]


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
