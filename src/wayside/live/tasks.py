"""A vehicle's fragments, their results, and the attempts in between."""

import asyncio
import math
from collections.abc import Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wayside.errors import InputError
from wayside.live.client import CallError
from wayside.live.work import Cores, Work


@dataclass(frozen=True)
class Fragment:
    """One piece of a task."""

    function: str
    data: bytes | NDArray[Any]
    """An array reaches the function as its bytes."""
    cycles: float
    """An estimate, by which policies and the fallback plan."""
    level: int | None = None
    """Its privacy level. Without one it is classified by its `features`, or else the highest."""
    features: ArrayLike | None = None
    clip: float | None = None
    """Lets an array of floats be perturbed: it is first scaled down to this L2 norm."""
    result_bytes: float = 0.0
    """An estimate."""

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | np.ndarray):
            raise InputError(f"A fragment's data is bytes or an array, not {type(self.data)}.")
        if not (1 <= self.cycles <= 1e15 and 0 <= self.result_bytes <= 1e15):
            raise InputError("A fragment needs cycles from 1, and result_bytes from 0, to 1e15.")
        floats = (
            isinstance(self.data, np.ndarray) and self.data.dtype.kind == "f" and self.data.size
        )
        if self.clip is not None and not (floats and 0 < self.clip < math.inf):
            raise InputError("clip must be above 0, and goes with an array of floats.")


@dataclass(frozen=True)
class Result:
    """A fragment's result, and how it came about."""

    data: bytes
    place: str
    """`local`, `v2v`, `rsu`, `uav` or `cloud`."""
    server: str | None = None
    level: int = 0
    perturbed: bool = False
    cache_hit: bool = False
    service_s: float = 0.0
    """How long it held a core."""
    fallback: str | None = None
    """Why it ran on board, if that was not the controller's choice."""


class TaskError(Exception):
    """A task has ended without its results."""


class DeadlineError(TaskError):
    """Its deadline came first."""


class OverloadError(TaskError):
    """The vehicle had no room for it."""


@dataclass
class Part:
    """A fragment under way. It may be tried both away and on board, and the first result wins."""

    fragment: Fragment
    level: int
    work: Work
    attempts: list[asyncio.Task[Result]] = field(default_factory=list)
    on_board: bool = False
    trouble: str | None = None
    result: Result | None = None

    @classmethod
    def of(cls, fragment: Fragment, level: int) -> Self:
        data = fragment.data if isinstance(fragment.data, bytes) else fragment.data.tobytes()
        work = Work(fragment.function, data, fragment.cycles, fragment.result_bytes)
        return cls(fragment, level, work)

    def start_away(self, attempt: Coroutine[Any, Any, Result]) -> None:
        self.attempts.append(asyncio.create_task(attempt))

    def start_on_board(self, core: Cores, speed: float = 1.0) -> None:
        async def attempt() -> Result:
            data, held_s = await core.run(replace(self.work, speed=speed))
            return Result(data, "local", level=self.level, service_s=held_s, fallback=self.trouble)

        self.on_board = True
        self.attempts.append(asyncio.create_task(attempt()))

    def collect(self) -> None:
        """Take up the attempts that have ended. A failure on board is raised."""
        for attempt in [attempt for attempt in self.attempts if attempt.done()]:
            self.attempts.remove(attempt)
            try:
                self.result = attempt.result()
            except CallError as error:
                self.trouble = str(error)
            else:
                return self.cancel()
        return None

    def cancel(self) -> None:
        while self.attempts:
            attempt = self.attempts.pop()
            if not attempt.cancel() and not attempt.cancelled():
                attempt.exception()  # so that asyncio does not log it as overlooked
