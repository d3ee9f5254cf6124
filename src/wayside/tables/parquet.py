"""Reading Parquet through a process of its own.

On a damaged file Polars may panic, or abort as it allocates whatever size the file declares.
Neither can be caught in time, so `parquet_decoder.py` meets them, under a memory cap.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import numpy as np
import polars as pl

from wayside.errors import InputError
from wayside.progress import Advance
from wayside.tables.files import size_of
from wayside.tables.header import Aliases, choose_columns
from wayside.tables.limits import Room
from wayside.tables.table import Table, trimmed

_BLOCK_CELLS = 2_000_000
_DECODER = Path(__file__).with_name("parquet_decoder.py")


def parquet_blocks(
    room: Room, columns: Aliases | None, advance: Advance
) -> Generator[Table, None, None]:
    path, size = room.path, size_of(room.path)
    with _decoder(path) as (requests, replies):
        names, rows = json.loads(_reply(replies))
        chosen = choose_columns(path, names, columns)
        room.check(rows, len(chosen))
        step = _BLOCK_CELLS // max(len(chosen), 1)
        requests.write(json.dumps([chosen, step]).encode())
        requests.close()
        for start in range(0, rows, step):
            lines = np.arange(start, min(start + step, rows)) + 1
            frame = trimmed(pl.read_ipc(_reply(replies)))
            advance(size * len(lines) / rows)
            yield Table(path, frame, lines, tuple(names), chosen, line_word="row")


def _reply(replies: IO[bytes]) -> bytes:
    length = int.from_bytes(replies.read(8))
    reply = replies.read(length)
    if not 0 < length == len(reply):
        raise EOFError
    return reply


@contextmanager
def _decoder(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The pipes to and from a decoder of `path`. If it gives up, its last words are the cause."""
    command = [sys.executable, "-P", str(_DECODER), str(path.resolve())]
    quiet = os.environ | {"POLARS_MAX_THREADS": "2", "RUST_BACKTRACE": "0"}
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=quiet) as process,
    ):
        try:
            yield cast(tuple[IO[bytes], IO[bytes]], (process.stdin, process.stdout))
        except (EOFError, pl.exceptions.PolarsError) as error:
            log.seek(0)
            said = [line for line in log.read().splitlines() if not line.startswith("note:")]
            cause = said[-1] if said else str(error) or "its decoder was killed"
            raise InputError(
                f"{path}: the Parquet file is cut off, damaged or too large to unpack "
                f"({cause:.200}). Copy or make it again."
            ) from None
        finally:
            process.kill()
