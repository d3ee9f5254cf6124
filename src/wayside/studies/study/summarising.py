"""From a study's tables to its `summary.json`, whose layout the report owns."""

from collections.abc import Sequence

import polars as pl

from wayside.progress import warn
from wayside.report.study.summary import Failure, StudySummary
from wayside.studies.cluster import code_version
from wayside.studies.study import analysis
from wayside.studies.study.grid import RESERVED, axes_of, points_of
from wayside.studies.study.metrics import HEADLINE
from wayside.studies.study.rows import settings_at
from wayside.studies.study.schema import Study


def summarise(
    study: Study, table: pl.DataFrame, curves: pl.DataFrame, name: str, *, quick: bool, reused: int
) -> StudySummary:
    axes = list(study.sweep)
    measured = [c for c in table.columns[table.columns.index("seed") :] if c not in RESERVED]
    shown = _among(study.metrics, measured) or [each for each in HEADLINE if each in measured]
    cells = analysis.cells_of(table, axes, measured)
    weight_axes = [
        axis
        for axis, choices in axes_of(study).items()
        if any(key.startswith("objective.") for choice in choices for key in choice.settings)
    ]
    pareto = _among(study.pareto or (_objectives(study) if weight_axes else ()), measured)
    if pareto:
        analysis.mark_fronts(cells, pareto, weight_axes or axes)
    changes = [
        change
        for column, value in study.reference.items()
        for change in analysis.changes_of(table, axes, measured, column, value)
    ]
    failed = table.filter(pl.col("error").is_not_null())
    return StudySummary(
        format=1,
        title=study.title or name,
        quick=quick,
        federated=bool(study.job),
        code=code_version(),
        seeds=study.seeds,
        training_seeds=study.training_seeds if "training_seed" in table.columns else 0,
        runs=len(table),
        reused=reused,
        axes={column: table[column].unique(maintain_order=True).to_list() for column in axes}
        | {"policy": table["policy"].unique(maintain_order=True).to_list()},
        metrics=shown,
        cells=cells,
        reference=study.reference,
        changes=changes,
        pareto=pareto,
        front_axes=weight_axes or axes,
        curves=analysis.curves_of(curves, axes, cells),
        failures=[
            Failure(
                place={key: run[key] for key in (*axes, "policy")},
                seed=run["seed"],
                error=run["error"],
            )
            for run in failed.iter_rows(named=True)
        ],
    )


def _objectives(study: Study) -> tuple[str, ...]:
    """Misses count too, or dropping tasks would look like saving energy."""
    scenario, _ = settings_at(study, next(points_of(study)))
    by_entropy = scenario is not None and scenario.privacy.measure == "entropy"
    privacy = "entropy_bits" if by_entropy else "exposure"
    return "latency_s", "vehicle_energy_j", privacy, "miss_rate"


def _among(names: Sequence[str], measured: Sequence[str]) -> list[str]:
    """Those of `names` that were measured. Nothing was, if every run failed."""
    for name in names:
        if measured and name not in measured:
            warn(f"no run has the metric {name}, so it is not shown.")
    return [name for name in names if name in measured]
