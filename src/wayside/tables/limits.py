"""How large a user's file and table may be."""

from dataclasses import dataclass
from pathlib import Path

from wayside.errors import InputError

MAX_FILE_BYTES = 32 << 30
"""On disk, and unpacked."""
MAX_EXPANSION = 250
"""How many times its size gzip may unpack to. SUMO's output unpacks to about 10 times."""
FREE_EXPANSION_BYTES = 32 << 20
MAX_LINE_BYTES = 4 << 20
MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 200_000_000
MAX_HELD_BYTES = 4 << 30


@dataclass(frozen=True)
class Room:
    """The most rows and cells that the reader of `path` will take."""

    path: Path
    rows: int
    cells: float

    def check(self, rows: int, columns: int) -> None:
        if rows > self.rows:
            raise self.over(f"{self.rows:,} rows")
        if rows * columns > self.cells:
            raise self.over(f"{self.cells:,} cells")

    def over(self, limit: str) -> InputError:
        return InputError(f"{self.path}: over the limit of {limit}. Use a part of it.")
