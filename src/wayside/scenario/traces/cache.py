"""Parsed traces on disk, under a digest of the file's bytes, so that none can be stale."""

import contextlib
import hashlib
import json
import os
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from wayside.errors import InputError
from wayside.progress import warn
from wayside.scenario.traces.trace import Trace

FORMAT = 1
MIN_FILE_BYTES = 256 << 10
"""A smaller file is parsed about as fast as its entry is read."""
MAX_CACHE_BYTES = 4 << 30
_ARRAYS = ("stint_vehicle", "offsets", "time_s", "x_m", "y_m")


def cached(path: Path, parse: Callable[[], Trace], *options: object) -> Trace:
    """What `parse` gives for `path` and `options`, from an earlier run if there was one."""
    before = path.stat()
    entry = _entry_for(path, *options)
    trace = _load(entry)
    if trace is None:
        trace = parse()
        after = path.stat()
        if (after.st_ctime_ns, after.st_size) != (before.st_ctime_ns, before.st_size):
            raise InputError(f"{path}: it changed while it was read. Wait until it is written.")
        try:
            _store(entry, trace)
        except OSError as error:
            warn(f"{path} will be parsed again next time, as it could not be cached: {error}")
    return trace


def _entry_for(path: Path, *options: object) -> Path:
    """Where `path` is kept, as read with `options` by this very source code."""
    here = Path(__file__).parent
    digest = hashlib.sha256(repr(options).encode())
    for source in sorted([*here.glob("*.py"), *(here.parents[1] / "tables").glob("*.py")]):
        digest.update(source.read_bytes())
    with path.open("rb") as file:
        hashlib.file_digest(file, lambda: digest)
    folder = os.environ.get("WAYSIDE_CACHE_DIR") or platformdirs.user_cache_dir("wayside")
    return Path(folder, "traces", f"v{FORMAT}-{digest.hexdigest()[:32]}.npz")


def _load(entry: Path) -> Trace | None:
    """The trace in `entry`, unless it is absent or damaged."""
    try:
        with zipfile.ZipFile(entry) as stored:
            ids, origin_s, crs = json.loads(_array(stored, "about").tobytes())
            arrays = {name: _array(stored, name) for name in _ARRAYS}
    except Exception:  # zipfile and NumPy meet damage with errors of a dozen types
        return None
    with contextlib.suppress(OSError):
        entry.touch()
    return Trace(tuple(ids), **arrays, origin_s=origin_s, crs=crs)


def _array(stored: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with stored.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member)
        if member.read(1):  # zipfile compares its checksum only at a member's end
            raise ValueError(f"{name} is longer than it declares")
    return array


def _store(entry: Path, trace: Trace) -> None:
    """Write `entry` whole or not at all, and drop the entries longest unused if space is short."""
    about = json.dumps([trace.vehicle_ids, trace.origin_s, trace.crs]).encode()
    arrays = {name: getattr(trace, name) for name in _ARRAYS}
    entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    draft = entry.with_stem(f"{entry.stem}-{uuid.uuid4().hex}")  # if left by a kill, it ages out
    try:
        np.savez(draft, about=np.frombuffer(about, dtype=np.uint8), **arrays)
        draft.replace(entry)
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(FileNotFoundError):  # another run is tidying up too
        kept_bytes = 0
        for other in sorted(entry.parent.glob("v*-*.npz"), key=os.path.getmtime, reverse=True):
            kept_bytes += other.stat().st_size
            if kept_bytes > MAX_CACHE_BYTES and other != entry:
                other.unlink()
