"""A replay's tasks before it, and its results after it, by the simulator's own scoring."""

from itertools import groupby

import numpy as np

from wayside.jit import Table, kernel
from wayside.live.testbed.air import Air
from wayside.policies.running import Run
from wayside.privacy.measures import add_to_spread, concentration
from wayside.scenario.stage import Stage
from wayside.sim.endings import finish
from wayside.sim.simulation import Simulation
from wayside.sim.tally import Tally
from wayside.sim.targets import LOCAL, NONE
from wayside.sim.world import Fragment, Outcome, Task, World

_OF_TASK = "vehicle kind first count release_s decided_s deadline_s drop_s local_energy_j x_m y_m"
_OF_FRAGMENT = "task size_bytes cycles result_bytes level true_level content target server"


class Scorer:
    """Holds the very tasks that the simulator draws for a seed, with nothing yet measured."""

    def __init__(self, stage: Stage, seed: int) -> None:
        drawn: list[tuple[Table[Task], Table[Fragment]]] = []
        self._simulation = Simulation(stage, seed, lambda t, f: drawn.append((t.copy(), f.copy())))
        self._simulation.run_with_target(LOCAL)
        tasks, fragments = (np.concatenate(part) for part in zip(*drawn, strict=True))
        self.tasks = Task.table(len(tasks), **{name: tasks[name] for name in _OF_TASK.split()})
        given = {name: fragments[name] for name in _OF_FRAGMENT.split()}
        self.fragments = Fragment.table(len(fragments), relay=NONE, **given)

    def score(self, air: Air, wall_s: float) -> Run:
        """Latencies are as measured. Energy is the scenario's powers over the measured times."""
        world, tasks, fragments = air.world, self.tasks, self.fragments
        world.tasks, world.fragments, world.outcomes = tasks, fragments, Outcome.table(len(tasks))
        tasks["unfinished"] = tasks["count"]
        if world.rules.scores_entropy:
            self._note_concentration(world)
        _finish_all(world)
        tally = Tally(self._simulation.stage)
        tally.add(tasks, fragments)
        self._simulation.world = world  # its flights stand, since no policy changes them
        nodes, bands = world.nodes[: world.rules.rsus], world.bands[: world.rules.rsus]
        loads = nodes["busy_s"] / nodes["cores"], bands["busy_s"]
        metrics = tally.metrics(self._simulation) | {"wall_s": wall_s}
        return Run(metrics, tally.counts, *((busy_s / wall_s).clip(max=1) for busy_s in loads))

    def _note_concentration(self, world: World) -> None:
        levels, rsus = world.rules.levels, world.rules.rsus
        for _, rows in groupby(range(len(self.tasks)), self.tasks["decided_s"].__getitem__):
            slot, spread = [self.tasks[row] for row in rows], np.zeros_like(world.spread)
            for row in range(slot[0].first, slot[-1].first + slot[-1].count):
                if (each := self.fragments[row]).server < rsus:
                    add_to_spread(spread, levels, each.true_level, each.server, each.size_bytes)
            concentrated = concentration(spread, levels, rsus)
            for task in slot:
                task.concentration = concentrated


@kernel
def _finish_all(world: World) -> None:
    for row in range(len(world.fragments)):
        finish(world, world.fragments[row], world.fragments[row].end_s)
