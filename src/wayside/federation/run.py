"""Running a job to its end, with a checkpoint after each round."""

import json
import math
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from wayside import config
from wayside.federation.checkpoint import Checkpoint
from wayside.federation.guarantee import guarantee
from wayside.federation.job import Job
from wayside.federation.records import FATES, TIERS, Progress, Tally
from wayside.federation.rounds import Federation
from wayside.federation.setup import Setup
from wayside.folders import SUMMARY
from wayside.progress import progress as progress_bar
from wayside.progress import stderr, warn

FORMAT = 1
MODEL_FILE = "model.safetensors"
ROUNDS_FILE = "rounds.parquet"
_MEASURED_ROUNDS = 25


@dataclass(frozen=True)
class Run:
    """A finished run: its last state, its figures, and a row for each round."""

    progress: Progress
    summary: dict[str, Any]
    rounds: pl.DataFrame


def run_job(setup: Setup, checkpoint: Checkpoint | None = None, out: Path | None = None) -> Run:
    """Train, going on from `checkpoint` if it has a state, and write the result files to `out`."""
    progress, rows = checkpoint.load() if checkpoint else (None, [])
    if progress:
        stderr.print(f"Resuming after round {progress.rounds}.")
    with ExitStack() as stack:
        budget_path = checkpoint.budget_path if checkpoint else None
        federation = stack.enter_context(Federation(setup, budget_path))
        progress = progress or federation.start()
        ledger = None
        if checkpoint and setup.job.ledger.enabled:
            from wayside.federation.recording import Recording  # needs the ledger extra

            ledger = stack.enter_context(closing(Recording(federation, checkpoint, progress)))
        planned = federation.recipe.rounds
        with progress_bar("Training", planned) as advance:
            advance(progress.rounds)
            for played in federation.rounds(progress):
                progress, tally = played.after, played.tally
                if progress.rounds % math.ceil(planned / _MEASURED_ROUNDS) == 0:
                    epsilon = federation.allowance.epsilon()
                    tally = replace(tally, metric=_measure(setup, progress), epsilon=epsilon)
                rows.append(_row(tally))
                if ledger:
                    ledger.save(played, rows[-1])
                elif checkpoint:
                    checkpoint.save(progress, rows[-1])
                advance(1)
        run = _conclude(setup, federation, progress, rows)
        if ledger and out:
            run.summary["ledger"] = ledger.finish(progress, out)
        if out:
            _write(out, run, federation)
    return run


def _measure(setup: Setup, progress: Progress) -> float:
    return setup.network.measure(progress.cloud.result, setup.measured)


def _row(tally: Tally) -> dict[str, Any]:
    row = dict(vars(tally))
    uploads, sent, energy = row.pop("uploads"), row.pop("sent_bytes"), row.pop("energy_j")
    row |= {fate: uploads[fate] for fate in FATES}
    row |= {f"{tier}_bytes": int(sent[tier]) for tier in TIERS}
    return row | {f"{tier}_energy_j": energy.get(tier) for tier in TIERS}


def _conclude(
    setup: Setup, federation: Federation, progress: Progress, rows: list[dict[str, Any]]
) -> Run:
    job, data = federation.job, setup.data
    metric, epsilon = _measure(setup, progress), federation.allowance.epsilon()
    rows = rows or [_row(Tally(0, progress.noise_multiplier))]
    rows[-1] |= {"metric": metric, "epsilon": epsilon}
    rounds = pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})
    uploads = {fate: int(rounds[fate].sum()) for fate in FATES}
    arrived = uploads["accepted"] + uploads["rejected"] + uploads["unopened"]
    summary: dict[str, Any] = {
        "format": FORMAT,
        "rounds": progress.rounds,
        "accuracy" if data.classes else "mae": metric,
        "measured_on": job.data.measure_on,
        "epsilon": epsilon,
        "delta": job.privacy.delta,
        "guarantee": guarantee(job, epsilon),
        "vehicles": len(data.vehicles),
        "rsus": job.fleet.rsus,
        "parameters": setup.network.parameters,
        "protection": job.aggregation.protection,
        "uploads": uploads,
        "delivery_ratio": arrived / max(1, sum(uploads.values())),
        "sent_bytes": {tier: int(rounds[f"{tier}_bytes"].sum()) for tier in TIERS},
    }
    if mechanism := federation.allowance.mechanism():
        summary["mechanism"] = mechanism
    if data.classes:
        summary["classes"] = list(data.classes)
    if data.series:
        summary["same_as_now_mae"] = setup.same_as_now_mae
    if setup.stage:
        summary["simulated_s"] = progress.time_s
        summary["energy_j"] = {tier: rounds[f"{tier}_energy_j"].sum() for tier in TIERS}
    _warn_of_waste(summary, job)
    return Run(progress, summary, rounds)


def _warn_of_waste(summary: dict[str, Any], job: Job) -> None:
    uploads, planned = summary["uploads"], job.training.rounds or 0
    if uploads["failed"] and not job.fleet.dropout:
        warn(
            f"{uploads['failed']} updates failed, were not finite or passed "
            "aggregation.max_update, and were not sent. Check the records and the learning rate."
        )
    if summary["rounds"] < planned:
        warn(f"The vehicles' budgets were spent after {summary['rounds']} of {planned} rounds.")
    only_proof = not job.defence.scoring and job.defence.max_step == math.inf
    if uploads["rejected"] and job.aggregation.hidden and only_proof:
        warn(
            "Some sums could not have come from honest vehicles, and those that passed may hold "
            "poison too. Check the model, and set aggregation.group_size and defence.scoring."
        )
    if uploads["accepted"] < sum(uploads.values()) / 2:
        fates = ", ".join(f"{count} {fate}" for fate, count in uploads.items() if count)
        warn(f"Fewer than half of the uploads reached the model: {fates}.")


def _write(out: Path, run: Run, federation: Federation) -> None:
    (out / "job.toml").write_text(config.dumps(federation.job), encoding="utf-8")
    (out / MODEL_FILE).write_bytes(federation.network.serialize(run.progress.cloud.result))
    run.rounds.write_parquet(out / ROUNDS_FILE)
    (out / SUMMARY).write_text(json.dumps(run.summary, indent=2), encoding="utf-8")
