"""A finished run in figures, and whether it has learned anything."""

import math
from collections.abc import Sequence
from typing import Any

import polars as pl

from wayside.federation.allowance import Allowance
from wayside.federation.guarantee import guarantee, together
from wayside.federation.job import Job
from wayside.federation.played import FATES, TIERS, Progress
from wayside.federation.setup import Setup
from wayside.federation.spending import Spent

FORMAT = 1


def summarise(
    setup: Setup,
    allowance: Allowance,
    progress: Progress,
    rounds: pl.DataFrame,
    earlier: Sequence[Spent],
) -> dict[str, Any]:
    """What `summary.json` holds. The last of the `rounds` has the final metric and epsilon."""
    job, data, last = setup.job, setup.data, rounds.row(-1, named=True)
    uploads = {fate: int(rounds[fate].sum()) for fate in FATES}
    arrived = uploads["accepted"] + uploads["rejected"] + uploads["unopened"]
    spent = setup.spent(last["epsilon"])
    summary: dict[str, Any] = {
        "format": FORMAT,
        "rounds": progress.rounds,
        "accuracy" if data.classes else "mae": last["metric"],
        "baseline": setup.baseline._asdict(),
        "measured_on": job.data.measure_on,
        **spent.model_dump(),
        "guarantee": guarantee(job, spent.epsilon),
        "vehicles": len(data.vehicles),
        "rsus": job.fleet.rsus,
        "model": {
            "name": job.model.name,
            "input_shape": setup.input_shape,
            "outputs": data.outputs,
        },
        "parameters": setup.network.parameters,
        "protection": job.aggregation.protection,
        "uploads": uploads,
        "delivery_ratio": arrived / max(1, sum(uploads.values())),
        "sent_bytes": {tier: int(rounds[f"{tier}_bytes"].sum()) for tier in TIERS},
    }
    if earlier:
        summary["earlier_runs"] = [each.model_dump() for each in earlier]
        summary["guarantee"] += f" {together([*earlier, spent])}"
    if mechanism := allowance.mechanism():
        summary["mechanism"] = mechanism
    if data.classes:
        summary["classes"] = list(data.classes)
    if data.features:
        summary["features"] = list(data.features)
    if setup.stage:
        summary["simulated_s"] = progress.time_s
        summary["energy_j"] = {tier: rounds[f"{tier}_energy_j"].sum() for tier in TIERS}
    if failure := _failure(summary, job):
        summary["failure"] = failure
    return summary


def _beats_baseline(summary: dict[str, Any]) -> bool:
    if "accuracy" in summary:
        return bool(summary["accuracy"] > summary["baseline"]["value"])
    return summary["mae"] is not None and bool(summary["mae"] < summary["baseline"]["value"])


def _failure(summary: dict[str, Any], job: Job) -> str | None:
    """Why the model is of no use, where that is more than bad luck with the noise."""
    uploads = summary["uploads"]
    if summary.get("mae", 0) is None:
        return "The model's output is not finite. Scale the inputs, or lower the learning rate."
    mostly_discarded = uploads["rejected"] > uploads["accepted"]
    if uploads["accepted"] and (_beats_baseline(summary) or not mostly_discarded):
        return None
    return f"The model learned nothing from the vehicles. {_losses(uploads, job)}"


def _losses(uploads: dict[str, int], job: Job) -> str:
    """What became of the uploads, and the mend for the commonest loss."""
    fates = ", ".join(f"{count:,} {fate}" for fate, count in uploads.items() if count)
    mends = {
        "rejected": "Check the keys under [defence].",
        "unopened": "Too few uploads reached each sum: see to fleet.dropout, the RSUs' coverage "
        "and aggregation.threshold.",
        "failed": "Check fleet.dropout, the records and the learning rate.",
        "late": "Raise scheduling.deadline_s or scheduling.patience.",
    }
    if _proves_poison(job):
        mends["rejected"] = (
            "One dishonest vehicle spoils a whole hidden sum. Set aggregation.group_size, as low "
            "as 3, to lose only its group; each update then hides among fewer."
        )
    commonest = max(FATES[1:], key=uploads.__getitem__)
    mend = mends.get(commonest, "Vehicles leave before a round ends: shorten it, or add RSUs.")
    return f"Uploads: {fates}. {mend}" if fates else "No upload was due."


def _proves_poison(job: Job) -> bool:
    """Whether the only hidden sums discarded are those that honest vehicles cannot give."""
    return job.aggregation.hidden and not job.defence.scoring and job.defence.max_step == math.inf


def cautions(summary: dict[str, Any], job: Job) -> list[str]:
    """What the user of a run that did not fail should still know. `job` is spelled out."""
    uploads, found = summary["uploads"], []
    if uploads["failed"] and not job.fleet.dropout:
        found.append(
            f"{uploads['failed']} updates failed, were not finite or passed "
            "aggregation.max_update, and were not sent. Check the records and the learning rate."
        )
    if summary["rounds"] < (planned := job.training.rounds or 0):
        found.append(
            f"The vehicles' budgets were spent after {summary['rounds']} of {planned} rounds."
        )
    if uploads["rejected"] and _proves_poison(job):
        found.append(
            "Some sums could not have come from honest vehicles, and those that passed may hold "
            "poison too. Check the model, and set aggregation.group_size and defence.scoring."
        )
    if uploads["accepted"] < sum(uploads.values()) / 2:
        found.append(f"Fewer than half of the uploads reached the model. {_losses(uploads, job)}")
    if not _beats_baseline(summary):
        found.append(
            f'The model does no better than the guess "{summary["baseline"]["name"]}". It needs '
            "more records, less noise, other inputs, or for a model of your own, scaled inputs."
        )
    return found
