"""Measured round trips between a vehicle and the cloud."""

from pathlib import Path

import numpy as np

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.tables import read_table
from wayside.tables.times import unit_s

MAX_DELAY_S = 3600.0
MAX_DELAYS = 10_000_000

_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", ".gz"}
_UNITS = ("s", "sec", "seconds", "ms", "msec", "milliseconds", "us", "μs", "microseconds", "ns", "")
_NAMES = ("rtt", "round_trip", "round_trip_time", "delay", "latency", "ping")
_COLUMNS = {"delay_s": tuple(f"{name}_{unit}" for unit in _UNITS for name in _NAMES)}


def read_delays(path: str | Path) -> Floats:
    """The round trips in seconds, from a table or from all the tables in a folder."""
    path = Path(path)
    if not path.is_dir():
        return _read_file(path)
    files = [
        file
        for file in sorted(path.iterdir())
        if file.suffix.lower() in _SUFFIXES
        and not file.name.lower().startswith((".", "readme", "license", "licence"))
    ]
    if not files:
        raise InputError(f"{path}: there is no table ({', '.join(sorted(_SUFFIXES))}) in it.")
    parts, count = [], 0
    for file in files:
        parts.append(_read_file(file))
        count += len(parts[-1])
        if count > MAX_DELAYS:
            raise InputError(f"{path}: over the limit of {MAX_DELAYS:,} rows. Use fewer files.")
    return np.concatenate(parts)


def _read_file(path: Path) -> Floats:
    table = read_table(path, _COLUMNS, max_rows=MAX_DELAYS)
    table.require("delay_s")
    heading = table.heading("delay_s")
    unit = unit_s(heading)
    if unit is None:
        raise InputError(
            f"{path}: the column {heading!r} could be in seconds or milliseconds. "
            "Call it delay_s or delay_ms."
        )
    return table.numbers("delay_s", at_least=0, at_most=MAX_DELAY_S / unit) * unit
