"""Finding a text table's separator and header, and the columns that a caller asks for."""

import csv
import io
import re
from _csv import Reader
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode

from wayside.errors import InputError
from wayside.tables.limits import MAX_COLUMNS

Aliases = Mapping[str, Sequence[str]]
"""For each column wanted, its other names. Of several that a file has, the first listed wins."""

WHITESPACE = " "
_SEPARATORS = ("\t", ";", ",", "|", WHITESPACE)
_HEAD_LINES = 100
_HEAD_CELLS = 100_000


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    separator: str
    last_line: int
    """The line on which the header ends."""
    sample: tuple[str, ...]
    """The cells of the first rows."""


@dataclass(frozen=True)
class _Row:
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    def could_head(self, columns: int) -> bool:
        """Whether it names that many columns. The first may be an index with no name."""
        return len(self.cells) > 1 and self.filled + (not self.cells[0]) >= columns

    def is_only_one_of(self, names: set[str]) -> bool:
        text = "".join(self.cells)
        return self.filled == 1 and not set(text) & set(",|") and plain_name(text) in names


def plain_name(name: str) -> str:
    """A column's name without its case, spaces and punctuation: `Time (s)` is `times`."""
    return re.sub(r"[\W_]+", "", name).casefold()


def single_spaced(text: str) -> str:
    """Text whose columns are lined up with blanks, with one space between cells."""
    text = re.sub(r" {2,}", " ", text.replace("\t", " "))
    return text.replace(" \n", "\n").replace("\n ", "\n").strip(" ")


def split_rows(text: str, separator: str, *, strict: bool = False) -> Reader:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def find_header(path: Path, text: str, columns: Aliases | None) -> Header:
    """The header: the row that names most of `columns`, or else the first that fills the width."""
    head = "".join(islice(io.StringIO(text), _HEAD_LINES))
    known = {plain_name(n) for name, others in (columns or {}).items() for n in (name, *others)}
    splits = {separator: list(_filled_rows(head, separator)) for separator in _SEPARATORS}
    if not any(splits.values()):
        raise InputError(f"{path}: the file is empty, or starts with no row of a table.")
    named = [
        (-len(known.intersection(map(plain_name, row.cells))), row.last_line, rank, index)
        for rank, rows in enumerate(splits.values())
        for index, row in enumerate(rows)
    ]
    fewest, _, rank, index = min(named)
    separator = _SEPARATORS[rank]
    if fewest > -2:  # one name is no proof: a title may hold it as a word
        separator, index = _by_shape(splits, known)
    header, *rows = splits[separator][index:]
    names = header.cells
    if separator == WHITESPACE and rows:  # blanks cannot mark an empty cell, so the count must fit
        width = max(len(row.cells) for row in rows)
        names = names[1:] if names[0] in "#%" and len(names) > max(width, 1) else names
        if len(names) > width:
            raise InputError(
                f"{path}, line {header.last_line}: a header of {len(names)} words, over rows of "
                f"{width} cells. Give each column a name of one word, or use commas."
            )
    sample = tuple(cell for row in rows for cell in row.cells)
    return Header(tuple(names), separator, header.last_line, sample)


def _filled_rows(head: str, separator: str) -> Iterator[_Row]:
    reader = split_rows(single_spaced(head) if separator == WHITESPACE else head, separator)
    try:
        seen = 0
        for cells in reader:
            if seen > _HEAD_CELLS:
                return
            row = _Row(reader.line_num, [cell.strip() for cell in cells[: MAX_COLUMNS + 1]])
            seen += len(row.cells)
            if row.filled and not re.fullmatch("sep=.?", separator.join(cells)):
                yield row
    except csv.Error:  # a cell too long to be one: this is not the separator
        return


def _by_shape(splits: dict[str, list[_Row]], known: set[str]) -> tuple[str, int]:
    """The separator and row of the earliest header that fits the rows under it."""
    candidates = []
    for rank, (separator, rows) in enumerate(splits.items()):
        usual = mode([row.filled for row in reversed(rows)] or [0])
        index = next((i for i, row in enumerate(rows) if row.could_head(usual)), None)
        if index is not None:
            header, *under = rows[index : index + 2]
            misfit = any(len(row.cells) == 1 or row.filled > len(header.cells) for row in under)
            candidates.append((separator == WHITESPACE, misfit, header.last_line, rank, index))
    lone = [i for i, row in enumerate(splits[";"]) if row.is_only_one_of(known)]
    if lone:  # one named column, in which a comma is a decimal mark
        return ";", lone[0]
    if candidates:
        *_, rank, index = min(candidates)
        return _SEPARATORS[rank], index
    return (";" if splits[";"] else next(key for key, rows in splits.items() if rows)), 0


def choose_columns(path: Path, names: Sequence[str], columns: Aliases | None) -> dict[str, int]:
    """Where each wanted column is. With no `columns`, every named column is wanted."""
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{path}: over the limit of {MAX_COLUMNS:,} columns. Use a part of it.")
    spell = str.strip if columns is None else plain_name
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(spell(name), []).append(place)
    if columns is None:
        columns = {name: () for name in places if name}
    chosen = {}
    for name, others in columns.items():
        found = next((places[n] for n in map(spell, (name, *others)) if n in places), [])
        if len(found) > 1:
            raise InputError(
                f"{path}: two columns are called {names[found[0]]!r:.100}. Rename one."
            )
        if re.fullmatch(r"(?s)\*|\^.*\$", name):  # Polars would take it to mean other columns
            raise InputError(f"{path}: the column name {name!r:.100} is a pattern. Rename it.")
        if found:
            chosen[name] = found[0]
    return chosen
