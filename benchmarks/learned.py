"""The built-in policy `learned` beside `optimizer`: cost, missed tasks and time to decide.

    python -m benchmarks.learned [SCENARIO]...

With no scenario it takes the presets, `city` at three loads, and 40 scenarios drawn as those of
training are, from another seed. That takes about a minute.
"""

import sys
import time

import numpy as np

from wayside.learning.imitation.curriculum import draw_stage
from wayside.policies.learned.portable.policy import Learned
from wayside.policies.planners import Optimizer
from wayside.policies.running import simulate
from wayside.scenario.stage import Stage

SEEDS = range(3)
CASES = (
    ("city", {"duration_s": 100}),
    ("city", {"duration_s": 20, "workload.rate_hz": 4}),
    ("city", {"duration_s": 10, "workload.rate_hz": 8}),
    ("highway", {"duration_s": 30}),
    ("ctma-ac-paper", {}),
    ("ddrl-paper", {}),
)


class Timed:
    """Adds up the CPU time that a policy's `decide` takes."""

    def __init__(self, policy):
        self.policy, self.cpu_s = policy, 0.0

    def decide(self, observation):
        started = time.thread_time()
        decision = self.policy.decide(observation)
        self.cpu_s += time.thread_time() - started
        return decision


def measure(stage, make, seeds):
    """The mean cost, miss rate and microseconds of deciding for each fragment."""
    rows = []
    for seed in seeds:
        metrics = simulate(stage, timed := Timed(make()), seed).metrics
        rows.append(
            (metrics["cost"], metrics["miss_rate"], 1e6 * timed.cpu_s / metrics["fragments"])
        )
    return np.mean(rows, axis=0)


def report(source, overrides):
    stage = Stage.load(source, overrides)
    (cost, missed, us), (least, fewest, slow_us) = (
        measure(stage, make, SEEDS) for make in (Learned, Optimizer)
    )
    print(
        f"{source} {overrides or ''}: "
        f"cost {cost:.4f} against {least:.4f} ({cost / least - 1:+.1%}), "
        f"missed {missed:.2%} against {fewest:.2%}, "
        f"{us:.2f} against {slow_us:.2f} µs a fragment ({slow_us / us:.1f} times as fast)"
    )


def report_drawn(count):
    rng = np.random.default_rng(1)
    stages = [draw_stage(rng) for _ in range(count)]
    excess = [measure(s, Learned, [0])[0] / measure(s, Optimizer, [0])[0] - 1 for s in stages]
    print(
        f"{count} drawn scenarios: median {np.median(excess):+.1%}, worst {max(excess):+.1%}, "
        f"{sum(each <= 0.05 for each in excess)} within 5%"
    )


if __name__ == "__main__":
    for make in (Learned, Optimizer):  # so that compiling is not timed
        simulate(Stage.load("ctma-ac-paper"), make())
    for case in [(source, {}) for source in sys.argv[1:]] or CASES:
        report(*case)
    if not sys.argv[1:]:
        report_drawn(40)
