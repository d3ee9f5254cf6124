"""What a second worker gains a study. It needs two idle cores."""

import tempfile

from distributed import LocalCluster

import wayside
from benchmarks.inputs import write_study
from benchmarks.measure import ALL_CORES, command, duration, table, timed


def new_folder():
    """A study that writes there starts from an empty store."""
    return tempfile.mkdtemp(dir=".")


def on_cluster(cluster, workers):
    """The table and the clock of 2,000 runs, on a cluster that is up and has loaded its kernels."""
    cluster.scale(workers)
    cluster.wait_for_workers(workers)
    address = cluster.scheduler_address
    wayside.study(write_study(20), scheduler=address, out=new_folder())
    result, clock = timed(wayside.study, write_study(2000), scheduler=address, out=new_folder())
    return result.table, clock


def row(label, one_s, two_s):
    return label, duration(one_s), duration(two_s), f"{one_s / two_s:.2f}"


@table("Work", "One worker", "Two", "Ratio")
def workers():
    wayside.study(write_study(5), workers=1, out=new_folder())  # compiles
    (one, _), (two, _) = (
        command("study", write_study(1000), "--workers", count, "--out", new_folder(), **ALL_CORES)
        for count in (1, 2)
    )
    yield row("1,000 runs, the whole command", one.wall_s, two.wall_s)
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        (first, one), (second, two) = (on_cluster(cluster, count) for count in (1, 2))
    if not first.drop("wall_s").equals(second.drop("wall_s")):
        raise RuntimeError("One worker and two gave different tables.")
    yield row("2,000 runs on Dask", one.wall_s, two.wall_s)
    yield (
        "Of that, a run in the simulator",
        *(duration(t["wall_s"].mean()) for t in (first, second)),
    )
    yield (
        "CPU time of the study's own process and the scheduler",
        *(duration(c.cpu_s) for c in (one, two)),
    )
