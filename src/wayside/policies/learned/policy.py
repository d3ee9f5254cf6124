"""The policy: each fragment in turn makes the open move that the network scores highest."""

import math
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path

import numpy as np
import safetensors.numpy

from wayside.arrays import Floats, Ints
from wayside.jit import kernel
from wayside.policies.learned.features import Context, Option, context_of, option_of
from wayside.policies.learned.layers import WIDTH, Rows, dense, dot
from wayside.policies.learned.placing import (
    Now,
    Placing,
    begin_fragment,
    begin_slot,
    make_move,
    try_move,
)
from wayside.policies.moves import MOVES
from wayside.sim.observation import Decision, Observation
from wayside.sim.targets import LOCAL

SHIPPED = Path(__file__).parent
CARD, WEIGHTS = "learned.json", "learned.safetensors"
FORMAT = 1

PARTS = {
    "context": len(Context._fields),
    "context_bias": 1,
    "option": len(Option._fields),
    "hidden": WIDTH,
    "hidden_bias": 1,
    "readout": 1,
}
"""The network's matrices, by their number of rows. A move's score is
relu(relu(context · `context` + `context_bias` + option · `option`) · `hidden` + `hidden_bias`)
· `readout`."""

_CONTEXT, _CONTEXT_BIAS, _OPTION, _HIDDEN, _HIDDEN_BIAS, _READOUT, _ = accumulate(
    PARTS.values(), initial=0
)


class Learned:
    """Scores each way to run a fragment with one small network, which imitates `optimizer`."""

    def __init__(self, parts: Mapping[str, Rows] | None = None) -> None:
        parts = parts or safetensors.numpy.load_file(SHIPPED / WEIGHTS)
        if any(parts[name].shape != (rows, WIDTH) for name, rows in PARTS.items()):
            raise ValueError(f"the matrices must have {WIDTH} columns, and the rows {PARTS}")
        self._weights = np.concatenate([parts[name] for name in PARTS], dtype=np.float32)
        self._units = np.zeros((3, WIDTH), np.float32)
        self.reset(0)

    def reset(self, seed: int) -> None:
        self._now = Now.one()
        self._seen: Observation | None = None

    def decide(self, observation: Observation) -> Decision:
        if observation is not self._seen:
            self._seen, self._placing = observation, Placing.for_slots_like(observation, self._now)
        rows = len(observation)
        target, speed = np.empty(rows, int), np.empty(rows)
        _decide(self._placing, observation, self._weights, self._units, target, speed)
        return Decision(target, speed)


@kernel
def _decide(
    placing: Placing, seen: Observation, weights: Rows, units: Rows, target: Ints, speed: Floats
) -> None:
    shared, first, second = units[0], units[1], units[2]
    begin_slot(placing, seen)
    for row in range(seen.slot.fragments):
        begin_fragment(placing, seen, row)
        context = context_of(placing, seen, row)
        dense(context, weights, _CONTEXT, weights[_CONTEXT_BIAS], -math.inf, shared)
        best, best_score = LOCAL, -math.inf
        for move in range(MOVES):
            if try_move(placing, seen, row, move):
                dense(option_of(placing, seen, row, move), weights, _OPTION, shared, 0.0, first)
                dense(first, weights, _HIDDEN, weights[_HIDDEN_BIAS], 0.0, second)
                score = dot(second, weights[_READOUT])
                if score > best_score:
                    best, best_score = move, score
        make_move(placing, seen, row, best)
        target[row], speed[row] = placing.trials[best].target, placing.trials[best].speed
