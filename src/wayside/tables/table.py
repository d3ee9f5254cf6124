"""A table's cells, read as the type that the caller expects or refused with their place."""

import difflib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from wayside.errors import InputError
from wayside.progress import warn
from wayside.tables import numbers, times
from wayside.tables.header import Aliases, plain_name
from wayside.tables.numbers import CellError, Marks, refuse_first

_LARGEST_INTEGER = 2.0**53
_LARGEST_TIME = 1e20


def trimmed(cells: pl.DataFrame) -> pl.DataFrame:
    """The cells as a `Table` holds them: text without blanks round it, and null where empty."""
    stripped = cells.lazy().with_columns(cs.string().str.strip_chars())
    return stripped.with_columns(pl.when(cs.string() != "").then(cs.string())).collect()


@dataclass(frozen=True)
class Table:
    """Rows of a file. A getter's `default` stands in for an absent column and for empty cells."""

    path: Path
    frame: pl.DataFrame
    """The kept columns: text, or Parquet's own types. Empty cells are null."""
    lines: NDArray[np.int64]
    """Each row's line in the file."""
    header: tuple[str, ...]
    """The names of all the file's columns, as written."""
    places: Mapping[str, int]
    """Where in the header each kept column is."""
    marks: Marks = field(default_factory=Marks)
    line_word: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.places

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.places)

    @property
    def unread(self) -> list[str]:
        """The names of the file's columns that were not kept."""
        kept = set(self.places.values())
        return [name for place, name in enumerate(self.header) if name and place not in kept]

    def heading(self, name: str) -> str:
        """What the file calls the column `name`."""
        return self.header[self.places[name]]

    def column(self, wanted: str) -> str:
        """The table's own spelling of a column that a user names, in any case or punctuation."""
        if wanted not in self:
            alike = [name for name in self.names if plain_name(name) == plain_name(wanted)]
            wanted = alike[0] if len(alike) == 1 else wanted
        self.require(wanted)
        return wanted

    def where(self, keep: NDArray[np.bool_]) -> "Table":
        """The rows that `keep` marks."""
        return replace(self, frame=self.frame.filter(keep), lines=self.lines[keep])

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self:
                found = ", ".join(filter(None, self.header))
                raise InputError(
                    f"{self.path}: no column is called {name}. The header has: {found:.300}. "
                    "Add the column, or rename it."
                )

    def refuse_misspelt(self, columns: Aliases) -> None:
        """Refuse an unread column whose name is close to that of one which is absent."""
        absent = {
            plain_name(spelling): name
            for name, others in columns.items()
            for spelling in (name, *others)
            if name not in self
        }
        for heading in self.unread:
            if close := difflib.get_close_matches(plain_name(heading), absent, 1, 0.7):
                raise InputError(
                    f"{self.path}: unknown column {heading!r}. Did you mean {absent[close[0]]}? "
                    "If it is something else, give it a name less like that."
                )

    def warn_of_repeats(self, effect: str) -> None:
        """Name the first row that equals an earlier one, where that may or may not be a slip."""
        repeats = self.frame.select(~pl.struct(pl.all()).is_first_distinct()).to_series().arg_true()
        if len(repeats):
            warn(
                f"{self.place(repeats[0])}: this row repeats an earlier one ({len(repeats):,} in "
                f"all). {effect}; remove any slips."
            )

    def place(self, row: int) -> str:
        return f"{self.path}, {self.line_word} {self.lines[row]}"

    def error(self, row: int, name: str, problem: str) -> InputError:
        """An error about one cell. `problem` follows its value, as in "is too low. Raise it"."""
        cell = self.frame[name].slice(int(row), 1)
        shown = "the cell" if cell.has_nulls() else repr(cell.cast(pl.String).item()[:60])
        return InputError(f"{self.place(row)}, column {self.heading(name)}: {shown} {problem}.")

    def refuse(self, bad: NDArray[np.bool_], name: str, problem: str) -> None:
        """Raise `error` for the first row that `bad` marks, if any."""
        if bad.any():
            raise self.error(int(bad.argmax()), name, problem)

    def filled(self, name: str) -> NDArray[np.bool_]:
        """Which rows have a value in the column."""
        if name not in self:
            return np.zeros(len(self), dtype=bool)
        return self._cells(name).is_not_null().to_numpy()

    def text(self, name: str, default: str | None = None) -> pl.Series:
        """The column as it is written, so `007` stays `007`."""
        if name not in self and default is not None:
            return pl.repeat(default, len(self), eager=True).alias(name)
        cells = self._cells(name, optional=default is not None).cast(pl.String)
        if cells.str.len_bytes().sum() != cells.str.len_chars().sum():
            cells = cells.str.normalize("NFC")  # an accent is one character or two, by system
        return cells if default is None else cells.fill_null(default)

    def codes(self, name: str) -> tuple[NDArray[np.int64], tuple[str, ...]]:
        """Each row's index among the column's values (-1 if empty), and those values in order."""
        cells = self.text(name, "").replace("", None)
        labels = cells.drop_nulls().unique(maintain_order=True)
        codes = cells.cast(pl.Enum(labels)).to_physical().cast(pl.Int64).fill_null(-1)
        return codes.to_numpy(), tuple(labels)

    def is_numeric(self, name: str) -> bool:
        """Whether every filled cell of the column is a number."""
        cells = self._cells(name)
        with self._placing(name):
            return self._floats(cells).null_count() == cells.null_count()

    def numbers(
        self,
        name: str,
        default: float | None = None,
        *,
        at_least: float = -np.inf,
        above: float = -np.inf,
        at_most: float = np.inf,
    ) -> NDArray[np.float64]:
        """The column as finite numbers within the given bounds."""
        if name not in self and default is not None:
            return np.full(len(self), default, dtype=np.float64)
        cells = self._cells(name, optional=default is not None)
        with self._placing(name):
            parsed = self._floats(cells)
            if parsed.null_count() > cells.null_count():
                refuse_first(parsed.is_null() & cells.is_not_null(), "is not a number. Write one")
        values = parsed.to_numpy(writable=True)
        empty = cells.is_null().to_numpy() if cells.has_nulls() else np.False_
        self.refuse(~(np.isfinite(values) | empty), name, "is not a finite number. Write one")
        self.refuse(values <= above, name, f"is too low. It must be above {above:g}")
        self.refuse(values < at_least, name, f"is too low. It must be {at_least:g} or more")
        self.refuse(values > at_most, name, f"is too high. It must be {at_most:g} or less")
        values[empty] = default
        return values

    def integers(
        self,
        name: str,
        default: int | None = None,
        *,
        at_least: float = -_LARGEST_INTEGER,
        at_most: float = _LARGEST_INTEGER,
    ) -> NDArray[np.int64]:
        """The column as whole numbers within the given bounds."""
        values = self.numbers(name, default, at_least=at_least, at_most=at_most)
        self.refuse(values != np.rint(values), name, "is not a whole number. Write one")
        return values.astype(np.int64)

    def seconds(self, name: str, date: str | None = None) -> NDArray[np.float64]:
        """The column as times in seconds: numbers, clock times, or dates as Unix time.

        Numbers are in the unit that ends the column's name. Clock times fall on the day that the
        column `date` gives, if the table has it.
        """
        cells = self._cells(name, optional=False, as_times=True)
        if cells.dtype in (pl.Datetime, pl.Date):
            return (cells.dt.epoch("us") / 1e6).to_numpy()
        if cells.dtype == pl.Duration:
            return (cells.dt.total_microseconds() / 1e6).to_numpy()
        first = cells.head(1).cast(pl.String)
        with self._placing(name):
            if not times.is_compact(first) and self._floats(cells.head(20)).count():
                values = self.numbers(name, at_least=-_LARGEST_TIME, at_most=_LARGEST_TIME)
                unit_s = times.unit_s(self.heading(name)) or times.unix_unit_s(pl.Series(values))
                return values / round(1 / unit_s)
            cells = cells.cast(pl.String)
            if date is not None and date in self and first.str.contains(r"^\d{1,2}:").all():
                cells = self.text(date) + " " + cells
            return times.parse(cells).to_numpy(writable=True)

    def _cells(self, name: str, *, optional: bool = True, as_times: bool = False) -> pl.Series:
        self.require(name)
        cells = self.frame[name]
        unfit = cells.dtype.is_nested() or cells.dtype == pl.Binary
        if unfit or (cells.dtype == pl.Duration and not as_times):
            raise InputError(
                f"{self.path}, column {self.heading(name)}: it holds {cells.dtype} values. "
                "Store it as text or numbers."
            )
        if not optional and cells.has_nulls():
            raise self.error(cells.is_null().arg_true()[0], name, "is empty. Fill it in")
        return cells

    def _floats(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_numeric():
            return cells.cast(pl.Float64)
        return numbers.parse(cells.cast(pl.String), self.marks)

    @contextmanager
    def _placing(self, name: str) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            raise self.error(error.row, name, str(error)) from None
