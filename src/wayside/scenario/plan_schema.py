"""The scenario's `[plan]` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from wayside.config import InputPath, NonNegative, Positive, Section
from wayside.scenario.spans import Cores


class RsuSize(Section):
    """A kind of RSU that can be bought."""

    name: Annotated[str, Field(min_length=1)]
    """Its name in results."""
    cores: Cores
    """How many cores it has."""
    cpu_ghz: Positive | None = None
    """Speed of each core. By default, `rsus.cpu_ghz`."""
    price: Positive
    """Its price over the horizon, on top of its site's."""


_USUAL_SIZES = (
    RsuSize(name="small", cores=2, price=1_500),
    RsuSize(name="medium", cores=6, price=3_500),
    RsuSize(name="large", cores=16, price=8_500),
)


class Plan(Section):
    """What `wayside plan` must meet and may buy. The default prices are round figures, not quotes,
    in the currency of the cloud's prices."""

    deadlines_met: Annotated[float, Field(gt=0, lt=1, strict=True)] = 0.99
    """The share of tasks that must meet their deadlines."""
    max_exposure: Annotated[float, Field(gt=0, le=1, strict=True)] = 0.25
    """The most that a task's exposure may be, on average. With 1, there is no limit."""
    candidates: InputPath | None = None
    """A table of the sites to choose from, with a `price` each. By default, along the traffic."""
    site_price: NonNegative = 15_000.0
    """The price over the horizon of a site that gives none: mounting, radio, power and wire."""
    sizes: Annotated[tuple[RsuSize, ...], Field(min_length=1, max_length=8)] = _USUAL_SIZES
    """The RSUs to choose from."""
    uav_price: Positive = 20_000.0
    """The price of one UAV over the horizon."""
    max_uavs: Annotated[int, Field(ge=0, le=1_000, strict=True)] = 8
    """The most UAVs to buy."""
    horizon_years: Annotated[float, Field(gt=0, le=100, strict=True)] = 5.0
    """The time over which cloud and backhaul charges are counted."""
    hours_per_day: Annotated[float, Field(gt=0, le=24, strict=True)] = 4.0
    """How many hours of the scenario's traffic a day's charges amount to."""
    held_out: Annotated[float, Field(ge=0.1, le=0.9, strict=True)] = 0.5
    """The share of the run's tasks, at its end, that is kept from the search to confirm a plan."""
    seeds: Annotated[int, Field(ge=2, le=100, strict=True)] = 3
    """How many times a plan is run on the held-out window."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({size.name for size in self.sizes}) < len(self.sizes):
            raise ValueError("two sizes have the same name. Rename one of them.")
        return self
