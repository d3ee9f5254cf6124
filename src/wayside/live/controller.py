"""The controller: a policy behind HTTP. It sees sizes and levels, never data."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from fastapi import Request, Response
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from wayside import config
from wayside.crypto.certificates import CertificateError, Role
from wayside.errors import InputError
from wayside.live.credentials import Credentials
from wayside.live.edge import HEARTBEAT_S, SERVER_ROLES
from wayside.live.messages import (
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
from wayside.live.network import Network
from wayside.live.server import Listen, RefusalError, Service
from wayside.live.slots import Slots, compile_steps
from wayside.policies.learned.folder import SavedPolicy
from wayside.policies.registry import PolicyMaker, find_policy
from wayside.scenario.stage import ScenarioSource, Stage
from wayside.sim.targets import KIND_NAMES, KIND_OF_TARGET

MAX_VEHICLES = 1_000_000
ASK_BYTES = 2**14
_REPORT_BYTES, _REVOCATION_BYTES = 2**21, 2**24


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
        self._scenario, self._trust = stage.scenario, credentials.trust
        self._levels = len(stage.scenario.privacy.levels)
        compile_steps(Network(stage, 1, seed), make())
        self.network, chooser = Network(stage, vehicles, seed), make()
        getattr(chooser, "reset", lambda _: None)(seed)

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
        timer = service.histogram("slot_seconds", "Time spent on deciding a slot.")
        self._slots = Slots(self.network, chooser, self._trust, timer.observe)
        service.registry.register(self)

    async def place(self, request: Request) -> Response:
        """Say where each of a task's fragments should run. The answer comes as the slot ends."""
        ask = Ask.model_validate_json(await request.body())
        lengths = {len(ask.size_bytes), len(ask.cycles), len(ask.result_bytes), len(ask.content)}
        if lengths != {len(ask.level)}:
            raise RefusalError(422, "malformed", "The five lists must be equally long.")
        if max(ask.level) >= self._levels:
            raise RefusalError(422, "malformed", f"level: the last is {self._levels - 1}.")
        answer = await self._slots.join(request.scope["peer"].name, ask)
        if answer is None:
            raise RefusalError(500, "policy", "The policy failed. The controller's log says how.")
        return Response(answer, media_type="application/json")

    async def position(self, position: Position, request: Request) -> Association:
        """Note where a vehicle is, for load balancing, UAVs and neighbours."""
        vehicle = request.scope["peer"].name
        rsu = self.network.locate(vehicle, position.x_m, position.y_m, self._slots.now_s)
        return Association(revocations=self._trust.number, rsu=rsu)

    async def report(self, report: Report, request: Request) -> Orders:
        """Take an edge server's heartbeat."""
        resend = not report.whole and report.session not in self.network.members
        site = self.network.orders_for(
            self.network.hear(request.scope["peer"], report, self._slots.now_s)
        )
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
        network, now_s = self.network, self._slots.now_s
        servers = [network.status(member, now_s) for member in network.members.values()]
        return Status(policy=self._policy_name, vehicles=len(network.rows), servers=servers)

    async def keep_watch(self) -> None:
        control_s, due_s = self._scenario.rsus.control_s, 0.0
        while True:
            self.network.drop_silent(self._slots.now_s)
            if self._slots.now_s >= due_s:
                due_s = max(due_s + control_s, self._slots.now_s)
                self.network.control(self._slots.now_s)
            await asyncio.sleep(min(HEARTBEAT_S, max(due_s - self._slots.now_s, 1e-3)))

    def collect(self) -> Iterator[Metric]:
        network, now_s = self.network, self._slots.now_s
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
