"""The keys of a settings file with their defaults and descriptions, read from its schema."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_origin

from pydantic import TypeAdapter

from wayside.config import MAX_COUNT, MAX_NUMBER, MAX_SEED, Overrides, Section, section_in

_BOUNDS = {
    "minimum": "from",
    "exclusiveMinimum": "over",
    "maximum": "up to",
    "exclusiveMaximum": "under",
}


@dataclass(frozen=True)
class Key:
    name: str
    default: str | None
    """As TOML; `None` if the key has no default."""
    allowed: str
    """The choices or the range, without the upper limit that all numbers share."""
    description: str


@dataclass(frozen=True)
class KeyTable:
    path: str
    description: str
    keys: list[Key]
    repeated: bool
    """Whether this is the schema of each entry of a list, written `[[path]]`."""


def tables_of(model: type[Section], path: str = "", repeated: bool = False) -> Iterator[KeyTable]:
    """The table for `model`, then those inside it."""
    keys, inner = [], []
    for name, field in model.model_fields.items():
        section, is_list = (
            section_in(field.annotation),
            get_origin(field.annotation) in (list, tuple),
        )
        if section:
            inner.append(tables_of(section, f"{path}.{name}".lstrip("."), is_list))
        if is_list or not section:
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            schema = TypeAdapter(field.rebuild_annotation()).json_schema()
            typed = None if default is None else as_toml(default)
            description = " ".join((field.description or "").split())
            keys.append(Key(name, typed, _allowed(schema), description))
    yield KeyTable(path, " ".join((model.__doc__ or "").split()), keys, repeated)
    for tables in inner:
        yield from tables


def _allowed(schema: dict[str, Any]) -> str:
    """What a JSON schema admits, in words."""
    if choices := schema.get("enum"):
        return ", ".join(f"`{choice}`" for choice in choices)
    inner = [*schema.get("anyOf", ()), *schema.get("prefixItems", ()), schema.get("items")]
    words = [_range(schema), *(_allowed(each) for each in inner if each)]
    if "maxItems" in schema and "prefixItems" not in schema:
        words.append(f"up to {schema['maxItems']:,} entries")
    return "; ".join(dict.fromkeys(filter(None, words)))


def _range(schema: dict[str, Any]) -> str:
    bounds = {
        word: f"{schema[key]:,.12g}"
        for key, word in _BOUNDS.items()
        if key in schema and schema[key] not in (MAX_COUNT, MAX_NUMBER, MAX_SEED)
    }
    if bounds.keys() == {"from", "up to"}:
        return " to ".join(bounds.values())
    return ", ".join(f"{word} {bound}" for word, bound in bounds.items())


def as_toml(value: Any) -> str:
    """A value as one would type it, with sections inline."""
    if isinstance(value, Section):
        given = value.model_dump(exclude_unset=True)
        return "{ " + ", ".join(f"{key} = {as_toml(item)}" for key, item in given.items()) + " }"
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], Section):
            return "[\n" + "".join(f"  {as_toml(item)},\n" for item in value) + "]"
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return (
        repr(value)
        if isinstance(value, float)
        else json.dumps(value, ensure_ascii=False, default=str)
    )


def commented_toml(model: type[Section], values: Overrides) -> str:
    """A file that sets `values` and shows every other key, commented out, at its default."""
    lines = []
    for table in tables_of(model):
        if table.repeated:
            continue
        lines += ["", f"[{table.path}]"] * bool(table.path) + _comment(table.description)
        for key in table.keys:
            dotted = f"{table.path}.{key.name}".lstrip(".")
            lines += [
                "",
                *_comment(key.description + f" Allowed: {key.allowed}." * bool(key.allowed)),
            ]
            if dotted in values:
                lines.append(f"{key.name} = {as_toml(values[dotted])}")
            else:
                lines.append(textwrap.indent(f"{key.name} = {key.default or '...'}", "# "))
    return "\n".join(lines) + "\n"


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent="## ", subsequent_indent="## ")
