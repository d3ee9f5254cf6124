"""Dealing records to vehicles. Each function returns the vehicle of every record."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def iid(records: int, vehicles: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Equal shares, at random."""
    return rng.permutation(records) % vehicles


def dirichlet(
    labels: NDArray[Any], vehicles: int, alpha: float, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Each class is shared out in proportions drawn from Dirichlet(alpha) (Hsu et al. 2019)."""
    holder = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        holder[rows] = rng.choice(vehicles, len(rows), p=rng.dirichlet(np.full(vehicles, alpha)))
    return holder


def by_owner(owner: NDArray[Any], owners: NDArray[Any], vehicles: int) -> NDArray[np.int64]:
    """The sorted `owners` go to the vehicles in turn, each with all of its records."""
    return np.searchsorted(owners, owner) % vehicles
