"""1,000 runs of `ctma-ac-paper` with fixed policies, and what a second worker gains.

python -m benchmarks.study [SEEDS]

It needs two idle cores. Every timing starts from an empty store and includes writing the results.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from distributed import LocalCluster

from wayside.studies.study.run import study

STUDY = """
scenario = "ctma-ac-paper"
policies = ["local", "rsu", "cloud", "random", "greedy"]
metrics = ["cost"]
"""


def command_s(file, seeds, workers):
    """The whole command, from a cold interpreter: wall and CPU time."""
    out = tempfile.mkdtemp(dir=file.parent)
    arguments = ["study", file, "--set", f"seeds={seeds}", "--workers", str(workers), "--out", out]
    before = os.times()
    program = Path(sys.executable).with_name("wayside")
    subprocess.run([program, *arguments], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4])


def on_cluster(file, seeds, cluster, workers):
    """A cluster that is up and has loaded its kernels: wall time, own CPU time, table."""
    cluster.scale(workers)
    cluster.wait_for_workers(workers)
    for count in (4, 2 * seeds):
        started, own_s = time.perf_counter(), time.process_time()
        result = study(
            file,
            overrides={"seeds": count},
            scheduler=cluster.scheduler_address,
            out=tempfile.mkdtemp(dir=file.parent),
        )
    return time.perf_counter() - started, time.process_time() - own_s, result.table


def main(seeds=200):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "fixed.toml")
        file.write_text(STUDY)
        study(file, overrides={"seeds": 1}, workers=1, out=Path(folder, "compiled"))
        times = [command_s(file, seeds, workers) for workers in (1, 2)]
        for workers, (wall_s, cpu_s) in enumerate(times, 1):
            print(f"{5 * seeds:,} runs, --workers {workers}: {wall_s:.1f} s ({cpu_s:.1f} s of CPU)")
        print(f"Two processes, start-up included: {times[0][0] / times[1][0]:.2f} times as fast")
        with LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster:
            one_s, _, one = on_cluster(file, seeds, cluster, 1)
            two_s, own_s, two = on_cluster(file, seeds, cluster, 2)
        print(f"{len(one):,} runs on Dask: one worker {one_s:.1f} s, two {two_s:.1f} s")
        print(f"Two workers: {one_s / two_s:.2f} times as fast")
        print(f"The study's own process and the scheduler took {own_s:.1f} s of CPU")
        print(f"The same table on both: {one.drop('wall_s').equals(two.drop('wall_s'))}")
        print(f"Simulating and deciding took {one['wall_s'].sum():.1f} s of the one worker's time")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
