"""The `[mobility]` section: a trace file, or else a synthetic straight road."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wayside.config import InputPath, Positive, PositiveCount, Section, Seed

Coordinates = Literal["metres", "degrees"]
_Speed = Annotated[float, Field(ge=0, le=1_000, strict=True)]


class Road(Section):
    """A straight road along x from 0 to `length_m`, with its middle at y = 0."""

    length_m: Annotated[float, Field(ge=1, le=1e8, strict=True)] = 2000.0
    """The road's length."""
    lanes: Annotated[PositiveCount, Field(le=100)] = 2
    """Lanes in each direction, 3.5 m wide."""
    two_way: bool = True
    """Whether every second vehicle drives the other way."""
    vehicles: Annotated[PositiveCount, Field(le=200_000)] = 100
    """Vehicles on the road at any moment."""
    min_speed_mps: _Speed = 20.0
    """The lowest speed. Each vehicle keeps one speed, drawn evenly from the range."""
    max_speed_mps: _Speed = 33.0
    """The highest speed."""
    fixed_fleet: bool = False
    """If true, vehicles turn round at the ends. Otherwise each leaves, and a new one enters."""
    seed: Seed = 0
    """Seeds the starting points and speeds, which are the same for every seed of a run."""

    @model_validator(mode="after")
    def _check_speeds(self) -> Self:
        if self.min_speed_mps > self.max_speed_mps:
            raise ValueError(
                f"min_speed_mps ({self.min_speed_mps:g}) is above "
                f"max_speed_mps ({self.max_speed_mps:g}). Set both."
            )
        return self


class Mobility(Section):
    """Where the vehicles are."""

    trace: InputPath | None = None
    """SUMO FCD (XML, CSV, Parquet), an ns-2 script or a table of positions. Without it, `road`."""
    coordinates: Coordinates | None = None
    """What the trace's x and y are, "metres" or "degrees". Needed only if the file cannot tell."""
    max_gap_s: Positive | None = None
    """A vehicle is absent between samples further apart. By default, it follows the sampling."""
    road: Road = Road()
    """The synthetic road, used when there is no `trace`."""
