"""Writing CSV that a spreadsheet opens without running any of it."""

from pathlib import Path
from typing import IO

import polars as pl
import polars.selectors as cs

_FORMULA = r"^(?:[\t\r]|\s*[-=+@])"
_NUMBER = r"^[-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?$"


def write_csv(frame: pl.DataFrame, file: str | Path | IO[bytes]) -> None:
    """Write `frame`, with a `'` before each name and text cell that would start a formula."""
    frame = frame.with_columns((cs.categorical() | cs.enum()).cast(pl.String))
    names = pl.DataFrame({"name": frame.columns}).select(_as_text(pl.all())).to_series()
    frame = frame.with_columns(_as_text(cs.string()))
    frame.rename(dict(zip(frame.columns, names, strict=True))).write_csv(file)


def _as_text(cells: pl.Expr) -> pl.Expr:
    risky = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return pl.when(risky).then(cells.str.replace("^", "'")).otherwise(cells)
