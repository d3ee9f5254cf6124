"""Checking a policy's answer. Kernels check no bounds, so every answer comes by here first."""

import reprlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wayside.arrays import Floats, Ints
from wayside.errors import InputError
from wayside.jit import kernel
from wayside.sim.observation import Decision
from wayside.sim.targets import NONE, SPEEDS, TARGETS


class DecisionError(InputError):
    """A policy's answer was not a decision."""


def spell_out(decision: Decision | ArrayLike, targets: Ints, speeds: Floats, admits: Ints) -> None:
    """Write a decision into arrays that have a row for each fragment, or say what is wrong."""
    target, speed, admit = decision if isinstance(decision, Decision) else (decision, 1.0, True)
    _fill(targets, target, "target", "iu", "a whole number")
    _fill(speeds, speed, "speed", "iuf", "a number")
    _fill(admits, admit, "admit", "biu", "True or False")
    if (row := _first_unknown(targets, speeds)) != NONE:
        raise DecisionError(
            f"fragment {row} has the target {targets[row]} and the speed {speeds[row]}. Targets "
            f"are 0 to {TARGETS - 1}, and speeds are among {SPEEDS.tolist()}."
        )


def _fill(out: NDArray[Any], given: ArrayLike, name: str, kinds: str, wanted: str) -> None:
    try:
        values = np.asarray(given)
    except ValueError:  # its rows differ in length
        values = np.array(None)
    if values.dtype.kind not in kinds or (values.ndim and values.shape != out.shape):
        if isinstance(given, tuple):
            found = "a plain tuple. To give speeds too, return wayside.Decision(target, speed)"
        else:
            found = (
                f"{values.dtype} of shape {values.shape}" if values.ndim else reprlib.repr(given)
            )
        raise DecisionError(
            f"{name} must be {wanted}, for each of the slot's {len(out)} fragments or once for "
            f"all, but is {found}."
        )
    out[:] = values


@kernel
def _first_unknown(targets: Ints, speeds: Floats) -> int:
    for row in range(len(targets)):
        known_speed = False
        for speed in SPEEDS:
            known_speed |= speeds[row] == speed
        if not (known_speed and 0 <= targets[row] < TARGETS):
            return row
    return NONE
