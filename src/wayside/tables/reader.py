"""Reading a table, whole or a block at a time, from delimited text or Parquet."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from wayside.errors import InputError
from wayside.progress import Advance, progress
from wayside.tables.delimited import delimited_blocks
from wayside.tables.files import first_bytes, size_of
from wayside.tables.header import Aliases
from wayside.tables.limits import MAX_CELLS, MAX_HELD_BYTES, MAX_ROWS, Room
from wayside.tables.parquet import parquet_blocks
from wayside.tables.table import Table


def read_table(
    path: str | Path, columns: Aliases | None = None, *, max_rows: int = MAX_ROWS
) -> Table:
    """Read a table with at least one row: delimited text, gzipped or not, or Parquet.

    With `columns`, only those are kept, under the caller's names. Otherwise all are kept.
    """
    path = Path(path)
    room, blocks, held_bytes = Room(path, max_rows, MAX_CELLS), [], 0.0
    with progress(f"Reading {path.name}", size_of(path)) as advance:
        for block in _blocks(room, columns, advance):
            held_bytes += block.frame.estimated_size()
            if held_bytes > MAX_HELD_BYTES:
                raise room.over(f"{MAX_HELD_BYTES >> 30} GB in its cells")
            blocks.append(block)
    return replace(
        blocks[0],
        frame=pl.concat(block.frame for block in blocks),
        lines=np.concatenate([block.lines for block in blocks]),
    )


def read_blocks(path: Path, columns: Aliases, advance: Advance) -> Iterator[Table]:
    """The table in runs of rows, for files that are too large to hold as text."""
    return _blocks(Room(path, MAX_ROWS, math.inf), columns, advance)


def _blocks(room: Room, columns: Aliases | None, advance: Advance) -> Iterator[Table]:
    path, rows = room.path, 0
    start = first_bytes(path, 4)
    if start == b"PK\x03\x04":
        raise InputError(f"{path}: this is a workbook or a zip file. Save the table as CSV UTF-8.")
    read = parquet_blocks if start == b"PAR1" else delimited_blocks
    with closing(read(room, columns, advance)) as blocks:
        for block in filter(len, blocks):
            rows += len(block)
            room.check(rows, len(block.names))
            yield block
    if not rows:
        raise InputError(f"{path}: there are no rows. A table is a header with rows under it.")
