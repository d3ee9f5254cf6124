"""Where the RSUs stand: read from a table, or placed where the traffic is."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.progress import warn
from wayside.scenario.placement import choose_positions, traffic_points
from wayside.scenario.spans import LEAST_AMOUNT, MAX_CORES
from wayside.scenario.traces import Trace
from wayside.scenario.traces.coordinates import (
    POSITION_COLUMNS,
    could_be_degrees,
    project,
    read_positions,
)
from wayside.tables import Aliases, Table, read_table

MAX_SITES = 50_000

_FAR_M = 2e7
"""Stands for a place on the far side of the globe, which a projection cannot reach."""
_COLUMNS = {"id": ("site_id", "rsu_id", "site", "rsu", "station_id", "name"), **POSITION_COLUMNS}
_SIZE_COLUMNS = {"cores": ("cpu_cores", "num_cores", "n_cores"), "cpu_ghz": ("ghz", "core_ghz")}


@dataclass(frozen=True)
class Sites:
    """Named points on a trace's plane."""

    ids: tuple[str, ...]
    x_m: Floats
    y_m: Floats
    cores: Floats = field(default_factory=lambda: np.array(np.nan))
    cpu_ghz: Floats = field(default_factory=lambda: np.array(np.nan))
    """Like `cores`, each site's own value, or NaN where the scenario's holds."""

    def __len__(self) -> int:
        return len(self.ids)

    def hardware(self, cores: int, cpu_ghz: Floats) -> tuple[Floats, Floats]:
        """Each site's cores and their speed: its own, or else those given."""
        return (
            np.where(np.isnan(self.cores), np.full(len(self), cores), self.cores),
            np.where(np.isnan(self.cpu_ghz), cpu_ghz, self.cpu_ghz),
        )


def read_sites(path: str | Path, trace: Trace, range_m: float) -> Sites:
    """Read sites in metres or degrees. At least one must be within `range_m` of the traffic."""
    sites, table, first = read_site_table(path, trace, range_m, _SIZE_COLUMNS)
    cores = table.integers("cores", 1, at_least=1, at_most=MAX_CORES)
    own = {
        "cores": np.where(table.filled("cores"), cores, np.nan),
        "cpu_ghz": table.numbers("cpu_ghz", np.nan, above=0, at_least=LEAST_AMOUNT, at_most=1e15),
    }
    cores_each, cpu_ghz_each = (by_site(table, first, name, own[name]) for name in own)
    return replace(sites, cores=cores_each, cpu_ghz=cpu_ghz_each)


def read_site_table(
    path: str | Path, trace: Trace, range_m: float, more: Aliases
) -> tuple[Sites, Table, list[int]]:
    """The sites, their table with the columns `more`, and for each row its site's first row."""
    table = read_table(path, {**_COLUMNS, **more}, max_rows=MAX_SITES)
    table.refuse_misspelt(more)
    x, y, unit = read_positions(table, None if trace.crs else "metres")
    ids, first = _distinct_sites(table, x, y)
    x, y = x[np.unique(first)], y[np.unique(first)]
    if unit is None and could_be_degrees(x, y):
        if trace.crs is None and np.ptp(np.stack([x, y]), axis=1).max() < 1:
            raise InputError(
                f"{path}: x and y (such as {x[0]:.10g}, {y[0]:.10g}) look like degrees, but the "
                "trace is in metres and has no place on the globe. Give sites in the trace's "
                "metres, in columns called x_m and y_m, or use a trace in degrees."
            )
        unit = "degrees" if trace.crs else "metres"
    if unit == "degrees":
        if trace.crs is None:
            raise InputError(
                f"{path}: the sites are in degrees, but the trace is in metres and has no place "
                "on the globe. Give the sites as x and y in the trace's metres, or use a trace "
                "in degrees (SUMO writes one with --fcd-output.geo)."
            )
        x, y = (np.nan_to_num(v, nan=_FAR_M, posinf=_FAR_M) for v in project(trace.crs, x, y))
    sites = Sites(ids, x, y)
    _check_near_traffic(table, sites, trace, range_m)
    return sites, table, first


def by_site(table: Table, first: list[int], name: str, values: Floats) -> Floats:
    """The `values` of a column for each site, whose repeated rows must agree."""
    differs = ~np.isclose(values, values[first], rtol=0, atol=0, equal_nan=True)
    table.refuse(differs, name, "differs from an earlier row of the same site. Keep one of them")
    return values[np.unique(first)]


def place_sites(trace: Trace, count: int, range_m: float, start_s: float, end_s: float) -> Sites:
    """Put `count` sites on the roads, to cover the traffic of a span and share it out."""
    positions = choose_positions(trace, count, range_m, start_s, end_s)
    positions = positions[np.lexsort(positions.T[::-1])]
    ids = tuple(f"rsu{index}" for index in range(count))
    return Sites(ids, positions[:, 0].copy(), positions[:, 1].copy())


def _distinct_sites(table: Table, x: Floats, y: Floats) -> tuple[tuple[str, ...], list[int]]:
    """The sites' names, and for each row the first of its site. A repeat is the same site."""
    names = table.text("id").to_list() if "id" in table else list(zip(x, y, strict=True))
    first: dict[object, int] = {}
    for row, name in enumerate(names):
        earlier = first.setdefault(name, row)
        if (x[row], y[row]) != (x[earlier], y[earlier]):
            line = f"{table.line_word} {table.lines[earlier]}"
            raise table.error(row, "id", f"also names the site on {line}. Give each its own id")
    ids = map(str, first) if "id" in table else (f"rsu{index}" for index in range(len(first)))
    return tuple(ids), [first[name] for name in names]


def _check_near_traffic(table: Table, sites: Sites, trace: Trace, range_m: float) -> None:
    driven = traffic_points(trace, 0, trace.duration_s, 50_000)
    stride = trace.samples // 200_000 + 1
    sampled = np.column_stack([trace.x_m[::stride], trace.y_m[::stride]])
    traffic = KDTree(np.concatenate([driven, sampled]), balanced_tree=False)
    positions = np.column_stack([sites.x_m, sites.y_m])
    distance_m = np.asarray(traffic.query(positions)[0])
    if distance_m.min() > range_m:
        (west, south), (east, north) = traffic.mins, traffic.maxes
        plane = f" in {trace.crs}; check the order of latitude and longitude" if trace.crs else ""
        raise InputError(
            f"{table.path}: every site is far from all traffic. The nearest, "
            f"{sites.ids[distance_m.argmin()]!r}, is {distance_m.min():,.0f} m from it, and the "
            f"range is {range_m:g} m. Use sites of the trace's area and units: it spans x "
            f"{west:.0f} to {east:.0f} m and y {south:.0f} to {north:.0f} m{plane}."
        )
    idle = np.flatnonzero(distance_m > range_m)
    if len(idle):
        warn(
            f"{table.path}: no traffic comes within {range_m:g} m of {len(idle):,} of "
            f"{len(sites):,} sites, such as {sites.ids[idle[0]]!r}."
        )
