"""Collecting lessons: slots that the pupil's own decisions lead to, as `optimizer` decides them."""

from typing import NamedTuple, Self

import numpy as np

from wayside.arrays import Flags, Ints, Singles
from wayside.jit import kernel
from wayside.policies.learned.features import Context, Option, context_of, option_of
from wayside.policies.learned.placing import (
    Now,
    Placing,
    begin_fragment,
    begin_slot,
    make_move,
    try_move,
)
from wayside.policies.moves import MOVES, moves_of
from wayside.policies.planners import Optimizer
from wayside.scenario.stage import Stage
from wayside.sim.observation import Observation, Policy
from wayside.sim.simulation import Simulation
from wayside.sim.targets import LOCAL

_FRAGMENTS = 2000  # to take from one run, roughly


class Lessons(NamedTuple):
    """A row for each fragment."""

    contexts: Singles
    options: Singles
    is_open: Flags
    moves: Ints

    def take(self, rows: Ints) -> Self:
        return type(self)(
            self.contexts[rows], self.options[rows], self.is_open[rows], self.moves[rows]
        )

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def lesson(placing: Placing, seen: Observation, moves: Ints) -> Lessons:
    """What each fragment looks like once those before it have made their `moves`."""
    contexts = np.zeros((len(seen), len(Context._fields)), np.float32)
    options = np.zeros((len(seen), MOVES, len(Option._fields)), np.float32)
    is_open = np.zeros((len(seen), MOVES), bool)
    _describe(placing, seen, moves, contexts, options, is_open)
    return Lessons(contexts, options, is_open, moves)


def collect(stage: Stage, pupil: Policy | None, rng: np.random.Generator, seed: int) -> Lessons:
    """Run `pupil`, or the teacher if there is none yet, and have a share of the slots taught."""
    workload, teacher, now = stage.scenario.workload, Optimizer(), Now.one()
    fragments = np.mean([kind.fragments for kind in workload.types])
    share = _FRAGMENTS / (stage.mean_vehicles * workload.rate_hz * stage.duration_s * fragments)
    simulation, parts, room = Simulation(stage, seed), list[Lessons](), None
    while (seen := simulation.next_slot()) is not None:
        is_taught = not parts or rng.random() < share
        decision = (teacher if is_taught or not pupil else pupil).decide(seen)
        if is_taught:
            if seen is not room:
                room, placing = seen, Placing.for_slots_like(seen, now)
            parts.append(lesson(placing, seen, moves_of(decision)))
        simulation.act(pupil.decide(seen) if is_taught and pupil else decision)
    lessons = Lessons.joined(parts)
    possible = lessons.is_open[np.arange(len(lessons.moves)), lessons.moves]
    return lessons.take(np.flatnonzero(possible))


@kernel
def _describe(
    placing: Placing,
    seen: Observation,
    moves: Ints,
    contexts: Singles,
    options: Singles,
    is_open: Flags,
) -> None:
    begin_slot(placing, seen)
    for row in range(seen.slot.fragments):
        begin_fragment(placing, seen, row)
        for column, value in enumerate(context_of(placing, seen, row)):
            contexts[row, column] = value
        for move in range(MOVES):
            is_open[row, move] = try_move(placing, seen, row, move)
            if is_open[row, move]:
                for column, value in enumerate(option_of(placing, seen, row, move)):
                    options[row, move, column] = value
        make_move(placing, seen, row, moves[row] if is_open[row, moves[row]] else LOCAL)
