"""Telling metres from degrees, and projecting degrees onto a plane."""

import numpy as np

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.scenario.mobility_schema import Coordinates
from wayside.scenario.traces.samples import Samples
from wayside.tables import Table

POSITION_COLUMNS = {
    "x_m": ("easting", "utm_x", "utm_x_m"),
    "y_m": ("northing", "utm_y", "utm_y_m"),
    "x": ("vehicle_x", "pos_x", "x_pos", "position_x"),
    "y": ("vehicle_y", "pos_y", "y_pos", "position_y"),
    "longitude": ("lon", "lng", "long", "lon_deg", "longitude_deg", "gps_lon", "gps_longitude"),
    "latitude": ("lat", "lat_deg", "latitude_deg", "gps_lat", "gps_latitude"),
}
MAX_COORDINATE_M = 1e8
MAX_REACH_M = 1_000_000
"""How far from its middle a trace in degrees may reach; UTM stretches lengths there by 1 to 2%."""

_DEGREE_M = 111_000
_FASTEST_IN_DEGREES_MPS = 300
_EVIDENCE_SAMPLES = 200_000
_HOW_TO_SAY = 'Say which with --coordinates, or with coordinates = "..." under [mobility]'


def read_positions(
    table: Table, prefer: Coordinates | None = None
) -> tuple[Floats, Floats, Coordinates | None]:
    """A table's east and north columns, and their unit if their names give it."""
    plane = ("x_m", "y_m") if "x_m" in table or "y_m" in table else ("x", "y")
    has_plane = any(name in table for name in plane)
    in_degrees = ["longitude" in table, "latitude" in table]
    if (all(in_degrees) and prefer != "metres") or (any(in_degrees) and not has_plane):
        longitude = table.numbers("longitude", at_least=-180, at_most=360)
        return longitude, table.numbers("latitude", at_least=-90, at_most=90), "degrees"
    if not has_plane:
        raise InputError(
            f"{table.path}: there are no positions in it. It needs the columns x and y, or "
            f"latitude and longitude. The header has: {', '.join(table.header):.300}."
        )
    x, y = (table.numbers(n, at_least=-MAX_COORDINATE_M, at_most=MAX_COORDINATE_M) for n in plane)
    return x, y, "metres" if plane[0] == "x_m" else None


def could_be_degrees(x: Floats, y: Floats) -> bool:
    """Whether bare x and y are in the range of degrees, and fine enough to be of use as such."""
    stride = len(x) // _EVIDENCE_SAMPLES + 1
    both = np.stack([x[::stride], y[::stride]])
    if np.median(np.abs(both), axis=1).max() > 360:
        return False
    decimals = 2 if np.ptp(both, axis=1).max() >= 1 else 1
    return not np.array_equal(both, both.round(decimals))


def settle_coordinates(samples: Samples, said: Coordinates | None) -> Coordinates:
    """What the x and y of sorted samples are: what the file shows, or else what the user said."""
    shown = samples.coordinates or _shown_by_values(samples)
    certain = samples.coordinates is not None or shown == "degrees"
    if certain and said not in (None, shown):
        raise InputError(
            f"{samples.path}: its positions are in {shown}, not {said}. "
            "Leave out the coordinates setting."
        )
    settled = said or shown
    if settled is None:
        raise InputError(
            f"{samples.path}: x and y (such as {samples.x[0]:.10g}, {samples.y[0]:.10g}) could be "
            f"metres or degrees of longitude and latitude. {_HOW_TO_SAY}."
        )
    return settled


def _shown_by_values(samples: Samples) -> Coordinates | None:
    rows = slice(_EVIDENCE_SAMPLES)
    x, y = samples.x[rows], samples.y[rows]
    step_s = np.diff(samples.time_s[rows])
    steps = np.flatnonzero((np.diff(samples.vehicle[rows]) == 0) & (step_s > 0))
    pace = np.hypot(np.diff(x), np.diff(y))[steps] / step_s[steps]
    reported_mps = samples.speed_mps[steps + 1]
    moving = reported_mps > 1
    if moving.any():
        units_per_m = np.median(pace[moving] / reported_mps[moving])
        if 0.1 < units_per_m * _DEGREE_M < 10:
            return "degrees"
        if 0.1 < units_per_m < 10:
            return "metres"
    too_fast = pace.any() and np.median(pace[pace > 0]) * _DEGREE_M > _FASTEST_IN_DEGREES_MPS
    return "metres" if too_fast or not could_be_degrees(x, y) else None


def project_samples(samples: Samples) -> str:
    """Turn longitude and latitude into metres in the UTM zone of their middle, and name it."""
    outside = (np.abs(samples.y) > 90) | (samples.x < -180) | (samples.x > 360)
    if outside.any():
        raise samples.error(
            int(outside.argmax()), "is not on the globe. x must be longitude, and y latitude"
        )
    stride = len(samples.x) // _EVIDENCE_SAMPLES + 1
    longitude, latitude = (
        np.quantile(v[::stride], 0.5, method="lower") for v in (samples.x, samples.y)
    )
    zone = int((longitude + 180) % 360 // 6) + 1
    crs = f"EPSG:{(32600 if latitude >= 0 else 32700) + zone}"
    middle_x, middle_y = project(crs, np.array([longitude]), np.array([latitude]))
    samples.x, samples.y = project(crs, samples.x, samples.y)
    near = np.abs(samples.x - middle_x) < MAX_REACH_M
    near &= np.abs(samples.y - middle_y) < MAX_REACH_M
    if not near.all():
        raise samples.error(
            int(near.argmin()),
            f"is over {MAX_REACH_M // 1000:,} km from the middle of the trace. Remove stray fixes",
        )
    return crs


def project(crs: str, longitude: Floats, latitude: Floats) -> tuple[Floats, Floats]:
    """WGS 84 degrees as x and y in `crs`."""
    from pyproj import Transformer  # slow to import, and most traces are in metres

    transformer = Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    if len(longitude) == 1:  # pyproj takes an array of one for a scalar
        x_m, y_m = transformer.transform(longitude[0], latitude[0])
        return np.array([x_m]), np.array([y_m])
    return transformer.transform(longitude, latitude)
