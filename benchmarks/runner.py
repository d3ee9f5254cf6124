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


def find(name):
    return pkgutil.resolve_name("benchmarks." + name.replace(".", ":"))


def rerun(name, page, data):
    """Print the benchmark's table and put it on the page. Says whether that went well."""
    with tempfile.TemporaryDirectory(prefix="wayside-benchmark-") as scratch:
        child = multiprocessing.get_context("spawn").Process(
            target=_measure, args=(name, page, data, scratch)
        )
        child.start()
        try:
            child.join()
        finally:
            child.terminate()
            child.join()
    return child.exitcode == 0


def _measure(name, page, data, scratch):
    os.chdir(scratch)
    os.environ |= {
        DATA_VARIABLE: str(data),
        "WAYSIDE_CACHE_DIR": f"{scratch}/cache",
        "XDG_DATA_HOME": f"{scratch}/data",  # where a ledger's keys go
        "TMPDIR": scratch,
        **ONE_CORE,
    }
    lines = []
    try:
        with Clock() as clock:
            for line in find(name).lines():
                print(line, flush=True)
                lines.append(line)
    except KeyboardInterrupt:
        sys.exit(130)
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
