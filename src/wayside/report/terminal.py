"""A report's table in the terminal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from wayside.errors import printable
from wayside.report.page import Cell, Table

_WORDS = re.compile(r"[^ .]+[ .]*|[ .]+")


@dataclass(frozen=True)
class TerminalTable:
    """Margins stand beside their means where there is room, and otherwise beneath them.

    In a terminal too narrow even for that, cells fold onto more lines and lose nothing.
    """

    table: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for beside, gap in ((True, 2), (False, 2), (False, 1)):
            table = self._laid_out(beside, gap)
            needed = console.measure(table, options=options.update_width(10_000)).maximum
            if needed <= options.max_width:
                break
        yield table
        yield Text("\n") + plain(self.table.caption)

    def _laid_out(self, beside: bool, gap: int) -> rich.table.Table:
        table = rich.table.Table(
            box=box.SIMPLE_HEAD, padding=(0, gap - 1, 0, 0), pad_edge=False, show_edge=False
        )
        columns = []
        for number, (heading, *cells) in enumerate(zip(*self.table.cells, strict=True)):
            columns.append(_texts(cells, beside))
            lines = (line for text in columns[-1] for line in text.plain.split("\n"))
            title = _wrapped(printable(heading.text), max(map(cell_len, lines), default=0))
            table.add_column(
                Text(f"{title}\n") + plain(heading.note),
                justify="left" if number < self.table.labels else "right",
                overflow="fold",
            )
        for row in zip(*columns, strict=True):
            table.add_row(*row)
        return table


def _texts(cells: Sequence[Cell], beside: bool) -> list[Text]:
    """Notes that stand beside are filled to one width, so that the means line up."""
    notes = [printable(cell.note) for cell in cells]
    if beside and (width := max(map(len, notes), default=0)):
        notes = [f" {note:>{width}}" for note in notes]
    elif not beside:
        notes = [note and f"\n{note}" for note in notes]
    return [plain(cell.text).append(note, "dim") for cell, note in zip(cells, notes, strict=True)]


def _wrapped(heading: str, width: int) -> str:
    """Broken after spaces and a key's dots, so that it widens its column as little as it can."""
    words = _WORDS.findall(heading)
    width = max([width, *(cell_len(word.rstrip()) for word in words)])
    lines = [""]
    for word in words:
        if cell_len(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(line.rstrip() for line in lines)


def plain(text: str) -> Text:
    """Users' text, free of Rich's markup and of the terminal's control characters."""
    return Text(printable(text))
