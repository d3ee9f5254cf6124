"""A federated job: the TOML file that `wayside federate` reads."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from wayside import config
from wayside.config import (
    Count,
    Fraction,
    InputPath,
    NonNegative,
    Overrides,
    Positive,
    PositiveCount,
    PositiveOrInf,
    Section,
    Seed,
)
from wayside.federation.limits import MAX_CLASSES, MAX_HISTORY, MAX_SUM_VEHICLES, MAX_VEHICLES
from wayside.federation.scheduling import Scheduling
from wayside.ledger.settings import LedgerSettings
from wayside.privacy.accountant import MAX_EPSILON, MAX_STEPS, MIN_EPSILON, MIN_SAMPLING_RATE
from wayside.privacy.gaussian import MIN_DELTA
from wayside.usercode import is_reference

PRESETS = Path(__file__).parent / "presets"
DEFAULT_JOB = "city-speeds"
BUILT_IN_MODELS = ("cnn", "forecaster", "linear", "mlp", "scatter")


def _anchor_file(value: Any, info: ValidationInfo) -> Any:
    """Make the file in `name.toml` or `name.py:Thing` absolute, as every other path is."""
    if not isinstance(value, str):
        return value
    file, colon, thing = value.rpartition(":") if is_reference(value) else (value, "", "")
    if not colon and not value.endswith(".toml"):
        return value
    path = TypeAdapter(InputPath).validate_python(type(value)(file), context=info.context)
    return f"{path}{colon}{thing}"


def _accountable(epsilon: float) -> float:
    if not (MIN_EPSILON <= epsilon <= MAX_EPSILON or epsilon == float("inf")):
        raise ValueError(
            f"should lie between {MIN_EPSILON:g} and {MAX_EPSILON:g}, or be inf for no privacy, "
            f"not {epsilon:g}"
        )
    return epsilon


Epsilon = Annotated[PositiveOrInf, AfterValidator(_accountable)]
Delta = Annotated[float, Field(ge=MIN_DELTA, lt=1, strict=True)]
SamplingRate = Annotated[float, Field(ge=MIN_SAMPLING_RATE, le=1, strict=True)]
NameOrFile = Annotated[str, BeforeValidator(_anchor_file)]
BelowOne = Annotated[float, Field(ge=0, lt=1, strict=True)]
Share = Annotated[float, Field(gt=0, le=1, strict=True)]
Steps = Annotated[PositiveCount, Field(le=MAX_STEPS)]
Length = Annotated[float, Field(ge=1e-6, le=1e6, strict=True)]
"""Far outside this range, squares leave single precision."""
Laplace = Annotated[float, Field(ge=0, le=1e6, strict=True)]


class Data(Section):
    """The records, who holds them, and which of them are public."""

    kind: Literal["idx", "npz", "table", "series", "trace", "torch"] = "torch"
    """IDX images, NPZ arrays, a CSV or Parquet table, a table of time series, the speeds in the
    scenario's trace, or a PyTorch dataset."""
    path: InputPath | None = None
    """The file, or for `idx` the folder."""
    test_path: InputPath | None = None
    """A second `table` of public records, on which the model is measured."""
    dataset: NameOrFile | None = None
    """For `torch`: `file.py:function`, which returns a dataset or a (training, test) pair."""
    partition: Literal["iid", "dirichlet", "owner"] | None = None
    """How records are dealt to vehicles. By default `owner` if they have owners, or else `iid`."""
    alpha: Annotated[float, Field(ge=1e-3, le=1e6, strict=True)] = 0.5
    """The Dirichlet concentration. The smaller, the fewer classes each vehicle sees."""
    owner: str | None = None
    """The column of a `table` that names each record's owner."""
    target: str | None = None
    """The column of a `table` to predict."""
    features: tuple[str, ...] | None = None
    """The input columns of a `table`, or the columns of a `series`. By default, all the others."""
    skip_incomplete: bool = False
    """Leave out the rows of a `table` that have an empty cell in a column that the job uses."""
    task: Literal["classify", "regress"] | None = None
    """Needed only where a table's target holds whole numbers, which could be either."""
    classes: Annotated[tuple[str | int, ...], Field(max_length=MAX_CLASSES)] | None = None
    """Every class. By default, those in the public records."""
    history: Annotated[int, Field(ge=2, le=MAX_HISTORY, strict=True)] = 12
    """The steps of a series that a forecast looks back on."""
    horizon: Annotated[PositiveCount, Field(le=MAX_HISTORY)] = 6
    """How many steps ahead a series is forecast."""
    step_s: Annotated[float, Field(ge=0.01, le=86_400, strict=True)] = 1.0
    """The step of the speed series made from a `trace`."""
    records_per_vehicle: PositiveCount | None = None
    """Keep at most this many of each vehicle's records, so that a larger fleet holds more."""
    public_test: BelowOne = 0.0
    """The share of the records marked public and set aside to measure the model, if the source has
    no test set. A series gives up its last steps; a trace gives up whole vehicles."""
    public_validation: BelowOne = 0.0
    """The share marked public and set aside for scoring updates and for tuning."""
    public_offload: BelowOne = 0.0
    """The share of each vehicle's records marked public, which it may send to an RSU."""
    measure_on: Literal["test", "validation"] = "test"
    """Which public set the results are measured on. Tune with `validation`."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.path is None and self.kind not in ("trace", "torch"):
            raise ValueError(f'kind = "{self.kind}" needs a path')
        if self.path is not None and self.kind in ("trace", "torch"):
            raise ValueError('a path needs kind = "idx", "npz", "table" or "series"')
        if self.kind == "table" and self.target is None:
            raise ValueError("a table needs a target: the column to predict")
        for key in ("test_path", "owner", "target", "task", "skip_incomplete"):
            if self.kind != "table" and getattr(self, key):
                raise ValueError(f'{key} is only for kind = "table"')
        if self.features and self.kind not in ("table", "series"):
            raise ValueError('features is only for kind = "table" or "series"')
        if self.dataset and self.kind != "torch":
            raise ValueError('dataset is only for kind = "torch"')
        if self.public_test + self.public_validation >= 1:
            raise ValueError("public_test and public_validation leave nothing to train on")
        if self.measure_on == "validation" and not self.public_validation:
            raise ValueError('measure_on = "validation" needs public_validation, such as 0.1')
        return self


class Model(Section):
    """What is trained."""

    name: NameOrFile | None = None
    """`cnn`, `scatter`, `forecaster`, `mlp`, `linear`, or your `file.py:Class`. By default
    `scatter` for images, `forecaster` for series, and otherwise `mlp`."""

    @model_validator(mode="after")
    def _known(self) -> Self:
        if self.name and self.name not in BUILT_IN_MODELS and not is_reference(self.name):
            raise ValueError(
                f"no model is named {self.name!r}. "
                f"Choose {', '.join(BUILT_IN_MODELS)}, or write file.py:Class"
            )
        return self


class Fleet(Section):
    """Who takes part."""

    vehicles: Annotated[PositiveCount, Field(le=MAX_VEHICLES)] | None = None
    """By default one for each owner, or else 10. Fewer vehicles than owners hold several each."""
    rsus: Annotated[PositiveCount, Field(le=100_000)] = 3
    """A job with a scenario has the scenario's RSUs instead."""
    participation: Share = 1.0
    """The share of the fleet that a round asks for."""
    selection: Literal["fewest-turns", "random"] = "fewest-turns"
    """Which of the vehicles in reach are asked, when there are more than enough."""
    dropout: BelowOne = 0.0
    """The chance that an upload fails for a reason other than the roads."""


class Training(Section):
    """How the model learns. What is left out is chosen for the model and the noise."""

    rounds: Steps | None = None
    """Rounds of the cloud. By default 200 with privacy by record, 12 by vehicle and 60 without
    privacy, and at most 30 for the `forecaster`."""
    edge_rounds: Annotated[PositiveCount, Field(le=1000)] = 1
    """How often each RSU aggregates before the cloud does."""
    local_steps: Steps | None = None
    """A vehicle's gradient steps for each upload. By default 1 with privacy by record, 10 by
    vehicle and 5 without privacy."""
    sampling_rate: SamplingRate = 0.07
    """With privacy by record: the chance that a record is in a batch."""
    batch_size: Annotated[PositiveCount, Field(le=1_000_000)] = 32
    """Without privacy by record: the records in a batch."""
    learning_rate: Positive | None = None
    """The size of a vehicle's gradient step."""
    cloud_learning_rate: Positive | None = None
    """What the cloud multiplies the mean update by."""
    momentum: BelowOne | None = None
    """The cloud's momentum. Vehicles keep no optimiser state."""
    average_last: Fraction | None = None
    """The result is the mean of the models of this last share of the rounds."""


class Privacy(Section):
    """The differential privacy of the whole run."""

    epsilon: Epsilon = 2.0
    """Each vehicle's budget, from 0.001 to 100. `inf` switches clipping and noise off."""
    delta: Delta = 1e-5
    """The chance that the bound fails. Keep it well below one over the number of units."""
    unit: Literal["record", "vehicle"] = "record"
    """What epsilon protects: one record, or all of one vehicle's records."""
    noise: Literal["local", "shared"] = "local"
    """Whether each vehicle adds the full noise, or a share of the noise of a hidden sum."""
    colluders: Annotated[Count, Field(le=MAX_SUM_VEHICLES)] = 0
    """With shared noise: how many vehicles of a sum may reveal or withhold their share."""
    clip: Length | None = None
    """The bound on the length of one record's gradient, or of one vehicle's update. By default
    0.1 by record, and 0.05 by vehicle."""
    turns: Steps | None = None
    """The rounds that a vehicle's budget is spread over. By default, rounds × participation."""
    budget: Literal["constant", "adaptive"] = "constant"
    """With `adaptive`, a round's budget shrinks as the released model moves."""
    head_start: Annotated[float, Field(ge=1, le=16, strict=True)] = 1.5
    """An adaptive budget's first round, as a multiple of an even share."""
    decay: NonNegative = 0.02
    """An adaptive budget shrinks each round by exp(−decay × the length of the global step)."""
    edge_noise: Laplace = 0.0
    """The scale of Laplace noise at each RSU, in sensitivities. It lowers no reported epsilon."""
    cloud_noise: Laplace = 0.0
    """The scale of Laplace noise at the cloud, in sensitivities. It lowers no reported epsilon."""
    trust: tuple[Laplace, ...] | None = None
    """A weight for each RSU, which multiplies its Laplace noise. By default, all are 1."""
    repeatable_noise: bool = False
    """Draw noise from the seed. The results then carry no guarantee."""

    @property
    def enabled(self) -> bool:
        return self.epsilon != float("inf")

    @property
    def guaranteed(self) -> bool:
        return self.enabled and not self.repeatable_noise

    @property
    def limit(self) -> float | None:
        """The most epsilon that a run can spend, if it carries a guarantee."""
        return self.epsilon if self.guaranteed else None

    @property
    def by_record(self) -> bool:
        return self.enabled and self.unit == "record"

    @property
    def shared(self) -> bool:
        return self.enabled and self.noise == "shared"


class Aggregation(Section):
    """What hides an update on its way."""

    protection: Literal["masks", "paillier", "none"] = "masks"
    """With `none`, RSUs see each noised update."""
    threshold: Annotated[float, Field(gt=0.5, le=1, strict=True)] = 0.7
    """A hidden sum opens only with this share of its cohort, and at least 3 vehicles."""
    group_size: Annotated[int, Field(ge=3, le=MAX_SUM_VEHICLES, strict=True)] | None = None
    """Open a sum for each group of at least this many, so that defences can compare them."""
    key_bits: Annotated[int, Field(ge=2048, le=8192, multiple_of=256, strict=True)] = 3072
    """The size of the Paillier key."""
    max_update: Length = 16.0
    """Without privacy: the most that an update may move a parameter. A larger one is not sent."""

    @property
    def hidden(self) -> bool:
        return self.protection != "none"


class Defence(Section):
    """Against poisoned updates."""

    check_length: bool = True
    """Discard a sum that is longer than honest clipping and noise can make it."""
    max_step: PositiveOrInf = float("inf")
    """A global step longer than this is discarded."""
    scoring: bool = False
    """Try each opened sum on the validation set, and discard those that do clear harm."""
    aggregator: Literal["mean", "median", "trimmed-mean"] = "mean"
    """How opened sums are combined, value by value."""
    trim: Annotated[float, Field(ge=0, lt=0.5, strict=True)] = 0.2
    """The share that `trimmed-mean` drops at each end."""


class Attack(Section):
    """Simulated attackers, to try the defences on."""

    vehicles: Annotated[Count, Field(le=MAX_VEHICLES)] = 0
    """How many vehicles attack."""
    kind: Literal["label-flip", "scaling", "sign-flip"] = "sign-flip"
    """Train on wrong targets; do so and magnify the update; or magnify and reverse a true one."""
    scale: PositiveCount = 10
    """How much `scaling` and `sign-flip` magnify."""


class Job(Section):
    """One federated training run."""

    scenario: NameOrFile | None = None
    """A scenario file or preset. Without one, every vehicle is always in reach."""
    seed: Seed = 0
    """Fixes the partition, the first model and the selection of vehicles, but never the noise."""
    device: str = "cpu"
    """Where PyTorch trains, such as `cuda`."""
    data: Data = Data()
    model: Model = Model()
    fleet: Fleet = Fleet()
    training: Training = Training()
    privacy: Privacy = Privacy()
    aggregation: Aggregation = Aggregation()
    defence: Defence = Defence()
    attack: Attack = Attack()
    scheduling: Scheduling = Scheduling()
    ledger: LedgerSettings = LedgerSettings()

    @model_validator(mode="after")
    def _keeps_its_guarantee(self) -> Self:
        if self.privacy.shared and not self.aggregation.hidden:
            raise ValueError(
                'privacy.noise = "shared" protects only a hidden sum. Set privacy.noise = "local", '
                'or aggregation.protection = "masks"'
            )
        if self.privacy.shared and self.privacy.by_record and (self.training.local_steps or 1) > 1:
            raise ValueError(
                "shared noise by record covers one gradient step for each sum. "
                'Set training.local_steps = 1, or privacy.noise = "local"'
            )
        return self

    @model_validator(mode="after")
    def _has_what_it_uses(self) -> Self:
        if self.data.kind == "trace" and self.scenario is None:
            raise ValueError('data.kind = "trace" needs a scenario, such as scenario = "city"')
        if self.defence.scoring and not self.data.public_validation:
            raise ValueError(
                "defence.scoring needs public records to score on. "
                "Mark some with data.public_validation, such as 0.02"
            )
        one_sum = self.aggregation.hidden and self.aggregation.group_size is None
        if self.defence.aggregator != "mean" and one_sum and self.training.edge_rounds == 1:
            raise ValueError(
                "defence.aggregator needs several sums to compare. "
                'Set aggregation.group_size, or aggregation.protection = "none"'
            )
        return self


def load_job(source: str | Path | Job | None = None, overrides: Overrides | None = None) -> Job:
    """The job in a TOML file or a preset (by default `city-speeds`), with `overrides` on top."""
    if isinstance(source, Job):
        return config.override(source, overrides or {})
    return config.load(Job, config.locate(source or DEFAULT_JOB, PRESETS), overrides)
