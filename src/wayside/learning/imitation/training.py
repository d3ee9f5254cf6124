"""DAgger: the pupil drives, `optimizer` says what it would have done, and the lessons pile up."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from wayside.files import write_whole
from wayside.folders import versions
from wayside.learning.imitation.curriculum import PRESET_SHARES, draw_stage
from wayside.learning.imitation.lessons import Lessons, collect
from wayside.learning.imitation.pupil import Pupil
from wayside.learning.seeds import training_seed
from wayside.learning.stack import repeatable
from wayside.policies.learned.features import Context, Option
from wayside.policies.learned.layers import Rows
from wayside.policies.learned.policy import CARD, FORMAT, WEIGHTS, Learned
from wayside.progress import stderr


@dataclass(frozen=True)
class Course:
    """The defaults are those of the shipped policy."""

    seed: int = 0
    rounds: int = 5
    scenarios_per_round: int = 40
    updates_per_round: int = 6000
    learning_rate: float = 0.01
    """It falls evenly to 0."""


def imitate(course: Course) -> dict[str, Rows]:
    """Train a network for `Learned`. In the first round the teacher drives."""
    rng, taught, pupil = np.random.default_rng(course.seed), list[Lessons](), None
    rates = np.linspace(course.learning_rate, 0, course.rounds * course.updates_per_round, False)
    with repeatable(course.seed):
        for number, round_rates in enumerate(np.split(rates, course.rounds), start=1):
            for _ in range(course.scenarios_per_round):
                driver = Learned(pupil.parts()) if pupil else None
                taught.append(collect(draw_stage(rng), driver, rng, training_seed(rng)))
            taught = [lessons := Lessons.joined(taught)]
            pupil = pupil or Pupil(lessons, rng)
            loss = pupil.study(lessons, round_rates)
            stderr.print(
                f"Round {number}: {len(lessons.moves):,} lessons, cross-entropy {loss:.3f}"
            )
    if pupil is None:
        raise ValueError("a course needs a round or more")
    return pupil.parts()


def save(folder: Path, parts: dict[str, Rows], course: Course) -> None:
    """Write the weights, and a card that says what they read and how they were made."""
    weights = safetensors.numpy.save(parts)
    card = {
        "format": FORMAT,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "context": Context._fields,
        "option": Option._fields,
        "presets": PRESET_SHARES,
        "course": asdict(course),
        "versions": versions(),
    }
    write_whole(folder / WEIGHTS, weights)
    write_whole(folder / CARD, (json.dumps(card, indent=1) + "\n").encode())
