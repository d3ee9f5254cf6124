"""A move is a fragment's target and speed as one number: first each target at full speed, then
on board at each lesser speed, from the slowest up."""

import operator
import reprlib
from typing import SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from wayside.arrays import Ints
from wayside.errors import InputError
from wayside.jit import inline
from wayside.sim.observation import Decision
from wayside.sim.targets import LOCAL, SPEEDS, TARGETS

MOVES = TARGETS + len(SPEEDS) - 1


@inline
def target_of(move: int) -> int:
    return move if move < TARGETS else LOCAL


@inline
def speed_of(move: int) -> float:
    return 1.0 if move < TARGETS else SPEEDS[move - TARGETS]


def moves_of(decision: Decision | ArrayLike) -> Ints:
    """The moves that make up a decision with a target for each fragment."""
    target, speed, _ = decision if isinstance(decision, Decision) else Decision(decision)
    slow = (np.asarray(target) == LOCAL) & (np.asarray(speed) < 1)
    return np.where(slow, TARGETS + np.searchsorted(SPEEDS, np.asarray(speed)), target)


def as_move(action: SupportsIndex) -> int:
    """An action of the user's agent, checked."""
    try:
        if 0 <= (move := operator.index(action)) < MOVES:
            return move
    except TypeError:
        pass
    raise InputError(
        f"an action is a whole number from 0 to {MOVES - 1}, not {reprlib.repr(action)}"
    )
