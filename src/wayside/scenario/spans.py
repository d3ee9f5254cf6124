"""Settings that are one number, or a range `[low, high]` to draw from."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

LEAST_AMOUNT = 1e-12
"""Of a size, a speed or a power, so that products and quotients of them stay finite."""
MAX_FRAGMENTS = 64
"""The most fragments in one task."""
MAX_LEVELS = 32
MAX_CORES = 4096
Cores = Annotated[int, Field(ge=1, le=MAX_CORES, strict=True)]


def _as_pair(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) == 2:
        return value
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        raise ValueError(f"should be a number above 0, or a range [low, high], not {value!r}")
    return value, value


def _in_order(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError(f"write a range as [low, high], not {list(pair)}")
    return pair


_Amount = Annotated[float, Field(ge=LEAST_AMOUNT, le=1e15, strict=True)]
_Fragments = Annotated[int, Field(ge=1, le=MAX_FRAGMENTS, strict=True)]
Span = Annotated[tuple[_Amount, _Amount], BeforeValidator(_as_pair), AfterValidator(_in_order)]
FragmentSpan = Annotated[
    tuple[_Fragments, _Fragments], BeforeValidator(_as_pair), AfterValidator(_in_order)
]
