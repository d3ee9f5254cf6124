"""Traces in tables: SUMO's CSV and Parquet, GPS fixes, and plain `time,id,x,y`."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wayside.errors import InputError
from wayside.progress import Advance, warn
from wayside.scenario.mobility_schema import Coordinates
from wayside.scenario.traces.coordinates import POSITION_COLUMNS, read_positions
from wayside.scenario.traces.samples import Collector, Samples
from wayside.tables import Table, plain_name, read_blocks
from wayside.tables.times import could_be_serial_days, unit_s

TIME_NAMES = (
    *("time_s", "timestep_time", "timestamp", "datetime", "time", "t", "seconds", "time_sec"),
    *("time_ms", "timestamp_s", "timestamp_ms", "timestamp_utc", "time_utc", "unix_time", "epoch"),
    *("gps_time", "recorded_at", "recorded_at_time", "ts", "date"),
)
VEHICLE_NAMES = (
    *("vehicle_id", "vehicle", "veh_id", "vehicle_ref", "car_id", "taxi_id", "bus_id", "device_id"),
    *("car", "taxi", "id", "node_id", "node", "track_id", "trajectory_id", "trip_id"),
)
_COLUMNS = {
    "time_s": TIME_NAMES,
    "date": ("day",),
    "vehicle_id": VEHICLE_NAMES,
    **POSITION_COLUMNS,
    "speed": ("vehicle_speed", "speed_mps"),
    "lane": ("vehicle_lane",),
    "edge": ("vehicle_edge",),
    "type": ("vehicle_type",),
}
_SUMO_NON_VEHICLES = ["DEFAULT_PEDTYPE", "DEFAULT_CONTAINERTYPE"]


def read_tabular(path: Path, advance: Advance, coordinates: Coordinates | None) -> Samples:
    collector = Collector(path)
    from_sumo, told, unfixed = False, None, 0
    for table in read_blocks(path, _COLUMNS, advance):
        table.require("time_s", "vehicle_id")
        from_sumo = _is_from_sumo(table)
        if from_sumo:
            table = table.where(_is_vehicle(table))
        x, y, told = read_positions(table, coordinates)
        if told == "degrees":
            fixed = (x != 0) | (y != 0)  # receivers report 0, 0 until they have a fix
            unfixed += int((~fixed).sum())
            table, x, y = table.where(fixed), x[fixed], y[fixed]
        if len(table):
            time_s = table.seconds("time_s", "date")
            speed_mps = table.numbers("speed", np.nan) if from_sumo else np.nan
            collector.add(table.text("vehicle_id"), time_s, x, y, speed_mps)
    if unfixed:
        warn(f"{path}: left out {unfixed:,} rows at latitude 0, longitude 0, which have no fix.")
    if from_sumo and not len(collector):
        raise InputError(
            f"{path}: there are no vehicles in it; a row with no lane is a pedestrian. "
            "For a mesoscopic run, have SUMO write XML."
        )
    samples, heading = (
        collector.samples("sumo" if from_sumo else "measured", told),
        table.heading("time_s"),
    )
    if unit_s(heading) is None and could_be_serial_days(samples.time_s):
        raise InputError(
            f"{path}, column {heading}: {samples.time_s[0]:.15g} could be seconds, or a "
            "spreadsheet's count of days. Call the column time_s, or save it as dates and times."
        )
    return samples


def _is_from_sumo(table: Table) -> bool:
    tagged = plain_name(table.heading("time_s")) == "timesteptime"
    return tagged or all(name in table for name in ("x", "lane", "edge"))


def _is_vehicle(table: Table) -> NDArray[np.bool_]:
    """False for SUMO's rows of empty time steps, and of pedestrians, who have no lane."""
    vehicles = table.filled("vehicle_id") | table.filled("x")
    if "lane" not in table:
        vehicles &= ~table.text("type", "").is_in(_SUMO_NON_VEHICLES).to_numpy()
    elif "edge" in table:
        vehicles &= table.filled("lane") | ~table.filled("edge")
    else:
        vehicles &= table.filled("lane")
    return vehicles
