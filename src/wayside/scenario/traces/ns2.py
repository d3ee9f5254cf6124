"""ns-2 movement scripts: `set X_` and `setdest` commands."""

import math
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from wayside.errors import InputError
from wayside.progress import Advance
from wayside.scenario.traces.coordinates import MAX_COORDINATE_M
from wayside.scenario.traces.samples import Collector, Samples
from wayside.scenario.traces.trace import TICK_S
from wayside.tables.files import text_blocks

MAX_COMMANDS = 20_000_000

_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"
_COMMAND = (
    rf'^(?:\$ns_\s+at\s+(?P<time>{_NUMBER})\s+"\s*)?\\?\$node_?\((?P<node>[^)]+)\)\s+'
    rf"(?:set\s+(?P<axis>[XYZ])_\s+(?P<value>{_NUMBER})"
    rf"|setdest\s+(?P<x>{_NUMBER})\s+(?P<y>{_NUMBER})\s+(?P<speed>{_NUMBER}))"
    r'\s*(?P<quote>")?\s*(?:;\s*(?:#.*)?)?$'
)
_SILENT = r"^(?:#|$)|\$god_"  # comments, and the hop counts that ns-2's setdest tool adds
_BEFORE_THE_START = -1.0

Point = tuple[float, float, float]
"""A time, an x and a y."""


class _Command(NamedTuple):
    """A `set`, with an axis and a value, or a `setdest`, with the rest."""

    line: int
    node: str
    time: float
    axis: str | None
    value: float
    x: float
    y: float
    speed: float


def read_ns2(path: Path, advance: Advance) -> Samples:
    blocks, count = [], 0
    for line, text in text_blocks(path, advance):
        blocks.append(_commands(path, line, text))
        count += len(blocks[-1])
        if count > MAX_COMMANDS:
            raise InputError(
                f"{path}: over the limit of {MAX_COMMANDS:,} commands. Use SUMO's FCD."
            )
    commands = pl.concat(blocks).filter(pl.col("axis").ne_missing("Z"))
    moves = commands.filter(pl.col("axis").is_null())
    if moves.is_empty():
        raise InputError(f"{path}: no node ever moves. Add setdest commands, with their times.")
    collector = Collector(path)
    if _is_recording(commands, moves):
        collector.add(moves["node"], moves["time"], moves["x"], moves["y"], moves["speed"])
        return collector.samples("sumo", "metres")
    nodes = commands.sort("time", maintain_order=True).sort(
        pl.col("line").first().over("node"), maintain_order=True
    )
    rows = map(_Command._make, nodes.select(_Command._fields).iter_rows())
    routes = {node: _route(path, list(own)) for node, own in groupby(rows, attrgetter("node"))}
    end_s = max(route[-1][0] for route in routes.values())
    for route in routes.values():
        _extend(route, (end_s, *route[-1][1:]))
    time_s, x, y = np.array(list(chain.from_iterable(routes.values()))).T
    owner = np.arange(len(routes)).repeat([len(route) for route in routes.values()])
    collector.add(pl.Series(list(routes)).gather(owner), time_s, x, y, np.nan)
    return collector.samples("waypoints", "metres")


def _commands(path: Path, first_line: int, text: str) -> pl.DataFrame:
    lines = pl.Series("text", text.split("\n")).str.strip_chars().to_frame()
    lines = lines.with_row_index("line", first_line).filter(~pl.col("text").str.contains(_SILENT))
    commands = lines.with_columns(pl.col("text").str.extract_groups(_COMMAND).struct.unnest())
    commands = commands.with_columns(pl.col("time", "value", "x", "y", "speed").cast(pl.Float64))
    bad = commands.filter(
        pl.col("node").is_null()
        | (pl.col("time").is_null() != pl.col("quote").is_null())
        | (pl.min_horizontal("time", "speed") < 0)
        | (pl.max_horizontal(pl.col("value", "x", "y").abs()) > MAX_COORDINATE_M)
    )
    if len(bad):
        raise InputError(
            f"{path}, line {bad['line'][0]}: {bad['text'][0][:80]!r} is cut off, out of range or "
            "no movement command. Write $node_(0) set X_ 1.5, or "
            '$ns_ at 2 "$node_(0) setdest X Y SPEED".'
        )
    untimed = pl.when(pl.col("axis").is_null()).then(0.0).otherwise(_BEFORE_THE_START)
    return commands.drop("text", "quote").with_columns(pl.col("time").fill_null(untimed))


def _is_recording(commands: pl.DataFrame, moves: pl.DataFrame) -> bool:
    """Whether each `setdest` says where the node is, not where it heads, as SUMO's exporter does.

    The sign is that every node's first one names its starting point, and that they keep a beat.
    """
    starts = commands.group_by("node").agg(
        pl.col("value").filter(pl.col("axis") == "X").last().eq(pl.col("x").drop_nulls().first())
        & pl.col("value").filter(pl.col("axis") == "Y").last().eq(pl.col("y").drop_nulls().first())
    )
    steps = moves.select(pl.col("time").diff().over("node").round(3).drop_nulls()).to_series()
    on_the_beat = len(steps) > 0 and 2 * (steps == steps.min()).sum() > len(steps)
    return on_the_beat and bool(starts["value"].fill_null(False).all())


def _route(path: Path, commands: list[_Command]) -> list[Point]:
    """The corners of one node's way, as ns-2 drives it."""
    start = {each.axis: each.value for each in commands if each.time < 0}
    if len(start) < 2:
        raise InputError(
            f"{path}, line {commands[0].line}: node {commands[0].node:.100} has no starting point. "
            "Give it a 'set X_' and a 'set Y_'."
        )
    route: list[Point] = [(0.0, start["X"], start["Y"])]
    arrival: Point | None = None
    for _, _, time_s, axis, value, to_x, to_y, speed_mps in commands:
        if time_s < 0:
            continue
        _drive(route, arrival, time_s)
        now_s, x, y = route[-1]
        arrival = None
        if axis:
            x, y = (value, y) if axis == "X" else (x, value)
            if now_s > time_s or now_s == 0:  # the other axis of the same jump, or the start
                route.pop()
            route.append((time_s + TICK_S if route else 0.0, x, y))
        elif speed_mps > 0:
            arrival = (now_s + math.hypot(to_x - x, to_y - y) / speed_mps, to_x, to_y)
    if arrival:
        _extend(route, arrival)
    return route


def _drive(route: list[Point], arrival: Point | None, until_s: float) -> None:
    """Go on towards `arrival`, and wait there, until `until_s`."""
    now_s, x, y = route[-1]
    if arrival and arrival[0] > max(until_s, now_s):
        share = (until_s - now_s) / (arrival[0] - now_s)
        x, y = x + share * (arrival[1] - x), y + share * (arrival[2] - y)
    elif arrival:
        _extend(route, arrival)
        _, x, y = arrival
    _extend(route, (until_s, x, y))


def _extend(route: list[Point], point: Point) -> None:
    if point[0] > route[-1][0] + 2 * TICK_S:
        route.append(point)
