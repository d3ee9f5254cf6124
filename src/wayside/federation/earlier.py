"""What earlier runs in a result folder have spent. Replacing a run takes no release back."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from wayside import config
from wayside.federation.job import Privacy
from wayside.folders import SUMMARY

MODEL_FILE = "model.safetensors"


class Spent(BaseModel):
    """The most that one run has spent. With no epsilon, no bound on it is known."""

    model_config = ConfigDict(allow_inf_nan=False)

    epsilon: float | None = Field(None, ge=0, le=1e6)
    delta: float = Field(0.0, ge=0, le=1)
    unit: Literal["record", "vehicle"] = "record"


class _Summary(Spent):
    earlier_runs: list[Spent] = []


def spent_by_results(folder: Path) -> list[Spent]:
    """The finished run in `folder`, if there is one, after those that it replaced."""
    if not (folder / MODEL_FILE).exists():
        return []
    try:
        summary = _Summary.model_validate_json((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return [Spent()]
    return [*summary.earlier_runs, Spent.model_validate(summary.model_dump())]


def spent_by_job(file: Path) -> Spent:
    """An unfinished run counts with its whole budget."""
    try:
        privacy = Privacy.model_validate(config.parse_toml(file.read_text("utf-8"))["privacy"])
    except (OSError, ValueError, KeyError):
        return Spent()
    epsilon = privacy.epsilon if privacy.guaranteed else None
    return Spent(epsilon=epsilon, delta=privacy.delta, unit=privacy.unit)
