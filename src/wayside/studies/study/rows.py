"""From a study to its runs. Every point's settings are checked before anything runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayside import config
from wayside.errors import InputError, require_extra
from wayside.federation import job as jobs
from wayside.learning import settings as training
from wayside.learning.algorithms import ALGORITHMS, section_name
from wayside.policies.registry import BUILT_IN, policy_name
from wayside.progress import progress
from wayside.scenario import stage as scenarios
from wayside.scenario.schema import Scenario
from wayside.studies.study.checks import Checks, count_points
from wayside.studies.study.grid import Point, points_of
from wayside.studies.study.parcels import Packer
from wayside.studies.study.schema import Study
from wayside.studies.study.work import BoundWork, FederationWork, SimulationWork, TrainingWork, Work
from wayside.usercode import is_reference

FEDERATED = "federated"
"""What stands for the policy in the rows of a job."""


@dataclass(frozen=True)
class Row:
    """A run and its place in the table. Rows with the same inputs share one run."""

    point: Point
    policy: str
    seed: int
    work: Work
    bound: BoundWork | None = None
    training_seed: int | None = None


def rows_of(study: Study, packer: Packer) -> list[Row]:
    policies = {} if study.job else _policies(study, packer)
    points = count_points(study, max(len(policies), 1))
    rows: list[Row] = []
    checks = Checks(study)
    with progress("Checking each point", points) as advance:
        for point in points_of(study):
            scenario, job = settings_at(study, point)
            packed = packer.pack(scenario) if scenario else None
            if job:
                rows += _federated(study, point, job, packed, packer)
            elif packed:
                rows += _offloading(study, point, policies, packed, packer)
            checks.see(scenario, job)
            advance(1)
    checks.finish(list(policies) or [FEDERATED])
    return rows


def settings_at(study: Study, point: Point) -> tuple[Scenario | None, jobs.Job | None]:
    """The scenario and the job at `point`, as far as the study has them."""
    settings = point.settings()
    if not study.job:
        return _scenario(study, settings), None
    if "seed" in settings:
        raise InputError("seed: a study sets it for each run. Give the number of seeds instead.")
    own = {"scenario": study.scenario} if study.scenario else {}
    file = config.locate(study.job, jobs.PRESETS)
    job = config.load(jobs.Job, file, own | _outside("scenario", settings))
    changes = _under("scenario", settings)
    if job.scenario:
        return config.load(Scenario, config.locate(job.scenario, scenarios.PRESETS), changes), job
    if changes:
        raise InputError(f"scenario.{next(iter(changes))}: the job has no scenario. Give it one.")
    return None, job


def resolved_input(study: Study) -> dict[str, str]:
    """As TOML by file name: the study, and every setting at its first point."""
    scenario, job = settings_at(study, next(points_of(study)))
    files = {
        "study.toml": study.model_copy(update={"quick": None}),
        "first-scenario.toml": scenario,
        "first-job.toml": job,
    }
    return {name: config.dumps(settings) for name, settings in files.items() if settings}


def _policies(study: Study, packer: Packer) -> dict[str, list[str]]:
    """Each policy by name, packed: one, one for each of its trainings, or none if it is trained."""
    policies: dict[str, list[str]] = {}
    for source in dict.fromkeys(study.policies or BUILT_IN):
        if source in ALGORITHMS:
            require_extra("learn")
            name, sources = source, []
        elif source.endswith("*"):
            name, sources = Path(source).name.rstrip("*-_") or "*", _folders(study, Path(source))
        else:
            name, sources = _name_of(source), [source]
        if name in policies:
            raise InputError(f"policies: two are named {name}. Rename one of them.")
        policies[name] = [
            packer.pack(each if each in BUILT_IN or is_reference(each) else Path(each))
            for each in sources
        ]
    return policies


def _folders(study: Study, pattern: Path) -> list[str]:
    folders = sorted(str(each) for each in pattern.parent.glob(pattern.name) if each.is_dir())
    if len(folders) != study.training_seeds:
        raise InputError(
            f"policies: {pattern} matches {len(folders)} folders, and training_seeds is "
            f"{study.training_seeds}. Make them agree."
        )
    for folder in folders:
        policy_name(folder)  # refuses a folder that does not load
    return folders


def _name_of(source: str) -> str:
    if source not in BUILT_IN and not is_reference(source) and not Path(source).is_dir():
        raise InputError(
            f"policies: {Path(source).name} is no policy, and {source} is no folder. Give one of "
            f"{', '.join([*BUILT_IN, *ALGORITHMS])}, a folder written by train, or file.py:Class."
        )
    return policy_name(source)


def _offloading(
    study: Study, point: Point, policies: Mapping[str, list[str]], scenario: str, packer: Packer
) -> Iterator[Row]:
    if all(policies.values()) and (keys := _under("train", point.settings())):
        raise InputError(
            f"train.{next(iter(keys))}: no policy here is trained. Remove the key, or add one of "
            f"{', '.join(ALGORITHMS)} to policies."
        )
    bounds = [BoundWork(scenario, seed) if study.bound else None for seed in range(study.seeds)]
    for name, packed in policies.items():
        versions: Sequence[str | TrainingWork] = packed or _trainings(study, point, name, packer)
        for seed, bound in enumerate(bounds):
            turn = seed % len(versions)
            work = SimulationWork(scenario, versions[turn], seed)
            yield Row(point, name, seed, work, bound, None if len(packed) == 1 else turn)


def _scenario(study: Study, settings: config.Overrides) -> Scenario:
    file = config.locate(study.scenario or "", scenarios.PRESETS)
    return config.load(Scenario, file, _outside("train", settings))


def _trainings(study: Study, point: Point, algorithm: str, packer: Packer) -> list[TrainingWork]:
    """They hold only this algorithm's settings, so that a change to another's repeats nothing."""
    source = study.training_settings
    file = config.locate(source, training.PRESETS) if source else None
    keys = {f"train.{key}": value for key, value in _under("train", point.settings()).items()}
    chosen = config.load(training.TrainingFile, file, keys)
    used = {"validations", "validation_tasks", section_name(algorithm)}
    settings = chosen.train.model_dump_json(include=used)
    scenario = packer.pack(_scenario(study, point.settings(without=study.train_across)))
    return [
        TrainingWork(scenario, algorithm, settings, seed) for seed in range(study.training_seeds)
    ]


def _federated(
    study: Study, point: Point, job: jobs.Job, scenario: str | None, packer: Packer
) -> Iterator[Row]:
    require_extra("federate")
    if job.ledger.node or job.ledger.ipfs:
        raise InputError("ledger: a study would write each run to your node. Remove node and ipfs.")
    if job.ledger.enabled:
        require_extra("ledger")
    packed = packer.pack(job.model_copy(update={"scenario": None, "seed": None}))
    for seed in range(study.seeds):
        yield Row(point, FEDERATED, seed, FederationWork(packed, scenario, seed))


def _under(section: str, settings: config.Overrides) -> dict[str, Any]:
    prefix = f"{section}."
    return {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}


def _outside(section: str, settings: config.Overrides) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.startswith(f"{section}.")}
