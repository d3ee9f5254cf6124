"""What an algorithm implements to be trained by `wayside train`."""

from collections.abc import Mapping
from typing import Any, Protocol

from numpy.typing import NDArray

from wayside.policies.trained.folder import Trained

State = dict[str, NDArray[Any]]


class Learner(Protocol):
    """Made from a stage, its own section of the settings and a seed."""

    @property
    def rounds(self) -> int:
        """How many calls of `advance` make the whole training."""

    @property
    def decisions(self) -> int:
        """Fragments decided so far."""

    def advance(self) -> None:
        """Train for one round."""

    def trained(self) -> Trained:
        """A copy of the policy as it stands."""

    def state(self) -> State:
        """All that `restore` needs to go on exactly as this learner would."""

    def restore(self, state: State) -> None: ...


def nest(**parts: Mapping[str, NDArray[Any]]) -> State:
    """Several states as one."""
    return {f"{name}/{key}": value for name, part in parts.items() for key, value in part.items()}


def part_of(state: State, name: str) -> State:
    """One of the states that `nest` joined."""
    prefix = f"{name}/"
    return {key[len(prefix) :]: value for key, value in state.items() if key.startswith(prefix)}
