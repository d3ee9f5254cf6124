"""Private federated learning from a job, into a result folder."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wayside.config import Overrides, dumps
from wayside.errors import CheckError, InputError, require_extra
from wayside.federation.job import Job, load_job
from wayside.files import write_whole
from wayside.folders import MODEL, SUMMARY, result_folder
from wayside.ledger.layout import keep_claim_records
from wayside.progress import stderr, warn
from wayside.studies.cluster import connect

if TYPE_CHECKING:
    from torch import nn

    from wayside.federation.setup import Setup


@dataclass(frozen=True)
class Federated:
    """The result folder, what its `summary.json` holds, and a trained copy of the model."""

    folder: Path
    summary: dict[str, Any]
    model: "nn.Module"


@dataclass(frozen=True)
class Audited:
    """The audit's folder, and what its `audit.json` holds."""

    folder: Path
    summary: dict[str, Any]


def federate(
    job: Job | str | Path | None = None,
    *,
    overrides: Overrides | None = None,
    model: "nn.Module | None" = None,
    data: Any = None,
    scheduler: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Federated:
    """Train one model across a fleet, and write it to `out` with a summary and a report.

    `job` is a `Job`, a TOML file or a preset's name. `model` is your own module, which is left as
    it is. `data` is your own dataset of `(x, y)` or `(x, y, owner)`, or a (training, public test)
    pair of datasets. With no job, `data` runs on the defaults, and no `data` runs `city-speeds`.
    If `out` holds an unfinished run of the same job, that run goes on with what budget it has left.
    With `scheduler`, the vehicles train on the Dask cluster there, which sees their records.
    A run that learned nothing raises `CheckError`, once its results are written.
    """
    settings = _settings(job, overrides, data)
    from wayside.federation.setup import Setup

    setup = Setup.read(settings, model, data)
    if settings.ledger.enabled:
        require_extra("ledger")
        from wayside.ledger.founding import check_settings

        check_settings(settings.ledger, setup.job.fleet.rsus)
    if scheduler is None:
        return _train(setup, out, overwrite)
    with connect(scheduler) as client:
        from wayside.studies.cluster_trainer import cluster_trainers

        with cluster_trainers(client, setup.network.model) as make_trainer:
            return _train(replace(setup, make_trainer=make_trainer), out, overwrite)


def federate_devices(
    job: Job | str | Path,
    *,
    overrides: Overrides | None = None,
    server: str | Path,
    patience_s: float = 120,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Federated:
    """As `federate`, but over Flower, on the devices that the `server` folder enrols.

    Of the job's data, only the public records are used. A device that takes longer than
    `patience_s` over a step drops out of that sum.
    """
    settings = load_job(job, overrides)
    require_extra("flower")
    from wayside.live.flower.server import on_devices

    with on_devices(settings, server, patience_s) as setup:
        return _train(setup, out, overwrite)


def _train(setup: "Setup", out: str | Path | None, overwrite: bool) -> Federated:
    from wayside.federation.checkpoint import FOLDER, Checkpoint
    from wayside.federation.run import run_job
    from wayside.report.federation import write_report

    with result_folder(out, "federate", overwrite=overwrite) as folder:
        budget = setup.spent(setup.job.privacy.limit)
        checkpoint = Checkpoint(folder.path / FOLDER, setup.identity(), budget, overwrite=overwrite)
        if checkpoint.earlier:
            warn("This run has a new budget. On the same records, it adds to the earlier runs'.")
        try:
            run = run_job(setup.prepared(), checkpoint, folder.draft)
        except KeyboardInterrupt:
            stderr.print(f"Stopped. To resume, repeat the command with --out {folder.path}")
            raise
        if setup.stage:
            (folder.draft / "scenario.toml").write_text(dumps(setup.stage.scenario), "utf-8")
        write_report(folder.draft)
        keep_claim_records(folder.path)
        if "failure" in run.summary:
            _keep_model(folder.path)
    checkpoint.remove()
    if "failure" in run.summary:
        raise CheckError(f"{run.summary['failure']} What was spent is in {folder.path / SUMMARY}.")
    return Federated(
        folder.path, run.summary, setup.network.with_weights(run.progress.cloud.result)
    )


def _keep_model(folder: Path) -> None:
    """An earlier model cost budget, so a run that failed does not take its place."""
    if (model := folder / MODEL).exists():
        content = model.read_bytes()
        kept = model.with_stem(f"model.{hashlib.sha256(content).hexdigest()[:8]}")
        write_whole(kept, content)
        warn(f"The earlier run's model is kept as {kept}")


def audit(
    job: Job | str | Path | None = None,
    *,
    overrides: Overrides | None = None,
    model: "nn.Module | None" = None,
    data: Any = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Audited:
    """Attack a trial run of a job, as `federate` takes it, for a lower bound on its epsilon.

    The findings depend on private records, so they go to a folder of their own, and the trial's
    model is thrown away.
    """
    settings = _settings(job, overrides, data)
    from wayside.federation.audit import run_audit
    from wayside.federation.checkpoint import FOLDER
    from wayside.federation.setup import Setup

    setup = Setup.read(settings, model, data)
    with result_folder(out, "audit", overwrite=overwrite) as folder:
        if (folder.path / FOLDER).exists():
            raise InputError(f"{folder.path} holds a run. Give the audit a folder of its own.")
        summary = run_audit(setup.prepared())
        (folder.draft / "job.toml").write_text(dumps(setup.job), encoding="utf-8")
        (folder.draft / "audit.json").write_text(json.dumps(summary, indent=2), encoding="utf-8")
    return Audited(folder.path, summary)


def _settings(job: Job | str | Path | None, overrides: Overrides | None, data: Any) -> Job:
    settings = load_job(Job() if job is None and data is not None else job, overrides)
    require_extra("federate")
    return settings
