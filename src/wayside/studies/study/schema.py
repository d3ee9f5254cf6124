"""The study file, which `wayside study` reads."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, Field, StrictBool, model_validator

from wayside import config
from wayside.config import InputPath, Section
from wayside.errors import InputError
from wayside.federation.job import Job
from wayside.learning.algorithms import ALGORITHMS
from wayside.learning.seeds import TEST_SEEDS
from wayside.policies.registry import BUILT_IN
from wayside.scenario.schema import Scenario
from wayside.usercode import is_reference

PRESETS = Path(__file__).parent / "presets"
MAX_AXES = 32
_MOST_PARTS = 8
_AXIS = re.compile(r"\w[\w.\[\] -]{0,99}")


def dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    """`table` by dotted keys, so that `rsus.count` means the same with or without quotes."""

    def leaves(inner: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in inner.items():
            if (prefix + key).count(".") >= _MOST_PARTS:
                raise InputError(f"{(prefix + key)[:100]}: no key has that many parts")
            if isinstance(value, Mapping):
                yield from leaves(value, f"{prefix}{key}.")
            else:
                yield prefix + key, value

    flat = {}
    for key, value in leaves(table, ""):
        if key in flat:
            raise InputError(f"{key} is given twice. Keep one.")
        flat[key] = value
    return flat


def _axes(table: Mapping[str, Any]) -> dict[str, list[Any]]:
    axes = dotted(table)
    if len(axes) > MAX_AXES:
        raise ValueError(f"{len(axes):,} axes are over the limit of {MAX_AXES}")
    for key, values in axes.items():
        if not _AXIS.fullmatch(key):
            raise ValueError(f"{key!r} is no name for an axis. Use up to 100 letters and digits.")
        if not isinstance(values, list | tuple) or not values:
            raise ValueError(f"{key} needs a list of one value or more, such as [8, 16]")
        if any(isinstance(value, Mapping) for value in values):
            axes[key] = [dotted(case) if isinstance(case, Mapping) else {} for case in values]
            if not all(isinstance(case.get("name"), str | int | float) for case in axes[key]):
                raise ValueError(f"{key} lists cases, and each must be a table with a name")
    return axes


Values = Annotated[dict[str, Any], AfterValidator(dotted)]
Seeds = Annotated[int, Field(ge=1, le=len(TEST_SEEDS), strict=True)]


class Scope(Section):
    """What is run. A study's `quick` table takes the same keys."""

    policies: Annotated[tuple[str, ...], Field(max_length=100)] = ()
    """As `compare` takes them. An algorithm of `train` is trained at each point, and a pattern such
    as `trained/sac-*` is one policy with a folder for each training. By default, all built in."""
    seeds: Seeds = 3
    """Runs of each policy at each point, on the seeds from 0."""
    bound: StrictBool = False
    """Add `bound_cost`, the lower bound on any policy's cost, and `bound_gap`. A bound that reaches
    its time limit is valid but looser, and then depends on the machine."""
    training_settings: str | None = None
    """A file or preset of training settings, as `wayside train --settings` takes it."""
    training_seeds: Seeds = 1
    """Trainings of each algorithm at each point. It must divide `seeds`, and seed s runs training
    s mod `training_seeds`."""
    train_across: tuple[str, ...] = ()
    """Axes that one training serves. It takes the scenario's own values for them."""
    set: Values = Field(default_factory=dict)
    """Settings that hold at every point."""
    sweep: Annotated[dict[str, Any], AfterValidator(_axes)] = Field(default_factory=dict)
    """The axes: a key with its values, or a name with cases that set several keys together."""


class Study(Scope):
    """A grid of settings, policies and seeds."""

    title: str | None = None
    """The heading of the report."""
    scenario: str | None = None
    """A scenario file or preset. With a `job`, it replaces the job's own."""
    job: str | None = None
    """A federated job's file or preset, to sweep in place of policies."""
    requires: Values = Field(default_factory=dict)
    """Keys that the user must `--set`, each with what it should be."""
    files: tuple[InputPath, ...] = ()
    """Files or folders that your own Python reads from its folder, so that workers get them too."""
    metrics: tuple[str, ...] = ()
    """The metrics that are drawn and tabulated. By default, the headline ones. The results hold
    every metric."""
    reference: Values = Field(default_factory=dict)
    """One column and its value, such as `{ policy = "greedy" }`, to set beside its other values."""
    pareto: tuple[str, ...] = ()
    """The metrics of the Pareto front. By default there is one if a weight is swept."""
    quick: Scope = Scope()
    """What `--quick` changes."""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if not self.scenario and not self.job:
            raise ValueError('a study needs a scenario or a job, such as scenario = "city"')
        for key in ("policies", "bound", "training_settings", "train_across") * bool(self.job):
            if getattr(self, key):
                raise ValueError(f"{key} is for offloading, and this study has a job. Remove it.")
        if self.seeds % self.training_seeds:
            raise ValueError(
                f"seeds ({self.seeds}) must be a multiple of training_seeds ({self.training_seeds})"
            )
        if len(self.reference) > 1 or len(self.pareto) == 1:
            raise ValueError("reference takes one column, and pareto two metrics or more")
        if unknown := [axis for axis in self.train_across if axis not in self.sweep]:
            raise ValueError(f"train_across: {unknown[0]} is not an axis under sweep")
        return self


def load_study(
    source: str | Path, overrides: config.Overrides, *, quick: bool = False
) -> tuple[Study, Path]:
    """The study with `quick` and `overrides` worked in and its paths absolute, and its file.

    An override sets a key of the study, or else of what the study runs. There it pins any axis.
    """
    file = config.locate(source, PRESETS)
    written = config.load(Study, file)
    if quick and not written.quick.model_fields_set:
        raise InputError(f"--quick: {file} has no [quick] table. Add one, or leave out --quick.")
    keys = written.model_dump(exclude_unset=True, exclude={"quick"})
    for key, value in written.quick.model_dump(exclude_unset=True).items() if quick else ():
        keys[key] = keys.get(key, {}) | value if isinstance(value, dict) else value
    keys = _anchored(keys, file.parent)
    changes = _anchored(_sorted_out(overrides), Path())
    for key, value in list(changes.get("set", {}).items()):
        if key in keys.get("sweep", {}):
            keys["sweep"][key] = [value]
            del changes["set"][key]
    for key, value in changes.items():
        keys[key] = keys.get(key, {}) | value if key in ("set", "sweep") else value
    study = config.override(Study.model_construct(set()), keys)
    for key, wanted in study.requires.items():
        if key not in study.set and key not in study.sweep:
            raise InputError(f"{source} needs {wanted}. Add --set {key}=...")
    return study, file


def _sorted_out(overrides: config.Overrides) -> dict[str, Any]:
    """`overrides` as the keys of a study."""
    changes: dict[str, Any] = {}
    for key, value in overrides.items():
        table, _, inner = key.partition(".")
        if table in ("set", "sweep", "reference"):
            if not inner and not isinstance(value, Mapping):
                raise InputError(f"--set {key}: write it as {key}.KEY=VALUE")
            given = {inner.replace('"', ""): value} if inner else value
        elif key in Study.model_fields:
            changes[key] = value
            continue
        else:
            table, given = "set", {key: value}
        changes.setdefault(table, {}).update(dotted(given))
    return changes


def _anchored(keys: dict[str, Any], folder: Path) -> dict[str, Any]:
    """`keys` with each path in them made absolute from `folder`."""

    def anchor(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [anchor(key, item) for item in value]
        if isinstance(value, Mapping):
            return {inner: anchor(inner, item) for inner, item in value.items()}
        if isinstance(value, str) and _names_file(key, value, folder):
            # Unlike pathlib's, these keep links, and leave an unknown ~user to be named as missing.
            return os.path.abspath(folder / os.path.expanduser(value))  # noqa: PTH100, PTH111
        return value

    anchored: dict[str, Any] = anchor("", keys)
    return anchored


def _names_file(key: str, text: str, folder: Path) -> bool:
    if key == "policies":
        return text not in BUILT_IN and text not in ALGORITHMS
    if key in ("scenario", "job", "training_settings"):
        return text.endswith(".toml") or (folder / text).is_file()
    if key in ("model.name", "data.dataset"):
        return is_reference(text)
    return _takes_path(Job, key) or _takes_path(Scenario, key.removeprefix("scenario."))


def _takes_path(model: type[Section], key: str) -> bool:
    name, _, rest = key.partition(".")
    if name not in model.model_fields:
        return False
    annotation = model.model_fields[name].annotation
    if section := config.section_in(annotation):
        return _takes_path(section, rest)
    return annotation is Path or InputPath in get_args(annotation)
