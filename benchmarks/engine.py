"""The engine with the `rsu` policy: beside SimPy, on a larger city, and on a longer run.

Times are CPU time for a whole run: building the world, drawing tasks, simulating and scoring.
"""

import statistics
import time
import tracemalloc

from benchmarks.simpy_model import Model
from wayside.policies.baselines import Always
from wayside.policies.running import simulate
from wayside.scenario.stage import Stage
from wayside.sim.targets import RSU


class EverySlot(Always):
    """The same choices through `decide`, as a user's policy would make them."""


def timed(work):
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def engine_rate(stage, policy=Always, repeats=5):
    """Fragments a second, as the median of `repeats` runs, and the run's metrics."""
    runs = [timed(lambda: simulate(stage, policy(RSU)).metrics) for _ in range(repeats + 1)][1:]
    metrics = runs[0][1]
    return metrics["fragments"] / statistics.median(cpu_s for cpu_s, _ in runs), metrics


def beside_simpy():
    stage = Stage.load("city", {"uavs.count": 0})
    ours, metrics = engine_rate(stage)
    slot_by_slot, _ = engine_rate(stage, EverySlot, 3)
    cpu_s, tasks = timed(lambda: Model(stage, 0, lambda serial: (RSU, 1.0, True)).run())
    theirs = sum(len(task.fragments) for task in tasks) / cpu_s
    cost = statistics.fmean(task.cost for task in tasks)
    print(f"city without UAVs, {metrics['fragments']:,} fragments")
    print(f"  SimPy:  {theirs:9,.0f} fragments/s, mean cost {cost:.6f}")
    print(
        f"  Engine: {ours:9,.0f} fragments/s, mean cost {metrics['cost']:.6f}, {ours / theirs:.0f}x"
    )
    print(
        f"  Engine, calling Python each slot: {slot_by_slot:,.0f}/s, {slot_by_slot / theirs:.0f}x"
    )


def larger_city():
    rates = []
    for times in (1, 10):
        road = {"length_m": 6000 * times, "vehicles": 500 * times}
        overrides = {f"mobility.road.{key}": value for key, value in road.items()}
        stage = Stage.load("highway", overrides | {"rsus.count": 10 * times})
        rates.append(engine_rate(stage, repeats=3)[0])
        print(
            f"highway, {500 * times:,} vehicles, {10 * times} RSUs: {1e9 / rates[-1]:.0f} ns each"
        )
    print(f"  Time per fragment grows {rates[0] / rates[1]:.2f} times")


def longer_run():
    for duration_s in (100, 1000, 4000):
        stage = Stage.load("highway", {"mobility.road.fixed_fleet": True, "duration_s": duration_s})
        tracemalloc.start()
        tasks = simulate(stage, Always(RSU)).metrics["tasks"]
        print(f"{tasks:>9,} tasks: at most {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB held")
        tracemalloc.stop()


if __name__ == "__main__":
    beside_simpy()
    larger_city()
    longer_run()
