"""Numbers as people write them: with a decimal point or comma, and thousands grouped or not."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_WITH_POINT = rf"^[-+]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+)(?:\.[0-9]*)?{_EXPONENT}$"
_WITH_COMMA = rf"^[-+]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}})+)(?:,[0-9]*)?{_EXPONENT}$"
_EITHER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_SPACE_GROUPED = r"^[-+]?[1-9][0-9]{0,2}(?:[\s'’][0-9]{3})+(?:[.,][0-9]*)?$"


@dataclass(frozen=True)
class Marks:
    """What a file says about its decimal mark, for a cell such as `1,500` that could be either."""

    seen: frozenset[str] = frozenset()
    """The marks that other cells of the file prove."""
    point_is_usual: bool = True
    """False with semicolons between cells, where `1.500` may well be 1500."""


class CellError(ValueError):
    """What is wrong with one cell of a column."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def refuse_first(bad: pl.Series, problem: str) -> None:
    if bad.any():
        raise CellError(bad.arg_true()[0], problem)


def marks_of_file(cells: Sequence[str], separator: str) -> Marks:
    return Marks(_proven_marks(pl.Series(cells, dtype=pl.String)), separator != ";")


def parse(cells: pl.Series, marks: Marks) -> pl.Series:
    """The cells as floats, null where a cell is empty or no number."""
    values = cells.cast(pl.Float64, strict=False)
    point = marks.seen == {"."} or (marks.point_is_usual and "," not in marks.seen)
    if point and values.null_count() == cells.null_count():
        return values
    cells = cells.str.replace("−", "-", literal=True)
    spaced = cells.str.contains(_SPACE_GROUPED)
    cells = cells.str.replace_all(r"[\s'’]", "").zip_with(spaced, cells)
    by_point = _read(cells, _WITH_POINT, group=",", decimal=".")
    by_comma = _read(cells, _WITH_COMMA, group=".", decimal=",")
    seen = _proven_marks(cells) or marks.seen
    if seen == {","}:
        return by_comma.fill_null(by_point).fill_null(values)
    if seen != {"."}:
        unsure = cells.str.contains(_EITHER)
        if marks.point_is_usual and not seen:
            unsure &= cells.str.contains(",", literal=True)
        refuse_first(unsure, "could have a decimal or a thousands mark. Write it without grouping")
    return by_point.fill_null(by_comma).fill_null(values)


def _read(cells: pl.Series, pattern: str, *, group: str, decimal: str) -> pl.Series:
    bare = cells.str.replace_all(group, "", literal=True).str.replace(decimal, ".", literal=True)
    values = bare.cast(pl.Float64, strict=False)
    return pl.select(pl.when(cells.str.contains(pattern)).then(values)).to_series()


def _proven_marks(cells: pl.Series) -> frozenset[str]:
    """The decimal marks of the cells that can be read in one way only."""
    point, comma = cells.str.contains(_WITH_POINT), cells.str.contains(_WITH_COMMA)
    proofs = {".": point & ~comma, ",": comma & ~point}
    return frozenset(mark for mark, proof in proofs.items() if proof.any())
