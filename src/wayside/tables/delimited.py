"""Reading delimited text, a block of lines at a time."""

import csv
from collections.abc import Generator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wayside.errors import InputError
from wayside.progress import Advance
from wayside.tables import numbers
from wayside.tables.files import text_blocks
from wayside.tables.header import (
    WHITESPACE,
    Aliases,
    Header,
    choose_columns,
    find_header,
    single_spaced,
    split_rows,
)
from wayside.tables.limits import Room
from wayside.tables.table import Table, trimmed

_FENCE = "```"
_FILLER = f"^(?:{_FENCE}|:?-{{3,}}:?)?$"  # nothing, or Markdown's code fence or rule
_SUMMARY = r"(?i)^\s*(?:(?:grand )?totals?|sum|average|mean):?\s*$"
_MOST_PADDING_CELLS = 10_000_000


def delimited_blocks(
    room: Room, columns: Aliases | None, advance: Advance
) -> Generator[Table, None, None]:
    path, header = room.path, None
    for line, text in text_blocks(path, advance):
        if header is None:
            header = find_header(path, text, columns)
            chosen = choose_columns(path, header.names, columns)
            marks = numbers.marks_of_file(header.sample, header.separator)
            line += header.last_line
            text = "".join(text.split("\n", header.last_line)[header.last_line :])
        if header.separator == WHITESPACE:
            text = single_spaced(text)
        _refuse_padding(path, text, line, header)
        cells, lines = _split(path, text, line, header)
        _refuse_cut_off(path, text, line, header)
        keep = _data_rows(cells, header)
        cells, lines = cells.filter(keep), lines[keep.to_numpy()]
        _refuse_summary(path, cells.to_series(), lines)
        frame = cells.select(pl.nth(place).alias(name) for name, place in chosen.items())
        yield Table(path, trimmed(frame), lines, header.names, chosen, marks)
    if header is None:
        raise InputError(f"{path}: the file is empty.")


def _refuse_padding(path: Path, text: str, line: int, header: Header) -> None:
    """A row takes memory for every column, however short its line is."""
    missing = text.count("\n") * len(header.names) - len(text)
    if missing > _MOST_PADDING_CELLS:
        raise InputError(
            f"{path}, from line {line}: most lines are blank or far shorter than the header of "
            f"{len(header.names):,} columns. Remove or complete them."
        )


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
                    f"{path}, line {lines[-1]}: {len(row)} cells under a header of {len(places)}, "
                    f"on line {header.last_line}. If this is a table, put quotes round any cell "
                    f"that holds a {header.separator!r}."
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
    whole = last.strip() in ("", _FENCE) or last.count('"') % 2
    if not whole and last.count(header.separator) < named:
        place = line + text.count("\n")
        raise InputError(
            f"{path}, line {place}: the last row has too few cells, so the file looks cut off. "
            "Copy or make it again, or complete the row."
        )


def _data_rows(cells: pl.DataFrame, header: Header) -> pl.Series:
    """False for rows with no data, and for the header met again where files were joined."""
    first = cells.to_series().fill_null("").str.strip_chars()
    keep = ~first.str.contains(_FILLER) & (first != header.names[0])
    doubtful = (~keep).arg_true()
    if len(doubtful):
        rows = cells[doubtful].select(pl.concat_list(pl.all())).to_series()
        rows = rows.list.eval(pl.element().fill_null("").str.strip_chars())
        filler = rows.list.eval(pl.element().str.contains(_FILLER)).list.all()
        keep = keep.scatter(doubtful, ~filler & (rows != pl.Series([list(header.names)])))
    return keep


def _refuse_summary(path: Path, first: pl.Series, lines: NDArray[np.int64]) -> None:
    """A spreadsheet's closing rows of totals or means would pass for more records."""
    if first.tail(1).str.contains(_SUMMARY).any():
        named = first.str.contains(_SUMMARY).fill_null(False)
        row = named.arg_true()[0]
        if row > 0 and named[row:].all() and first[row:].is_unique().all():
            raise InputError(
                f"{path}, line {lines[row]}: {first[row]!r} looks like a row of totals or means. "
                "Remove it."
            )
