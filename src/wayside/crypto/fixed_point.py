"""The one integer encoding under noise, masks and Paillier."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wayside.crypto.errors import OutOfRangeError
from wayside.errors import InputError

MIN_BITS, MAX_BITS = 32, 62
ROUNDING_SHARE = 0.005
"""The most that rounding may move a vector, as a share of the clip."""
FLOAT_SLACK = 1 + 2**-13
"""Room for the error of clipping and adding in single precision."""
SPARE_STEPS = 128
"""Room for rounding, and for the variance that discrete noise adds to be safe."""


@dataclass(frozen=True)
class FixedPoint:
    """Vectors as whole multiples of `step`, such that a cohort's sum fits in `bits` signed bits."""

    length: int
    step: float
    bound: float
    """The largest magnitude of a coordinate before noise."""
    limit: int
    """The largest magnitude of one vehicle's integer, noise included."""
    cohort: int

    @classmethod
    def sized(
        cls,
        length: int,
        *,
        clip: float,
        cohort: int = 1,
        bound: float | None = None,
        noise_reach: float = 0.0,
    ) -> Self:
        """The finest grid that 32 bits allow, or more bits if rounding would matter beside `clip`.

        `bound` is the largest coordinate before noise (`clip` by default), and `noise_reach` the
        most that one vehicle's noise can add to it.
        """
        bound = (clip if bound is None else bound) * FLOAT_SLACK
        reach = bound + noise_reach
        if not (min(length, cohort, clip, bound) > 0 and noise_reach >= 0 and reach + clip < 1e100):
            raise InputError(
                "A fixed-point encoding needs a positive, finite length, cohort, clip and bound; "
                f"got {length}, {cohort}, {clip:g} and {bound:g}."
            )
        for bits in range(MIN_BITS, MAX_BITS + 1):
            room = (2 ** (bits - 1) - 1) // cohort - SPARE_STEPS
            if room < 1:
                continue
            step = 2.0 ** math.ceil(math.log2(reach / room))  # dividing by it is exact
            if step * math.sqrt(length) <= ROUNDING_SHARE * clip:
                return cls(length, step, bound, int(reach / step) + SPARE_STEPS, cohort)
        raise InputError(
            f"A sum of {cohort} values of up to {reach:g}, precise beside a clip of {clip:g}, "
            f"needs more than {MAX_BITS} bits. Use less noise or a smaller cohort."
        )

    @property
    def bits(self) -> int:
        return max(MIN_BITS, (self.cohort * self.limit).bit_length() + 1)

    def sensitivity(self, clip: float) -> float:
        """How far apart two vectors within `clip` of each other can be once encoded, in steps."""
        return clip * FLOAT_SLACK / self.step + math.sqrt(self.length)

    def encode(self, values: ArrayLike) -> NDArray[np.int64]:
        """Round a vector, or rows of vectors, to the grid. Nothing is ever clipped."""
        values = np.asarray(values)
        if values.shape[-1:] != (self.length,):
            raise ValueError(f"Expected vectors of length {self.length}, not {values.shape}.")
        if not (-self.bound <= float(values.min()) and float(values.max()) <= self.bound):
            raise OutOfRangeError(f"A value is not finite, or lies beyond ±{self.bound:g}.")
        steps = np.multiply(values, 1 / self.step, dtype=np.float64)
        encoded = np.empty(values.shape, np.int64)
        np.rint(steps, out=encoded, casting="unsafe")
        return encoded

    def decode(self, integers: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.multiply(integers, self.step, dtype=np.float64)

    def check(self, integers: NDArray[np.int64], vehicles: int = 1) -> None:
        """Raise unless `integers` could be the sum of that many vehicles' encoded vectors."""
        if integers.shape != (self.length,) or integers.dtype.kind != "i":
            raise ValueError(f"Expected {self.length} signed integers; encode the values first.")
        if max(-int(integers.min()), int(integers.max())) > vehicles * self.limit:
            raise OutOfRangeError(f"A value lies beyond what {vehicles} vehicle(s) can encode.")
