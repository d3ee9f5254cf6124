"""What a person at the terminal sees while a command runs: progress and warnings, on stderr."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from wayside.errors import printable

stderr = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
Advance = Callable[[float], None]
_FIRST_LINE_S, _LONGEST_SILENCE_S = 5.0, 60.0


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Advance]:
    """Yield the function that advances the work by an amount.

    A terminal shows a bar. A pipe or a log gets a line now and then, and none for quick work.
    """
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    done = threading.Event()
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        task = bar.add_task(printable(label), total=total)
        if bar.disable:
            threading.Thread(target=_log, args=(bar.tasks[0], done), daemon=True).start()
        try:
            yield lambda amount: bar.advance(task, amount)
        finally:
            done.set()


def _log(task: Task, done: threading.Event) -> None:
    pause_s = _FIRST_LINE_S
    while not done.wait(pause_s):
        share = f" {task.percentage:.0f}%" if task.total else ""
        stderr.print(f"{task.description}:{share} after {task.elapsed:.0f} s")
        pause_s = min(1.5 * pause_s, _LONGEST_SILENCE_S)


def warn(message: str) -> None:
    stderr.print("Warning: " + printable(message, keep="\n"), style="yellow")
