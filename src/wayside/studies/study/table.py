"""A study's tidy tables: a row for each run, and a row for each point of a learning curve."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from wayside.studies.study.grid import labels_for
from wayside.studies.study.rows import Row
from wayside.studies.study.work import Outcome, TrainingWork

Outcomes = Mapping[str, Outcome]


def outcome_of(row: Row, outcomes: Outcomes) -> Outcome:
    """A row's run, with the bound among its metrics if it has one."""
    outcome = outcomes[row.work.key]
    if row.bound is None or outcome.error:
        return outcome
    bound = outcomes[row.bound.key]
    if bound.error:
        return Outcome(error=f"its bound failed: {bound.error}", bad_input=bound.bad_input)
    cost, least = outcome.metrics["cost"], bound.metrics["cost"]
    gap = cost / least - 1 if cost is not None and least else None
    return Outcome({**outcome.metrics, "bound_cost": least, "bound_gap": gap})


def folder_name(training: TrainingWork) -> str:
    return f"{training.algorithm}-{training.key[:8]}"


def results_table(rows: Sequence[Row], outcomes: Outcomes) -> pl.DataFrame:
    """A failed run keeps its row, with its error and no metrics."""
    results = [outcome_of(row, outcomes) for row in rows]
    swept = [row.point.swept for row in rows]
    columns = {key: labels_for(values) for key, values in _columns(swept).items()}
    columns |= {"policy": [row.policy for row in rows], "seed": [row.seed for row in rows]}
    trainings = [row.work.needs for row in rows]
    if any(row.training_seed is not None for row in rows):
        columns["training_seed"] = [row.training_seed for row in rows]
    if any(trainings):
        columns["trained"] = [each and f"policies/{folder_name(each)}" for each in trainings]
    metrics = pl.DataFrame(_columns([each.metrics for each in results]), strict=False)
    return pl.DataFrame(columns).with_columns(
        *metrics.cast({pl.Null: pl.Float64}),
        error=pl.Series([each.error for each in results], dtype=pl.String),
        run=pl.Series([row.work.key for row in rows]),
    )


def curves_table(rows: Sequence[Row], outcomes: Outcomes) -> pl.DataFrame:
    """The seed here is a training's, or a federated run's."""
    points: list[Mapping[str, Any]] = []
    for row in rows:
        training = row.work.needs
        if training is None or training.seed == row.seed:
            place = {**row.point.labels, "policy": row.policy, "seed": row.seed}
            points += [place | dict(each) for each in outcomes[(training or row.work).key].curve]
    return pl.DataFrame(_columns(points), strict=False)


def _columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}
