"""The result files of a comparison, as far as reports read them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, TypeVar

from pydantic import BaseModel, ValidationError

from wayside.errors import InputError, first_problem
from wayside.folders import DETAILS, SUMMARY
from wayside.report.charts import colours
from wayside.report.metrics import Estimate


class Stat(Estimate):
    seeds: list[float]


Stats = dict[str, Stat]


class Paired(BaseModel):
    """Each other policy less the one of lowest mean cost, seed by seed."""

    reference: str
    policies: dict[str, Stats]


class Summary(BaseModel):
    """`summary.json`."""

    format: Literal[1]
    scenario: str
    seeds: list[int]
    policies: dict[str, Stats]
    bound: Stats | None = None
    paired: Paired | None = None

    @cached_property
    def ranked(self) -> dict[str, Stats]:
        """The policies from the lowest mean cost to the highest."""
        return dict(sorted(self.policies.items(), key=lambda entry: entry[1]["cost"].mean))

    @cached_property
    def differences(self) -> dict[str, Stats]:
        """The paired differences from the best policy, in the order of `ranked`."""
        paired = self.paired.policies if self.paired else {}
        return {name: paired[name] for name in self.ranked if name in paired}


class Sites(BaseModel):
    ids: list[str]
    x_m: list[float]
    y_m: list[float]


class Grid(BaseModel):
    """Square cells, row by row from the south-west corner at (0, 0)."""

    cell_m: float
    columns: int
    rows: int
    traffic: list[float]
    """Vehicle-seconds in each cell."""


class Quantiles(BaseModel):
    share: list[float]
    latency_s: list[float]


class PolicyDetails(BaseModel):
    """Counts are summed over seeds."""

    latency_quantiles: Quantiles
    targets: dict[str, int]
    rsu_cpu_load: list[float]
    rsu_band_load: list[float]
    cell_tasks: list[int]
    cell_misses: list[int]
    type_tasks: list[int]
    type_misses: list[int]


class Details(BaseModel):
    """`details.json`."""

    format: Literal[1]
    duration_s: float
    vehicles: float
    weights: dict[str, float]
    privacy_measure: Literal["exposure", "entropy"]
    max_entropy_bits: float
    budget_epsilon: float | None
    range_m: float
    sites: Sites
    map: Grid
    task_types: list[str]
    policies: dict[str, PolicyDetails]


@dataclass(frozen=True)
class Results:
    """Both files of one comparison."""

    summary: Summary
    details: Details

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(_read(folder / SUMMARY, Summary), _read(folder / DETAILS, Details))

    @cached_property
    def colours(self) -> dict[str, str]:
        """Colours go by the order in which policies ran, so a new ranking does not change them."""
        return colours(self.summary.policies)

    @cached_property
    def ranked_details(self) -> dict[str, PolicyDetails]:
        return {name: self.details.policies[name] for name in self.summary.ranked}


_File = TypeVar("_File", bound=BaseModel)


def _read(path: Path, schema: type[_File]) -> _File:
    try:
        return schema.model_validate_json(path.read_bytes())
    except OSError as error:
        cause = str(error.strerror)
    except ValidationError as error:
        cause = first_problem(error)
    raise InputError(f"{path}: {cause}. Give a folder that `wayside compare` wrote.")
