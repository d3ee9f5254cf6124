"""Reaching a Dask cluster, and telling whether it runs the same code as this process."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from wayside.errors import InputError, require_extra
from wayside.folders import library_versions
from wayside.progress import stderr, warn

if TYPE_CHECKING:
    from distributed import Client

ONE_AT_A_TIME = threading.Lock()
"""Work seeds PyTorch's global generator, so the threads of a Dask worker must take turns."""
_PACKAGE = Path(__file__).parents[1]
_SHAPES_NO_RESULT = {"__pycache__", "cli", "live", "presets", "report"}
"""A preset counts through the settings that it resolves to."""


@cache
def source_version() -> str:
    """A digest of the files of Wayside that results depend on."""
    digest = hashlib.sha256()
    for file in sorted(_PACKAGE.rglob("*")):
        name = file.relative_to(_PACKAGE)
        if file.is_file() and _SHAPES_NO_RESULT.isdisjoint(name.parts) and file.name[0] != ".":
            digest.update(name.as_posix().encode() + file.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]


@cache
def code_version() -> str:
    """`source_version`, with the releases of the libraries that do the arithmetic."""
    found = {name: version.partition("+")[0] for name, version in library_versions().items()}
    return ", ".join([f"wayside {source_version()}", *(f"{n} {v}" for n, v in found.items())])


def require_version(expected: str) -> None:
    """Run on a worker, before each piece of work."""
    if code_version() != expected:
        raise InputError(
            f"A worker has other code ({code_version()}) than this machine ({expected}). "
            "Install the same versions on both, and restart the workers."
        )


@contextmanager
def connect(address: str) -> Iterator["Client"]:
    """A client of the scheduler at `address`, once it has a worker. The cluster is left running."""
    require_extra("cluster")
    from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: {error}. Give the address that `dask scheduler` prints, "
            "such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        if not client.nthreads():
            stderr.print(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        if max(client.nthreads().values(), default=1) > 1:
            warn("A worker does one thing at a time. Start one for each core, with --nthreads 1.")
        try:
            client.run(require_version, code_version())
        except ImportError as error:
            raise InputError(f"--scheduler {address}: install Wayside there ({error}).") from None
        yield client
