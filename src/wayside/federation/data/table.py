"""Records that come as the rows of a CSV or Parquet table."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wayside.errors import InputError
from wayside.federation.data.source import Records, Source, checked
from wayside.federation.job import Data
from wayside.federation.limits import MAX_LABEL_CHARACTERS
from wayside.tables import Table, read_table

_ROW_NUMBERS = ("", "Unnamed: 0")
"""What pandas and R call the column in which they number the rows."""
_LARGEST = 1e38
"""Models work in single precision."""


def read_rows(file: Path, data: Data) -> Source:
    """A record for each row of `file`, and a test record for each of `data.test_path`."""
    table = read_table(file)
    table.warn_of_repeats("Privacy by record covers each copy, not all of them together")
    target, owner = table.column(str(data.target)), data.owner and table.column(data.owner)
    features = value_columns(table, data, besides=[target, owner])
    if target in features:
        raise InputError(f"{file}: the target, {target}, cannot be among data.features")
    owners = None
    if owner and data.skip_incomplete:  # whether an owner has a complete row may be its secret
        owners = np.unique(_labels(table.where(table.filled(owner)), owner))
    table = _complete(table, [*features, target, *filter(None, [owner])], data)
    classify = _is_classification(table, target, data)
    classes = set(map(str, data.classes or ()))

    def records(table: Table, owner: str | None) -> Records:
        x = np.stack([values(table, table.column(name), data) for name in features], axis=1)
        name = table.column(target)
        y = _labels(table, name, classes) if classify else _singles(table, name)
        return checked(str(table.path), x, y, _labels(table, owner) if owner else None)

    test = None
    if data.test_path:
        test = records(_complete(read_table(data.test_path), [*features, target], data), None)
    return Source(records(table, owner), test, owners=owners, features=tuple(features))


def value_columns(table: Table, data: Data, besides: Collection[str | None]) -> list[str]:
    """The columns that `data.features` names, or else all but `besides`."""
    if data.features:
        return [table.column(name) for name in data.features]
    names = [name for name in table.names if name not in (*besides, *_ROW_NUMBERS)]
    if not names:
        raise InputError(f"{table.path}: there is no column of values to learn from")
    return names


def values(table: Table, name: str, data: Data) -> NDArray[np.float32]:
    """One of the `value_columns`. An empty cell is NaN."""
    try:
        return _singles(table, name)
    except InputError as error:
        if data.features:
            raise
        raise InputError(f"{error} Or name the columns to use in data.features.") from None


def _singles(table: Table, name: str) -> NDArray[np.float32]:
    return table.numbers(name, np.nan, at_least=-_LARGEST, at_most=_LARGEST).astype(np.float32)


def _complete(table: Table, names: list[str], data: Data) -> Table:
    """The rows that have a value in each of these columns."""
    complete = np.ones(len(table), bool)
    for name in (table.column(each) for each in names):
        complete &= table.filled(name)
        if not data.skip_incomplete:
            table.refuse(
                ~complete, name, "is empty. Fill it in, or set data.skip_incomplete = true"
            )
    return table if complete.all() else table.where(complete)


def _labels(table: Table, name: str, listed: Collection[str] = ()) -> NDArray[np.str_]:
    """Classes or owners. Two spellings of one would split a class, or a vehicle's budget."""
    codes, written = table.codes(name)
    labels = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", label) for label in written]
    spellings: dict[str, str] = {}
    for code, label in enumerate(labels):
        first = spellings.setdefault(
            unicodedata.normalize("NFKC", label).casefold().rstrip("."), label
        )
        if len(label) > MAX_LABEL_CHARACTERS:
            table.refuse(
                codes == code, name, f"is past the limit of {MAX_LABEL_CHARACTERS} characters"
            )
        if first != label and not (first in listed and label in listed):
            mend = "Spell them alike, or if they differ, less alike"
            table.refuse(codes == code, name, f"is nearly {first!r}, further up. {mend}")
    return np.array(labels, str)[codes]


def _is_classification(table: Table, target: str, data: Data) -> bool:
    if data.task or data.classes:
        return data.task != "regress"
    if not table.is_numeric(target):
        return True
    if np.any(table.numbers(target) % 1):
        return False
    raise InputError(
        f"{table.path}: {target} holds whole numbers, which may be classes or amounts. "
        'Set data.task = "classify" or "regress".'
    )
