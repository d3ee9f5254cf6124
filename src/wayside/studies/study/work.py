"""The pieces of work that a study is made of. Each is plain data that says all it depends on."""

import hashlib
import json
import math
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from wayside.errors import InputError
from wayside.policies.registry import PolicyMaker, find_policy
from wayside.policies.running import simulate
from wayside.progress import stderr
from wayside.scenario.schema import Scenario
from wayside.scenario.stage import Stage
from wayside.studies.cluster import ONE_AT_A_TIME, code_version
from wayside.studies.study.parcels import Contents, Shelf, unpack, write_files


@dataclass(frozen=True)
class Outcome:
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    curve: Sequence[Mapping[str, float | None]] = ()
    """A row for each point of a learning curve, with its place under `step`."""
    files: Contents = field(default_factory=dict)
    error: str | None = None
    bad_input: bool = False


class Bench:
    """What the runs of one batch share on a worker."""

    def __init__(self, shelf: Shelf, trained: Mapping[str, Contents], scratch: Path) -> None:
        self.shelf, self.scratch, self._trained = shelf, scratch, trained

    def stage(self, packed: str) -> Stage:
        return load_stage(packed, self.shelf)

    def policy(self, run: "SimulationWork", stage: Stage) -> PolicyMaker:
        if isinstance(run.policy, TrainingWork):
            source = str(write_files(self.scratch / run.policy.key, self._trained[run.policy.key]))
        else:
            source = unpack(run.policy, self.shelf)
        return find_policy(source, stage)[1]


def load_stage(packed: str, shelf: Shelf) -> Stage:
    return _stage(packed, json.dumps(unpack(packed, shelf)))


@lru_cache(maxsize=1)
def _stage(packed: str, located: str) -> Stage:
    """`packed` is part of the cache's key, as it changes with the content of the files."""
    return Stage.load(Scenario.model_validate(json.loads(located)))


class Work:
    """A run. Its settings are as `Packer.pack` gives them."""

    scenario: str | None

    @cached_property
    def key(self) -> str:
        """A digest of the inputs, the data and the code."""
        return hashlib.sha256(f"{code_version()} {self!r}".encode()).hexdigest()[:32]

    @property
    def kind(self) -> object:
        """What runs have in common that are likely to take about as long."""
        return self.key

    @property
    def needs(self) -> "TrainingWork | None":
        return None

    def perform(self, bench: Bench) -> Outcome:
        raise NotImplementedError


@dataclass(frozen=True)
class TrainingWork(Work):
    scenario: str
    algorithm: str
    settings: str
    seed: int

    def perform(self, bench: Bench) -> Outcome:
        from wayside.studies.study.learners import train

        stage = bench.stage(self.scenario)
        return train(stage, self.algorithm, json.loads(self.settings), self.seed, bench.scratch)


@dataclass(frozen=True)
class SimulationWork(Work):
    scenario: str
    policy: str | TrainingWork
    seed: int

    @property
    def kind(self) -> object:
        return self.scenario, self.policy

    @property
    def needs(self) -> TrainingWork | None:
        return self.policy if isinstance(self.policy, TrainingWork) else None

    def perform(self, bench: Bench) -> Outcome:
        stage = bench.stage(self.scenario)
        return Outcome(simulate(stage, bench.policy(self, stage)(), self.seed).metrics)


@dataclass(frozen=True)
class BoundWork(Work):
    scenario: str
    seed: int

    def perform(self, bench: Bench) -> Outcome:
        from wayside.policies.bound import lower_bound

        return Outcome({"cost": lower_bound(bench.stage(self.scenario), self.seed)})


@dataclass(frozen=True)
class FederationWork(Work):
    job: str
    scenario: str | None
    seed: int

    def perform(self, bench: Bench) -> Outcome:
        from wayside.studies.study.learners import federate

        scenario = unpack(self.scenario, bench.shelf) if self.scenario else None
        job = unpack(self.job, bench.shelf) | {"seed": self.seed}
        return federate(job, scenario, bench.scratch)


def perform(
    batch: Sequence[Work], trained: Mapping[str, Contents], shelf: Shelf
) -> tuple[list[Outcome], float]:
    """Do the runs, and say how long the last one took. One that fails does not stop the others."""
    outcomes, last_s = [], 0.0
    with ONE_AT_A_TIME, tempfile.TemporaryDirectory() as scratch, stderr.capture():
        bench = Bench(shelf, trained, Path(scratch))
        for work in batch:
            started = time.perf_counter()
            outcomes.append(_attempt(work.perform, bench))
            last_s = time.perf_counter() - started
    return outcomes, last_s


def _attempt(run: Callable[[Bench], Outcome], bench: Bench) -> Outcome:
    try:
        outcome = run(bench)
    except InputError as error:
        return Outcome(error=str(error), bad_input=True)
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(place.filename).name}, line {place.lineno}"
        return Outcome(error=f"{type(error).__name__}: {error} ({where})")
    rows: list[Mapping[str, Any]] = [outcome.metrics, *outcome.curve]
    for name, value in (item for row in rows for item in row.items()):
        if value is not None and not math.isfinite(value):
            return Outcome(error=f"{name} came out as {value}")
    return outcome
