"""A commented scenario to start from."""

import os
from pathlib import Path

from wayside.errors import InputError
from wayside.files import write_whole
from wayside.keys import commented_toml
from wayside.scenario.mobility_schema import Coordinates
from wayside.scenario.schema import MAX_RSUS, Scenario
from wayside.scenario.traces import read_trace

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
        at_once = read_trace(trace, coordinates).most_at_once()
        values["mobility.trace"] = Path(os.path.relpath(trace, file.resolve().parent)).as_posix()
        values["rsus.count"] = min(max(8, round(at_once / _VEHICLES_PER_RSU)), MAX_RSUS)
        if coordinates:
            values["mobility.coordinates"] = coordinates
    write_whole(file, commented_toml(Scenario, values).encode())
    return file
