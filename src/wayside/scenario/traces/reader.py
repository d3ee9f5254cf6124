"""Reading a trace of any format, and saying what it holds."""

import codecs
import re
from functools import partial
from pathlib import Path

import numpy as np

from wayside.errors import InputError
from wayside.progress import Advance, progress
from wayside.scenario.mobility_schema import Coordinates
from wayside.scenario.traces import cache
from wayside.scenario.traces.coordinates import project_samples, settle_coordinates
from wayside.scenario.traces.fcd import read_fcd
from wayside.scenario.traces.ns2 import read_ns2
from wayside.scenario.traces.samples import Samples
from wayside.scenario.traces.stints import build_trace, drop_repeats, sort_samples
from wayside.scenario.traces.tabular import read_tabular
from wayside.scenario.traces.trace import Trace
from wayside.tables.files import first_bytes, size_of


def read_trace(
    path: str | Path, coordinates: Coordinates | None = None, max_gap_s: float | None = None
) -> Trace:
    """Read SUMO FCD, an ns-2 script or a table of positions; the content tells which it is.

    `coordinates` says what x and y are, where the file cannot tell. A vehicle is absent between
    samples more than `max_gap_s` apart; by default that follows from how often it is sampled.
    """
    path = Path(path)
    if coordinates not in (None, "metres", "degrees"):
        raise InputError(f"coordinates must be metres or degrees, not {coordinates!r}.")
    if max_gap_s is not None and not max_gap_s > 0:
        raise InputError(f"max_gap_s must be above 0, not {max_gap_s}.")
    size = size_of(path)
    with progress(f"Reading {path.name}", size) as advance:
        parse = partial(_parse, path, advance, coordinates, max_gap_s)
        if size < cache.MIN_FILE_BYTES:
            return parse()
        return cache.cached(path, parse, coordinates, max_gap_s)


def describe_trace(trace: Trace) -> dict[str, int | float | str | None]:
    """The facts that `wayside trace` prints."""
    return {
        "vehicles": len(trace.vehicle_ids),
        "samples": trace.samples,
        "duration_s": trace.duration_s,
        "width_m": round(float(np.ptp(trace.x_m)), 3),
        "height_m": round(float(np.ptp(trace.y_m)), 3),
        "stints": trace.stints,
        "most_at_once": trace.most_at_once(),
        "origin_s": trace.origin_s,
        "crs": trace.crs,
    }


def _parse(
    path: Path, advance: Advance, coordinates: Coordinates | None, max_gap_s: float | None
) -> Trace:
    samples = _read_samples(path, advance, coordinates)
    sort_samples(samples)
    samples.coordinates = settle_coordinates(samples, coordinates)
    crs = project_samples(samples) if samples.coordinates == "degrees" else None
    drop_repeats(samples)
    return build_trace(samples, crs, max_gap_s)


def _read_samples(path: Path, advance: Advance, coordinates: Coordinates | None) -> Samples:
    head = first_bytes(path, 1 << 16).removeprefix(codecs.BOM_UTF8)
    if head.lstrip().startswith(b"<"):
        return read_fcd(path, advance)
    if re.search(rb"(?:^|[\r\n])[ \t]*\$(node_?\(|ns_\s)", head):
        return read_ns2(path, advance)
    return read_tabular(path, advance, coordinates)
