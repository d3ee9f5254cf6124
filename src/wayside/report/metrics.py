"""How metrics are named and rounded, alike on the page, in the terminal and in LaTeX."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from wayside.report.page import Cell


class Estimate(BaseModel):
    """A mean over seeds. One seed gives no interval."""

    mean: float
    ci95: tuple[float, float] | None

    @property
    def margin(self) -> float | None:
        """Half the width of the 95% interval."""
        return None if self.ci95 is None else (self.ci95[1] - self.ci95[0]) / 2

    @property
    def clear_of_zero(self) -> bool:
        return self.ci95 is not None and not self.ci95[0] <= 0 <= self.ci95[1]


@dataclass(frozen=True)
class Metric:
    """A key of the summary, and how it is shown: `scale` turns the stored value into `unit`."""

    key: str
    title: str
    unit: str = ""
    scale: float = 1.0

    @property
    def heading(self) -> Cell:
        return Cell(self.title, self.unit)


COST = Metric("cost", "Cost")
GAP = Metric("bound_gap", "Gap to bound", "%", 100)
LATENCY = Metric("latency_s", "Mean latency", "ms", 1000)
TAIL = Metric("latency_p99_s", "p99 latency", "ms", 1000)
MISSED = Metric("miss_rate", "Missed", "%", 100)
VEHICLE_ENERGY = Metric("vehicle_energy_j", "Vehicle energy", "J/task")
TOTAL_ENERGY = Metric("total_energy_j", "Total energy", "J/task")
EXPOSURE = Metric("exposure", "Exposure", "%", 100)
ENTROPY = Metric("entropy_bits", "Entropy", "bits")
HEADLINE = (COST, GAP, LATENCY, TAIL, MISSED, VEHICLE_ENERGY, TOTAL_ENERGY, EXPOSURE)
PRIVACY = (
    EXPOSURE,
    ENTROPY,
    Metric("under_protected", "Under-protected", "%", 100),
    Metric("perturbed", "Perturbed", "%", 100),
    Metric("accuracy_loss", "Accuracy lost", "%", 100),
    Metric("epsilon_mean", "Budget spent", "mean ε"),
    Metric("epsilon_max", "Budget spent", "highest ε"),
)
RUNNING = (
    Metric("cloud_price", "Cloud price", "per run"),
    Metric("backhaul_price", "Backhaul price", "per run"),
    Metric("cache_hit_rate", "Cache hits", "%", 100),
    Metric("forbidden", "Refused choices", "%", 100),
    Metric("wall_s", "Time to simulate", "s"),
)
_TRAINING = (
    Metric("reward_ratio", "Reward ratio"),
    Metric("accuracy", "Accuracy", "%", 100),
    Metric("mae", "Mean absolute error"),
    Metric("loss", "Loss"),
    Metric("epsilon", "Epsilon"),
    Metric("delivery_ratio", "Delivered", "%", 100),
    Metric("dropout_rate", "Dropped out", "%", 100),
    Metric("update_loss_rate", "Updates lost", "%", 100),
    Metric("packet_loss", "Packets lost", "%", 100),
    Metric("round_s", "Round time", "s"),
    Metric("round_vehicle_mb", "Sent by vehicles", "MB/round"),
    Metric("upload_energy_j", "Vehicle energy", "J/upload"),
)
_BY_KEY = {metric.key: metric for metric in (*HEADLINE, *PRIVACY, *RUNNING, *_TRAINING)}

_MOST_DECIMALS = 6
_ROUNDING_ERROR = 1e-12


def metric_for(key: str) -> Metric:
    return _BY_KEY.get(key) or Metric(key, key)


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


def column(
    metric: Metric, estimates: Sequence[Estimate | None], *, signed: bool = False
) -> list[Cell]:
    """Means and margins rounded alike, with up to two more decimals for narrow intervals."""
    decimals = decimals_for([each.mean * metric.scale for each in estimates if each])
    margins = [(each.margin or 0) * metric.scale for each in estimates if each]
    if margins := [margin for margin in margins if _ROUNDING_ERROR <= margin < math.inf]:
        first_digit = -math.floor(math.log10(statistics.median(margins)))
        decimals = max(decimals, min(first_digit, decimals + 2))

    def cell(estimate: Estimate) -> Cell:
        mean, margin = estimate.mean * metric.scale, estimate.margin
        note = "" if margin is None else "±" + number(margin * metric.scale, decimals)
        return Cell(number(mean, decimals, signed=signed), note)

    return [cell(each) if each else Cell("") for each in estimates]
