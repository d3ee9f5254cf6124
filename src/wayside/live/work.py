"""The work that a function is given, and the cores that run it, on board or at the edge."""

import asyncio
import hashlib
import heapq
import itertools
import json
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from wayside.errors import InputError


@dataclass(frozen=True)
class Work:
    """All that a function is told, and so all that a cached result may depend on."""

    function: str
    data: bytes
    cycles: float
    """As the vehicle declared them."""
    result_bytes: float = 0.0
    """The same."""
    perturbed: bool = False
    speed: float = 1.0
    """The share of its full speed at which the policy wants the core on board to run."""

    @cached_property
    def digest(self) -> str:
        terms = [self.function, float(self.cycles), float(self.result_bytes), self.perturbed]
        digest = hashlib.sha256(json.dumps(terms).encode())
        digest.update(self.data)
        return digest.hexdigest()


Functions = Mapping[str, Callable[[Work], bytes]]
"""What a server or a vehicle may run, by name."""


class WorkError(Exception):
    """A function is unknown, raised, gave no bytes, or was not started in time."""


def content_of(digest: str) -> int:
    """What the controller knows cached work by."""
    return int(digest[:13], 16)


class Cores:
    """Threads that serve first come, first served. Whoever submits bounds the queue."""

    def __init__(self, functions: Functions, count: int, cpu_hz: float) -> None:
        named = isinstance(functions, Mapping) and all(isinstance(name, str) for name in functions)
        if not (named and all(map(callable, functions.values()))):
            raise InputError('Give the functions as a dict by name, such as {"detect": detect}.')
        self.functions, self.count, self.cpu_hz = dict(functions), count, cpu_hz
        self.busy_s = 0.0
        self._threads = ThreadPoolExecutor(count, "wayside-core")
        self._lock, self._serials = threading.Lock(), itertools.count()
        self._waiting: dict[int, tuple[Work, float]] = {}
        self._running: dict[int, float] = {}  # when each should end

    def service_s(self, work: Work) -> float:
        return work.cycles / (self.cpu_hz * work.speed)

    def free_in_s(self) -> list[float]:
        """When each core should be through the queue, going by declared cycles."""
        with self._lock:
            now_s = time.monotonic()
            free_s = [max(0.0, end_s - now_s) for end_s in self._running.values()]
            free_s = sorted(free_s + [0.0] * (self.count - len(free_s)))
            for work, _ in self._waiting.values():
                heapq.heapreplace(free_s, free_s[0] + self.service_s(work))
        return free_s

    async def run(self, work: Work, start_within_s: float | None = None) -> tuple[bytes, float]:
        """The result, and the time that it held a core. Work that is cancelled never starts."""
        if work.function not in self.functions:
            raise WorkError(f"No function {work.function!r} is registered.")
        serial, patience_s = next(self._serials), start_within_s
        latest_s = float("inf") if patience_s is None else time.monotonic() + patience_s
        with self._lock:
            self._waiting[serial] = work, latest_s
        try:
            return await asyncio.wrap_future(self._threads.submit(self._execute, serial))
        finally:
            with self._lock:
                self._waiting.pop(serial, None)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _execute(self, serial: int) -> tuple[bytes, float]:
        with self._lock:
            started_s, queued = time.monotonic(), self._waiting.pop(serial, None)
            if queued is None or started_s > queued[1]:
                raise WorkError("Its deadline passed in the queue.")
            work = queued[0]
            self._running[serial] = started_s + self.service_s(work)
        try:
            result = self.functions[work.function](work)
        except (Exception, SystemExit) as error:
            raise WorkError(f"{work.function} raised {type(error).__name__}.") from error
        finally:
            with self._lock:
                held_s = time.monotonic() - started_s
                self.busy_s += held_s
                del self._running[serial]
        if not isinstance(result, bytes):
            raise WorkError(f"{work.function} returned {type(result).__name__}, not bytes.")
        return result, held_s
