"""Running a benchmark in a process and a scratch folder of its own."""

import datetime
import multiprocessing
import os
import pkgutil
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import DATA_VARIABLE, ONE_CORE, Clock, duration
from benchmarks.page import rewrite

_LOG = "stderr.log"
"""Wayside's progress lines would break up a table, so they are shown only after a failure."""


def find(name):
    return pkgutil.resolve_name("benchmarks." + name.replace(".", ":"))


def rerun(name, page, data):
    """Print the benchmark's table and put it on the page. Says whether that went well."""
    with tempfile.TemporaryDirectory(prefix="wayside-benchmark-") as scratch:
        Path(scratch, _LOG).touch()
        child = multiprocessing.get_context("spawn").Process(
            target=_measure, args=(name, page, data, scratch)
        )
        child.start()
        try:
            child.join()
        finally:
            child.terminate()
            child.join()
        if child.exitcode:
            said = Path(scratch, _LOG).read_text(errors="replace").splitlines()
            print(*said[-40:], f"{name} ended with {child.exitcode}.\n", sep="\n", file=sys.stderr)
    return child.exitcode == 0


def _measure(name, page, data, scratch):
    os.chdir(scratch)
    os.dup2(os.open(_LOG, os.O_WRONLY), 2)
    os.environ |= {
        DATA_VARIABLE: str(data),
        "WAYSIDE_CACHE_DIR": f"{scratch}/cache",
        "XDG_DATA_HOME": f"{scratch}/data",  # where a ledger's keys go
        "TMPDIR": scratch,
        **ONE_CORE,
    }
    lines = []
    with Clock() as clock:
        for line in find(name).lines():
            print(line, flush=True)
            lines.append(line)
    stamp = _stamp(name, clock)
    print(f"\n{stamp}\n", flush=True)
    rewrite(page, name, "\n".join([*lines, "", f"<sub>{stamp}</sub>", "", ""]))


def _stamp(name, clock):
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else os.uname().machine
    return (
        f"`{name}`, {datetime.date.today()}, {processor}, {os.cpu_count()} cores. "
        f"It took {duration(clock.wall_s)}, and {duration(clock.cpu_s)} of CPU."
    )
