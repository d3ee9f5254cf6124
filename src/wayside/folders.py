"""Result folders: locked while a run writes, and whole once `summary.json` is there."""

import errno
import json
import os
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from filelock import FileLock, Timeout

from wayside.errors import InputError
from wayside.progress import warn

SUMMARY = "summary.json"
DETAILS = "details.json"
REPORT = "report.html"
MODEL = "model.safetensors"
MANIFEST = "manifest.json"
_LIBRARIES = (
    *("numpy", "numba", "scipy", "polars", "pyproj"),
    *("torch", "stable-baselines3", "dp-accounting"),
)


@dataclass(frozen=True)
class ResultFolder:
    """Where a run's results will lie (`path`), and where it writes them until then (`draft`)."""

    path: Path
    draft: Path


@contextmanager
def result_folder(
    out: str | Path | None, command: str, subject: str = "", *, overwrite: bool = False
) -> Iterator[ResultFolder]:
    """Claim `out`, or a new folder under `results/`, and publish the draft if the block ends well.

    Hidden entries of `out` are left alone, so a run can keep checkpoints there and resume.
    A folder that was made for a run that leaves nothing is removed again.
    """
    is_new = out is None or not Path(out).exists()
    path = Path(out) if out is not None else _new_folder(command, subject)
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{path}: another run is writing here. Choose another --out.") from None
    with lock:
        earlier = _earlier_results(path, command, overwrite)
        draft = path / ".draft"
        shutil.rmtree(draft, ignore_errors=True)
        try:
            draft.mkdir()
            yield ResultFolder(path, draft)
            _publish(draft, path, command, earlier)
        except Exception as error:
            full = os.strerror(errno.ENOSPC)  # Polars has only the text, in an error of its own
            if full in str(error) and not getattr(error, "filename", None):
                raise OSError(errno.ENOSPC, full, str(path)) from error
            raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            if is_new and list(path.iterdir()) == [path / ".lock"]:
                with suppress(OSError):
                    (path / ".lock").unlink()
                    path.rmdir()


def _new_folder(command: str, subject: str) -> Path:
    name = command if subject in ("", command) else f"{command}-{subject}"
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    path, attempt = Path("results", stem), 1
    while True:
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            attempt += 1
            path = Path("results", f"{stem}-{attempt}")
        else:
            return path


def _earlier_results(path: Path, command: str, overwrite: bool) -> list[str]:
    """The files that an earlier run left in `path`, if they may be replaced.

    Only their own command knows what to keep of them, such as a record of the privacy spent.
    """
    present = sorted(entry.name for entry in path.iterdir() if not entry.name.startswith("."))
    if not present:
        return []
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        earlier, written_by = list(manifest["files"]), manifest["command"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} holds {present[0]} and is no result folder. Choose a new or empty --out."
        ) from None
    if written_by != command:
        raise InputError(f"{path} holds the results of `{written_by}`. Choose another --out.")
    if not overwrite:
        raise InputError(f"{path} holds results. Choose another --out, or pass --overwrite.")
    return earlier


def _publish(draft: Path, path: Path, command: str, earlier: list[str]) -> None:
    """Swap the `earlier` files for the draft's. The summary goes first and comes last."""
    names = sorted(entry.name for entry in draft.iterdir())
    manifest = {"format": 1, "command": command, "files": names, "versions": versions()}
    (draft / MANIFEST).write_text(json.dumps(manifest, indent=2), encoding="utf-8")
    replaced = draft / ".replaced"
    replaced.mkdir()
    moves = []
    for entry in sorted(path.iterdir(), key=lambda e: (e.name != SUMMARY, e.name == MANIFEST)):
        if entry.name in (*earlier, MANIFEST):
            moves.append((entry, replaced / entry.name))
        elif entry.name in names:
            kept = path / f"{entry.name}.{time.strftime('%Y%m%d-%H%M%S')}"
            moves.append((entry, kept))
            warn(f"{entry} was not written by Wayside, and is kept as {kept.name}")
    arriving = [MANIFEST, *sorted(names, key=lambda name: name == SUMMARY)]
    _move_all_or_none(moves + [(draft / name, path / name) for name in arriving])


def _move_all_or_none(moves: list[tuple[Path, Path]]) -> None:
    try:
        for source, target in moves:
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if not os.path.lexists(source):
                target.replace(source)
        raise


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | _versions("wayside") | library_versions()


def library_versions() -> dict[str, str]:
    """The installed releases of the libraries that results depend on."""
    return _versions(*_LIBRARIES)


def _versions(*names: str) -> dict[str, str]:
    return {
        name: each.version for name in names for each in list(metadata.distributions(name=name))[:1]
    }
