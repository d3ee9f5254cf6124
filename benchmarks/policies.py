"""How good and how quick the optimizer is: `python -m benchmarks.policies SCENARIO [SEEDS]`."""

import sys
import time

import numpy as np
from joblib import Parallel, delayed

from tests.policies.small_problems import small_problem, true_optimum
from wayside.policies.bound import lower_bound
from wayside.policies.registry import BUILT_IN
from wayside.policies.running import simulate
from wayside.scenario.stage import Stage
from wayside.sim.simulation import Simulation
from wayside.studies.statistics import over_seeds

RATES_HZ = {"light": 1, "heavy": 6, "overloading": 10}
DURATION_S = 20


def metrics(stage, policy, seed):
    if policy == "bound":
        return {"cost": lower_bound(stage, seed)}
    return simulate(stage, BUILT_IN[policy](), seed).metrics


def shown(runs, metric, scale=1.0):
    stat = over_seeds([scale * run[metric] for run in runs])
    return f"{stat['mean']:.4f} ± {stat['ci95'][1] - stat['mean']:.4f}"


def small_problems():
    stages = [small_problem(seed) for seed in range(200)]
    optima = np.array([true_optimum(stage) for stage in stages])
    for policy in ("optimizer", "greedy"):
        gaps = np.array([metrics(stage, policy, 0)["cost"] for stage in stages]) / optima - 1
        print(f"{policy}: {gaps.mean():.2%} above the optimum on average, {gaps.max():.1%} at most")


def large_slots(scenario):
    """Slots of about 1,000 fragments, each met in the state that earlier decisions left."""
    vehicles = Stage.load(scenario, {"duration_s": 2}).mean_vehicles
    for name, slot_s in (("a 20 ms slot, so far past overload", 0.02), ("a long slot", 0.1)):
        load = {"duration_s": 40 * slot_s, "slot_s": slot_s}
        rate_hz = 1000 / (2.8 * vehicles * slot_s)
        simulation = Simulation(Stage.load(scenario, load | {"workload.rate_hz": rate_hz}), 0)
        policy, times_ms = BUILT_IN["optimizer"](), []
        while (observation := simulation.next_slot()) is not None:
            started = time.perf_counter()
            simulation.act(policy.decide(observation))
            times_ms.append((time.perf_counter() - started) * 1e6 / len(observation))
        print(f"1,000 fragments in {name}: {np.median(times_ms):.1f} ms to decide")


def loads(scenario, seeds):
    for load, rate_hz in RATES_HZ.items():
        stage = Stage.load(scenario, {"duration_s": DURATION_S, "workload.rate_hz": rate_hz})
        print(f"\n{load}, {rate_hz} Hz: cost, missed %, latency ms, exposure")
        for policy in (*BUILT_IN, "bound"):
            runs = Parallel(-1)(delayed(metrics)(stage, policy, seed) for seed in range(seeds))
            columns = {"cost": 1, "miss_rate": 100, "latency_s": 1e3, "exposure": 1}
            cells = [shown(runs, *column) for column in columns.items() if column[0] in runs[0]]
            print(f"  {policy:10}", *cells, sep="   ", flush=True)


def privacy(scenario, seeds):
    for cloud in (True, False):
        stage = Stage.load(scenario, {"duration_s": 3 * DURATION_S, "cloud.enabled": cloud})
        print(f"\ncloud {'on' if cloud else 'off'}: exposure, latency ms")
        for policy in ("rsu", "optimizer"):
            runs = Parallel(-1)(delayed(metrics)(stage, policy, seed) for seed in range(seeds))
            print(
                f"  {policy:10}", shown(runs, "exposure"), shown(runs, "latency_s", 1e3), sep="   "
            )


if __name__ == "__main__":
    source, seed_count = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 10
    small_problems()
    large_slots(source)
    privacy(source, seed_count)
    loads(source, seed_count)
