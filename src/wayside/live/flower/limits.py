"""What a device allows, whatever the server says, and the budget that it keeps."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from wayside.config import Count, Section
from wayside.crypto.errors import ProtocolError
from wayside.crypto.plan import MIN_SURVIVORS
from wayside.federation.job import Delta, Epsilon, Job, Privacy, SamplingRate, Steps
from wayside.federation.recipe import Recipe, threshold_for
from wayside.privacy.accountant import calibrate
from wayside.privacy.budget import BudgetStore

_ACCOUNT = "device"


class RefusedError(ProtocolError):
    """A device will not do what it is asked. The reason depends on no record, so it may be sent."""


class Limits(Section):
    """They hold for the life of the device's folder, over all runs."""

    epsilon: Epsilon
    """The budget. With `inf`, the device takes part only in jobs with no noise."""
    delta: Delta
    """The chance that the bound fails."""
    unit: Literal["record", "vehicle"]
    """What epsilon protects. A job that protects another unit is refused."""
    steps: Steps
    """The noised releases that the budget is spread over, in all runs. A job needs enough noise
    to keep that many within `epsilon` and `delta`."""
    sampling_rate: SamplingRate
    """The greatest chance that a record is in a batch. 1 where the unit is the vehicle."""
    noise: Literal["local", "shared"] = "local"
    """With `shared`, the device may add only its share of the noise of a sum."""
    colluders: Count = 0
    """Shared noise must withstand at least this many."""
    smallest_cohort: Annotated[int, Field(ge=MIN_SURVIVORS, strict=True)] = MIN_SURVIVORS
    """The device joins no sum that could open with fewer vehicles than this. `enrol` sets it from
    `--smallest-cohort`."""

    @classmethod
    def for_one_run(cls, privacy: Privacy, recipe: Recipe, smallest_cohort: int) -> Self:
        return cls(
            **privacy.model_dump(include={"epsilon", "delta", "unit", "noise", "colluders"}),
            steps=recipe.turns * recipe.steps_per_turn,
            sampling_rate=recipe.sampling_rate,
            smallest_cohort=smallest_cohort,
        )

    @property
    def privacy(self) -> Privacy:
        return Privacy(epsilon=self.epsilon, delta=self.delta, unit=self.unit)


class Guard:
    """Counts steps. One with more noise or a lower sampling rate than the limit leaks less, so
    any `steps` that pass stay within epsilon, however the server chooses them."""

    def __init__(self, limits: Limits, budget_path: Path) -> None:
        self._limits, self._least_noise = limits, 0.0
        terms = limits.model_dump(include={"epsilon", "delta", "sampling_rate"})
        if limits.privacy.enabled:
            self._least_noise = calibrate(**terms, steps=limits.steps)
        terms["unit"] = limits.unit
        self._store = BudgetStore(budget_path, capacity=limits.steps, terms=terms)

    @property
    def steps_left(self) -> int:
        return self._limits.steps - int(self._store.spent().get(_ACCOUNT, 0))

    def check(self, job: Job, recipe: Recipe, cohort: int, noise_multiplier: float) -> None:
        """Refuse, unless one upload to a sum of `cohort` vehicles is within the limits."""
        limits, privacy = self._limits, job.privacy
        if (survivors := threshold_for(job, cohort)) < limits.smallest_cohort:
            raise RefusedError(
                f"the sum could open with {survivors} vehicles, and limits.smallest_cohort is "
                f"{limits.smallest_cohort}"
            )
        if _kind(privacy) != _kind(limits.privacy):
            raise RefusedError(
                f"the job has {_kind(privacy)}, and its limits ask for {_kind(limits.privacy)}"
            )
        if privacy.enabled:
            self._check_noise(privacy, recipe, noise_multiplier)
            if self.steps_left < _steps(recipe):
                raise RefusedError(self._spent)

    def _check_noise(self, privacy: Privacy, recipe: Recipe, noise_multiplier: float) -> None:
        limits = self._limits
        if not noise_multiplier >= self._least_noise:
            raise RefusedError(
                f"the noise multiplier is {noise_multiplier:.6g}, and limits.epsilon over "
                f"limits.steps needs {self._least_noise:.6g}"
            )
        if recipe.sampling_rate > limits.sampling_rate:
            raise RefusedError(
                f"the sampling rate is {recipe.sampling_rate:g}, and limits.sampling_rate is "
                f"{limits.sampling_rate:g}"
            )
        if privacy.shared and limits.noise == "local":
            raise RefusedError('the job shares the noise, and limits.noise is "local"')
        if privacy.shared and privacy.colluders < limits.colluders:
            raise RefusedError(
                f"the noise withstands {privacy.colluders} colluders, and limits.colluders is "
                f"{limits.colluders}"
            )

    def charge(self, recipe: Recipe) -> None:
        """Put the cost of one upload on disk, or refuse."""
        if self._limits.privacy.enabled and not self._store.charge({_ACCOUNT: _steps(recipe)}):
            raise RefusedError(self._spent)

    @property
    def _spent(self) -> str:
        return f"its budget is spent, with {self.steps_left} of {self._limits.steps} steps left"

    def close(self) -> None:
        self._store.close()


def _steps(recipe: Recipe) -> int:
    """The noised releases in one upload."""
    return recipe.steps_per_turn // recipe.edge_rounds


def _kind(privacy: Privacy) -> str:
    return f"privacy by {privacy.unit}" if privacy.enabled else "no noise"
