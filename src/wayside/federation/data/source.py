"""What a reader hands over: records as the file has them, before they are split and dealt."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wayside.errors import InputError, require_at_most
from wayside.federation.limits import MAX_RECORDS


@dataclass(frozen=True)
class Records:
    """Inputs, and targets that are class labels (integers or text) or real values."""

    x: NDArray[Any]
    y: NDArray[Any]
    owner: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: NDArray[Any]) -> "Records":
        return Records(self.x[rows], self.y[rows], None if self.owner is None else self.owner[rows])

    @property
    def labelled(self) -> bool:
        return self.y.dtype.kind != "f"

    @property
    def form(self) -> tuple[object, ...]:
        """What two sets of records must agree on for one model to take both."""
        return self.x.shape[1:], self.y.shape[1:], self.x.dtype == np.int64, self.labelled


@dataclass(frozen=True)
class Source:
    """Private records, with the public sets that the source itself sets apart."""

    private: Records
    test: Records | None = None
    validation: Records | None = None
    owners: NDArray[Any] | None = None
    """Every owner of `private`, sorted, if some may have no record."""
    features: tuple[str, ...] = ()


def checked(place: str, x: NDArray[Any], y: NDArray[Any], owner: Any = None) -> Records:
    """`x` and `y` as records, if they fit together. `place` starts each error."""
    if x.ndim == 0 or y.ndim == 0 or not x.size or not y.size or len(x) != len(y):
        raise InputError(
            f"{place}: inputs of shape {x.shape} and targets of shape {y.shape} "
            "should both have one row for each record, and at least one record"
        )
    if owner is not None and owner.shape != (len(x),):
        raise InputError(f"{place}: owner should have one entry for each of the {len(x)} records")
    if x.dtype.kind not in "buif" or x.itemsize > 8 or y.dtype.kind not in "buifU":
        raise InputError(
            f"{place}: inputs should be numbers of up to 64 bits, and targets numbers or text"
        )
    if owner is not None and owner.dtype.kind not in "buifUS":
        raise InputError(f"{place}: owners should be numbers or text")
    if owner is not None and (owner != owner).any():
        raise InputError(f"{place}: a record's owner is NaN. Name it.")
    require_at_most(MAX_RECORDS, len(x), f"{place}: it has {{}} records", "Use a part of them.")
    y = y.reshape(len(y), -1)
    if y.dtype.kind == "f":
        with np.errstate(over="ignore"):  # it is then treated as any other value that is not finite
            return Records(x, y.astype(np.float32), owner)
    if y.shape[1] != 1:
        raise InputError(
            f"{place}: give one class label for each record, or floats for regression, "
            f"not {y.shape[1]} values of type {y.dtype}"
        )
    return Records(x, y[:, 0], owner)
