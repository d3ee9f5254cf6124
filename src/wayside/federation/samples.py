"""Records in memory, and who holds them."""

from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Samples:
    """Inputs and targets, a row per record. Targets are class numbers, or rows of real values."""

    x: Tensor
    y: Tensor

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Samples":
        if isinstance(rows, slice):
            return Samples(self.x[rows], self.y[rows])
        index = torch.as_tensor(rows, dtype=torch.int64, device=self.x.device)
        return Samples(self.x.index_select(0, index), self.y.index_select(0, index))


def joined(parts: list[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    return Samples(torch.cat([part.x for part in parts]), torch.cat([part.y for part in parts]))


@dataclass(frozen=True)
class FleetData:
    """Each vehicle's records, and the two sets that are marked public."""

    vehicles: list[Samples]
    validation: Samples
    test: Samples
    classes: tuple[str, ...]
    """The name of each class number. Empty for regression."""
    series: bool = False
    """Whether an input is the recent past of its target, so that "same as now" is a forecast."""
    trace_ids: tuple[str, ...] = ()
    """Which vehicle of the scenario's trace each one is, if the records came from there."""
    owners: tuple[str, ...] = ()
    """The private owners, in the order in which they are dealt to the vehicles."""
    features: tuple[str, ...] = ()
    """The columns of a table, in the order in which the model takes them."""
    dealt: int = 0
    """How many private records there were, with those that no vehicle kept."""

    @property
    def public(self) -> Samples:
        """The records that statistics and trial passes may use."""
        return self.validation if len(self.validation) else self.test

    @property
    def outputs(self) -> int:
        return len(self.classes) or self.test.y.shape[1]
