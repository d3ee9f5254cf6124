"""The scenario's `[privacy]` section: where each level may run, and at what price."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wayside.config import Fraction, NonNegative, Positive, Section
from wayside.privacy.accountant import MAX_EPSILON, MIN_EPSILON
from wayside.privacy.gaussian import MIN_DELTA
from wayside.scenario.spans import MAX_LEVELS

Place = Literal["v2v", "rsu", "uav", "cloud"]


class Level(Section):
    """A row of the protection table. Running on board is always allowed."""

    run_on: tuple[Place, ...] = ()
    """Where a fragment may run as it is."""
    perturbed_on: tuple[Place, ...] = ()
    """Where it may run once perturbed, while its vehicle has budget left."""
    sealed: bool = True
    """Whether it is sealed to the server that runs it, so that relays learn nothing."""
    cached: bool = False
    """Whether it may enter or be served from a cache."""

    @model_validator(mode="after")
    def _each_place_once(self) -> Self:
        if both := set(self.run_on) & set(self.perturbed_on):
            raise ValueError(f"{both.pop()} is in both run_on and perturbed_on; keep it in one")
        return self


_PUBLIC = Level(run_on=("v2v", "rsu", "uav", "cloud"), sealed=False, cached=True)
_PRIVATE = Level(run_on=("rsu", "uav", "cloud"))
_SECRET = Level(run_on=("cloud",), perturbed_on=("rsu", "uav"))


class Privacy(Section):
    """How fragments are classified and protected, and how privacy is scored."""

    levels: Annotated[tuple[Level, ...], Field(min_length=1, max_length=MAX_LEVELS)] = (
        _PUBLIC,
        _PRIVATE,
        _PRIVATE,
        _SECRET,
    )
    """The protection table: one entry for each level, from level 0."""
    classifier: Literal["least-loss", "most-probable", "perfect"] = "least-loss"
    """How generated fragments get the level that policies see."""
    separation: Positive = 4.0
    """Distance between the features of neighbouring levels, in standard deviations."""
    measure: Literal["exposure", "entropy"] = "exposure"
    """The privacy term of the cost."""
    coalition: Annotated[int, Field(ge=1, le=10_000, strict=True)] = 1
    """How many readers pool what they hold, for exposure."""
    perturbed_weight: Fraction = 0.5
    """What a perturbed byte counts for in exposure."""
    epsilon: Annotated[float, Field(ge=MIN_EPSILON, le=MAX_EPSILON, strict=True)] = 2.0
    """The epsilon of one perturbed fragment, which sets the noise σ."""
    delta: Annotated[float, Field(ge=MIN_DELTA, lt=1, strict=True)] = 1e-5
    """The delta of one fragment, and of a vehicle's budget."""
    budget_epsilon: Annotated[float, Field(ge=0, le=MAX_EPSILON, strict=True)] = 10.0
    """What each vehicle may spend over a run."""
    noise_tolerance: Positive = 4.0
    """The σ at which half of a result's accuracy is lost: the loss is σ² / (σ² + tolerance²)."""
    seal_cycles: NonNegative = 2e5
    """Cycles to seal or open a fragment, apart from its bytes: key agreement and a signature."""
    seal_cycles_per_byte: NonNegative = 1.5
    """Cycles to encrypt or decrypt each byte."""
