"""Records that come as the rows of a CSV or Parquet table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wayside.errors import InputError
from wayside.federation.data.source import Records, Source, checked
from wayside.federation.job import Data
from wayside.tables import Table, read_table


def read_rows(data: Data) -> Source:
    """A record for each row of `data.path`, and a test record for each of `data.test_path`."""
    table, target = read_table(data.path), str(data.target)
    table.require(*filter(None, [target, data.owner]))
    others = [name for name in table.names if name not in (target, data.owner)]
    features = list(data.features or others)
    if not features or target in features:
        raise InputError(f"{data.path}: data.features needs a column, and not the target")
    classify = _is_classification(table, target, data)

    def records(table: Table, owner: str | None) -> Records:
        table.require(target, *features)
        x = np.stack([table.numbers(name) for name in features], axis=1)
        y = _labels(table, target) if classify else table.numbers(target)
        return checked(str(data.path), x, y, _labels(table, owner) if owner else None)

    test = records(read_table(data.test_path), None) if data.test_path else None
    return Source(records(table, data.owner), test)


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
        f"{data.path}: {target} holds whole numbers, which may be classes or amounts. "
        'Set data.task = "classify" or "regress".'
    )
