"""SUMO's floating car data in XML.

Expat follows the document, but alone it is slower than SUMO's own reader. So runs of plain lines,
each one whole element as SUMO writes it, are cut out and split by Polars, and expat is given an
empty probe element in their place. If it reports the probe, the run belongs to the open time step.
Whatever else the file holds, in any layout, expat reads itself.
"""

import re
from pathlib import Path
from xml.parsers import expat

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.progress import Advance
from wayside.scenario.traces.coordinates import could_be_degrees, read_positions
from wayside.scenario.traces.samples import Collector, Samples
from wayside.tables import Table
from wayside.tables.files import BLOCK_BYTES, open_bytes
from wayside.tables.limits import MAX_LINE_BYTES

_READ = ("id", "x", "y", "speed")
_MAX_DEPTH = 20
_PROBE = "wayside-probe"
_NAME = "[A-Za-z][A-Za-z0-9_]*"
_VALUE = '"[ !#-%\'-;=?-~]*"'  # printable ASCII, without the characters that mean something in XML
_OTHER_ATTRIBUTES = f"(?: {_NAME}={_VALUE})*"


def read_fcd(path: Path, advance: Advance) -> Samples:
    document, collector = _Document(path), Collector(path)
    with open_bytes(path, advance) as stream:
        while block := stream.read(BLOCK_BYTES) + stream.readline(MAX_LINE_BYTES):
            table, time_s = document.read(block)
            if len(table):
                x, y, _ = read_positions(table)
                collector.add(table.text("id"), time_s, x, y, table.numbers("speed", np.nan))
    document.close()
    samples = collector.samples("sumo", None)
    if document.asked_for_degrees is not None:  # SUMO writes metres for a net with no projection
        degrees = document.asked_for_degrees and could_be_degrees(samples.x, samples.y)
        samples.coordinates = "degrees" if degrees else "metres"
    return samples


class _Document:
    """An FCD file, read a block at a time."""

    def __init__(self, path: Path) -> None:
        self.asked_for_degrees: bool | None = None
        """What the settings that SUMO puts in the opening comment say, if they are there."""
        self._path = path
        self._line, self._fed_bytes = 1, 0
        self._open: list[str] = []
        self._last_probe = ""
        self._steps: list[tuple[str | None, int]] = []
        self._vehicles: list[tuple[str | int | None, ...]] = []
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = lambda _: self._open.pop()
        self._parser.CommentHandler = self._comment
        self._parser.StartDoctypeDeclHandler = self._refuse_doctype

    def read(self, block: bytes) -> tuple[Table, Floats]:
        """The vehicles of the next block, and the time of each."""
        self._steps, self._vehicles = self._steps[-1:], []
        ends = np.r_[np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")), len(block)]
        plain, cells = _plain_lines(block, len(ends))
        step = self._feed_around(block, ends, plain)
        cells = cells.with_columns(
            step=step[: len(cells)], line=self._line + pl.int_range(pl.len())
        )
        cells = cells.filter(pl.col("id").is_not_null(), pl.col("step") >= 0)
        if self._vehicles:
            others = pl.DataFrame(self._vehicles, cells.schema, orient="row")
            cells = pl.concat([cells, others]).sort("line", maintain_order=True)
        self._line += len(ends) - 1
        if cells.is_empty():
            return self._table(cells), np.empty(0)
        steps = pl.DataFrame(self._steps, {"time": pl.String, "line": pl.Int64}, orient="row")
        return self._table(cells), self._table(steps).seconds("time")[cells["step"].to_numpy()]

    def close(self) -> None:
        try:
            self._parser.Parse(b"", True)
        except expat.ExpatError as error:
            raise InputError(
                f"{self._path}, line {error.lineno}: the file is cut off before </fcd-export>. "
                "Let SUMO run to its end, or copy the file again."
            ) from None

    def _feed_around(
        self, block: bytes, ends: NDArray[np.int64], plain: NDArray[np.bool_]
    ) -> NDArray[np.int64]:
        """Give expat all but the plain lines. Return each line's time step, or -1 if it saw it."""
        step, fed = np.full(len(ends), -1), 0
        runs = np.flatnonzero(np.diff(plain, prepend=False, append=False)).reshape(-1, 2)
        for first, stop in runs.tolist():
            start, probe = int(ends[first - 1]) + 1 if first else 0, str(self._line + first)
            self._feed(block[fed:start] + f'<{_PROBE} n="{probe}"/>'.encode())
            fed = start
            if self._last_probe != probe or self._open[-1:] != ["timestep"]:
                break
            step[first:stop] = len(self._steps) - 1
            self._feed(b"\n" * (stop - first - 1))  # to keep expat's line numbers right
            fed = int(ends[stop - 1])
        self._feed(block[fed:])
        return step

    def _feed(self, data: bytes) -> None:
        try:
            self._parser.Parse(data)
        except InputError:
            raise
        except (expat.ExpatError, ValueError, LookupError) as error:  # the last two: its encoding
            cause = str(error).partition(": line")[0]
            raise self._error(f"not valid XML ({cause}). Make or copy the file again") from None
        self._fed_bytes += len(data)
        if self._fed_bytes - self._parser.CurrentByteIndex > MAX_LINE_BYTES:  # expat holds all that
            limit = f"the limit of {MAX_LINE_BYTES >> 20} MB"
            raise self._error(f"a tag or comment runs on past {limit}. Close or remove it")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        line = self._parser.CurrentLineNumber
        if not self._open and name != "fcd-export":
            raise self._error(
                "this XML does not start with <fcd-export>, so it is no trace. "
                "SUMO writes one with --fcd-output FILE"
            )
        if len(self._open) > _MAX_DEPTH:
            raise self._error(f"elements are nested over {_MAX_DEPTH} deep, so this is no trace")
        if name == _PROBE:
            self._last_probe = attributes.get("n", "")
        elif name == "timestep":
            self._steps.append((attributes.get("time"), line))
        elif name == "vehicle":
            if self._open[-1] != "timestep":
                raise self._error("a <vehicle> is outside any <timestep>. Make the file again")
            if "x" not in attributes or "y" not in attributes:
                raise self._error(
                    "there are no positions: the vehicle has no x and y. "
                    "Run SUMO again with both among its --fcd-output.attributes"
                )
            self._vehicles.append((*map(attributes.get, _READ), len(self._steps) - 1, line))
        self._open.append(name)

    def _comment(self, text: str) -> None:
        if "<fcd-output " in text and not self._open:
            setting = re.search(r'(?i)<fcd-output\.geo value="(true|1|yes|on|x|t)"', text)
            self.asked_for_degrees = setting is not None

    def _refuse_doctype(self, *_: object) -> None:
        raise self._error("a trace may have no <!DOCTYPE>. Remove it")

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self._path}, line {self._parser.CurrentLineNumber}: {problem}.")

    def _table(self, cells: pl.DataFrame) -> Table:
        places = {name: place for place, name in enumerate(cells.columns)}
        return Table(self._path, cells, cells["line"].to_numpy(), tuple(places), places)


def _plain_lines(block: bytes, lines: int) -> tuple[NDArray[np.bool_], pl.DataFrame]:
    """Which lines are plain, and a row for each line, filled if it is a plain vehicle.

    A plain vehicle has the attributes that we read in the same places as the block's first one.
    """
    plain = np.zeros(lines, dtype=bool)
    cells = pl.DataFrame(schema=dict.fromkeys(_READ, pl.String))
    first = re.search(f"<vehicle((?: {_NAME}={_VALUE}){{1,50}}) ?/>".encode(), block)
    names = re.findall(f" ({_NAME})={_VALUE}", first[1].decode()) if first else []
    if not {"id", "x", "y"}.issubset(names) or b"\0" in block:
        return plain, cells
    places = {name: names.index(name) for name in _READ if name in names}
    layout = "".join(f" {name}={_VALUE}" for name in names[: max(places.values()) + 1])
    text = _split(block, "\0", [0]).to_series().fill_null("")
    is_vehicle = text.str.contains(rf"^[ \t]*<vehicle{layout}{_OTHER_ATTRIBUTES} ?/>\r?$")
    plain[: len(text)] = is_vehicle.to_numpy()
    others = is_vehicle.not_().arg_true()
    on_foot = text.gather(others).str.contains(rf"^[ \t]*<person{_OTHER_ATTRIBUTES} ?/>\r?$")
    plain[others.filter(on_foot).to_numpy()] = True
    fields = _split(block, '"', sorted(2 * place + 1 for place in places.values()))
    cells = fields.select(
        (pl.col(str(2 * places[name] + 1)) if name in places else pl.lit(None, pl.String)).alias(
            name
        )
        for name in _READ
    )
    return plain, cells.with_columns(id=pl.when(is_vehicle).then(pl.col("id").fill_null("")))


def _split(block: bytes, separator: str, fields: list[int]) -> pl.DataFrame:
    """The given fields of each line."""
    header = separator.join(map(str, range(fields[-1] + 1))).encode()
    return pl.read_csv(
        header + b"\n" + block,
        columns=fields,
        separator=separator,
        quote_char=None,
        infer_schema=False,
        truncate_ragged_lines=True,
        encoding="utf8-lossy",
    )
