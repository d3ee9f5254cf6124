"""The engine with the `rsu` policy: beside SimPy, on a larger road, and on a longer run."""

import tracemalloc
from statistics import fmean

from benchmarks.inputs import road
from benchmarks.measure import duration, race, table, timed
from benchmarks.reference.simpy_model import Model
from wayside import RSU, Stage, simulate
from wayside.policies.baselines import Always


class EverySlot(Always):
    """The same choices through `decide`, as a user's policy would make them."""


def run(stage, policy=Always):
    return simulate(stage, policy(RSU)).metrics


@table("`city` without UAVs", "Fragments", "Mean cost", "Fragments/s", "Times as fast")
def simpy():
    stage = Stage.load("city", {"uavs.count": 0})
    tasks, peer = timed(lambda: Model(stage, 0, lambda serial: (RSU, 1.0, True)).run())

    def row(label, fragments, cost, clock):
        rate_hz, ratio = round(fragments / clock.cpu_s, -2), peer.cpu_s / clock.cpu_s
        return label, f"{fragments:,}", f"{cost:.6f}", f"{rate_hz:,.0f}", f"{ratio:.0f}"

    fragments = sum(len(task.fragments) for task in tasks)
    yield row("SimPy", fragments, fmean(task.cost for task in tasks), peer)
    for label, policy in (("The engine", Always), ("With a Python policy in each slot", EverySlot)):
        metrics, (clock,) = run(stage, policy), race(lambda policy=policy: run(stage, policy))
        yield row(label, metrics["fragments"], metrics["cost"], clock)


@table("`highway`", "Tasks", "Time a fragment", "Most memory held")
def growth():
    fixed = {"mobility.road.fixed_fleet": True}
    for label, overrides in {
        "500 vehicles and 10 RSUs": road(500),
        "Ten times both": road(5000),
        "The same 500 vehicles for 100 s": fixed | {"duration_s": 100},
        "For 4,000 s": fixed | {"duration_s": 4000},
    }.items():
        stage = Stage.load("highway", overrides)
        (clock,) = race(lambda stage=stage: run(stage), turns=3)
        tracemalloc.start()
        metrics, held_mb = run(stage), tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        each_s = clock.cpu_s / metrics["fragments"]
        yield label, f"{metrics['tasks']:,}", duration(each_s), f"{held_mb:.1f} MB"
