"""Scenarios small enough to play in a few milliseconds."""

from functools import cache

from wayside.scenario.stage import Stage

SMALL = {
    # Vehicles come and go, tasks are dropped, and privacy budgets run out.
    "road": (
        "highway",
        {
            "duration_s": 6,
            "slot_s": 0.1,
            "mobility.road.length_m": 300,
            "mobility.road.vehicles": 8,
            "rsus.count": 2,
            "workload.rate_hz": 3,
        },
    ),
    # A fixed fleet that acts all at once, and is scored by entropy.
    "fleet": ("ctma-ac-paper", {"duration_s": 6}),
}


@cache
def small_stage(name):
    return Stage.load(*SMALL[name])
