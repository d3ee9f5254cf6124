"""The errors that users are meant to see. Each is one sentence or two, never a traceback."""

import importlib.util


class InputError(ValueError):
    """Bad input. The message names the file, the line or key, and the mend. Exit status 2."""


class CheckError(Exception):
    """A check that the user asked for did not hold. Exit status 1."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise with the install command unless `modules`, which `extra` brings, are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"This needs {module}, from Wayside's '{extra}' extra. "
                f'In a clone of Wayside, run: pip install ".[{extra}]"'
            )


def printable(text: str, keep: str = "") -> str:
    """`text` with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)
