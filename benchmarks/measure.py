"""What benchmarks are written with: tables, clocks, fresh processes and the outside data.

It imports only the standard library, so that a fresh process starts small.
"""

import contextlib
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

DATA_VARIABLE = "WAYSIDE_BENCHMARK_DATA"
WAYSIDE = Path(sys.executable).with_name("wayside")
ONE_CORE = {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1", "LOKY_MAX_CPU_COUNT": "1"}
"""The environment of every benchmark."""
ALL_CORES = dict.fromkeys(ONE_CORE, str(os.cpu_count()))


@dataclass(frozen=True)
class Table:
    header: tuple[str, ...]
    rows: Callable[[], Iterable[tuple]]

    def lines(self):
        """Measure, and yield each line of Markdown as it is ready. Short rows end in blanks."""
        yield _line(self.header)
        yield "|---" * len(self.header) + "|"
        for row in self.rows():
            if len(row) > len(self.header):
                raise ValueError(f"{row} has more cells than the header {self.header}")
            yield _line([*row, *[""] * (len(self.header) - len(row))])


def _line(cells):
    return "|" + "".join(f" {cell} |" if cell != "" else " |" for cell in cells)


def table(*header):
    """Make a benchmark of a function that yields the rows under `header`."""
    return lambda rows: Table(header, rows)


def shared(relative):
    """A file of the outside data."""
    path = Path(os.environ[DATA_VARIABLE], relative)
    if not path.exists():
        sys.exit(f"{path} is missing. Pass --data FOLDER.")
    return str(path)


def bologna():
    return shared("cases/bologna/scenario.toml")


@dataclass
class Clock:
    """Times a `with` block. CPU time counts this process, and the children that it waits for."""

    cpu_s: float = 0.0
    wall_s: float = 0.0

    def __enter__(self):
        self.cpu_s, self.wall_s = self.cpu_s - _cpu_s(), self.wall_s - time.perf_counter()
        return self

    def __exit__(self, *_):
        self.cpu_s, self.wall_s = self.cpu_s + _cpu_s(), self.wall_s + time.perf_counter()


def _cpu_s():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work, *arguments, **options):
    """What `work` returns, and its clock."""
    with Clock() as clock:
        return work(*arguments, **options), clock


def race(*contenders, turns=5, calls=1):
    """A median clock for one call of each. They take turns, so that all meet the same machine,
    after a turn that only warms up."""
    clocks = [[Clock() for _ in range(turns + 1)] for _ in contenders]
    for turn in range(turns + 1):
        for work, own in zip(contenders, clocks, strict=True):
            with own[turn]:
                for _ in range(calls):
                    work()
    return [
        Clock(
            statistics.median(clock.cpu_s for clock in own[1:]) / calls,
            statistics.median(clock.wall_s for clock in own[1:]) / calls,
        )
        for own in clocks
    ]


def peak_mb():
    """This process's peak resident memory. `getrusage` would count its parent's too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def fresh(work, *arguments):
    """What `work` returns in a new interpreter."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def command(*arguments, program=WAYSIDE, **environment):
    """Run a program to its end: its clock, and the peak memory of its largest process in MB."""
    return fresh(_command, [str(each) for each in (program, *arguments)], environment)


def _command(words, environment):
    with Clock() as clock:
        done = subprocess.run(
            words, input="", env=os.environ | environment, capture_output=True, text=True
        )
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} ended with {done.returncode}:\n{done.stderr}")
    return clock, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6


@contextlib.contextmanager
def empty_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["WAYSIDE_CACHE_DIR"] = f"{folder}/cache"
        yield


def call_each(calls):
    """The clock of each call, and the peak memory after it. It is meant for a `fresh` process."""
    reading, writing = os.pipe()
    os.close(writing)
    sys.stdin, measured = os.fdopen(reading), []  # at its end, as a command's is
    for call in calls:
        with empty_folder():
            measured.append((timed(call)[1], peak_mb()))
    return measured


def duration(seconds):
    """Three figures, in the unit that suits them."""
    for unit in ("s", "ms", "µs", "ns"):
        if seconds >= 0.9995 or unit == "ns":
            break
        seconds *= 1000
    return f"{seconds:,.{int(seconds < 99.95) + int(seconds < 9.995)}f} {unit}"


def interval(statistic, digits=4, scale=1):
    """A mean and half of its 95% interval, from what Wayside's summaries hold."""
    mean = statistic["mean"]
    return f"{scale * mean:.{digits}f} ± {scale * (statistic['ci95'][1] - mean):.{digits}f}"
