"""Testing plans on the held-out window without spending it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from wayside.arrays import Floats
from wayside.jit import Table
from wayside.progress import progress
from wayside.sim.world import Task
from wayside.studies.planning.confidence import BATCHES, Margins, margins, upper_limit
from wayside.studies.planning.problem import Design, Problem, Trial
from wayside.studies.planning.windows import Piece

PLACES = ("beyond_candidates", "between_rsus", "in_range")
"""Where a task was released: in range of no candidate, of no RSU that was bought, or of one."""


@dataclass(frozen=True)
class Verdict:
    """A trial on the held-out window, with its 95% limits."""

    trial: Trial
    miss_limit: float
    exposure_limit: float
    met: bool
    miss_margins: Margins
    missed: dict[str, float]
    """For each of `PLACES`, the share of all tasks that were released there and missed."""


def judge(problem: Problem, design: Design) -> Verdict:
    plan, range_m = problem.plan, problem.stage.scenario.rsus.range_m
    shares = 1 - plan.held_out * np.linspace(1, 0, BATCHES + 1)[1:-1]
    edges_s = np.array([problem.timeline.time_s(share) for share in shares])
    counts, misses, exposure = np.zeros((3, plan.seeds, BATCHES))
    offered = problem.candidates.points
    trees = KDTree(offered), KDTree(offered[list(design.sites)])
    by_place: Floats = np.zeros(len(PLACES))

    def add(piece: Piece, tasks: Table[Task]) -> None:
        batch = edges_s.searchsorted(tasks["release_s"] + piece.from_s - piece.lead_s)
        counts[piece.seed] += np.bincount(batch, minlength=BATCHES)
        misses[piece.seed] += np.bincount(batch, tasks["missed"], BATCHES)
        exposure[piece.seed] += np.bincount(batch, tasks["exposure"], BATCHES)
        missed_at = np.column_stack([tasks["x_m"], tasks["y_m"]])[tasks["missed"]]
        place = (np.array([tree.query(missed_at)[0] for tree in trees]) <= range_m).sum(axis=0)
        by_place[:] += np.bincount(place, minlength=len(PLACES))

    trial = problem.run(design, problem.held_out, add)
    miss_limit, exposure_limit = upper_limit(misses, counts), upper_limit(exposure, counts)
    met = miss_limit <= 1 - plan.deadlines_met and exposure_limit <= plan.max_exposure
    missed = dict(zip(PLACES, (by_place / counts.sum()).tolist(), strict=True))
    return Verdict(trial, miss_limit, exposure_limit, met, margins(misses, counts), missed)


def descend(problem: Problem, ladder: Sequence[Design]) -> list[Verdict]:
    """Judge designs in their given order, and stop at the first that fails.

    To accept any design that falls short, this must pass the first such one in the order. That has
    a chance of at most 5%, however many there are. Going on past a failure would lose this.
    """
    verdicts = []
    with progress("Confirming on the held-out window", len(ladder)) as advance:
        for design in ladder:
            verdicts.append(judge(problem, design))
            advance(1)
            if not verdicts[-1].met:
                break
    return verdicts
