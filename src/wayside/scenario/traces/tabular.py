"""Traces in tables: SUMO's CSV and Parquet, GPS fixes, and plain `time,id,x,y`."""

from pathlib import Path

import numpy as np

from wayside.progress import warn
from wayside.scenario.traces.coordinates import POSITION_COLUMNS, read_positions
from wayside.scenario.traces.samples import Collector, Coordinates, Samples
from wayside.tables import Table, read_blocks
from wayside.tables.files import Advance

TIME_NAMES = (
    *("time_s", "timestep_time", "timestamp", "datetime", "time", "t", "seconds", "time_sec"),
    *("time_ms", "timestamp_s", "timestamp_ms", "timestamp_utc", "time_utc", "unix_time", "epoch"),
    *("gps_time", "recorded_at", "recorded_at_time", "ts", "date"),
)
VEHICLE_NAMES = (
    *("vehicle_id", "vehicle", "veh_id", "vehicle_ref", "car_id", "taxi_id", "bus_id", "device_id"),
    *("node_id", "node", "track_id", "trajectory_id", "car", "taxi", "trip_id", "id"),
)
_COLUMNS = {
    "time_s": TIME_NAMES,
    "date": ("day",),
    "vehicle_id": VEHICLE_NAMES,
    **POSITION_COLUMNS,
    "speed": ("vehicle_speed", "speed_mps"),
    "lane": ("vehicle_lane",),
    "edge": ("vehicle_edge",),
    "slope": ("vehicle_slope",),
}


def read_tabular(path: Path, advance: Advance, coordinates: Coordinates | None) -> Samples:
    collector = Collector(path)
    from_sumo, told, unfixed = False, None, 0
    for table in read_blocks(path, _COLUMNS, advance):
        table.require("time_s", "vehicle_id")
        from_sumo = table.heading("time_s") == "timestep_time" or (
            "x" in table and any(name in table for name in ("lane", "edge")) and "slope" in table
        )
        if from_sumo:
            table = _vehicle_rows(table)
        if not len(table):
            continue
        x, y, told = read_positions(table, coordinates)
        if told == "degrees":
            fixed = (x != 0) | (y != 0)  # receivers report 0, 0 until they have a fix
            unfixed += int((~fixed).sum())
            table, x, y = table.where(fixed), x[fixed], y[fixed]
        if len(table):
            speed_mps = table.numbers("speed", np.nan) if from_sumo else np.nan
            collector.add(
                table.text("vehicle_id"), table.seconds("time_s", "date"), x, y, speed_mps
            )
    if unfixed:
        warn(f"{path}: left out {unfixed:,} rows at latitude 0, longitude 0, which have no fix.")
    return collector.samples("sumo" if from_sumo else "measured", told)


def _vehicle_rows(table: Table) -> Table:
    """Without SUMO's rows for empty time steps and for pedestrians, who have an edge and no lane."""
    vehicles = table.filled("vehicle_id") | table.filled("x")
    if "lane" in table:
        vehicles &= table.filled("lane") | ~table.filled("edge")
    return table if vehicles.all() else table.where(vehicles)
