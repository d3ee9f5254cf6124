"""Train a policy on a scenario, test it, and write its folder."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from wayside import config
from wayside.config import check_seed
from wayside.errors import InputError
from wayside.folders import SUMMARY, result_folder, versions
from wayside.learning.algorithms import ALGORITHMS, make_learner, section_name
from wayside.learning.checkpoint import Checkpoint
from wayside.learning.history import History
from wayside.learning.run import fit, measure
from wayside.learning.seeds import TEST_SEEDS, VALIDATION_SEEDS, Trial, trials
from wayside.learning.settings import Training, TrainingFile, load_training
from wayside.policies.registry import BUILT_IN, PolicyMaker
from wayside.policies.trained.folder import Trained, save_policy
from wayside.progress import Advance, progress, stderr
from wayside.report.training import write_report
from wayside.scenario.stage import ScenarioSource, Stage, name_of
from wayside.studies.statistics import over_seeds

CHECKPOINT = ".checkpoint"
_REFERENCES = {name: BUILT_IN[name] for name in ("random", "greedy", "optimizer")}
_LEAST_TEST_SEEDS = 3


@dataclass(frozen=True)
class TrainedPolicy:
    folder: Path
    """What `compare` takes as a policy."""
    summary: dict[str, Any]
    """The content of `summary.json`."""


def train(
    scenario: ScenarioSource,
    algorithm: str,
    *,
    seed: int = 0,
    settings: str | Path | None = None,
    overrides: config.Overrides | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> TrainedPolicy:
    """Train with `algorithm`, keep the policy that validates best, and test it on other seeds.

    `settings` is a TOML file or a preset. Keys of `overrides` that begin with `train.` change
    those settings, and the others change the scenario. `out`, or a new folder under `results/`,
    gets the policy, `report.html`, `summary.json` and the resolved input. A call that was cut
    short goes on from its last checkpoint when it is repeated with the same `out`.
    """
    check_seed(seed)
    of_training, of_scenario = _split(overrides or {}, algorithm)
    training, stage = load_training(settings, of_training), Stage.load(scenario, of_scenario)
    name = name_of(scenario)
    validation = trials(stage, VALIDATION_SEEDS, training.validation_tasks)
    with result_folder(out, "train", f"{algorithm}-{name}", overwrite=overwrite) as folder:
        checkpoint = Checkpoint(folder.path / CHECKPOINT, _terms(stage, algorithm, training, seed))
        with progress("Preparing"):
            learner = make_learner(algorithm, stage, training, seed)
        try:
            history, best = fit(learner, training, validation, checkpoint, overwrite=overwrite)
            summary = {"format": 1, "scenario": name, "algorithm": algorithm, "seed": seed}
            summary |= {"decisions": learner.decisions, "learning_s": history.learning_s}
            with progress("Testing", 2 * len(_REFERENCES) + 1) as advance:
                summary["validation"] = _validation(history, validation, advance)
                summary["test"] = _test(stage, training, algorithm, best, advance)
        except KeyboardInterrupt:
            if checkpoint.file.exists():
                stderr.print(f"Stopped. To go on, repeat the command with --out {folder.path}")
            raise
        save_policy(folder.draft, best, algorithm, stage)
        for file, text in (
            (SUMMARY, json.dumps(summary, indent=1, allow_nan=False)),
            ("scenario.toml", config.dumps(stage.scenario)),
            ("training.toml", config.dumps(TrainingFile(train=training))),
        ):
            (folder.draft / file).write_text(text, encoding="utf-8")
        write_report(folder.draft)
    checkpoint.file.unlink(missing_ok=True)
    return TrainedPolicy(folder.path, summary)


def _split(overrides: config.Overrides, algorithm: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The overrides of training and of the scenario. One that would do nothing is refused."""
    own, of_training, of_scenario = section_name(algorithm), {}, {}
    others = set(map(section_name, ALGORITHMS)) - {own}
    for key, value in overrides.items():
        top, section, *_ = f"{key}.".split(".")
        if top != "train":
            of_scenario[key] = value
        elif section in others:
            raise InputError(f"--set {key}: the settings of {algorithm} are under train.{own}")
        else:
            of_training[key] = value
    return of_training, of_scenario


def _terms(stage: Stage, algorithm: str, training: Training, seed: int) -> dict[str, str]:
    """What must stay the same for a training to resume."""
    inputs = hashlib.sha256(stage.cloud_delays_s.tobytes())
    for part in (stage.trace, stage.sites, stage.task_table):
        for value in (getattr(part, each.name) for each in fields(part)) if part else ():
            if isinstance(value, np.ndarray):
                inputs.update(value.tobytes())
    return {
        "algorithm": algorithm,
        "seed": str(seed),
        "scenario": config.dumps(stage.scenario),
        "input files": inputs.hexdigest(),
        "settings": training.model_dump_json(exclude={"checkpoint_s", "test_tasks"}),
        "version of Wayside": versions().get("wayside", ""),
    }


def _validation(history: History, runs: list[Trial], advance: Advance) -> dict[str, Any]:
    results = _measure_each(_REFERENCES, runs, advance)
    return {
        "seeds": [trial.seed for trial in runs],
        "curve": [asdict(point) for point in history.curve],
        "kept": asdict(history.best),
        "references": {name: metrics["cost"]["mean"] for name, metrics in results.items()},
    }


def _test(
    stage: Stage, training: Training, algorithm: str, best: Trained, advance: Advance
) -> dict[str, Any]:
    runs = trials(stage, TEST_SEEDS, training.test_tasks, _LEAST_TEST_SEEDS)
    results = _measure_each({algorithm: best.policy} | _REFERENCES, runs, advance)
    own, worst, least = (results[n]["cost"]["mean"] for n in (algorithm, "random", "optimizer"))
    return {
        "seeds": [trial.seed for trial in runs],
        "duration_s": runs[0].stage.duration_s,
        "policies": results,
        "gap_closed": (worst - own) / (worst - least) if least < worst else None,
    }


def _measure_each(
    makers: Mapping[str, PolicyMaker], runs: list[Trial], advance: Advance
) -> dict[str, dict[str, Any]]:
    results = {}
    for name, make in makers.items():
        results[name] = {key: over_seeds(values) for key, values in measure(make, runs).items()}
        advance(1)
    return results
