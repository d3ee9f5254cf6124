"""The errors that users are meant to see. Each is one sentence or two, never a traceback."""

import importlib.util
from collections.abc import Sequence
from typing import Any, Protocol

_EXTRAS = {
    "cluster": ("distributed",),
    "federate": ("torch",),
    "flower": ("flwr", "torch"),
    "learn": ("torch", "stable_baselines3"),
    "ledger": ("eth", "eth_abi", "eth_keys", "httpx"),
    "live": ("aiohttp", "fastapi", "httptools", "prometheus_client", "uvicorn"),
}
"""A few modules of each extra, by which to tell that it is installed."""


class InputError(ValueError):
    """Bad input. The message names the file, the line or key, and the mend. Exit status 2."""


class CheckError(Exception):
    """A check that the user asked for did not hold. Exit status 1."""


class _Invalid(Protocol):
    def errors(self) -> Sequence[Any]: ...


def require_extra(extra: str, *modules: str) -> None:
    """Raise with the install command unless `extra`, or these `modules` of it, can be imported."""
    for module in modules or _EXTRAS[extra]:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"This needs {module}, from Wayside's '{extra}' extra. "
                f'In a clone of Wayside, run: pip install ".[{extra}]"'
            )


def require_at_most(limit: int, count: float, what: str, mend: str) -> None:
    """`what` has a `{}` for the count, and starts with the file or key that it is about."""
    if not count <= limit:
        head, _, tail = what.rpartition("{}")
        raise InputError(f"{head}{count:,.0f}{tail}, past the limit of {limit:,}. {mend}")


def first_problem(error: "_Invalid") -> str:
    """Where pydantic first found fault, and with what. The value is not quoted."""
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    return f"{place:.200}: {first['msg']}" if place else str(first["msg"])


def printable(text: str, keep: str = "") -> str:
    """`text` with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)
