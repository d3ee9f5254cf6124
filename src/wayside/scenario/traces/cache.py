"""Parsed traces on disk, under a digest of the file's bytes, so that none can be stale."""

import contextlib
import hashlib
import json
import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import platformdirs

from wayside.scenario.traces.trace import Trace

FORMAT = 1
MIN_FILE_BYTES = 1 << 20
"""A smaller file is parsed about as fast as its entry is read."""
MAX_CACHE_BYTES = 4 << 30
_ARRAYS = ("stint_vehicle", "offsets", "time_s", "x_m", "y_m")


def entry_for(path: Path, *options: object) -> Path:
    """Where `path` is kept, as read with `options` by this very source code."""
    here = Path(__file__).parent
    digest = hashlib.sha256(repr(options).encode())
    for source in sorted([*here.glob("*.py"), *(here.parents[1] / "tables").glob("*.py")]):
        digest.update(source.read_bytes())
    with path.open("rb") as file:
        hashlib.file_digest(file, lambda: digest)
    folder = os.environ.get("WAYSIDE_CACHE_DIR") or platformdirs.user_cache_dir("wayside")
    return Path(folder, "traces", f"v{FORMAT}-{digest.hexdigest()[:32]}.npz")


def load(entry: Path) -> Trace | None:
    """The trace in `entry`, unless it is absent or damaged."""
    try:
        with entry.open("rb") as file, np.load(file) as stored:
            ids, origin_s, crs = json.loads(stored["about"].tobytes())
            arrays = {name: stored[name] for name in _ARRAYS}
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    with contextlib.suppress(OSError):
        entry.touch()
    return Trace(tuple(ids), **arrays, origin_s=origin_s, crs=crs)


def store(entry: Path, trace: Trace) -> None:
    """Write `entry` whole or not at all, and drop the entries longest unused if space is short."""
    about = json.dumps([trace.vehicle_ids, trace.origin_s, trace.crs]).encode()
    arrays = {name: getattr(trace, name) for name in _ARRAYS}
    entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
        draft = Path(folder, entry.name)
        np.savez(draft, about=np.frombuffer(about, dtype=np.uint8), **arrays)
        draft.replace(entry)
    with contextlib.suppress(FileNotFoundError):  # another run is tidying up too
        kept_bytes = 0
        for other in sorted(entry.parent.glob("v*-*.npz"), key=os.path.getmtime, reverse=True):
            kept_bytes += other.stat().st_size
            if kept_bytes > MAX_CACHE_BYTES and other != entry:
                other.unlink()
