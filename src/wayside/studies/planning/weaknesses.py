"""Where a plan is weakest on the held-out window: an area, a task type and the loss of an RSU."""

from typing import Any

import numpy as np
from scipy.ndimage import correlate

from wayside.progress import progress
from wayside.scenario.workload import kind_names
from wayside.sim.tally import MapGrid
from wayside.studies.planning.exports import places
from wayside.studies.planning.lab import Lab
from wayside.studies.planning.problem import Problem, Trial

MOST_OUTAGES = 8
_LEAST_AREA_SHARE = 0.005


def worst_area(problem: Problem, trial: Trial) -> dict[str, float] | None:
    """The square, about one range wide, with the highest miss rate among those that have a fair
    share of the tasks. Its place is its middle. With no miss at all, there is none."""
    stage = problem.built(trial.design)
    grid, counts = MapGrid.over(stage), trial.counts
    across = 2 * round(min(stage.scenario.rsus.range_m / grid.cell_m - 1, 16) / 2) + 1
    square = np.ones((max(across, 1),) * 2)
    tasks, misses = (
        correlate(counts[name].reshape(grid.rows, -1), square, mode="constant").ravel()
        for name in ("cell_tasks", "cell_misses")
    )
    everywhere = counts["cell_tasks"].sum()
    rates = misses / np.maximum(tasks, 1) * (tasks >= _LEAST_AREA_SHARE * everywhere)
    if not rates.any():
        return None
    row, column = divmod(cell := int(rates.argmax()), grid.columns)
    middle = [grid.x_m, grid.y_m] + (np.array([[column, row]]) + 0.5) * grid.cell_m
    return {
        **places(stage.trace.crs, middle)[0],
        "side_m": float(len(square) * grid.cell_m),
        "share_of_tasks": float(tasks[cell] / everywhere),
        "deadlines_met": float(1 - rates[cell]),
    }


def task_types(problem: Problem, trial: Trial) -> list[dict[str, Any]]:
    """Each type's share of deadlines met, worst first."""
    counts = trial.counts["type_tasks"], trial.counts["type_misses"]
    types = [
        {"name": name, "deadlines_met": float(1 - misses / tasks)}
        for name, tasks, misses in zip(kind_names(problem.stage), *counts, strict=True)
        if tasks
    ]
    return sorted(types, key=lambda each: each["deadlines_met"])


def outages(lab: Lab, trial: Trial) -> list[dict[str, Any]]:
    """The share of deadlines met with one RSU gone, on the first seed, worst first.

    Of many RSUs, only those whose loss the model fears most are tried.
    """
    problem, design, found = lab.problem, trial.design, []
    feared = np.argsort(lab.harms(design))[::-1][:MOST_OUTAGES] if design.sites else ()
    with progress("Switching off one RSU at a time", len(feared)) as advance:
        for rsu in feared:
            outage = problem.run(design.without(rsu), problem.held_out[:1])
            site = problem.candidates.ids[design.sites[rsu]]
            found.append({"site": site, "deadlines_met": 1 - outage.miss_rate})
            advance(1)
    return sorted(found, key=lambda each: each["deadlines_met"])
