"""The networks of trained policies: stacks of ReLU perceptrons, run by compiled code."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numba.extending import register_jitable

from wayside.arrays import Ints, Singles
from wayside.jit import helper, kernel
from wayside.policies.moves import MOVES
from wayside.policies.trained.features import FEATURES

Layer = tuple[Singles, Singles]
"""Weights, members × inputs × outputs, and biases, members × outputs."""

_ENDS = {(FEATURES, 1), (FEATURES, 2), (MOVES * FEATURES, MOVES)}


class Network:
    """One or more perceptrons of the same shape, its members, that score a fragment's moves.

    A member reads one move's features and gives its score, and perhaps a second output that is
    above 0 to have the fragment cached. Or it reads all moves at once, and scores them all.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = tuple((np.array(w, np.float32), np.array(b, np.float32)) for w, b in layers)
        _check(self.layers)
        self.members = len(self.layers[0][0])
        self.sizes = np.array([self.layers[0][0].shape[1], *(b.shape[1] for _, b in self.layers)])
        parts = [part.reshape(self.members, -1) for layer in self.layers for part in layer]
        self.parameters = np.concatenate(parts, axis=1)

    def scratch(self) -> Singles:
        """Room for `forward` to work in."""
        return np.zeros((2, MOVES * self.sizes[1:].max()), np.float32)

    def scores(self, features: Singles, members: Ints | int = 0) -> Singles:
        """Fragments × moves, from fragments × moves × features and the member for each."""
        chosen = np.full(len(features), members, int)
        if features.shape[1:] != (MOVES, FEATURES) or (chosen // self.members).any():
            raise ValueError(f"give {MOVES} × {FEATURES} features, and one of the members")
        scores = np.empty((len(features), MOVES), np.float32)
        features = np.ascontiguousarray(features, np.float32)
        _score_all(self.parameters, self.sizes, self.scratch(), features, chosen, scores)
        return scores


def _check(layers: Sequence[Layer]) -> None:
    if not layers or any(w.ndim != 3 or b.shape != w.shape[::2] or not w.size for w, b in layers):
        raise ValueError("its weights and biases do not match")
    if any(a.shape[::2] != b.shape[:2] for (a, _), (b, _) in pairwise(layers)):
        raise ValueError("its layers do not follow from each other")
    if (layers[0][0].shape[1], layers[-1][0].shape[2]) not in _ENDS:
        raise ValueError(f"it does not map {FEATURES} features of {MOVES} moves to their scores")
    if not all(np.isfinite(part).all() for layer in layers for part in layer):
        raise ValueError("some of its weights are not finite")


@helper
def forward(parameters: Singles, sizes: Ints, scratch: Singles, features: Singles) -> int:
    """Leave one member's outputs in `scratch[0]`, move by move, and say how many a move has."""
    rows, start = features.size // sizes[0], 0
    values = features.reshape((rows, sizes[0]))
    for layer in range(len(sizes) - 1):
        inputs, outputs = sizes[layer], sizes[layer + 1]
        end = start + inputs * outputs
        weights, biases = parameters[start:end].reshape((inputs, outputs)), parameters[end:]
        result = scratch[(len(sizes) - layer) % 2][: rows * outputs].reshape((rows, outputs))
        _multiply(values, weights, result)
        floor = np.float32(0.0 if layer < len(sizes) - 2 else -np.inf)
        for row in range(rows):
            for unit in range(outputs):
                result[row, unit] = max(result[row, unit] + biases[unit], floor)
        values, start = result, end + outputs
    return values.size // MOVES


@register_jitable(_nrt=True)  # type: ignore[untyped-decorator]
def _multiply(left: Singles, right: Singles, out: Singles) -> None:
    """A call of BLAS. It allocates nothing, but Numba compiles it only with reference counting."""
    np.dot(left, right, out)


@kernel
def _score_all(
    parameters: Singles,
    sizes: Ints,
    scratch: Singles,
    features: Singles,
    members: Ints,
    scores: Singles,
) -> None:
    for row in range(len(features)):
        width = forward(parameters[members[row]], sizes, scratch, features[row])
        for move in range(MOVES):
            scores[row, move] = scratch[0, move * width]
