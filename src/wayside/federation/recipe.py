"""The training settings of a job, with what it leaves out chosen from public facts alone."""

import math
from dataclasses import dataclass

from wayside import config
from wayside.crypto.plan import MIN_SURVIVORS, survivors_needed
from wayside.errors import InputError, require_at_most
from wayside.federation import limits
from wayside.federation.job import Job
from wayside.federation.samples import FleetData
from wayside.privacy.accountant import MAX_STEPS, calibrate


@dataclass(frozen=True)
class Recipe:
    """The settings in force. `job.Training` and `job.Privacy` say what each one means."""

    rounds: int
    edge_rounds: int
    local_steps: int
    batch_size: int
    sampling_rate: float
    """1 where privacy does not rest on sampling."""
    learning_rate: float
    cloud_learning_rate: float
    momentum: float
    average_last: float
    clip: float
    cohort: int
    """How many vehicles a round asks for."""
    turns: int
    steps_per_turn: int
    """The noised releases that one round costs a vehicle."""
    noise_multiplier: float
    """What spreads epsilon evenly over a vehicle's turns. 0 without privacy."""
    most_records: int


@dataclass(frozen=True)
class _Defaults:
    rounds: int
    local_steps: int
    momentum: float
    average_last: float
    clip: float


_BY_RECORD = _Defaults(rounds=200, local_steps=1, momentum=0.9, average_last=0.3, clip=0.1)
_BY_VEHICLE = _Defaults(rounds=12, local_steps=10, momentum=0.0, average_last=0.3, clip=0.05)
_PLAIN = _Defaults(rounds=60, local_steps=5, momentum=0.5, average_last=0.1, clip=1.0)
_FEW_ROUNDS = 30
_LOCAL_RATE = 0.03
# By default, steps are as long as lets the noise of the whole run move each weight by this much.
_DRIFT_BY_RECORD, _DRIFT_BY_VEHICLE = 0.08, 0.025
_MOST_CLOUD_RATE = 4.0
_LONGEST_STEP = 2.0
"""A limit on learning rate × clip / (1 − momentum), for when there is little noise."""
_LONGEST_STEPS = {"cnn": 6.0, "scatter": 16.0}


def choose_recipe(job: Job, data: FleetData) -> Recipe:
    training, privacy = job.training, job.privacy
    defaults = _BY_RECORD if privacy.by_record else _BY_VEHICLE if privacy.enabled else _PLAIN
    vehicles = len(data.vehicles)
    cohort = _cohort(job, vehicles)
    small = job.model.name == "forecaster"
    rounds = training.rounds or (min(defaults.rounds, _FEW_ROUNDS) if small else defaults.rounds)
    local_steps = training.local_steps or defaults.local_steps
    momentum = defaults.momentum if training.momentum is None else training.momentum
    turns = privacy.turns or math.ceil(rounds * cohort / vehicles)
    steps_per_turn = training.edge_rounds * (local_steps if privacy.by_record else 1)
    sampling_rate = training.sampling_rate if privacy.by_record else 1.0
    clip = privacy.clip or defaults.clip
    if not privacy.by_record:
        require_at_most(
            limits.MAX_BATCH_VALUES,
            training.batch_size * local_steps * data.test.x[0].numel(),
            "training: a vehicle's batches for one upload hold {} values",
            "Lower training.batch_size or training.local_steps.",
        )
    multiplier = 0.0
    if privacy.enabled:
        require_at_most(
            MAX_STEPS,
            turns * steps_per_turn,
            "training: a vehicle's budget is spread over {} noised steps",
            "Lower training.rounds, training.edge_rounds or training.local_steps.",
        )
        multiplier = calibrate(
            epsilon=privacy.epsilon,
            delta=privacy.delta,
            sampling_rate=sampling_rate,
            steps=turns * steps_per_turn,
        )
    rate, cloud_rate = _LOCAL_RATE, 1.0
    run_noise = multiplier * math.sqrt(_full_noises(job, cohort) * rounds * steps_per_turn)
    if privacy.by_record:
        batch = sampling_rate * sum(map(len, data.vehicles)) * cohort / vehicles
        longest = _LONGEST_STEPS.get(job.model.name or "", _LONGEST_STEP)
        rate = min(longest, _DRIFT_BY_RECORD * batch / run_noise) * (1 - momentum) / clip
    elif privacy.enabled:
        cloud_rate = min(_MOST_CLOUD_RATE, _DRIFT_BY_VEHICLE * cohort / (run_noise * clip))
        cloud_rate *= 1 - momentum
    return Recipe(
        rounds=rounds,
        edge_rounds=training.edge_rounds,
        local_steps=local_steps,
        batch_size=training.batch_size,
        sampling_rate=sampling_rate,
        learning_rate=training.learning_rate or rate,
        cloud_learning_rate=training.cloud_learning_rate or cloud_rate,
        momentum=momentum,
        average_last=(
            defaults.average_last if training.average_last is None else training.average_last
        ),
        clip=clip,
        cohort=cohort,
        turns=turns,
        steps_per_turn=steps_per_turn,
        noise_multiplier=multiplier,
        most_records=max(map(len, data.vehicles)),
    )


def _full_noises(job: Job, cohort: int) -> float:
    """How many times a round holds the variance that one guarantee needs."""
    if not job.privacy.shared:
        return cohort
    return cohort / shares_for(job, group_size(job, cohort))


def group_size(job: Job, cohort: int) -> int:
    """How many vehicles of a round's cohort are meant to share one sum."""
    per_sum = cohort if job.training.edge_rounds == 1 else math.ceil(cohort / job.fleet.rsus)
    return min(per_sum, job.aggregation.group_size or per_sum)


def threshold_for(job: Job, cohort: int) -> int:
    """The fewest uploads with which a sum of `cohort` vehicles opens."""
    if not job.aggregation.hidden:
        return 1
    return survivors_needed(cohort, job.aggregation.threshold)


def shares_for(job: Job, cohort: int) -> int:
    """How many uploads of that sum must hold the full noise between them."""
    return threshold_for(job, cohort) - job.privacy.colluders if job.privacy.shared else 1


def can_open(job: Job, cohort: int) -> bool:
    return cohort >= threshold_for(job, cohort) and shares_for(job, cohort) >= 1


def _cohort(job: Job, vehicles: int) -> int:
    return max(1, math.floor(round(job.fleet.participation * vehicles, 6)))


def check_fleet(job: Job, weights: int) -> None:
    """Refuse settings that the job's fleet, once its size is known, cannot meet."""
    vehicles = job.fleet.vehicles or 1
    cohort = _cohort(job, vehicles)
    size = group_size(job, cohort)
    require_at_most(
        limits.MAX_ROUND_VALUES,
        cohort * job.training.edge_rounds * weights,
        f"fleet: with {weights:,} weights each, a round's uploads hold {{}} values",
        "Lower fleet.participation or training.edge_rounds, or train fewer weights.",
    )
    if job.scenario:
        require_at_most(
            limits.MAX_LINKS,
            cohort * job.fleet.rsus,
            "fleet: a round's vehicles times the scenario's RSUs come to {}",
            "Lower fleet.participation.",
        )
    if job.aggregation.hidden:
        require_at_most(
            limits.MAX_SUM_VEHICLES,
            size,
            "fleet: one hidden sum has {} vehicles",
            "Lower fleet.participation, or set aggregation.group_size.",
        )
    if size < threshold_for(job, size):
        raise InputError(
            f"fleet: a hidden sum needs {MIN_SURVIVORS} vehicles, and here it would have {size}. "
            'Add vehicles, or set aggregation.protection = "none".'
        )
    if not can_open(job, size):
        raise InputError(
            f"privacy.colluders: a sum may open with {threshold_for(job, size)} vehicles, and "
            "one of them must be honest. Lower it."
        )
    if job.attack.vehicles > vehicles:
        raise InputError(f"attack.vehicles: the fleet has only {vehicles} vehicles")
    if job.privacy.trust is not None and len(job.privacy.trust) != job.fleet.rsus:
        raise InputError(f"privacy.trust: give one weight for each of the {job.fleet.rsus} RSUs")


def spelled_out(job: Job, recipe: Recipe) -> Job:
    """`job` with the recipe's choices written in."""
    keys = "rounds", "local_steps", "learning_rate", "cloud_learning_rate", "momentum"
    chosen = {f"training.{key}": getattr(recipe, key) for key in (*keys, "average_last")}
    if job.privacy.enabled:
        chosen |= {"privacy.clip": recipe.clip, "privacy.turns": recipe.turns}
    return config.override(job, chosen)
