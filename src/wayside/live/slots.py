"""Gathering vehicles' asks into slots, and having the policy decide each slot."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic_core import to_json

from wayside.crypto.certificates import Trust
from wayside.live import kernels
from wayside.live.messages import NO_CONTENT, Ask
from wayside.live.network import SLOT_FRAGMENTS, Network
from wayside.live.service import RefusalError
from wayside.progress import warn
from wayside.sim.decision import spell_out
from wayside.sim.observation import Decision, Observation, Policy

MAX_WAITING = 4096
_SHORTEST_WAIT_S = 5e-4  # timers are no finer


class _Waiting(NamedTuple):
    numbers: list[float]  # as `desk.take_in` reads them
    contents: list[int]
    answer: asyncio.Future[bytes | None]


class Slots:
    """Slots end at the multiples of `slot_s` in Unix time, so that vehicles can tell when.

    The policy has a thread of its own and reads only its observation, so requests and heartbeats
    are served while it thinks.
    """

    def __init__(
        self, network: Network, policy: Policy, trust: Trust, note_time: Callable[[float], None]
    ) -> None:
        self._network, self._policy, self._trust = network, policy, trust
        self._slot_s, self._started_s = float(network.world.rules.slot_s), time.monotonic()
        self._note_time, self._thread = note_time, ThreadPoolExecutor(1, "wayside-policy")
        self._waiting: deque[_Waiting] = deque()
        self._running: asyncio.Task[None] | None = None
        self._failure: str | None = None

    @property
    def now_s(self) -> float:
        """The controller's clock."""
        return time.monotonic() - self._started_s

    def join(self, vehicle: str, ask: Ask) -> asyncio.Future[bytes | None]:
        """The `Placement` to come, as JSON, or `None` if the policy fails."""
        if len(self._waiting) >= MAX_WAITING:
            raise RefusalError(503, "overloaded", "Too many tasks await a slot.")
        now_s, answer = self.now_s, asyncio.get_running_loop().create_future()
        numbers = _laid_out(ask, self._network.row_of(vehicle, now_s), now_s)
        self._waiting.append(_Waiting(numbers, ask.content, answer))
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._run())
        return answer

    async def _run(self) -> None:
        while self._waiting:
            if (wait_s := -time.time() % self._slot_s) >= _SHORTEST_WAIT_S:
                await asyncio.sleep(wait_s)
            started_s, due = time.perf_counter(), len(self._waiting)
            while due > 0:
                due -= await self._decide_some()
            self._note_time(time.perf_counter() - started_s)

    async def _decide_some(self) -> int:
        """Answer as many of the waiting tasks as fit an observation, and say how many."""
        tasks: list[_Waiting] = []
        numbers: list[float] = []
        contents: list[int] = []
        while self._waiting and len(contents) + len(self._waiting[0].contents) <= SLOT_FRAGMENTS:
            tasks.append(task := self._waiting.popleft())
            numbers += task.numbers
            contents += task.contents
        seen = self._network.observe(numbers, contents, len(tasks), self.now_s)
        answers: list[bytes] | list[None] = [None] * len(tasks)
        try:
            loop = asyncio.get_running_loop()
            decision = await loop.run_in_executor(self._thread, self._policy.decide, seen)
            answers = self._answers(tasks, _book(self._network, seen, decision))
        except Exception as error:  # whatever a policy raises, vehicles must hear of it
            if self._failure != str(error):
                warn(f"A slot's tasks run on board. {error}")
            self._failure = str(error)
        for task, answer in zip(tasks, answers, strict=True):
            if not task.answer.done():
                task.answer.set_result(answer)
        return len(tasks)

    def _answers(self, tasks: list[_Waiting], admit: list[bool]) -> list[bytes]:
        table, rows, end, answers = self._network.desk, len(admit), 0, []
        server, relay = table.server[:rows].tolist(), table.relay[:rows].tolist()
        speed, cached = table.speed[:rows].tolist(), table.cached[:rows].astype(bool).tolist()
        for task in tasks:
            first, end = end, end + len(task.contents)
            placement = {
                "revocations": self._trust.number,
                "server": server[first:end],
                "relay": relay[first:end],
                "speed": speed[first:end],
                "admit": admit[first:end],
                "cached": cached[first:end],
            }
            answers.append(to_json(placement))
        return answers


def compile_steps(scratch: Network, policy: Policy) -> None:
    """Go through every step once, so that no vehicle waits for the compiler."""
    scratch.locate("", 0.0, 0.0, 0.0)
    scratch.control(0.0)
    own = {"x_m": 0, "y_m": 0, "cpu_hz": 1e9, "power_w": 1, "tx_power_w": 1, "deadline_s": 1}
    lists = {"size_bytes": [1], "cycles": [1], "result_bytes": [0], "level": [0]}
    ask = Ask.model_validate(own | lists | {"content": [NO_CONTENT]})
    seen = scratch.observe(_laid_out(ask, 0, 0.0), ask.content, 1, 0.0)
    _book(scratch, seen, policy.decide(seen))


def _laid_out(ask: Ask, row: int, now_s: float) -> list[float]:
    task = row, len(ask.level), ask.x_m, ask.y_m, now_s - ask.waited_s, ask.deadline_s
    on_board = ask.cpu_hz, ask.power_w, ask.tx_power_w, now_s + ask.backlog_s
    numbers = [*task, *on_board, ask.unsent_bytes, ask.perturbations_left]
    return [*numbers, *ask.size_bytes, *ask.cycles, *ask.result_bytes, *ask.level, *ask.content]


def _book(network: Network, seen: Observation, decision: Decision | ArrayLike) -> list[bool]:
    """Leave a decision's servers on the desk, and give its admissions."""
    rows, table = len(seen), network.desk
    spell_out(decision, table.target[:rows], table.speed[:rows], admit := np.empty(rows, int))
    kernels.book(network.world, table, seen)
    return list(map(bool, admit.tolist()))
