"""Reading a table's cells, a block at a time, from delimited text or Parquet."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from wayside.errors import InputError
from wayside.tables import numbers
from wayside.tables.files import Advance, first_bytes, text_blocks
from wayside.tables.header import (
    WHITESPACE,
    Aliases,
    Header,
    choose_columns,
    find_header,
    single_spaced,
    split_rows,
)
from wayside.tables.table import Table

MAX_ROWS = 50_000_000
MAX_CELLS = 200_000_000
MAX_COLUMNS = 20_000
_PARQUET_BLOCK_CELLS = 4_000_000


def read_table(path: str | Path, columns: Aliases | None = None) -> Table:
    """Read a table with at least one row: delimited text, gzipped or not, or Parquet.

    With `columns`, only those are kept, under the caller's names. Otherwise all are kept.
    """
    blocks, rows = [], 0
    for block in read_blocks(path, columns):
        rows += len(block)
        _check_size(block.path, rows, len(block.names))
        blocks.append(block)
    table = replace(
        blocks[0],
        frame=pl.concat(block.frame for block in blocks),
        lines=np.concatenate([block.lines for block in blocks]),
    )
    _refuse_totals(table)
    return table


def read_blocks(
    path: str | Path, columns: Aliases | None = None, advance: Advance | None = None
) -> Iterator[Table]:
    """The table in runs of rows, for files that are too large to hold as text."""
    path = Path(path)
    start = first_bytes(path, 4)
    if start == b"PK\x03\x04":
        raise InputError(f"{path}: this is a workbook or a zip file. Save the table as CSV UTF-8.")
    read = _parquet_blocks if start == b"PAR1" else _text_blocks
    rows = 0
    for block in filter(len, read(path, columns, advance)):
        rows += len(block)
        yield block
    if not rows:
        raise InputError(f"{path}: there are no rows. A table is a header with rows under it.")


def _check_size(path: Path, rows: int, columns: int = 1) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{path}: over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Use a part of it."
        )


def _refuse_totals(table: Table) -> None:
    """A spreadsheet's last row of totals would pass for one more record."""
    for name in table.names:
        if table.places[name] == 0 and table.frame[name].dtype == pl.String:
            totals = table.frame[name].str.contains(r"(?i)^(grand )?(totals?|sum):?$")
            if totals[-1] and totals.sum() == 1:
                raise table.error(len(table) - 1, name, "looks like a row of totals. Remove it")


def _chosen(path: Path, names: tuple[str, ...], columns: Aliases | None) -> dict[str, int]:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{path}: over the limit of {MAX_COLUMNS:,} columns.")
    return choose_columns(path, names, columns)


def _parquet_blocks(
    path: Path, columns: Aliases | None, advance: Advance | None
) -> Iterator[Table]:
    try:
        scan = pl.scan_parquet(path, glob=False)
        names = tuple(scan.collect_schema())
        chosen = _chosen(path, names, columns)
        rows = scan.select(pl.len()).collect().item()
        _check_size(path, rows)
        step = _PARQUET_BLOCK_CELLS // max(len(chosen), 1)
        for start in range(0, rows, step):
            lines = np.arange(start, min(start + step, rows)) + 1
            frame = _kept_columns(scan.slice(start, step), chosen)
            if advance:
                advance(path.stat().st_size * len(lines) / rows)
            yield Table(path, frame, lines, names, chosen, line_word="row")
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path}: the Parquet file is cut off or damaged ({cause}). Copy or make it again."
        ) from None


def _text_blocks(path: Path, columns: Aliases | None, advance: Advance | None) -> Iterator[Table]:
    header = None
    for line, text in text_blocks(path, advance):
        if header is None:
            header = find_header(path, text, columns)
            chosen = _chosen(path, header.names, columns)
            marks = numbers.marks_of_file(header.sample, header.separator)
            line += header.last_line
            text = "".join(text.split("\n", header.last_line)[header.last_line :])
        if header.separator == WHITESPACE:
            text = single_spaced(text)
        _check_size(path, line)
        _check_size(path, text.count("\n"), len(header.names))
        cells, lines = _split(path, text, line, header)
        _refuse_cut_off(path, text, line, header)
        keep = _data_rows(cells, header)
        frame = _kept_columns(cells.filter(keep).lazy(), chosen)
        yield Table(path, frame, lines[keep.to_numpy()], header.names, chosen, marks)
    if header is None:
        raise InputError(f"{path}: the file is empty.")


def _kept_columns(cells: pl.LazyFrame, chosen: dict[str, int]) -> pl.DataFrame:
    """The chosen columns under the caller's names, with text trimmed, and null where empty."""
    kept = cells.select(pl.nth(place).alias(name) for name, place in chosen.items())
    trimmed = kept.with_columns(cs.string().str.strip_chars())
    return trimmed.with_columns(pl.when(cs.string() != "").then(cs.string())).collect()


def _split(
    path: Path, text: str, line: int, header: Header
) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    """Every cell of `text` and each row's line. Polars does it where rows are plain lines."""
    places = [str(place) for place in range(len(header.names))]
    if f'{header.separator} "' not in text:
        data = f"{header.separator.join(places)}\n{text}".encode()
        try:
            cells = pl.read_csv(data, separator=header.separator, infer_schema=False)
        except pl.exceptions.PolarsError:
            pass
        else:
            if len(cells) == text.count("\n") + (not text.endswith("\n")):
                return cells, line + np.arange(len(cells))
    rows, lines = [], [line]
    reader = split_rows(text, header.separator, strict=True)
    try:
        for row in reader:
            if any(cell.strip() for cell in row[len(places) :]):
                raise InputError(
                    f"{path}, line {lines[-1]}: {len(row)} cells under a header of {len(places)}. "
                    f"Put quotes round any cell that holds a {header.separator!r}."
                )
            rows.append((row + [""] * len(places))[: len(places)])
            lines.append(line + reader.line_num)
    except csv.Error as error:
        raise InputError(
            f"{path}, line {lines[-1]}: a quote is out of place, or the file is cut off ({error})."
        ) from None
    cells = pl.DataFrame(rows, schema=dict.fromkeys(places, pl.String), orient="row")
    return cells, np.array(lines[:-1], dtype=np.int64)


def _refuse_cut_off(path: Path, text: str, line: int, header: Header) -> None:
    """A last line with no line end and too few cells was not written to its end."""
    last = text[text.rfind("\n") + 1 :]
    named = max(place for place, name in enumerate(header.names) if name)
    if last.strip() and not last.count('"') % 2 and last.count(header.separator) < named:
        place = line + text.count("\n")
        raise InputError(
            f"{path}, line {place}: the last row has too few cells, so the file looks cut off. "
            "Copy or make it again, or complete the row."
        )


def _data_rows(cells: pl.DataFrame, header: Header) -> pl.Series:
    """False for blank rows, and for the header met again where files were joined."""
    first = pl.nth(0).fill_null("").str.strip_chars()
    if not cells.select(first.is_in(["", header.names[0]]).any()).item():
        return pl.repeat(True, len(cells), eager=True)
    trimmed = cells.select(pl.all().fill_null("").str.strip_chars())
    blank = pl.all_horizontal(pl.all() == "")
    again = pl.all_horizontal(pl.nth(place) == name for place, name in enumerate(header.names))
    return trimmed.select(~(blank | again)).to_series()
