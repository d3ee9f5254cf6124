"""The user's own Python, named in a job as `file.py:name`."""

import runpy
from typing import Any

from wayside.errors import InputError


def call_named(reference: str) -> Any:
    """Run the file, and call its function or class `name` with no arguments."""
    file, colon, name = reference.rpartition(":")
    if not colon:
        raise InputError(f"{reference}: write it as file.py:name")
    try:
        names = runpy.run_path(file)
        if callable(names.get(name)):
            return names[name]()
    except Exception as error:
        raise InputError(f"{reference} failed with {type(error).__name__}: {error}") from error
    raise InputError(f"{file} has no function or class named {name!r}")
