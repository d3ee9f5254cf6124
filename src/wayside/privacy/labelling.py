"""Fit the privacy-level classifier on a user's table, and label other tables with it."""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.files import write_whole
from wayside.privacy.classifier import MAX_FEATURES, MAX_LEVEL, Classifier, Rule, fit
from wayside.privacy.classifier_file import TableClassifier
from wayside.progress import progress
from wayside.tables import Table, plain_name, read_table, write_csv

FOLDS = 5
MIN_ROWS = 3
"""For each level, so that two are left to fit on when one is held out."""
_IDENTIFIER = r"(?i:(^|[\W_])id|^(index|row|task|vehicle|fragment|unnamed: \d+))$|[a-z]I[dD]$"
_NUMBER = r"^[-+−]?[\s'’.,]*\d[\d\s'’.,]*(?:[eE][-+]?\d+)?$"
_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class FitReport:
    model: TableClassifier
    confusion: NDArray[np.int64]
    """Counts of held-out rows, by true level (down) and classified level (across)."""
    left_out: dict[str, str]
    """The columns that are not features, each with the reason."""


@dataclass(frozen=True)
class Labelled:
    column: str
    levels: NDArray[np.int64]


def fit_table(
    table: str | Path,
    out: str | Path,
    *,
    level: str = "level",
    features: Sequence[str] | None = None,
    rule: Rule = "least-loss",
    too_low_cost: float = 10.0,
    overwrite: bool = False,
) -> FitReport:
    """Fit on all rows and store the classifier in `out`. Cross-validation gives the confusion.

    `level` names the column of labels. By default the features are all other columns of numbers or
    yes/no flags, but for identifiers.
    """
    out = Path(out)
    _require_free(out, overwrite, table)
    cells = read_table(table)
    level = cells.column(level)
    labels = _labels(cells, level)
    names, left_out = _feature_names(cells, level, features)
    rows = _features(cells, names)
    varies = rows.min(axis=0) < rows.max(axis=0)
    if not varies.any():
        raise InputError(f"{table}: every feature is constant. Add one that varies.")
    left_out |= {name: "constant" for name, kept in zip(names, varies, strict=True) if not kept}
    rows, names = rows[:, varies], [name for name in names if name not in left_out]
    cells.warn_of_repeats("Each counts, and flatters the held-out figures")
    fit_on = partial(fit, rule=rule, too_low_cost=too_low_cost)
    model = TableClassifier(tuple(names), fit_on(rows, labels))
    confusion = _held_out_confusion(rows, labels, fit_on)
    _write(out, model.dumps().encode(), overwrite)
    return FitReport(model, confusion, left_out)


def apply_table(
    classifier: str | Path, table: str | Path, out: str | Path, *, overwrite: bool = False
) -> Labelled:
    """Write `table` to `out` (CSV, or Parquet by its suffix) with each row's level added.

    The new column is `level`, or `classified_level` where the table has a `level` already.
    """
    out, content = Path(out), io.BytesIO()
    _require_free(out, overwrite, classifier, table)
    model, cells = TableClassifier.load(classifier), read_table(table)
    levels = model.classifier.classify(_features(cells, list(map(cells.column, model.features))))
    column, taken = "level", set(map(plain_name, cells.names))
    while plain_name(column) in taken:
        column = f"classified_{column}"
    frame = _with_decimal_points(cells).with_columns(pl.Series(column, levels))
    if out.suffix.lower() == ".parquet":
        frame.write_parquet(content)
    elif any(kind.is_nested() or kind in (pl.Binary, pl.Duration) for kind in frame.dtypes):
        raise InputError(f"{table}: CSV cannot hold its columns. End --out in .parquet.")
    else:
        write_csv(frame, content)
    _write(out, content.getvalue(), overwrite)
    return Labelled(column, levels)


def _held_out_confusion(
    rows: Floats,
    labels: NDArray[np.int64],
    fit_on: Callable[[Floats, NDArray[np.int64]], Classifier],
) -> NDArray[np.int64]:
    """Classify each row by a fit on the other folds. Each level is spread evenly over the folds."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    folds = np.empty_like(labels)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % FOLDS
    levels = np.unique(labels)
    confusion = np.zeros((len(levels), len(levels)), np.int64)
    with progress("Cross-validating", FOLDS) as advance:
        for fold in range(FOLDS):
            held = folds == fold
            classified = fit_on(rows[~held], labels[~held]).classify(rows[held])
            pairs = levels.searchsorted([labels[held], classified])
            np.add.at(confusion, (pairs[0], pairs[1]), 1)
            advance(1)
    return confusion


def _labels(cells: Table, column: str) -> NDArray[np.int64]:
    labels = cells.integers(column, at_least=0, at_most=MAX_LEVEL)
    counts = np.bincount(labels)
    if np.count_nonzero(counts) < 2:
        raise InputError(f"{cells.path}: every row has level {labels[0]}. Label other levels too.")
    advice = f"Label at least {MIN_ROWS}, or give them the next higher level"
    cells.refuse(counts[labels] < MIN_ROWS, column, f"is a level with too few rows. {advice}")
    return labels


def _feature_names(
    cells: Table, level: str, asked: Sequence[str] | None
) -> tuple[list[str], dict[str, str]]:
    """The columns to learn from, and why any others were left out."""
    left_out = {} if asked else _unusable_columns(cells, level)
    others = [name for name in cells.names if name != level and name not in left_out]
    names = list(dict.fromkeys(map(cells.column, asked))) if asked else others
    if level in names or not 1 <= len(names) <= MAX_FEATURES:
        raise InputError(
            f"{cells.path}: fitting needs 1 to {MAX_FEATURES} columns of numbers besides {level}. "
            "Add some, or choose them with --feature."
        )
    return names, left_out


def _unusable_columns(cells: Table, level: str) -> dict[str, str]:
    """A column of mostly numbers counts as a feature, so that a stray cell in it is reported."""
    reasons = {}
    for name in cells.names:
        if name == level:
            continue
        if re.search(_IDENTIFIER, name):
            reasons[name] = "an identifier"
        elif not _is_mostly_numbers(cells.frame[name]):
            reasons[name] = "not numbers"
    return reasons


def _is_mostly_numbers(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_numeric() or column.dtype == pl.Boolean
    text = column.drop_nulls().head(1000).str.to_lowercase()
    return 0 < len(text) <= 2 * (text.str.contains(_NUMBER) | text.is_in(list(_FLAGS))).sum()


def _features(cells: Table, names: Sequence[str]) -> Floats:
    return np.array([_feature(cells, name) for name in names]).T


def _feature(cells: Table, name: str) -> Floats:
    column = cells.frame[name]
    if column.dtype in (pl.String, pl.Boolean) and str(column[0]).lower() in _FLAGS:
        flags = cells.text(name).str.to_lowercase().replace_strict(_FLAGS, default=None)
        cells.refuse(flags.is_null().to_numpy(), name, "is not yes, no, true or false. Write one")
        return flags.to_numpy()
    return cells.numbers(name)


def _with_decimal_points(cells: Table) -> pl.DataFrame:
    """The table's cells, but numbers with decimal commas as numbers, since CSV is written."""
    if "," not in cells.marks.seen:
        return cells.frame
    return cells.frame.with_columns(
        pl.Series(name, cells.numbers(name, default=np.nan), nan_to_null=True)
        for name in cells.names
        if cells.frame[name].str.contains(",", literal=True).any() and cells.is_numeric(name)
    )


def _require_free(out: Path, overwrite: bool, *inputs: str | Path) -> None:
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is a folder or a device. Name a file with --out.")
    if any(out.resolve() == Path(each).resolve() for each in inputs):
        raise InputError(f"{out} is an input of this command. Choose another --out.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists already. Choose another --out, or pass --overwrite.")


def _write(out: Path, content: bytes, overwrite: bool) -> None:
    _require_free(out, overwrite)  # another run may have written it meanwhile
    write_whole(out, content)
