"""What every trace format is parsed into: positions by vehicle and time, in the file's order."""

from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.scenario.mobility_schema import Coordinates
from wayside.tables.limits import MAX_ROWS

MAX_SAMPLES = MAX_ROWS
MAX_VEHICLES = 5_000_000
MAX_ID_CHARS = 200
MAX_TIME_S = 1e11

Source = Literal["sumo", "waypoints", "measured"]
"""SUMO skips no step; waypoints are as far apart as they like; measured fixes may be lost."""


@dataclass
class Samples:
    """Columns of equal length. Each stage changes them in place, to hold one copy of a big file."""

    path: Path
    source: Source
    coordinates: Coordinates | None
    """What x and y are, if the file says."""
    vehicle_ids: tuple[str, ...]
    vehicle: NDArray[np.int32]
    time_s: Floats
    x: Floats
    y: Floats
    speed_mps: NDArray[np.float32]
    """The speed that the file reports, or NaN."""

    def keep(self, rows: NDArray[np.int64] | NDArray[np.bool_]) -> None:
        for name in ("vehicle", "speed_mps", "time_s", "x", "y"):
            setattr(self, name, getattr(self, name)[rows])

    def error(self, row: int, problem: str) -> InputError:
        vehicle, time_s = self.vehicle_ids[self.vehicle[row]], self.time_s[row]
        return InputError(f"{self.path}: vehicle {vehicle!r} at time {time_s:.15g} {problem}.")


class Collector:
    """Gathers a file's samples block by block, within the limits."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._indices: dict[str, int] = {}
        self._columns: list[array[Any]] = [array(code) for code in "idddf"]  # as in `Samples`

    def add(
        self, ids: pl.Series, time_s: ArrayLike, x: ArrayLike, y: ArrayLike, speed_mps: ArrayLike
    ) -> None:
        names = ids.unique(maintain_order=True)
        if (names.str.len_chars() > MAX_ID_CHARS).any():
            raise InputError(
                f"{self._path}: a vehicle's id is over the limit of {MAX_ID_CHARS} characters."
            )
        known = self._indices
        indices = np.array([known.setdefault(name, len(known)) for name in names.to_list()])
        vehicle = indices[ids.cast(pl.Enum(names)).to_physical().to_numpy()]
        for column, values in zip(self._columns, (vehicle, time_s, x, y, speed_mps), strict=True):
            with np.errstate(over="ignore"):
                block = np.broadcast_to(values, len(ids)).astype(
                    column.typecode, order="C", copy=False
                )
            column.frombytes(block.view(np.uint8).data)
        if len(self) > MAX_SAMPLES or len(self._indices) > MAX_VEHICLES:
            raise InputError(
                f"{self._path}: over the limit of {MAX_SAMPLES:,} samples or {MAX_VEHICLES:,} "
                "vehicles. Use a shorter span of time, or fewer samples a second."
            )

    def __len__(self) -> int:
        return len(self._columns[0])

    def samples(self, source: Source, coordinates: Coordinates | None) -> Samples:
        """Hand over all that was added."""
        if not self._indices:
            raise InputError(f"{self._path}: there are no vehicles in it.")
        columns = [np.frombuffer(column, dtype=column.typecode) for column in self._columns]
        del self._columns
        return Samples(self._path, source, coordinates, tuple(self._indices), *columns)
