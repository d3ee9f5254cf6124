"""Hypothesis strategies that damage a good message, so that most of it still gets past a parser."""

import json
import tomllib
from contextlib import contextmanager, suppress

import tomli_w
from hypothesis import assume, settings
from hypothesis import strategies as st

from wayside.errors import CheckError, InputError

ODD_VALUES = st.sampled_from(
    [
        *(None, True, [], {}, [[]], [None], {"\ud800": 1}),
        *(0, -1, 1, 3, 2**31, 2**53, 2**64, 10**400, 0.5, 1e-9, 1e-300, 1e15, 1e308),
        *(float("nan"), float("inf")),
        *("", "0", "0x", "0x0", "0x-1", "0x1_0", "0x" + "f" * 64, "f" * 65, "revert"),
        *("\x1b[2J\nForged: line", "\ud800", "\0", "é" * 5000),
    ]
)


def only_own_errors():
    return suppress(CheckError, InputError)


@contextmanager
def holding(file, content):
    good = file.read_bytes()
    file.write_bytes(content)
    try:
        yield
    finally:
        file.write_bytes(good)


def share_of_examples(share):
    """Settings for a slow test, which still follow the profile."""
    return settings(max_examples=max(1, int(share * settings().max_examples)))


@st.composite
def damaged_bytes(draw, good):
    """A few stretches are changed, cut out or repeated."""
    data = bytearray(good)
    for _ in range(draw(st.integers(1, 3))):
        at, length = draw(st.integers(0, len(data))), draw(st.sampled_from([0, 1, 1, 4, 64, 10**9]))
        stretch = bytes(data[at : at + length])
        flipped = bytes(each ^ 1 for each in stretch)
        odd = st.sampled_from([b"", flipped, 2 * stretch, b"\xff" * 4, b"[" * 5000])
        data[at : at + length] = draw(odd | st.binary(min_size=1, max_size=1))
    return bytes(data)


@st.composite
def damaged_value(draw, good):
    """Somewhere inside a JSON value, a part is replaced, dropped or added."""
    if not (good and isinstance(good, dict | list)) or draw(st.integers(0, 9)) == 9:
        return draw(ODD_VALUES)
    copy = good.copy()
    key = draw(st.sampled_from(list(good) if isinstance(good, dict) else range(len(good))))
    match draw(st.integers(0, 9)):
        case 9:
            del copy[key]
        case 8 if isinstance(copy, list):
            copy.append(copy[key])
        case 8:
            copy[str(draw(ODD_VALUES))] = 1
        case _:
            copy[key] = draw(damaged_value(copy[key]))
    return copy


def damaged_json(good):
    """JSON text, damaged as a value or as bytes."""
    as_value = damaged_value(json.loads(good)).map(lambda value: json.dumps(value).encode())
    return as_value | damaged_bytes(good)


@st.composite
def damaged_toml(draw, good):
    """Valid TOML, with a value or a key that is not as it was."""
    try:
        return tomli_w.dumps(draw(damaged_value(tomllib.loads(good)))).encode().decode()
    except (TypeError, AttributeError, UnicodeError):  # TOML cannot say it
        assume(False)
