"""How close `optimizer` comes to the lower bound on Bologna, and what the bound takes."""

import time
from pathlib import Path

import numpy as np

from wayside.policies.bound import lower_bound
from wayside.policies.planners import Optimizer
from wayside.policies.running import simulate
from wayside.scenario.stage import Stage

CASE = Path(__file__).parents[2] / "shared" / "cases" / "bologna" / "scenario.toml"
SEEDS = range(2)
LOADS = {
    "light, whole run": {"workload.rate_hz": 1},
    "moderate, 40 s": {"workload.rate_hz": 3, "duration_s": 40},
    "heavy, 40 s": {"workload.rate_hz": 6, "duration_s": 40},
    "overload, 40 s": {"workload.rate_hz": 10, "duration_s": 40},
}


def measure(stage: Stage, seed: int) -> tuple[float, ...]:
    started = time.process_time()
    metrics = simulate(stage, Optimizer(), seed).metrics
    simulated = time.process_time()
    bound = lower_bound(stage, seed)
    bound_s = time.process_time() - simulated
    return metrics["fragments"], metrics["cost"], bound, simulated - started, bound_s


def main() -> None:
    measure(Stage.load(CASE, {"duration_s": 1}), 0)  # compiles
    print(
        "load              fragments  optimizer  bound     gap  bound's CPU  a fragment  to a run"
    )
    for name, overrides in LOADS.items():
        stage = Stage.load(CASE, overrides)
        fragments, cost, bound, run_s, bound_s = np.mean([measure(stage, s) for s in SEEDS], axis=0)
        print(
            f"{name:17} {fragments:9,.0f} {cost:10.4f} {bound:.4f} {cost / bound - 1:7.1%} "
            f"{bound_s:10.2f} s {bound_s / fragments * 1e6:8.1f} µs {bound_s / run_s:8.2f}x"
        )


if __name__ == "__main__":
    main()
