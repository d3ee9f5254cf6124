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
from wayside.federation.played import FATES, TIERS, Progress, Tally
from wayside.federation.rounds import Federation
from wayside.federation.setup import Setup
from wayside.federation.summary import cautions, summarise
from wayside.folders import MODEL, SUMMARY
from wayside.progress import progress as progress_bar
from wayside.progress import stderr, warn

ROUNDS_FILE = "rounds.parquet"
_MEASURED_ROUNDS = 25
_HOPELESS_ROUNDS = 20
"""A run whose defences have let nothing through by then stops, and so spends no more budget."""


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
            playing = federation.rounds(progress)
            while not _hopeless(rows) and (played := next(playing, None)):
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
        rows = rows or [_row(Tally(0, progress.noise_multiplier))]
        rows[-1] |= {"metric": _measure(setup, progress), "epsilon": federation.allowance.epsilon()}
        rounds = pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})
        earlier = checkpoint.earlier if checkpoint else []
        summary = summarise(setup, federation.allowance, progress, rounds, earlier)
        for caution in [] if "failure" in summary else cautions(summary, federation.job):
            warn(caution)
        run = Run(progress, summary, rounds)
        if ledger and out:
            run.summary["ledger"] = ledger.finish(progress, out)
        if out:
            _write(out, run, federation)
    return run


def _hopeless(rows: list[dict[str, Any]]) -> bool:
    return len(rows) == _HOPELESS_ROUNDS and all(
        row["rejected"] and not row["accepted"] for row in rows
    )


def _measure(setup: Setup, progress: Progress) -> float | None:
    metric = setup.network.measure(progress.cloud.result, setup.measured)
    return metric if math.isfinite(metric) else None


def _row(tally: Tally) -> dict[str, Any]:
    row = dict(vars(tally))
    uploads, sent, energy = row.pop("uploads"), row.pop("sent_bytes"), row.pop("energy_j")
    row |= {fate: uploads[fate] for fate in FATES}
    row |= {f"{tier}_bytes": int(sent[tier]) for tier in TIERS}
    return row | {f"{tier}_energy_j": energy.get(tier) for tier in TIERS}


def _write(out: Path, run: Run, federation: Federation) -> None:
    (out / "job.toml").write_text(config.dumps(federation.job), encoding="utf-8")
    (out / MODEL).write_bytes(federation.network.serialize(run.progress.cloud.result))
    run.rounds.write_parquet(out / ROUNDS_FILE)
    (out / SUMMARY).write_text(json.dumps(run.summary, indent=2), encoding="utf-8")
