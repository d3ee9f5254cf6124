"""What earlier runs in a result folder have spent. Replacing a run takes no release back."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from wayside.folders import MODEL, SUMMARY


class Spent(BaseModel):
    """The most that one run has spent. With no epsilon, no bound on it is known."""

    model_config = ConfigDict(allow_inf_nan=False)

    epsilon: float | None = Field(None, ge=0, le=1e6)
    delta: float = Field(0.0, ge=0, le=1)
    unit: Literal["record", "vehicle"] = "record"
    protects: str = ""
    """How the records were cut into units. Epsilons add up only where this is the same."""


class _Summary(Spent):
    protects: str
    earlier_runs: list[Spent] = []


def spent_by_results(folder: Path) -> list[Spent]:
    """The finished run in `folder`, if there is one, after those that it replaced.

    Its summary tells of it also when the model was moved away, and the other way round.
    """
    try:
        summary = _Summary.model_validate_json((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return [Spent()] if (folder / MODEL).exists() else []
    return [*summary.earlier_runs, Spent.model_validate(summary.model_dump())]
