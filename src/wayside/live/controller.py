"""The controller: a policy behind HTTP. It sees sizes and levels, never data."""

import asyncio
import time
import traceback
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fastapi import Request, Response
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic_core import to_json

from wayside import config
from wayside.crypto.certificates import CertificateError, Role
from wayside.errors import InputError
from wayside.live import desk
from wayside.live.credentials import Credentials
from wayside.live.edge import HEARTBEAT_S, SERVER_ROLES
from wayside.live.messages import (
    NO_CONTENT,
    Answer,
    Ask,
    Association,
    Directory,
    Orders,
    Placement,
    Position,
    Report,
    Revocations,
    Status,
)
from wayside.live.network import SLOT_FRAGMENTS, Network
from wayside.live.server import Listen, RefusalError, Service
from wayside.policies.learned.folder import SavedPolicy
from wayside.policies.registry import PolicyMaker, find_policy
from wayside.progress import warn
from wayside.scenario.stage import ScenarioSource, Stage
from wayside.sim.observation import Decision, Observation
from wayside.sim.targets import KIND_NAMES, KIND_OF_TARGET

MAX_VEHICLES = 1_000_000
MAX_WAITING = 4096
"""Tasks that may await a slot."""
ASK_BYTES = 2**14
_REPORT_BYTES, _REVOCATION_BYTES = 2**21, 2**24
_SHORTEST_WAIT_S = 5e-4  # timers are no finer


def serve_controller(
    scenario: ScenarioSource,
    identity: str | Path,
    policy: str | PolicyMaker = "greedy",
    *,
    listen: Listen | None = None,
    vehicles: int = 10_000,
    seed: int = 0,
    overrides: config.Overrides | None = None,
) -> None:
    """Run the controller of a scenario's sites until SIGINT or SIGTERM.

    It tracks up to so many `vehicles` at once. `seed` is that of the policy and the radio map.
    """
    credentials = Credentials(identity, Role.CONTROLLER)
    controller = Controller(Stage.load(scenario, overrides), credentials, policy, vehicles, seed)
    controller.service.run(listen or Listen(), lambda _: controller.keep_watch())


class _Waiting(NamedTuple):
    numbers: list[float]  # as `desk.take_in` reads them
    contents: list[int]
    answer: asyncio.Future[bytes | None]


class Controller(Collector):
    def __init__(
        self,
        stage: Stage,
        credentials: Credentials,
        policy: str | PolicyMaker,
        vehicles: int,
        seed: int,
    ) -> None:
        if not (1 <= vehicles <= MAX_VEHICLES and seed >= 0):
            raise InputError(f"Give --vehicles from 1 to {MAX_VEHICLES:,}, and --seed from 0 up.")
        self._policy_name, make = find_policy(policy, stage)
        if isinstance(make, SavedPolicy) and make.card.members == "per-vehicle":
            vehicles = stage.trace.stints
        self._scenario, self._trust, self._started_s = stage.scenario, credentials.trust, 0.0
        self._levels, self._slot_s = len(stage.scenario.privacy.levels), stage.scenario.slot_s
        self._waiting: deque[_Waiting] = deque()
        self._failure = ""
        self._policy = make()
        self._compile(Network(stage, 1, seed))
        self._policy, self.network = make(), Network(stage, vehicles, seed)
        getattr(self._policy, "reset", lambda _: None)(seed)
        self._started_s = time.monotonic()

        service = self.service = Service("Wayside controller", credentials)
        body = {
            "required": True,
            "content": {"application/json": {"schema": Ask.model_json_schema()}},
        }
        asks = {"response_model": Placement, "openapi_extra": {"requestBody": body}}
        service.route("POST", "/v1/place", [Role.VEHICLE], ASK_BYTES, **asks)(self.place)
        service.route("POST", "/v1/position", [Role.VEHICLE], ASK_BYTES)(self.position)
        service.route("POST", "/v1/report", SERVER_ROLES, _REPORT_BYTES)(self.report)
        service.route("GET", "/v1/servers", [Role.VEHICLE, Role.RSU])(self.servers)
        service.route("GET", "/v1/revocations", list(Role))(self.revocations)
        service.route("PUT", "/v1/revocations", [Role.AUTHORITY], _REVOCATION_BYTES)(self.revoke)
        service.route("GET", "/v1/status", [Role.MONITOR])(self.status)
        self._deciding_s = service.histogram("slot_seconds", "Time spent on deciding a slot.")
        service.registry.register(self)

    @property
    def now_s(self) -> float:
        return time.monotonic() - self._started_s

    async def place(self, request: Request) -> Response:
        """Say where each of a task's fragments should run. The answer comes as the slot ends."""
        ask, now_s = Ask.model_validate_json(await request.body()), self.now_s
        levels, contents, count = ask.level, ask.content, len(ask.level)
        lists = ask.size_bytes + ask.cycles + ask.result_bytes + levels + contents
        if not len(ask.size_bytes) == len(ask.cycles) == len(contents) == count == len(lists) / 5:
            raise RefusalError(422, "malformed", "The five lists must be equally long.")
        if max(levels) >= self._levels:
            raise RefusalError(422, "malformed", f"level: the last is {self._levels - 1}.")
        if len(self._waiting) >= MAX_WAITING:
            raise RefusalError(503, "overloaded", "Too many tasks await this slot.")
        row = self.network.row_of(request.scope["peer"].name, now_s)
        when = now_s - ask.waited_s, ask.deadline_s
        on_board = ask.cpu_hz, ask.power_w, ask.tx_power_w, now_s + ask.backlog_s
        to_spend = ask.unsent_bytes, ask.perturbations_left
        numbers = [row, count, ask.x_m, ask.y_m, *when, *on_board, *to_spend, *lists]
        answer = await self._next_slot(numbers, contents)
        if answer is None:
            raise RefusalError(500, "policy", "The policy failed. The controller's log says how.")
        return Response(answer, media_type="application/json")

    async def position(self, position: Position, request: Request) -> Association:
        """Note where a vehicle is, for load balancing, UAVs and neighbours."""
        vehicle = request.scope["peer"].name
        rsu = self.network.locate(vehicle, position.x_m, position.y_m, self.now_s)
        return Association(revocations=self._trust.number, rsu=rsu)

    async def report(self, report: Report, request: Request) -> Orders:
        """Take an edge server's heartbeat."""
        resend = not report.whole and report.session not in self.network.members
        site = self.network.orders_for(self.network.hear(request.scope["peer"], report, self.now_s))
        return Orders(revocations=self._trust.number, resend=resend, hover_over=site)

    async def servers(self, session: int | None = None) -> Directory:
        """List one server, or every RSU and UAV and the cloud."""
        members = self.network.members
        if session is None:
            found = [member for member in members.values() if member.peer.role != Role.VEHICLE]
        else:
            found = [members[session]] if session in members else []
        return Directory(revocations=self._trust.number, servers=[each.listing for each in found])

    async def revocations(self) -> Revocations:
        """Give the authority's signed list of revoked certificates."""
        return Revocations(pem=self._trust.revocations.decode())

    async def revoke(self, revocations: Revocations) -> Answer:
        """Take a newer list."""
        try:
            self.service.credentials.adopt(revocations.pem.encode())
        except CertificateError as error:
            raise RefusalError(422, "malformed", error) from None
        return Answer(revocations=self._trust.number)

    async def status(self) -> Status:
        """Show the servers that are up, with their load and their orders."""
        network, now_s = self.network, self.now_s
        servers = [network.status(member, now_s) for member in network.members.values()]
        return Status(policy=self._policy_name, vehicles=len(network.rows), servers=servers)

    async def keep_watch(self) -> None:
        control_s, due_s = self._scenario.rsus.control_s, 0.0
        while True:
            self.network.drop_silent(self.now_s)
            if self.now_s >= due_s:
                due_s = max(due_s + control_s, self.now_s)
                self.network.control(self.now_s)
            await asyncio.sleep(min(HEARTBEAT_S, max(due_s - self.now_s, 1e-3)))

    def collect(self) -> Iterator[Metric]:
        network, now_s = self.network, self.now_s
        placed = CounterMetricFamily("wayside_placed", "Fragments placed.", labels=["target"])
        for kind, count in enumerate(np.bincount(KIND_OF_TARGET, network.desk.placed)):
            placed.add_metric([KIND_NAMES[kind]], count)
        yield placed
        forbidden = network.desk.tray.forbidden
        yield CounterMetricFamily("wayside_forbidden", "Choices that were not allowed.", forbidden)
        yield GaugeMetricFamily("wayside_vehicles", "Vehicles heard of late.", len(network.rows))
        servers = [network.status(member, now_s) for member in network.members.values()]
        for name, meaning, field in (
            ("usable", "Whether a server takes work.", "usable"),
            ("backlog_seconds", "Core time that is queued or running.", "backlog_s"),
            ("vehicles", "Vehicles that an RSU serves.", "vehicles"),
        ):
            gauge = GaugeMetricFamily(f"wayside_server_{name}", meaning, labels=["role", "name"])
            for server in servers:
                gauge.add_metric([server.role, server.name], getattr(server, field))
            yield gauge

    def _next_slot(self, numbers: list[float], contents: list[int]) -> asyncio.Future[bytes | None]:
        """Slots end at the multiples of `slot_s` in Unix time, so that vehicles can tell when."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            wait_s = -time.time() % self._slot_s
            if wait_s < _SHORTEST_WAIT_S:
                loop.call_soon(self._end_slot)
            else:
                loop.call_later(wait_s, self._end_slot)
        answer: asyncio.Future[bytes | None] = loop.create_future()
        self._waiting.append(_Waiting(numbers, contents, answer))
        return answer

    def _end_slot(self) -> None:
        started_s, waiting = time.perf_counter(), self._waiting
        while waiting:
            tasks, numbers, contents = [], [], []  # type: list[_Waiting], list[float], list[int]
            while waiting and len(contents) + len(waiting[0].contents) <= SLOT_FRAGMENTS:
                tasks.append(task := waiting.popleft())
                numbers += task.numbers
                contents += task.contents
            answers: list[bytes] | list[None] = [None] * len(tasks)
            try:
                seen = self.network.observe(numbers, contents, len(tasks), self.now_s)
                answers = self._answers(tasks, self._decide(self.network, seen, len(contents)))
            except Exception:  # a user's policy may raise anything, and vehicles must hear of it
                if self._failure != (failure := traceback.format_exc()):
                    warn(f"The policy failed, so its tasks run on board.\n{failure}")
                self._failure = failure
            for task, answer in zip(tasks, answers, strict=True):
                if not task.answer.done():
                    task.answer.set_result(answer)
        self._deciding_s.observe(time.perf_counter() - started_s)

    def _decide(self, network: Network, seen: Observation, rows: int) -> list[bool]:
        """Leave the policy's choices on the desk, and give its admissions."""
        decision, table = self._policy.decide(seen), network.desk
        target, speed, admit = decision if isinstance(decision, Decision) else Decision(decision)
        np.copyto(table.target[:rows], target)
        table.speed[:rows] = speed
        desk.book(network.world, table, seen)
        if isinstance(admit, bool):
            return [admit] * rows
        return [bool(each) for each in np.broadcast_to(admit, rows)]

    def _answers(self, tasks: list[_Waiting], admit: list[bool]) -> list[bytes]:
        table, rows, first, answers = self.network.desk, len(admit), 0, []
        server, relay = table.server[:rows].tolist(), table.relay[:rows].tolist()
        speed, cached = table.speed[:rows].tolist(), table.cached[:rows].astype(bool).tolist()
        for task in tasks:
            part = slice(first, first := first + len(task.contents))
            placement = {
                "revocations": self._trust.number,
                "server": server[part],
                "relay": relay[part],
                "speed": speed[part],
                "admit": admit[part],
                "cached": cached[part],
            }
            answers.append(to_json(placement))
        return answers

    def _compile(self, scratch: Network) -> None:
        """Go through every step once, so that no vehicle waits for the compiler."""
        scratch.locate("", 0.0, 0.0, 0.0)
        scratch.control(0.0)
        ask = [0, 1, 0, 0, 0, 1, 1e9, 1, 1, 0, 0, 0, 1, 1, 0, 0, NO_CONTENT]
        self._decide(scratch, scratch.observe(ask, [NO_CONTENT], 1, 0.0), 1)
