"""What a study's table says: means with intervals, paired changes and Pareto fronts.

A cell is one policy at one point. If any of its runs failed it has no mean, since the runs that
are left are no fair sample.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from wayside.arrays import Floats
from wayside.report.metrics import Estimate
from wayside.report.study.summary import Cell, Change, Curve, Label, Place
from wayside.studies.statistics import over_seeds
from wayside.studies.study.metrics import HIGHER_IS_BETTER


def cells_of(table: pl.DataFrame, axes: Sequence[str], metrics: Sequence[str]) -> list[Cell]:
    cells = []
    for place, runs in _groups(table, axes):
        failed = runs["error"].count()
        whole = [name for name in metrics if not failed and not runs[name].has_nulls()]
        trainings = _trainings(runs)
        estimates = {name: _estimate(_blocks(runs[name], trainings)) for name in whole}
        cells.append(Cell(place=place, runs=len(runs), failed=failed, metrics=estimates))
    return cells


def changes_of(
    table: pl.DataFrame, axes: Sequence[str], metrics: Sequence[str], column: str, value: Label
) -> list[Change]:
    """The cells whose `column` is `value`, each relative to those that differ only there."""
    groups = {tuple(place.items()): runs for place, runs in _groups(table, axes)}
    changes = []
    for place, others in groups.items():
        own = groups[tuple((dict(place) | {column: value}).items())]
        if own is not others:
            trainings = _trainings(own) or _trainings(others)
            estimates = {
                name: relative_change(*(_blocks(runs[name], trainings) for runs in (own, others)))
                for name in metrics
                if not own[name].has_nulls() and not others[name].has_nulls() and others[name].sum()
            }
            changes.append(Change(place=dict(place), metrics=estimates))
    return changes


def relative_change(own: Floats, other: Floats) -> Estimate:
    """The ratio of two paired means, less 1, with its interval by the delta method."""
    ratio = own.mean() / other.mean()
    return _estimate(ratio - 1 + (own - ratio * other) / other.mean())


def mark_fronts(
    cells: Sequence[Cell], objectives: Sequence[str], weight_axes: Sequence[str]
) -> None:
    """Set each cell's `on_front`, among the cells that differ only in policy and weights."""
    rivals: dict[tuple[Label, ...], list[Cell]] = {}
    for cell in cells:
        if all(name in cell.metrics for name in objectives):
            rest = (v for key, v in cell.place.items() if key not in ("policy", *weight_axes))
            rivals.setdefault(tuple(rest), []).append(cell)
    signs = [-1 if name in HIGHER_IS_BETTER else 1 for name in objectives]
    for group in rivals.values():
        costs = np.array([[cell.metrics[name].mean for name in objectives] for cell in group])
        for cell, kept in zip(group, undominated(costs * signs), strict=True):
            cell.on_front = kept


def undominated(costs: Floats) -> list[bool]:
    """For each row, whether no other is as low in every column and lower in one."""
    return [not ((costs <= row).all(1) & (costs < row).any(1)).any() for row in costs]


def curves_of(table: pl.DataFrame, axes: Sequence[str], cells: Sequence[Cell]) -> list[Curve]:
    """Each cell's mean curve, at the points that all of its seeds reached."""
    if table.is_empty():
        return []
    failed = [cell.place for cell in cells if cell.failed]
    metrics = table.columns[table.columns.index("step") + 1 :]
    curves = []
    for place, points in _groups(table, axes):
        seeds = points.partition_by("seed")
        seeds = [each.head(min(map(len, seeds))) for each in seeds]
        estimates = {
            name: [_estimate(row) for row in np.column_stack([each[name] for each in seeds])]
            for name in metrics
            if not points[name].has_nulls()
        }
        steps = np.mean([each["step"] for each in seeds], axis=0).tolist()
        if place not in failed:
            curves.append(Curve(place=place, steps=steps, metrics=estimates))
    return curves


def _groups(table: pl.DataFrame, axes: Sequence[str]) -> Iterator[tuple[Place, pl.DataFrame]]:
    names = [*axes, "policy"]
    for values, runs in table.group_by(names, maintain_order=True):
        yield dict(zip(names, values, strict=True)), runs


def _trainings(runs: pl.DataFrame) -> int | None:
    """How many trainings the runs share out, if several."""
    count = runs["training_seed"].n_unique() if "training_seed" in runs.columns else 1
    return count if count > 1 else None


def _blocks(values: pl.Series, trainings: int | None) -> Floats:
    """Independent samples: the seeds, or the means of the seeds that share a training."""
    blocks: Floats = values.to_numpy().reshape(-1, trainings or len(values)).mean(axis=0)
    return blocks


def _estimate(samples: Floats) -> Estimate:
    found = over_seeds(samples.tolist())
    return Estimate(mean=found["mean"], ci95=found["ci95"])
