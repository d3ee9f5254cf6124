"""How far a training has come, and its learning curve."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Point:
    """A point on the learning curve."""

    decisions: int
    cost: float
    miss_rate: float


@dataclass
class History:
    rounds: int = 0
    learning_s: float = 0.0
    curve: list[Point] = field(default_factory=list)

    @property
    def best(self) -> Point:
        return min(self.curve, key=lambda point: point.cost)
