"""The testbed against the simulator, and federated learning over Flower. Both need idle cores."""

import sys
from pathlib import Path

import wayside
from benchmarks.measure import command, duration, table

FLOWER_EXAMPLE = Path(__file__).parents[1] / "examples" / "flower_trips.py"
FLOWER_ROUNDS = 8


@table("`wayside testbed`", "Tasks", "Mean latency, live", "Simulated", "Difference", "Timers' lag")
def testbed():
    summary = wayside.run_testbed("city").summary
    live, simulated = (summary["policies"][run] for run in ("live", "simulated"))
    live_s, simulated_s = live["latency_s"]["mean"], simulated["latency_s"]["mean"]
    yield (
        "`city`",
        f"{live['tasks']['mean']:,.0f}",
        *map(duration, (live_s, simulated_s)),
        f"{live_s / simulated_s - 1:+.1%}",
        duration(summary["testbed"]["timer_lag_s"]),
    )


@table("`examples/flower_trips.py`", "By the clock", "A round", "CPU time")
def flower():
    clock, _ = command(FLOWER_EXAMPLE, program=sys.executable)
    times_s = clock.wall_s, clock.wall_s / FLOWER_ROUNDS, clock.cpu_s
    yield f"Four devices, {FLOWER_ROUNDS} rounds", *map(duration, times_s)
