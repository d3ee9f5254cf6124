"""Running one policy on one seed."""

import time
from dataclasses import dataclass

import numpy as np

from wayside.arrays import Floats
from wayside.jit import Table, compile_timer
from wayside.policies.baselines import Always
from wayside.scenario.stage import Stage
from wayside.sim.feed import Retired
from wayside.sim.observation import Policy, reset
from wayside.sim.simulation import Simulation
from wayside.sim.tally import Tally
from wayside.sim.world import Fragment, Task


@dataclass(frozen=True)
class Run:
    metrics: dict[str, float]
    counts: dict[str, Floats]
    """Histograms of latency, targets, map cells and task types, which add up over seeds."""
    rsu_cpu_load: Floats
    rsu_band_load: Floats


def simulate(stage: Stage, policy: Policy, seed: int = 0, retired: Retired | None = None) -> Run:
    """Run `policy` on `stage`. `retired` also gets every task that ends, with its fragments."""
    tally = Tally(stage)

    def add(tasks: Table[Task], fragments: Table[Fragment]) -> None:
        tally.add(tasks, fragments)
        if retired:
            retired(tasks, fragments)

    simulation = Simulation(stage, seed, add)
    reset(policy, seed)
    with compile_timer() as compiling:
        started = time.perf_counter()
        if type(policy) is Always:
            simulation.run_with_target(policy.target)
        else:
            while (observation := simulation.next_slot()) is not None:
                simulation.act(policy.decide(observation))
        wall_s = time.perf_counter() - started - simulation.feed.loading_s
    metrics = tally.metrics(simulation) | {"wall_s": wall_s - compiling()}

    world, rsus = simulation.world, len(stage.sites.ids)
    nodes, span_s = world.nodes[:rsus], world.clock.now_s
    cpu_load = np.minimum(nodes["busy_s"] / nodes["cores"] / span_s, 1.0)
    return Run(metrics, tally.counts, cpu_load, world.bands["busy_s"][:rsus] / span_s)
