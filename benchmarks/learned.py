"""The built-in policy `learned` beside `optimizer`: its cost, and its time to decide."""

import numpy as np

from benchmarks.measure import Clock, bologna, duration, table
from wayside import Stage, simulate
from wayside.learning.imitation.curriculum import draw_stage
from wayside.policies.registry import BUILT_IN

RIVALS = "learned", "optimizer"


class Timed:
    """Adds up the time that a policy's `decide` takes."""

    def __init__(self, policy):
        self.policy, self.clock = policy, Clock()

    def decide(self, observation):
        with self.clock:
            return self.policy.decide(observation)


def measure(stage, name, seeds):
    """The mean cost, and the CPU time of deciding one fragment."""
    rows = []
    for seed in range(seeds):
        metrics = simulate(stage, timed := Timed(BUILT_IN[name]()), seed).metrics
        rows.append((metrics["cost"], timed.clock.cpu_s / metrics["fragments"]))
    return np.mean(rows, axis=0)


@table("Scenario", "Cost", "`optimizer`'s", "Excess", "Time a fragment", "`optimizer`'s")
def scenarios():
    for name in RIVALS:  # compiles
        measure(Stage.load("ctma-ac-paper"), name, seeds=1)
    for label, source, overrides in (
        ("Bologna, held out", bologna(), {}),
        ("`city`, 100 s", "city", {"duration_s": 100}),
        ("`city` at 4 times the load, 20 s", "city", {"duration_s": 20, "workload.rate_hz": 4}),
        ("`city` at 8 times the load, 10 s", "city", {"duration_s": 10, "workload.rate_hz": 8}),
        ("`highway`, 30 s", "highway", {"duration_s": 30}),
        ("`ctma-ac-paper`", "ctma-ac-paper", {}),
        ("`ddrl-paper`", "ddrl-paper", {}),
    ):
        stage = Stage.load(source, overrides)
        (cost, own_s), (least, peer_s) = (measure(stage, name, seeds=3) for name in RIVALS)
        costs = f"{cost:.4f}", f"{least:.4f}", f"{cost / least - 1:.1%}"
        yield label, *costs, duration(own_s), duration(peer_s)


@table("New scenarios", "How many", "Median excess", "Worst", "Within 5%")
def drawn():
    rng = np.random.default_rng(1)
    stages = [draw_stage(rng) for _ in range(40)]
    own, least = (np.array([measure(s, name, seeds=1)[0] for s in stages]) for name in RIVALS)
    by_entropy = np.array([stage.scenario.privacy.measure == "entropy" for stage in stages])
    for label, excess in {
        "All": own / least - 1,
        "With privacy scored by entropy": (own / least - 1)[by_entropy],
        "The others": (own / least - 1)[~by_entropy],
    }.items():
        spread = f"{np.median(excess):.1%}", f"{excess.max():.1%}"
        yield label, len(excess), *spread, (excess <= 0.05).sum()
