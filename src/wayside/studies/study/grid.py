"""The points of a study, and the settings that hold at each."""

import itertools
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayside.config import Overrides
from wayside.errors import InputError
from wayside.keys import as_toml
from wayside.report.study.summary import Label
from wayside.studies.study.schema import Study

RESERVED = ("policy", "seed", "training_seed", "trained", "error", "run", "step", "reward_ratio")
"""The columns of a study's tables that are neither axes nor metrics."""
_LARGEST_LABEL = 2**63


@dataclass(frozen=True)
class Choice:
    """One value of one axis."""

    axis: str
    label: Label
    settings: Overrides


@dataclass(frozen=True)
class Point:
    fixed: Overrides
    choices: tuple[Choice, ...]

    @property
    def labels(self) -> dict[str, Label]:
        return {choice.axis: choice.label for choice in self.choices}

    @property
    def swept(self) -> dict[str, Any]:
        """The labels, then the keys that the cases among the choices set."""
        keys = {key: value for choice in self.choices for key, value in choice.settings.items()}
        return self.labels | {key: value for key, value in keys.items() if key not in self.labels}

    def settings(self, without: Collection[str] = ()) -> dict[str, Any]:
        """What this point changes, with the axes `without` left at the scenario's own values."""
        chosen = (each.settings.items() for each in self.choices if each.axis not in without)
        return dict(itertools.chain(self.fixed.items(), *chosen))


def axes_of(study: Study) -> dict[str, list[Choice]]:
    """Each axis with its choices. No two axes may set one key, and no label may come twice."""
    axes = {}
    setter: dict[str, str] = {}
    for axis, values in study.sweep.items():
        cases = [
            each if isinstance(each, Mapping) else {"name": each, axis: each} for each in values
        ]
        if axis in RESERVED:
            raise InputError(f"sweep: {axis} is no axis. Give policies and seeds above [sweep].")
        labels = labels_for([case["name"] for case in cases])
        if len(set(labels)) < len(labels):
            raise InputError(f"sweep: {axis} lists a value twice. Keep one.")
        axes[axis] = [
            Choice(axis, label, {key: value for key, value in case.items() if key != "name"})
            for label, case in zip(labels, cases, strict=True)
        ]
        for key in {key for choice in axes[axis] for key in choice.settings}:
            if setter.setdefault(key, axis) != axis:
                raise InputError(f"sweep: {setter[key]} and {axis} both set {key}. Keep one.")
    return axes


def labels_for(values: list[Any]) -> list[Any]:
    """`values` as one column of a table: all of one plain type, or else as they are typed.

    Files go by their paths from the folder that holds them all.
    """
    kinds = {type(value) for value in values if value is not None}
    if kinds == {bool}:
        return values
    if kinds <= {int, float} and all(abs(value or 0) < _LARGEST_LABEL for value in values):
        return [float(each) if float in kinds and each is not None else each for each in values]
    if all(isinstance(value, str) and Path(value).is_absolute() for value in values):
        folder = os.path.commonpath([Path(value).parent for value in values])
        return [Path(value).relative_to(folder).as_posix() for value in values]
    return [each if each is None or isinstance(each, str) else as_toml(each) for each in values]


def points_of(study: Study) -> Iterator[Point]:
    for choices in itertools.product(*axes_of(study).values()):
        yield Point(study.set, choices)
