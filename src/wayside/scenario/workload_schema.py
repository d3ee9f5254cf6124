"""The scenario's `[workload]` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wayside.config import InputPath, NonNegative, Positive, Section
from wayside.scenario.spans import MAX_LEVELS, FragmentSpan, Span


class TaskType(Section):
    """A kind of generated task."""

    name: str
    """Its name in results."""
    share: Positive = 1.0
    """Its weight in the mix."""
    fragments: FragmentSpan = (1, 1)
    """Fragments in a task."""
    size_kb: Span
    """Size of each fragment, in thousands of bytes."""
    cycles_per_byte: Span | None = None
    """Work for each byte of a fragment."""
    megacycles: Span | None = None
    """Work for each fragment, where that does not follow its size."""
    result_kb: NonNegative = 0.0
    """Size of each fragment's result."""
    deadline_s: Positive | Literal["local"]
    """Time allowed from release. With `local`, what the vehicle would take by itself when idle."""
    levels: Annotated[tuple[NonNegative, ...], Field(max_length=MAX_LEVELS)] = (1.0,)
    """Weights of the true privacy levels of its fragments, from level 0."""
    contents: Annotated[int, Field(ge=0, le=1_000_000, strict=True)] = 0
    """Its fragments come from a catalogue of this many items; with 0, none repeats."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.cycles_per_byte is None) == (self.megacycles is None):
            raise ValueError("give one of cycles_per_byte and megacycles")
        if not any(self.levels):
            raise ValueError("levels needs a weight above 0")
        return self


_USUAL_TYPES = (
    TaskType(
        name="object detection",
        share=0.45,
        fragments=(4, 4),
        size_kb=(20, 40),
        cycles_per_byte=(2_500, 3_500),
        result_kb=1,
        deadline_s=0.25,
        levels=(0.2, 0.4, 0.3, 0.1),
    ),
    TaskType(
        name="lidar filtering",
        share=0.15,
        fragments=(2, 2),
        size_kb=(100, 200),
        cycles_per_byte=(100, 200),
        result_kb=10,
        deadline_s=0.15,
        levels=(0.5, 0.5),
    ),
    TaskType(
        name="map matching",
        share=0.2,
        fragments=(1, 2),
        size_kb=(40, 80),
        cycles_per_byte=(3_000, 5_000),
        result_kb=10,
        deadline_s=0.4,
        contents=20_000,
    ),
    TaskType(
        name="route planning",
        share=0.1,
        fragments=(1, 2),
        size_kb=(10, 20),
        megacycles=(800, 1_600),
        result_kb=5,
        deadline_s=1.0,
        levels=(0, 0.3, 0.7),
    ),
    TaskType(
        name="driver monitoring",
        share=0.1,
        fragments=(2, 3),
        size_kb=(20, 40),
        cycles_per_byte=(3_000, 5_000),
        result_kb=0.2,
        deadline_s=0.3,
        levels=(0, 0, 0.3, 0.7),
    ),
)


class Workload(Section):
    """The tasks: generated, or read from a table."""

    tasks: InputPath | None = None
    """A table of fragments. With one, the keys below are not used."""
    rate_hz: Annotated[float, Field(gt=0, le=10_000, strict=True)] = 1.0
    """Tasks for each vehicle and second, on average."""
    arrivals: Literal["poisson", "bursty", "periodic"] = "poisson"
    """With `periodic`, all vehicles release a task together, once a period."""
    burst_s: Annotated[float, Field(ge=0.01, le=1e7, strict=True)] = 2.0
    """With bursty arrivals, each vehicle is busy or quiet for this long at a time."""
    burst_share: Annotated[float, Field(ge=0.001, le=1, strict=True)] = 0.25
    """With bursty arrivals, the share of time that a vehicle is busy."""
    zipf_exponent: Annotated[float, Field(ge=0, le=10, strict=True)] = 0.8
    """How strongly requests favour the popular items of a catalogue."""
    types: Annotated[tuple[TaskType, ...], Field(min_length=1, max_length=100)] = _USUAL_TYPES
    """The mix of task types."""
