"""The runs that need PyTorch. Each uses one thread, so that no result depends on the cores."""

import statistics
import time
from pathlib import Path
from typing import Any

from wayside import config
from wayside.federation.checkpoint import FOLDER, Checkpoint
from wayside.federation.job import Job
from wayside.federation.played import FATES, TIERS
from wayside.federation.run import Run, run_job
from wayside.federation.setup import Setup
from wayside.learning.algorithms import make_learner
from wayside.learning.run import fit, measure
from wayside.learning.seeds import VALIDATION_SEEDS, trials
from wayside.learning.settings import Training
from wayside.policies.registry import BUILT_IN
from wayside.policies.trained.folder import CARD, WEIGHTS, save_policy
from wayside.scenario.schema import Scenario
from wayside.scenario.stage import Stage
from wayside.studies.study.work import Outcome
from wayside.torch_state import one_thread

_LOST_ON_THE_WAY = FATES[3:]


@one_thread()
def train(stage: Stage, algorithm: str, keys: dict[str, Any], seed: int, scratch: Path) -> Outcome:
    """The policy that validates best, and the learning curve."""
    settings = Training.model_validate(keys)
    validation = trials(stage, VALIDATION_SEEDS, settings.validation_tasks)
    learner = make_learner(algorithm, stage, settings, seed)
    history, best = fit(learner, settings, validation)
    save_policy(scratch, best, algorithm, stage)
    optimizer_cost = statistics.fmean(measure(BUILT_IN["optimizer"], validation)["cost"])
    curve = [
        {
            "step": point.decisions,
            "cost": point.cost,
            "reward_ratio": optimizer_cost / point.cost if point.cost else None,
        }
        for point in history.curve
    ]
    return Outcome(curve=curve, files={n: (scratch / n).read_bytes() for n in (CARD, WEIGHTS)})


@one_thread()
def federate(job: dict[str, Any], scenario: dict[str, Any] | None, scratch: Path) -> Outcome:
    """A whole federated run. Its model is thrown away."""
    if scenario:
        file = scratch / "scenario.toml"
        file.write_text(config.dumps(Scenario.model_validate(scenario)), encoding="utf-8")
        job = job | {"scenario": str(file)}
    setup = Setup.load(Job.model_validate(job))
    started = time.perf_counter()
    if setup.job.ledger.enabled:
        run = run_job(setup, Checkpoint(scratch / FOLDER, setup.identity()), scratch)
        _forget_keys(run.summary["ledger"]["run"])
    else:
        run = run_job(setup)
    quality = "accuracy" if setup.data.classes else "mae"
    metrics = {
        quality: run.summary[quality],
        "loss": setup.network.loss(run.progress.cloud.result, setup.measured),
        "untrained": float("failure" in run.summary),
        **_round_metrics(run),
        **_ledger_metrics(run.summary.get("ledger")),
        "wall_s": time.perf_counter() - started,
    }
    measured = run.rounds.select("round", "metric").drop_nulls().rows()
    return Outcome(metrics, [{"step": number, quality: value} for number, value in measured])


def _forget_keys(run: str) -> None:
    """The ledger is thrown away, so nothing is left for its keys to sign."""
    from wayside.ledger.keys import keyring_path  # needs the ledger extra

    keyring_path(run).unlink()


def _round_metrics(run: Run) -> dict[str, float | None]:
    summary, uploads = run.summary, run.summary["uploads"]
    rounds, due = max(summary["rounds"], 1), max(sum(uploads.values()), 1)
    metrics = {
        "epsilon": summary["epsilon"],
        "rounds": summary["rounds"],
        "delivery_ratio": summary["delivery_ratio"],
        "dropout_rate": sum(uploads[fate] for fate in _LOST_ON_THE_WAY) / due,
        "update_loss_rate": 1 - uploads["accepted"] / due,
        **{f"round_{tier}_mb": summary["sent_bytes"][tier] / rounds / 1e6 for tier in TIERS},
    }
    if "simulated_s" in summary:
        metrics["round_s"] = summary["simulated_s"] / rounds
        metrics["packet_loss"] = run.rounds["packet_loss"].mean()
        metrics["upload_energy_j"] = summary["energy_j"]["vehicle"] / due
        metrics |= {f"round_{tier}_j": summary["energy_j"][tier] / rounds for tier in TIERS}
    return metrics


def _ledger_metrics(ledger: dict[str, Any] | None) -> dict[str, float]:
    if not ledger:
        return {}
    accepted = [rsu["accepted"] for rsu in ledger["rsus"]]
    return {
        "deploy_gas": ledger["gas"]["deploy"],
        "round_gas": ledger["gas"]["round_max"],
        "total_gas": ledger["gas"]["total"],
        "least_rsu_share": min(accepted) / max(sum(accepted), 1),
        "most_rsu_share": max(accepted) / max(sum(accepted), 1),
    }
