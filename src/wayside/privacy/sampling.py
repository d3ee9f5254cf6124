"""Discrete Gaussian and Laplace samples, within 2^-280 of the ideal distributions.

The area under the probability curve is covered by 65,536 equal cells. A sample is a uniform point
of a uniform cell, kept if it lies under the curve. About 95% of the cells lie wholly under it, and
cost one table look-up. In the rest, floating point decides only where its error cannot matter,
and 120-digit arithmetic decides otherwise. So no rounding leaves a gap or a bump in the output.
"""

import decimal
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from wayside.crypto.randomness import Randomness

GAUSSIAN_REACH = 20
LAPLACE_REACH = 200
"""Samples stay within this many scales of zero. Both curves have fallen to e^-200 there."""

_CELLS = 1 << 16
_BATCH = 1 << 18  # samples for each key
_CHUNK = 1 << 14  # samples for each look-up, so that temporaries stay in the processor's cache
_DOUBT = 1e-6  # in cell heights; double precision errs by less than 1e-9
_MAX_REACH = 2**61


def discrete_gaussian(sigma: float, count: int, rng: Randomness) -> NDArray[np.int64]:
    """Integers x with probability proportional to exp(-x² / 2σ²)."""
    return _cover(sigma, 2).sample(count, rng)


def discrete_laplace(scale: float, count: int, rng: Randomness) -> NDArray[np.int64]:
    """Integers x with probability proportional to exp(-|x| / scale)."""
    return _cover(scale, 1).sample(count, rng)


@dataclass(frozen=True)
class _Curve:
    """peak · exp(-|x / scale|^power / power) for |x| up to `reach`, in cell heights."""

    scale: float
    power: int
    reach: int
    peak: float

    def height(self, x: NDArray[np.int64]) -> NDArray[np.float64]:
        exponent: NDArray[np.float64] = np.abs(x / self.scale) ** self.power / self.power
        return self.peak * np.exp(-exponent)

    def is_above(self, x: int, floor: int, word: int, rng: Randomness) -> bool:
        """Whether the curve passes above a point whose height in its cell starts with `word`."""
        more = int.from_bytes(rng.words(48, np.uint8).tobytes())
        with decimal.localcontext(decimal.Context(prec=120)):
            point = floor + decimal.Decimal(word << 384 | more) / (1 << 416)
            exponent = (abs(x) / decimal.Decimal(self.scale)) ** self.power / self.power
            return point < decimal.Decimal(self.peak) * (-exponent).exp()


@dataclass(frozen=True)
class _Cover:
    """Cells `width` wide and one high, by their lower left corners. The first `inside` are sure."""

    curve: _Curve
    width: int
    left: NDArray[np.int64]
    floor: NDArray[np.int32]
    inside: int

    def sample(self, count: int, rng: Randomness) -> NDArray[np.int64]:
        spare = min(count, _BATCH) // 16 + 32
        samples = np.empty(count + spare, np.int64)
        for start in range(0, count, _BATCH):
            self._fill(samples[start : start + _BATCH + spare], spare, rng)
        return samples[:count]

    def _fill(self, points: NDArray[np.int64], spare: int, rng: Randomness) -> None:
        """Propose all points. The last `spare` of them, if kept, replace the rejected."""
        wanted = len(points) - spare
        rejected = self._propose(points, rng)
        holes = rejected[: rejected.searchsorted(wanted)]
        kept = np.delete(points[wanted:], rejected[len(holes) :] - wanted)
        if len(kept) < len(holes):
            kept = np.concatenate([kept, self.sample(len(holes) - len(kept), rng)])
        points[holes] = kept[: len(holes)]

    def _propose(self, points: NDArray[np.int64], rng: Randomness) -> NDArray[np.intp]:
        """Fill `points` with proposals, and return the places of those above the curve."""
        cells = rng.words(len(points), np.uint16)
        offset_type = np.min_scalar_type(-self.width).type
        offsets = rng.words(len(points), offset_type)
        offsets &= self.width - 1
        for start in range(0, len(points), _CHUNK):
            part = slice(start, start + _CHUNK)
            self.left.take(cells[part], out=points[part], mode="wrap")  # unbuffered, unlike "raise"
            points[part] += offsets[part]
        unsure = np.flatnonzero(cells >= self.inside)
        return unsure[~self._under_curve(points[unsure], self.floor.take(cells[unsure]), rng)]

    def _under_curve(
        self, x: NDArray[np.int64], floor: NDArray[np.int32], rng: Randomness
    ) -> NDArray[np.bool_]:
        words = rng.words(len(x), np.uint32)
        clearance = self.curve.height(x) - floor - words * 2.0**-32
        under = clearance > 0
        for i in np.flatnonzero(np.abs(clearance) < _DOUBT):
            under[i] = self.curve.is_above(int(x[i]), int(floor[i]), int(words[i]), rng)
        return under & (np.abs(x) <= self.curve.reach)


@lru_cache(maxsize=32)
def _cover(scale: float, power: int) -> _Cover:
    scales = GAUSSIAN_REACH if power == 2 else LAPLACE_REACH
    if not 1e-9 <= scale <= _MAX_REACH / scales:
        raise ValueError(f"A noise scale of {scale:g} steps is out of range.")
    reach = int(scales * scale)
    width = 1 << max(0, math.floor(math.log2(scale / (8 * power**2))))
    left = np.arange(-(reach // width) - 1, reach // width + 1) * width
    ends = np.stack([left, left + width - 1])  # no column straddles zero, so these are its extremes
    shape = _Curve(scale, power, reach, 1.0).height(ends)
    peak = (_CELLS - len(left) - 1) / float(shape.max(axis=0).sum())
    needed = (peak * shape.max(axis=0) + _DOUBT).astype(np.int64) + 1
    sure = (peak * shape.min(axis=0) - _DOUBT).astype(np.int64)
    needed[0] += _CELLS - needed.sum()  # spare cells go on top of a column, and always reject
    column = np.repeat(np.arange(len(left)), needed)
    floor = np.arange(_CELLS) - (needed.cumsum() - needed)[column]
    order = np.argsort(floor >= sure[column], kind="stable")
    curve = _Curve(scale, power, reach, peak)
    return _Cover(curve, width, left[column[order]], floor[order].astype(np.int32), int(sure.sum()))
