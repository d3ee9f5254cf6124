"""Typed TOML settings: one loader for scenarios, jobs and studies."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from wayside.errors import InputError

Overrides = Mapping[str, Any]
"""Values by dotted key, such as `{"rsus.count": 8}`."""


class Section(BaseModel):
    """A TOML table. An attribute's docstring is its entry in the key reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


S = TypeVar("S", bound=Section)


class _OverrideText(str):
    """Text from an override. As a path it starts at the working folder, not at the file."""


def _existing_path(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str):
        return value
    folder = Path() if isinstance(value, _OverrideText) or not info.context else info.context
    path = (folder / Path(value).expanduser()).resolve()
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    return path


InputPath = Annotated[Path, BeforeValidator(_existing_path)]
Positive = Annotated[float, Field(gt=0, le=1e15, strict=True)]
NonNegative = Annotated[float, Field(ge=0, le=1e15, strict=True)]
PositiveOrInf = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=True)]
Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]
Count = Annotated[int, Field(ge=0, strict=True)]
PositiveCount = Annotated[int, Field(ge=1, strict=True)]


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `section.key=VALUE` assignments, where VALUE is TOML or else a bare string."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write it as section.key=VALUE")
        try:
            overrides[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key.strip()] = text.strip()
    return overrides


def locate(source: str | Path, presets: Path) -> Path:
    """The TOML file that `source` names: a file, or a preset in the folder `presets`."""
    if Path(source).is_file():
        return Path(source)
    known = {path.stem: path for path in sorted(presets.glob("*.toml"))}
    if str(source) not in known:
        raise InputError(f"{source}: no such file, and no such preset ({', '.join(known)})")
    return known[str(source)]


def load(model: type[S], file: Path | None, overrides: Overrides | None = None) -> S:
    """Read `file` (or only the defaults) as a `model`, with `overrides` on top."""
    try:
        data = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{file}: not valid TOML in UTF-8: {error}") from None
    return _validate(model, data, overrides or {}, file)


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
        *sections, key = dotted.split(".")
        table = data
        for section in sections:
            table = table.setdefault(section, {})
            if not isinstance(table, dict):
                raise InputError(f"--set {dotted}: {section} is a value, not a section")
        table[key] = _OverrideText(value) if isinstance(value, str) else value
    try:
        return model.model_validate(data, context=file.parent if file else None)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        key, problem = _explain(model, error)
        path = key.partition("[")[0] + "."
        typed = key and any(
            f"{each}.".startswith(path) or path.startswith(f"{each}.") for each in overrides
        )
        place = "--set" if typed else f"{file or 'settings'}:"
        raise InputError(f"{place} {key}: {problem}" if key else f"{place} {problem}") from None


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
        close = difflib.get_close_matches(str(error["loc"][-1]).lower(), known, n=1)
        mend = f"Did you mean {close[0]}?" if close else f"The keys here: {', '.join(known)}."
        return key, f"unknown key. {mend}"
    if error["type"] == "value_error":
        return key, str(error["ctx"]["error"])
    if error["type"] == "missing":
        return key, "this key is required"
    return key, f"{error['msg'].replace('Input should', 'should')}, not {error['input']!r}"


def section_in(annotation: Any) -> type[Section] | None:
    """The section that a field holds, alone or in a list, if it holds one."""
    if isinstance(annotation, type) and not get_args(annotation):
        return annotation if issubclass(annotation, Section) else None
    return next(filter(None, map(section_in, get_args(annotation))), None)
