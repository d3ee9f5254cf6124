"""What a round asks of the roads, and what came of it."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Work:
    """One edge round's work. An `ArrayLike` is one number, or one for each chosen vehicle.

    Counts are expected values, never those of a drawn batch, so timing reveals nothing of the data.
    """

    download_bits: float
    upload_bits: ArrayLike
    rsu_upload_bits: float
    """What one RSU sends to the cloud."""
    samples: ArrayLike
    """The samples that a vehicle trains on if it offloads nothing, the public ones included."""
    flops_per_sample: float
    public_samples: ArrayLike = 0.0
    """How many of `samples` are marked public. Only these may be sent to an RSU."""
    sample_bits: float = 0.0
    edge_rounds: int = 1


class Dropout(IntEnum):
    """Why a vehicle's update did not arrive."""

    NONE = 0
    LEFT_TRACE = 1
    LEFT_COVERAGE = 2
    LATE = 3


@dataclass(frozen=True)
class RoundOutcome:
    """A round as it went. Arrays follow the order of the chosen vehicles."""

    rsu: NDArray[np.int64]
    delivered: NDArray[np.bool_]
    """By edge round and vehicle: whether the update reached its RSU in time."""
    dropout: NDArray[np.int64]
    """The `Dropout` behind each vehicle's first missing update."""
    offload_ratio: NDArray[np.float64]
    """The share of each vehicle's public samples that its RSU received and trains on."""
    duration_s: float
    planned_s: float
    """The round time that the scheduler expected, had nothing moved or faded."""
    energy_j: dict[str, float]
    """By tier: `vehicle`, `rsu` and `cloud`."""
    packet_loss: float
    """The share of the packets due from vehicles, of samples and updates, that never arrived."""

    @property
    def delivery_ratio(self) -> float:
        """The share of the updates due that arrived."""
        return float(self.delivered.mean()) if self.delivered.size else 1.0
