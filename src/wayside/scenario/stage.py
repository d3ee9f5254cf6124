"""A scenario with its files read: all that stays the same from seed to seed."""

from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

import numpy as np

from wayside import config
from wayside.arrays import Floats
from wayside.errors import InputError
from wayside.progress import warn
from wayside.scenario.delays import read_delays
from wayside.scenario.limits import check_size
from wayside.scenario.mobility import load_trace
from wayside.scenario.schema import Scenario
from wayside.scenario.sites import Sites, place_sites, read_sites
from wayside.scenario.task_table import TaskTable, read_tasks
from wayside.scenario.traces import Trace

PRESETS = Path(__file__).parent / "presets"
_ROAD_DURATION_S = 120.0
_REPLACED = {
    "mobility.road": "mobility.trace",
    "rsus.count": "rsus.sites",
    "cloud.delay_s": "cloud.delays",
    "workload.": "workload.tasks",
}

ScenarioSource = Scenario | str | Path
"""A scenario, a TOML file or a preset's name."""


def load_scenario(source: ScenarioSource, overrides: config.Overrides | None = None) -> Scenario:
    """Read a scenario, with `overrides` such as `{"rsus.count": 8}` on top."""
    if isinstance(source, Scenario):
        return config.override(source, overrides) if overrides else source
    scenario = config.load(Scenario, config.locate(source, PRESETS), overrides)
    for key in overrides or ():
        if file_key := replaced_by(scenario, key):
            warn(f"--set {key} has no effect, since {file_key} is given.")
    return scenario


def replaced_by(scenario: Scenario, key: str) -> str | None:
    """The key of a file that the scenario reads in place of the setting `key`, if there is one."""
    for setting, file_key in _REPLACED.items():
        if key.startswith(setting) and key != file_key and attrgetter(file_key)(scenario):
            return file_key
    return None


def name_of(source: ScenarioSource) -> str:
    """What results call a scenario: its file's name, or its folder's for a `scenario.toml`."""
    if isinstance(source, Scenario):
        return "scenario"
    file = Path(source).absolute()
    return (file.parent.name if file.stem == "scenario" else file.stem) or "scenario"


@dataclass(frozen=True)
class Stage:
    """The traffic, the sites and any given tasks of a scenario. Runs share one and leave it be."""

    scenario: Scenario
    duration_s: float
    trace: Trace
    sites: Sites
    task_table: TaskTable | None
    cloud_delays_s: Floats

    @classmethod
    def load(cls, source: ScenarioSource, overrides: config.Overrides | None = None) -> "Stage":
        scenario = load_scenario(source, overrides)
        start_s, rsus, cloud = scenario.start_s, scenario.rsus, scenario.cloud
        trace = load_trace(scenario.mobility, start_s + (scenario.duration_s or _ROAD_DURATION_S))
        duration_s = _duration_s(scenario, trace)
        if rsus.sites:
            sites = read_sites(rsus.sites, trace, rsus.range_m)
        elif rsus.count:
            sites = place_sites(trace, rsus.count, rsus.range_m, start_s, start_s + duration_s)
        else:
            sites = Sites((), np.empty(0), np.empty(0))
        tasks, top_level = scenario.workload.tasks, len(scenario.privacy.levels) - 1
        table = read_tasks(tasks, trace, top_level) if tasks else None
        delays_s = read_delays(cloud.delays) if cloud.delays else np.array([cloud.delay_s])
        stage = cls(scenario, duration_s, trace, sites, table, delays_s)
        check_size(stage)
        return stage

    @cached_property
    def enter_s(self) -> Floats:
        """When each stint begins, on the run's clock, which starts at `start_s`."""
        return self.trace.enter_s - self.scenario.start_s

    @cached_property
    def leave_s(self) -> Floats:
        """When each stint ends, on the run's clock."""
        return self.trace.leave_s - self.scenario.start_s

    @cached_property
    def mean_vehicles(self) -> float:
        """How many vehicles are present at once, on average over the run."""
        stays_s = self.leave_s.clip(0, self.duration_s) - self.enter_s.clip(0, self.duration_s)
        return float(stays_s.sum()) / self.duration_s

    @cached_property
    def most_vehicles(self) -> int:
        """How many vehicles are present at the run's busiest moment."""
        start_s = self.scenario.start_s
        return self.trace.most_at_once(start_s, start_s + self.duration_s)


def _duration_s(scenario: Scenario, trace: Trace) -> float:
    left_s = trace.duration_s - scenario.start_s
    if left_s <= 0:
        raise InputError(
            f"start_s: {scenario.mobility.trace} ends {trace.duration_s:g} s after its first "
            f"sample, so nothing is left of it at start_s = {scenario.start_s:g}"
        )
    duration_s = scenario.duration_s or (left_s if scenario.mobility.trace else _ROAD_DURATION_S)
    if scenario.warmup_s >= min(duration_s, left_s):
        raise InputError(
            f"warmup_s: {scenario.warmup_s:g} s leaves nothing of a run with "
            f"{min(duration_s, left_s):g} s of traffic. Shorten it."
        )
    return duration_s
