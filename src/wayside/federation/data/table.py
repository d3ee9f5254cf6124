"""Records that come as the rows of a CSV or Parquet table."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wayside.errors import InputError
from wayside.federation.data.source import Records, Source, checked
from wayside.federation.job import Data
from wayside.tables import Table, plain_name, read_table


def read_rows(file: Path, data: Data) -> Source:
    """A record for each row of `file`, and a test record for each of `data.test_path`."""
    table = read_table(file)
    target, owner = column(table, str(data.target)), data.owner and column(table, data.owner)
    features = value_columns(table, data, besides=[target, owner])
    if target in features:
        raise InputError(f"{file}: the target, {target}, cannot be among data.features")
    classify = _is_classification(table, target, data)

    def records(table: Table, owner: str | None) -> Records:
        x = np.stack([table.numbers(column(table, name)) for name in features], axis=1)
        name = column(table, target)
        y = _labels(table, name) if classify else table.numbers(name)
        return checked(str(table.path), x, y, _labels(table, owner) if owner else None)

    test = records(read_table(data.test_path), None) if data.test_path else None
    return Source(records(table, owner), test)


def column(table: Table, name: str) -> str:
    """The table's own spelling of `name`."""
    alike = [each for each in table.names if plain_name(each) == plain_name(name)]
    if len(alike) == 1:
        return alike[0]
    table.require(name)
    return name


def value_columns(table: Table, data: Data, besides: Collection[str | None]) -> list[str]:
    """The columns that `data.features` names, or else all but `besides`."""
    if data.features:
        return [column(table, name) for name in data.features]
    names = [name for name in table.names if name not in besides]
    if not names:
        raise InputError(f"{table.path}: there is no column of values to learn from")
    for name in names:
        try:
            table.numbers(name, default=np.nan)
        except InputError as error:
            raise InputError(f"{error} Or name the columns to use in data.features.") from None
    return names


def _labels(table: Table, name: str) -> NDArray[Any]:
    return table.text(name).to_numpy().astype(str)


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
