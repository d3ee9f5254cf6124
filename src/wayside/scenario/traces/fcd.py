"""SUMO's floating car data in XML."""

import math
import re
from pathlib import Path
from xml.parsers import expat

import polars as pl

from wayside.errors import InputError
from wayside.scenario.traces.samples import Collector, Coordinates, Samples
from wayside.tables import times
from wayside.tables.files import BLOCK_BYTES, Advance, bytes_on_disk_read, open_bytes


def read_fcd(path: Path, advance: Advance) -> Samples:
    collector = Collector(path)
    rows: list[tuple[str, float, float, float, float]] = []
    now = math.nan
    coordinates: Coordinates | None = None
    parser = expat.ParserCreate()

    def start(name: str, a: dict[str, str]) -> None:
        nonlocal now
        if name == "vehicle":
            rows.append((a["id"], now, float(a["x"]), float(a["y"]), float(a.get("speed", "nan"))))
        elif name == "timestep":
            text = a["time"]
            now = times.parse(pl.Series([text]))[0] if ":" in text else float(text)

    def comment(text: str) -> None:
        nonlocal coordinates
        if "<fcd-output " in text and not re.search(r"fcd-output\.geo", text):
            coordinates = "metres"

    parser.StartElementHandler = start
    parser.CommentHandler = comment
    try:
        with open_bytes(path) as stream:
            while block := stream.read(BLOCK_BYTES):
                parser.Parse(block)
                if rows:
                    ids, *columns = zip(*rows, strict=True)
                    collector.add(pl.Series(ids), *columns)
                    rows.clear()
            parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise InputError(f"{path}: cut off: {error}") from None
    except KeyError as error:
        raise InputError(f"{path}: no positions: {error}") from None
    return collector.samples("sumo", coordinates)
