"""How good and how quick the built-in policies are, and how far they lie from the bound."""

import numpy as np

import wayside
from benchmarks.measure import bologna, duration, interval, table, timed
from benchmarks.reference.small_problems import small_problem, true_optimum
from wayside import Simulation, Stage, simulate
from wayside.policies.bound import lower_bound
from wayside.policies.registry import BUILT_IN
from wayside.studies.statistics import over_seeds

SEEDS = 10


def results(policies, overrides, seeds=SEEDS):
    compared = wayside.compare(bologna(), policies, seeds=seeds, bound=False, overrides=overrides)
    return compared.summary["policies"]


@table("Policy", "Light: 1 task/s a vehicle", "Heavy: 6", "Overloading: 10")
def costs():
    loads = [results((), {"duration_s": 20, "workload.rate_hz": rate}) for rate in (1, 6, 10)]
    for name in sorted(loads[1], key=lambda name: loads[1][name]["cost"]["mean"]):
        own = [load[name] for load in loads]
        cells = (f"{interval(each['cost'])} ({each['miss_rate']['mean']:.2%})" for each in own)
        yield f"`{name}`", *cells


@table("Light load, the whole trace", "`optimizer`", "`greedy`", "Difference, seed by seed")
def whole_run():
    found = results(("optimizer", "greedy"), {}, seeds=3)
    own, peer = (found[name]["cost"] for name in ("optimizer", "greedy"))
    difference = over_seeds(np.subtract(own["seeds"], peer["seeds"]).tolist())
    yield "Cost on 3 seeds", interval(own), interval(peer), interval(difference)


@table("Policy", "Exposure", "Latency, ms")
def privacy():
    for name, cloud in (("rsu", True), ("optimizer", True), ("optimizer", False)):
        found = results([name], {"duration_s": 60, "cloud.enabled": cloud})[name]
        label = f"`{name}`" + ("" if cloud else ", with the cloud off")
        yield label, interval(found["exposure"], 3), interval(found["latency_s"], 1, scale=1000)


@table("Cost, as a share of the optimum", "Mean", "Median", "Least", "Most")
def optimum():
    stages = [small_problem(seed) for seed in range(200)]
    optima = np.array([true_optimum(stage) for stage in stages])
    found = {
        f"`{name}`": [simulate(stage, BUILT_IN[name](), 0).metrics["cost"] for stage in stages]
        for name in ("optimizer", "greedy")
    }
    found["The bound"] = [lower_bound(stage, 0) for stage in stages]
    for name, each in found.items():
        ratios = each / optima
        yield name, *(f"{of(ratios):.2%}" for of in (np.mean, np.median, np.min, np.max))


@table(
    "Tasks/s", "Run", "Fragments", "`optimizer`", "Bound", "Gap", "Time of the run", "Of the bound"
)
def bound():
    def measure(stage, seed):
        run, run_clock = timed(simulate, stage, BUILT_IN["optimizer"](), seed)
        least, clock = timed(lower_bound, stage, seed)
        return run.metrics["fragments"], run.metrics["cost"], least, run_clock.cpu_s, clock.cpu_s

    measure(Stage.load(bologna(), {"duration_s": 1}), 0)  # compiles
    for rate_hz in (1, 3, 6, 10):
        length = {"duration_s": 40} if rate_hz > 1 else {}
        stage = Stage.load(bologna(), {"workload.rate_hz": rate_hz} | length)
        fragments, cost, least, *times_s = np.mean([measure(stage, s) for s in (0, 1)], axis=0)
        yield (
            rate_hz,
            f"{stage.duration_s:.0f} s",
            f"{fragments:,.0f}",
            f"{cost:.4f}",
            f"{least:.4f}",
            f"{cost / least - 1:.1%}",
            *map(duration, times_s),
        )


@table("1,000 fragments in", "`optimizer` decides them in")
def speed():
    """Each slot is met in the state that earlier decisions left."""
    vehicles = Stage.load(bologna(), {"duration_s": 2}).mean_vehicles
    for label, slot_s in (("A slot of 20 ms, far past overload", 0.02), ("One of 100 ms", 0.1)):
        rate_hz = 1000 / (2.8 * vehicles * slot_s)  # a task has 2.8 fragments on average
        load = {"duration_s": 40 * slot_s, "slot_s": slot_s, "workload.rate_hz": rate_hz}
        simulation = Simulation(Stage.load(bologna(), load), 0)
        policy, times_s = BUILT_IN["optimizer"](), []
        while (observation := simulation.next_slot()) is not None:
            decision, clock = timed(policy.decide, observation)
            simulation.act(decision)
            times_s.append(1000 * clock.cpu_s / len(observation))
        yield label, duration(np.median(times_s))
