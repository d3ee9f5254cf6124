"""The Bayesian privacy-level classifier: one Gaussian for each level. It needs only NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wayside.arrays import Floats
from wayside.errors import InputError

Rule = Literal["least-loss", "most-probable"]

MAX_LEVEL = 99
MAX_FEATURES = 1000
MAX_COVARIANCES = 4_000_000
"""Levels × features²."""
MAX_TOO_LOW_COST = 1e9
MIN_ROWS_PER_LEVEL = 2
RIDGE = 1e-6  # of each feature's overall variance
_FAR = 1e100  # standard deviations; squares of this stay finite
_CHUNK_VALUES = 1 << 15


@dataclass(frozen=True, eq=False)
class Classifier:
    """Class means and covariances, over features standardised by `centre` and `scale`."""

    levels: NDArray[np.int64]
    priors: Floats
    centre: Floats
    scale: Floats
    """0 for a feature that was constant, which is ignored."""
    means: Floats
    covariances: Floats
    rule: Rule = "least-loss"
    too_low_cost: float = 10.0

    def __post_init__(self) -> None:
        if self.rule not in get_args(Rule):
            raise InputError(f"The rule is 'least-loss' or 'most-probable', not {self.rule!r}.")
        if not 0 < self.too_low_cost <= MAX_TOO_LOW_COST:
            raise InputError(
                f"The cost of too low a level must be above 0 and at most {MAX_TOO_LOW_COST:g}, "
                f"not {self.too_low_cost}."
            )

    def classify(self, features: ArrayLike) -> NDArray[np.int64]:
        """The level of each row. A tie goes to the higher level."""
        rows = _as_rows(features, len(self.centre))
        losses = self.losses()
        chosen = np.zeros(len(rows), np.uint8)
        for part, weights in self._weights(rows):
            expected = losses @ weights
            best, choice = expected[0], chosen[part]
            for index in range(1, len(expected)):
                np.maximum(choice, (expected[index] <= best) * np.uint8(index), out=choice)
                np.minimum(best, expected[index], out=best)
        return self.levels.take(chosen)

    def posterior(self, features: ArrayLike) -> Floats:
        """For each row, the probability of each of `levels`."""
        rows = _as_rows(features, len(self.centre))
        probabilities = np.empty((len(rows), len(self.levels)))
        for part, weights in self._weights(rows):
            probabilities[part] = (weights / weights.sum(axis=0)).T
        return probabilities

    def losses(self) -> Floats:
        """The loss of each choice (rows) when each level (columns) is the true one."""
        too_low = self.too_low_cost if self.rule == "least-loss" else 1.0
        excess = self.levels[:, None] - self.levels
        return np.where(excess < 0, too_low, excess > 0)

    def _weights(self, rows: Floats) -> Iterator[tuple[slice, Floats]]:
        """Unnormalised posteriors as levels × rows, in pieces that fit the processor's cache."""
        count, width = self.means.shape
        roots = np.linalg.cholesky(self.covariances)
        whiten = np.linalg.inv(roots)
        shift = (whiten @ self.means[..., None]).reshape(-1, 1)
        log_volumes = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        offsets = (np.log(self.priors) - log_volumes)[:, None]
        size = max(64, _CHUNK_VALUES // width)
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            white = whiten.reshape(-1, width) @ _standardise(rows[part], self.centre, self.scale)
            white -= shift
            white = white.reshape(count, width, -1)
            scores = offsets - 0.5 * np.einsum("kfn,kfn->kn", white, white)
            scores -= scores.max(axis=0)
            yield part, np.exp(np.maximum(scores, -600, out=scores), out=scores)


def fit(
    features: ArrayLike,
    levels: ArrayLike,
    *,
    rule: Rule = "least-loss",
    too_low_cost: float = 10.0,
) -> Classifier:
    """Fit on rows of features and their levels, whole numbers from 0 (public) upwards.

    Each level's covariance is shrunk toward the pooled one, by the weight of as many rows as there
    are features, plus one. That carries a small class and fades for a large one. A slight ridge
    makes collinear features harmless, and a constant feature is ignored.
    """
    rows = _as_rows(features)
    known, index, counts = _count_levels(levels, len(rows))
    if len(known) * rows.shape[1] ** 2 > MAX_COVARIANCES:
        raise InputError(
            f"{len(known)} levels × {rows.shape[1]}² features is past the limit of "
            f"{MAX_COVARIANCES:,} covariances. Use fewer features."
        )
    with np.errstate(over="ignore", invalid="ignore"):
        centre, scale = rows.mean(axis=0), rows.std(axis=0)
    if not np.isfinite(scale).all():
        raise InputError("A feature is too large to square. Rescale it.")
    scale[np.ptp(rows, axis=0) == 0] = 0
    standard = _standardise(rows, centre, scale)
    classes = [standard[:, index == i] for i in range(len(known))]
    means = np.array([each.mean(axis=1) for each in classes])
    deviations = (each - mean[:, None] for each, mean in zip(classes, means, strict=True))
    scatters = np.array([each @ each.T for each in deviations])
    pooled = scatters.sum(axis=0) / (len(rows) - len(known))
    prior_rows = np.count_nonzero(scale) + 1
    covariances = (scatters + prior_rows * pooled) / (counts - 1 + prior_rows)[:, None, None]
    covariances += RIDGE * np.eye(len(scale))
    priors = counts / len(rows)
    return Classifier(known, priors, centre, scale, means, covariances, rule, too_low_cost)


def _standardise(rows: Floats, centre: Floats, scale: Floats) -> Floats:
    """Standard scores as features × rows."""
    with np.errstate(all="ignore"):
        scores = np.subtract(rows.T, centre[:, None], order="C")
        scores /= scale[:, None]
    scores[scale == 0] = 0
    return np.clip(scores, -_FAR, _FAR, out=scores)


def _as_rows(features: ArrayLike, width: int | None = None) -> Floats:
    rows = np.asarray(features, np.float64)
    if rows.ndim != 2 or not 1 <= rows.shape[1] <= MAX_FEATURES:
        raise InputError(f"Features must be rows of 1 to {MAX_FEATURES} numbers, not {rows.shape}.")
    if width not in (None, rows.shape[1]):
        raise InputError(f"The classifier was fitted on {width} features, not {rows.shape[1]}.")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise InputError(f"Feature {column} of row {row} is {rows[row, column]}, not a number.")
    return rows


def _count_levels(
    levels: ArrayLike, rows: int
) -> tuple[NDArray[np.int64], NDArray[np.intp], NDArray[np.intp]]:
    labels = np.asarray(levels)
    if labels.shape != (rows,) or rows == 0:
        raise InputError(f"Fitting needs rows with one level each; got {rows} and {labels.size}.")
    known, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    for level, count in zip(known.tolist(), counts, strict=True):
        if level not in range(MAX_LEVEL + 1):
            raise InputError(f"A level is a whole number from 0 to {MAX_LEVEL}, not {level!r}.")
        if count < MIN_ROWS_PER_LEVEL:
            raise InputError(
                f"Level {level:g} has only one row. Label at least {MIN_ROWS_PER_LEVEL}, "
                "or give it the next higher level."
            )
    return known.astype(np.int64), index, counts
