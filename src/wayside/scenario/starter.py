"""A commented scenario to start from."""

import os
from pathlib import Path

from wayside.errors import InputError
from wayside.keys import commented_toml
from wayside.scenario.schema import Scenario
from wayside.scenario.traces import describe_trace, read_trace
from wayside.scenario.traces.samples import Coordinates

_VEHICLES_PER_RSU = 30


def init(
    file: str | Path = "scenario.toml",
    trace: str | Path | None = None,
    coordinates: Coordinates | None = None,
) -> Path:
    """Write a scenario that runs as it is: on `trace`, with RSUs to suit it, or on a plain road."""
    file, values = Path(file), dict[str, object]()
    if file.exists():
        raise InputError(f"{file} exists. Remove it, or choose another --out.")
    if trace:
        at_once = int(describe_trace(read_trace(trace, coordinates))["most_at_once"] or 0)
        values["mobility.trace"] = Path(os.path.relpath(trace, file.resolve().parent)).as_posix()
        values["rsus.count"] = min(max(8, round(at_once / _VEHICLES_PER_RSU)), 10_000)
        if coordinates:
            values["mobility.coordinates"] = coordinates
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(commented_toml(Scenario, values), encoding="utf-8")
    return file
