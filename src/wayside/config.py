"""Typed TOML settings: one loader for scenarios, jobs and studies."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping, ValuesView
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from wayside.errors import InputError, printable
from wayside.files import read_at_most

MAX_TOML_BYTES = 1 << 20
MAX_TOML_DEPTH = 20
MAX_COUNT, MAX_NUMBER, MAX_SEED = 10**9, 1e15, 2**63 - 1

Overrides = Mapping[str, Any]
"""Values by dotted key, such as `{"rsus.count": 8, "workload.types[0].share": 2}`."""

_KEY_PART = r"""[ \t]*+(?:[\w-]++|'[^'\n]*+'|"(?:[^"\\\n]|\\.)*+")[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:\.{_KEY_PART}){{{2 * MAX_TOML_DEPTH}}}")
_STEP = re.compile(r"([^\[\]]+)(?:\[([0-9]{1,9})\])?")


class Section(BaseModel):
    """A TOML table. An attribute's docstring is its entry in the key reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


S = TypeVar("S", bound=Section)


class _OverrideText(str):
    """Text from an override. As a path it starts at the working folder, not at the file."""


def _existing_path(value: Any, info: ValidationInfo) -> Path:
    if isinstance(value, Path):
        return value
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"should be a path in quotes, not {value!r:.200}")
    folder = Path() if isinstance(value, _OverrideText) or not info.context else info.context
    try:
        return (folder / Path(value).expanduser()).resolve(strict=True)
    except (OSError, RuntimeError):  # the latter: an unknown ~user, or a loop of links
        raise ValueError(f"{folder.absolute() / value!s:.500} does not exist") from None


InputPath = Annotated[Path, BeforeValidator(_existing_path)]
Positive = Annotated[float, Field(gt=0, le=MAX_NUMBER, strict=True)]
NonNegative = Annotated[float, Field(ge=0, le=MAX_NUMBER, strict=True)]
PositiveOrInf = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=True)]
Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT, strict=True)]
PositiveCount = Annotated[int, Field(ge=1, le=MAX_COUNT, strict=True)]
Seed = Annotated[int, Field(ge=0, le=MAX_SEED, strict=True)]


def check_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"--seed {seed}: give a whole number from 0 to 2^63 - 1")


def parse_toml(text: str) -> dict[str, Any]:
    """The tables of `text`, or an `InputError` to which the caller adds where it came from."""
    too_deep = InputError(f"it is nested past the limit of {MAX_TOML_DEPTH} levels")
    if _DEEP_KEY.search(text):  # tomllib takes memory in the square of a key's parts
        raise too_deep
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"not valid TOML: {error}{_line_at_fault(text, error)}") from None
    level: list[Any] = [data]
    for _ in range(MAX_TOML_DEPTH + 1):
        if any(isinstance(each, int) and each.bit_length() > 128 for each in level):
            raise InputError("it holds a whole number past the limit of 128 bits")
        lists = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for each in lists if isinstance(each, list | ValuesView) for item in each]
    if level:
        raise too_deep
    return data


def _line_at_fault(text: str, error: ValueError) -> str:
    place = re.search(r"at line (\d+), column \d+\)$", str(error))
    line = text.split("\n")[int(place[1]) - 1 if place else -1].strip()
    mend = "\nPut a path with backslashes in 'single quotes'." if "\\" in line else ""
    return f":\n  {printable(line[:100])}{mend}" if line else ""


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `section.key=VALUE` assignments, where VALUE is TOML or else a bare string."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = map(str.strip, assignment.partition("="))
        if not (key and equals and text):
            raise InputError(f"--set {assignment:.200}: write it as section.key=VALUE")
        if re.search("[\ud800-\udfff]", assignment):  # what Python makes of stray bytes
            raise InputError(f"--set {assignment!a:.200}: this is not UTF-8 text")
        try:
            parsed = parse_toml(f"value = {text}")
        except InputError:
            parsed = {}
        overrides[key] = parsed["value"] if len(parsed) == 1 else text
    return overrides


def locate(source: str | Path, presets: Path) -> Path:
    """The TOML file that `source` names: a file, or a preset in the folder `presets`."""
    if Path(source).is_file():
        return Path(source)
    known = {path.stem: path for path in sorted(presets.glob("*.toml"))}
    if str(source) in known:
        return known[str(source)]
    if Path(source).exists():
        kind = "a folder" if Path(source).is_dir() else "not a plain file"
        raise InputError(f"{source}: this is {kind}. Name a TOML file.")
    raise InputError(f"{source}: no such file, and no such preset ({', '.join(known)})")


def load(model: type[S], file: Path | None, overrides: Overrides | None = None) -> S:
    """Read `file` (or only the defaults) as a `model`, with `overrides` on top."""
    return _validate(model, _read(file) if file else {}, overrides or {}, file)


def _read(file: Path) -> dict[str, Any]:
    mend = "Name a TOML file, and give traces and tables by their keys in it."
    data = read_at_most(file, MAX_TOML_BYTES, mend)
    try:
        text = data.decode("utf-8-sig")
        if not text.strip():
            raise InputError("the file is empty. Save it, or write at least a comment in it.")
        return parse_toml(text)
    except UnicodeDecodeError:
        raise InputError(f"{file}: this is not UTF-8 text. Settings are TOML in UTF-8.") from None
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def override(settings: S, overrides: Overrides) -> S:
    """A copy of `settings` with `overrides` on top, checked as a file would be."""
    return _validate(type(settings), settings.model_dump(exclude_unset=True), overrides, None)


def dumps(settings: Section) -> str:
    """Every setting, defaults included, as TOML that `load` reads back."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return str(value) if isinstance(value, Path) else value

    return tomli_w.dumps(plain(settings.model_dump(exclude_none=True)))


def _validate(model: type[S], data: dict[str, Any], overrides: Overrides, file: Path | None) -> S:
    for dotted, value in overrides.items():
        text_or_value = _OverrideText(value) if isinstance(value, str) else value
        data = _changed(data, model, dotted.split("."), text_or_value, dotted)
    try:
        return model.model_validate(data, context=file.parent if file else None)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key, problem = _explain(model, error)
        path = _up_to_list(key)
        typed = key and any(
            each.startswith(path) or path.startswith(each) for each in map(_up_to_list, overrides)
        )
        place = "--set" if typed else f"{file or 'settings'}:"
        raise InputError(f"{place} {key}: {problem}" if key else f"{place} {problem}") from None


def _up_to_list(dotted: str) -> str:
    return dotted.partition("[")[0] + "."


def _changed(
    table: Any, model: type[Section] | None, steps: list[str], value: Any, dotted: str
) -> Any:
    """A copy of `table`, the keys of a `model`, with `value` at the end of `steps`."""
    if not steps:
        return value
    step = _STEP.fullmatch(steps[0])
    if not step or len(steps) > MAX_TOML_DEPTH:
        raise InputError(f"--set {dotted:.200}: write the key as section.key or list[0].key")
    if isinstance(table, Section):
        table = table.model_dump(exclude_unset=True)
    if not isinstance(table, dict):
        raise InputError(f"--set {dotted}: {steps[0]} follows a value or a list, not a section")
    name, index = step.groups()
    field = model.model_fields.get(name) if model else None
    inner = section_in(field.annotation) if field else None
    if index is None:
        return table | {name: _changed(table.get(name, {}), inner, steps[1:], value, dotted)}
    entries = table.get(name, field and field.default)
    if not isinstance(entries, list | tuple):
        raise InputError(f"--set {dotted}: {name} is not a list")
    if int(index) >= len(entries):
        raise InputError(f"--set {dotted}: {name} has the entries 0 to {len(entries) - 1}")
    entries = list(entries)
    entries[int(index)] = _changed(entries[int(index)], inner, steps[1:], value, dotted)
    return table | {name: entries}


def _explain(model: type[BaseModel], error: ErrorDetails) -> tuple[str, str]:
    """The dotted key that `error` is about, and what is wrong with it."""
    key, known = "", list(model.model_fields)
    inner: type[BaseModel] | None = model
    for part in error["loc"]:
        if isinstance(part, int):
            key += f"[{part}]"
        elif inner is not None:  # past the last section, parts name the arms of a union
            key, known = f"{key}.{part}".lstrip("."), list(inner.model_fields)
            field = inner.model_fields.get(part)
            inner = field and section_in(field.annotation)
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(error["loc"][-1]).lower()[:100], known, n=1)
        mend = f"Did you mean {close[0]}?" if close else f"The keys here: {', '.join(known)}."
        return key, f"unknown key. {mend}"
    if error["type"] == "value_error":
        return key, str(error["ctx"]["error"])
    if error["type"] == "missing":
        return key, "this key is required"
    wanted = "should be a section" if error["type"] == "model_type" else error["msg"]
    return key, f"{wanted.replace('Input should', 'should')}, not {error['input']!r:.200}"


def section_in(annotation: Any) -> type[Section] | None:
    """The section that a field holds, alone or in a list, if it holds one."""
    if isinstance(annotation, type) and not get_args(annotation):
        return annotation if issubclass(annotation, Section) else None
    return next(filter(None, map(section_in, get_args(annotation))), None)
