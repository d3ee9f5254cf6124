"""A lower bound on the cost of any policy. `docs/bound.md` gives the proof."""

import time

import numpy as np

from wayside.errors import InputError
from wayside.jit import compile_timer
from wayside.policies.bound.market import Market
from wayside.policies.bound.options import list_slot
from wayside.policies.bound.window import Window
from wayside.progress import warn
from wayside.scenario.stage import Stage
from wayside.scenario.workload import batches
from wayside.sim.simulation import Simulation
from wayside.sim.targets import LOCAL, NONE
from wayside.sim.world import World

TIME_LIMIT_S = 60.0
_WINDOW_FRAGMENTS = 32_768
_ROUNDING = 1e-7


def lower_bound(stage: Stage, seed: int = 0, time_limit_s: float = TIME_LIMIT_S) -> float:
    """A mean cost per counted task that no policy can beat on this stage and seed.

    After `time_limit_s`, not counting compilation, the tasks that are left get a crude bound,
    and a warning says so. Otherwise the result depends on the stage and the seed alone.
    """
    if not time_limit_s >= 0:
        raise InputError(f"the bound's time limit is {time_limit_s} s: give 0 or more seconds")
    with compile_timer() as compiling:
        stop_s, late = time.perf_counter() + time_limit_s, False

        def out_of_time() -> bool:
            nonlocal late
            late = late or time.perf_counter() - compiling() >= stop_s
            return late

        simulation = Simulation(stage, seed)
        world, tasks, room = simulation.world, 0, 0
        window, market = Window.of(world), Market(stage, world)
        while not out_of_time() and (seen := simulation.next_slot()) is not None:
            fragments = len(seen)
            if fragments > room:
                market.settle(window, out_of_time, last=False)
                room = max(fragments, _WINDOW_FRAGMENTS)
                window.empty(room)
            room -= fragments
            tasks += list_slot(world, seen, window, stage.scenario.warmup_s)
            simulation.act(LOCAL)
        market.settle(window, out_of_time, last=True)

    total = max(market.total(), 0.0)
    if late:
        crude_total, crude_tasks = _crude_bound(stage, seed, world, tasks)
        total, tasks = total + crude_total, tasks + crude_tasks
        warn(
            f"The bound for seed {seed} reached its time limit of {time_limit_s:g} s with "
            f"{crude_tasks:,} of {tasks:,} tasks to go. It still holds, but is looser."
        )
    return float(total / max(tasks, 1) * (1 - _ROUNDING))


def _crude_bound(stage: Stage, seed: int, world: World, skipped: int) -> tuple[float, int]:
    """The least total cost and the number of the counted tasks after the first `skipped`.

    Each takes at least as long as its longest fragment without a content does on the fastest CPU.
    """
    total, tasks, fastest_hz = 0.0, 0, world.nodes["cpu_hz"].max()
    for batch in batches(stage, seed):
        counted = np.flatnonzero(batch.release_s >= stage.scenario.warmup_s)
        rows, skipped = counted[skipped:], max(0, skipped - len(counted))
        if len(rows):
            first = batch.count.cumsum() - batch.count
            cycles = np.maximum.reduceat(batch.cycles * (batch.content == NONE), first)
            latency = np.nan_to_num(cycles / fastest_hz / batch.deadline_s).clip(max=1)
            total, tasks = total + latency[rows].sum(), tasks + len(rows)
    return float(total * world.rules.latency_weight), tasks
