"""Where a vehicle is, in the metres that the controller takes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from pyproj import Transformer

from wayside.live.client import CallError
from wayside.live.messages import Position


@dataclass(frozen=True)
class Degrees:
    """A WGS 84 fix, for a scenario whose trace is in degrees."""

    latitude: float
    longitude: float


Locator = Callable[[], tuple[float, float] | Degrees]
"""Gives a fix, or x and y in metres on the plane of the scenario's sites."""


def locate(locator: Locator, crs: str | None) -> Position:
    """The vehicle's position now. `crs` is the plane that the controller has named, if any."""
    try:
        here = locator()
        if isinstance(here, Degrees):
            if crs is None:
                raise ValueError("degrees need a controller whose trace is in degrees")
            here = _projection(crs).transform(here.latitude, here.longitude)
        x_m, y_m = here
        return Position(x_m=x_m, y_m=y_m)
    except Exception as error:  # in a tunnel, say
        raise CallError("position", f"The vehicle has no position: {error!r}") from error


@lru_cache(maxsize=1)
def _projection(crs: str) -> Transformer:
    return Transformer.from_crs("EPSG:4326", crs)
