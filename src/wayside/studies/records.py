"""`fragments.parquet`: a row for each fragment, written in parts as tasks retire."""

from pathlib import Path

import numpy as np
import polars as pl

from wayside.jit import Table
from wayside.scenario.stage import Stage
from wayside.scenario.workload import kind_names, table_tasks
from wayside.sim.tally import after_warmup
from wayside.sim.targets import KIND_NAMES, KIND_OF_TARGET
from wayside.sim.world import Fragment, Task

_OF_FRAGMENT = ("level", "true_level", "sealed", "perturbed", "cache_hit", "forbidden", "speed")
_OF_TASK = ("latency_s", "cost", "exposure")


class RecordWriter:
    """Takes one run's retired tasks, and writes them to numbered files that start with `stem`."""

    def __init__(self, stage: Stage, policy: str, seed: int, stem: Path) -> None:
        self._stage, self._policy, self._seed, self._stem = stage, policy, seed, stem
        self._parts = 0
        self._vehicles = pl.Series(stage.trace.vehicle_ids).gather(stage.trace.stint_vehicle)
        uavs = [f"uav {i}" for i in range(stage.scenario.uavs.count if stage.sites.ids else 0)]
        self._servers = pl.Series([*stage.sites.ids, *uavs, "cloud"]).append(self._vehicles)
        self._task_ids = None
        if table := stage.task_table:
            self._task_ids = pl.Series(table.task_ids[table_tasks(stage, table).start :])

    def __call__(self, tasks: Table[Task], fragments: Table[Fragment]) -> None:
        tasks, fragments = after_warmup(self._stage, tasks, fragments)
        if len(tasks) == 0:
            return
        task, serial = tasks[np.arange(len(tasks)).repeat(tasks["count"])], fragments["task"].copy()
        latency_s = np.maximum(fragments["end_s"] - task["release_s"], 0)
        columns = {
            "task": pl.Series(serial).cast(str)
            if self._task_ids is None
            else self._task_ids.gather(serial),
            "task_type": pl.Series(kind_names(self._stage)).gather(task["kind"].copy()),
            "vehicle": self._vehicles.gather(task["vehicle"].copy()),
            "release_s": task["release_s"] + self._stage.scenario.start_s,
            "deadline_s": task["deadline_s"],
            **{name: fragments[name] for name in ("size_bytes", "cycles", "content")},
            "target_kind": pl.Series(KIND_NAMES).gather(KIND_OF_TARGET[fragments["target"]]),
            "server": self._servers.gather(fragments["server"].copy()),
            **{name: fragments[name] for name in _OF_FRAGMENT},
            "latency_s": np.minimum(latency_s, task["latency_s"]),
            "missed": task["missed"],
            **{f"task_{name}": task[name] for name in _OF_TASK},
            "task_energy_j": task["energy_j"],
        }
        run = {"policy": pl.lit(self._policy), "seed": pl.lit(self._seed, pl.Int64)}
        frame = pl.DataFrame(columns).select(**run, **{name: pl.col(name) for name in columns})
        frame.write_parquet(f"{self._stem}-{self._parts:09}.parquet", compression="lz4")
        self._parts += 1


def join_parts(folder: Path, file: Path) -> None:
    """Make one file of all the parts in `folder`, without holding them in memory."""
    pl.scan_parquet(sorted(folder.iterdir()), glob=False).sink_parquet(file)
