"""What a run keeps of each round."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from wayside.federation.aggregation import CloudState, Evidence, OpenedSum


@dataclass(frozen=True)
class Progress:
    """Where a run stands after `rounds` rounds. It holds only released or public values."""

    rounds: int
    cloud: CloudState
    time_s: float
    turns: NDArray[np.int64]
    noise_multiplier: float


@dataclass
class Tally:
    """A round in figures, as `rounds.parquet` and the report show it."""

    round: int
    noise_multiplier: float
    time_s: float | None = None
    """The simulated clock at the round's end. None without a scenario."""
    uploads: Counter[str] = field(default_factory=Counter)
    """The fate of each upload that was due: see `FATES`."""
    attackers_accepted: int = 0
    offloaded_records: int = 0
    sent_bytes: Counter[str] = field(default_factory=Counter)
    energy_j: dict[str, float] = field(default_factory=dict)
    packet_loss: float | None = None
    budget_share: float | None = None
    epsilon: float | None = None
    metric: float | None = None


FATES = ("accepted", "rejected", "unopened", "left_trace", "left_coverage", "late", "failed")
"""In the model; discarded by a defence; in a sum too small to open; or lost on the way."""
TIERS = ("vehicle", "rsu", "cloud")


@dataclass(frozen=True)
class Contribution:
    """One vehicle's part in an opened sum. In a hidden sum, the score is its group's."""

    vehicle: int
    rsu: int
    accepted: bool
    score: float | None


@dataclass(frozen=True)
class Round:
    """A round that has been played: `Cloud.advance(before.cloud, evidence)` gives `after.cloud`."""

    before: Progress
    evidence: Evidence
    after: Progress
    opened: list[OpenedSum]
    """Every sum that any aggregator saw. With one edge round, these are the evidence's."""
    contributions: list[Contribution]
    tally: Tally
