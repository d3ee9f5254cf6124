"""Four vans learn their energy use together over Flower, each in a process of its own.

    python examples/flower_trips.py

It types the commands of docs/flower.md for you, on loopback. The trips are made up.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import polars as pl

WAYSIDE = Path(sys.executable).with_name("wayside")
JOB = """
[data]
kind = "table"
path = "public.csv"       # the server holds no private record
test_path = "public.csv"
target = "energy_kwh"

[model]
name = "linear"

[training]
rounds = 8
sampling_rate = 0.5

[privacy]
epsilon = 4.0
noise = "shared"
"""


def main() -> None:
    trips = pl.read_csv(Path(__file__).with_name("federate_trips.csv"))
    public, *vans = trips.partition_by("van", include_key=False)[:5]
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        job, fleet = work / "job.toml", work / "fleet"
        job.write_text(JOB)
        public.write_csv(work / "public.csv")

        def start(log: str, *arguments: object) -> subprocess.Popen:
            output = stack.enter_context((work / log).open("w"))
            command = [WAYSIDE, "flower", *arguments]
            process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
            stack.callback(process.terminate)
            return process

        subprocess.run([WAYSIDE, "flower", "enrol", job, "--devices=4", "--out", fleet], check=True)
        link = start("link.log", "link", fleet / "server")
        while "running on" not in (said := (work / "link.log").read_text()):
            if link.poll() is not None:
                sys.exit(said)
            time.sleep(0.2)
        for number, own in enumerate(vans):
            own.write_csv(data := work / f"van-{number}.csv")
            start(f"van-{number}.log", "node", fleet / f"device-{number}", "--data", data)
        subprocess.run([WAYSIDE, "flower", "run", job, "--server", fleet / "server"], check=True)


if __name__ == "__main__":
    main()
