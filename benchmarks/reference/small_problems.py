"""Random one-slot problems, and their true optimum by enumeration through the engine."""

import itertools
import math

import numpy as np

from wayside import config
from wayside.scenario.schema import Scenario
from wayside.scenario.sites import Sites
from wayside.scenario.stage import Stage
from wayside.scenario.task_table import TaskTable
from wayside.scenario.traces import Trace
from wayside.sim import engine
from wayside.sim.simulation import Simulation
from wayside.sim.targets import LOCAL, NONE, SPEEDS


def small_problem(seed, most_fragments=4):
    """Up to three parked vehicles and three RSUs, with a few fragments released at time 0."""
    rng = np.random.default_rng([seed, 77])
    vehicles, rsus = rng.integers(1, 4), rng.integers(1, 4)
    settings = {
        "duration_s": 1,
        "drop_late": bool(rng.random() < 0.7),
        "radio.fading": False,
        "radio.model": str(rng.choice(["3gpp", "fixed"])),
        "radio.bandwidth_mhz": float(rng.choice([10, 20, 40])),
        "radio.rsu_rate_mbps": rng.uniform(20, 150),
        "rsus.cores": int(rng.integers(1, 4)),
        "rsus.cpu_ghz": [3, 12],
        "cloud.enabled": bool(rng.random() < 0.7),
        "cloud.cores": int(rng.integers(1, 4)),
        "cloud.access": str(rng.choice(["rsu", "cellular"])),
        "cloud.delay_s": rng.uniform(0.02, 0.12),
        "privacy.classifier": "perfect",
        "privacy.budget_epsilon": float(rng.choice([0, 2.5, 10])),
        **{f"objective.{term}": rng.uniform(0, 1) for term in ("energy", "privacy", "accuracy")},
    }
    x_m, y_m = rng.uniform(0, 150, (2, vehicles)).repeat(2, axis=1)
    trace = Trace(
        vehicle_ids=tuple(map(str, range(vehicles))),
        stint_vehicle=np.arange(vehicles, dtype=np.int32),
        offsets=2 * np.arange(vehicles + 1),
        time_s=np.tile([0.0, 60.0], vehicles),
        x_m=x_m,
        y_m=y_m,
    )
    sites = Sites(tuple(map(str, range(rsus))), *rng.uniform(-50, 200, (2, rsus)))
    fragments = rng.integers(2, most_fragments + 1)
    task = np.concatenate([[0], (rng.random(fragments - 1) < 0.6).cumsum()])
    tasks, level = task[-1] + 1, rng.integers(0, 4, fragments)
    table = TaskTable(
        task=task,
        release_s=np.zeros(fragments),
        stint=rng.integers(0, vehicles, tasks)[task],
        size_bytes=np.round(10 ** rng.uniform(4, 5.8, fragments)),
        cycles=10 ** rng.uniform(7.3, 9, fragments),
        deadline_s=rng.uniform(0.1, 0.8, tasks)[task],
        level=level,
        true_level=level,
        content=np.full(fragments, -1),
        result_bytes=np.round(rng.choice([0, 5e3], fragments)),
        task_ids=tuple(map(str, range(tasks))),
    )
    scenario = config.load(Scenario, None, settings)
    return Stage(scenario, 1.0, trace, sites, table, np.array([scenario.cloud.delay_s]))


def true_optimum(stage):
    """The least mean cost of any decision for the stage's one slot, on seed 0."""
    simulation = Simulation(stage, 0)
    mask, world = simulation.next_slot().mask, simulation.world
    choices = [
        [(LOCAL, speed) for speed in SPEEDS] + [(t, 1.0) for t in np.flatnonzero(allowed)[1:]]
        for allowed in mask
    ]
    changing = [np.asarray(getattr(world, name)) for name in _CHANGING]
    state = [np.atleast_1d(array).view(np.uint8) for array in changing]
    before, least = [array.copy() for array in state], math.inf
    for decision in itertools.product(*choices):
        for array, saved in zip(state, before, strict=True):
            array[:] = saved
        world.chosen_target[: len(mask)], world.chosen_speed[: len(mask)] = zip(
            *decision, strict=True
        )
        while engine.advance(world, NONE) == engine.CONTROL_ROUND:
            pass
        assert world.tasks["ended"].all()
        least = min(least, world.tasks["cost"].sum())
    return least / len(world.tasks)


_CHANGING = (
    "clock",
    "tasks",
    "fragments",
    "nodes",
    "cores",
    "bands",
    "vehicles",
    "perturbations_left",
)
