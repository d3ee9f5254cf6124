"""A mobility trace in memory, whatever file it came from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Trace:
    """Positions over time, in metres on a plane and seconds since the first sample.

    A stint is one unbroken stay of a vehicle, during which it moves straight from sample to sample.
    Between its stints a vehicle is absent. Stint `i` owns samples `offsets[i]:offsets[i + 1]`, in
    rising time, and stints are ordered by the time of their first sample.
    """

    vehicle_ids: tuple[str, ...]
    stint_vehicle: NDArray[np.int32]
    offsets: NDArray[np.int64]
    time_s: NDArray[np.float64]
    x_m: NDArray[np.float64]
    y_m: NDArray[np.float64]
    origin_s: float = 0.0
    """The first sample's time on the file's own clock (Unix time, where that is a date)."""
    crs: str | None = None
    """The projection behind `x_m` and `y_m`, if the file was in degrees."""

    @property
    def enter_s(self) -> NDArray[np.float64]:
        """When each stint begins."""
        return self.time_s[self.offsets[:-1]]

    @property
    def leave_s(self) -> NDArray[np.float64]:
        """When each stint ends."""
        return self.time_s[self.offsets[1:] - 1]

    @property
    def duration_s(self) -> float:
        return float(self.leave_s.max())
