"""The controller: a policy behind HTTP. It sees sizes and levels, never data."""

import asyncio
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from fastapi import Request, Response
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from wayside import config
from wayside.config import check_seed
from wayside.crypto.certificates import CertificateError, Role
from wayside.errors import InputError, printable
from wayside.live.credentials import MAX_PEM_BYTES, Credentials
from wayside.live.messages import (
    HEARTBEAT_S,
    SERVER_ROLES,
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
from wayside.live.server import Listen, serve
from wayside.live.service import RefusalError, Service
from wayside.live.slots import Slots, compile_steps
from wayside.policies.registry import PolicyMaker, find_policy
from wayside.policies.trained.folder import SavedPolicy
from wayside.progress import progress, stderr
from wayside.scenario.stage import ScenarioSource, Stage
from wayside.scenario.traces.coordinates import MAX_REACH_M
from wayside.sim.observation import reset
from wayside.sim.targets import KIND_NAMES, KIND_OF_TARGET

MAX_VEHICLES = 1_000_000
MAX_SERVERS = 10_000
MAX_ASK_BYTES, MAX_REPORT_BYTES = 2**14, 2**21
_SITES_SHOWN = 20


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
    stage = Stage.load(scenario, overrides)
    controller = Controller(stage, credentials, policy, vehicles, seed)
    _show_sites(stage)
    serve(controller.service, listen or Listen(), lambda _: controller.keep_watch())


def _show_sites(stage: Stage) -> None:
    """Their names are the RSUs', and their plane is that of the vehicles' positions."""
    sites = stage.sites
    stderr.print(f"{len(sites):,} sites, at x and y in metres of {stage.trace.crs or 'the trace'}:")
    for site, x_m, y_m in zip(sites.ids[:_SITES_SHOWN], sites.x_m, sites.y_m, strict=False):
        stderr.print(f"  {printable(site)}  {x_m:.0f}  {y_m:.0f}")
    if len(sites) > _SITES_SHOWN:
        stderr.print("  …")


class Controller(Collector):
    def __init__(
        self,
        stage: Stage,
        credentials: Credentials,
        policy: str | PolicyMaker,
        vehicles: int,
        seed: int,
    ) -> None:
        check_seed(seed)
        if not 1 <= vehicles <= MAX_VEHICLES:
            raise InputError(f"Give --vehicles from 1 to {MAX_VEHICLES:,}.")
        if (servers := len(stage.sites) + stage.scenario.uavs.count) > MAX_SERVERS:
            raise InputError(
                f"A controller takes {MAX_SERVERS:,} RSUs and UAVs, not {servers:,}. Use several."
            )
        self._policy_name, make = find_policy(policy, stage)
        if isinstance(make, SavedPolicy) and make.card.members == "per-vehicle":
            vehicles = stage.trace.stints
        self._scenario, self._trust = stage.scenario, credentials.trust
        self._levels = len(stage.scenario.privacy.levels)
        self._crs, self._origin = stage.trace.crs, (stage.trace.x_m[0], stage.trace.y_m[0])
        with progress("Compiling the controller"):
            compile_steps(Network(stage, 1, seed), make())
        self.network, chooser = Network(stage, vehicles, seed), make()
        reset(chooser, seed)

        service = self.service = Service("Wayside controller", credentials)
        body = {
            "required": True,
            "content": {"application/json": {"schema": Ask.model_json_schema()}},
        }
        asks = {"response_model": Placement, "openapi_extra": {"requestBody": body}}
        service.route("POST", "/v1/place", [Role.VEHICLE], MAX_ASK_BYTES, **asks)(self.place)
        service.route("POST", "/v1/position", [Role.VEHICLE], MAX_ASK_BYTES)(self.position)
        service.route("POST", "/v1/report", SERVER_ROLES, MAX_REPORT_BYTES)(self.report)
        service.route("GET", "/v1/servers", [Role.VEHICLE, Role.RSU])(self.servers)
        service.route("GET", "/v1/revocations", list(Role))(self.revocations)
        service.route("PUT", "/v1/revocations", [Role.AUTHORITY], MAX_PEM_BYTES)(self.revoke)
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
        self._check_plane(ask)
        answer = await self._slots.join(request.scope["peer"].name, ask)
        if answer is None:
            raise RefusalError(500, "policy", "The policy failed. The controller's log says how.")
        return Response(answer, media_type="application/json")

    async def position(self, position: Position, request: Request) -> Association:
        """Note where a vehicle is, for load balancing, UAVs and neighbours."""
        self._check_plane(position)
        vehicle = request.scope["peer"].name
        rsu = self.network.locate(vehicle, position.x_m, position.y_m, self._slots.now_s)
        return Association(revocations=self._trust.number, rsu=rsu)

    def _check_plane(self, position: Position) -> None:
        """Degrees, taken for metres, would put a vehicle out of all coverage without a word."""
        if self._crs and math.dist((position.x_m, position.y_m), self._origin) > 3 * MAX_REACH_M:
            raise RefusalError(
                422,
                "position",
                f"({position.x_m:g}, {position.y_m:g}) is far from the scenario's area. Give "
                f"metres in {self._crs}, or a Degrees(latitude, longitude).",
            )

    async def report(self, report: Report, request: Request) -> Orders:
        """Take an edge server's heartbeat."""
        roster = self.network.roster
        resend = not report.whole and report.session not in roster.members
        site = roster.orders_for(roster.hear(request.scope["peer"], report, self._slots.now_s))
        return Orders(revocations=self._trust.number, resend=resend, hover_over=site)

    async def servers(self, session: int | None = None) -> Directory:
        """List one server, or every RSU and UAV and the cloud."""
        members = self.network.roster.members
        if session is None:
            found = [member for member in members.values() if member.peer.role != Role.VEHICLE]
        else:
            found = [members[session]] if session in members else []
        servers = [each.listing for each in found]
        return Directory(revocations=self._trust.number, servers=servers, crs=self._crs)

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
        servers = self.network.roster.statuses(self._slots.now_s)
        return Status(policy=self._policy_name, vehicles=len(self.network.rows), servers=servers)

    async def keep_watch(self) -> None:
        control_s, due_s = self._scenario.rsus.control_s, 0.0
        while True:
            self.network.roster.drop_silent(self._slots.now_s)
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
        servers = network.roster.statuses(now_s)
        for name, meaning, field in (
            ("usable", "Whether a server takes work.", "usable"),
            ("backlog_seconds", "Core time that is queued or running.", "backlog_s"),
            ("vehicles", "Vehicles that an RSU serves.", "vehicles"),
        ):
            gauge = GaugeMetricFamily(f"wayside_server_{name}", meaning, labels=["role", "name"])
            for server in servers:
                gauge.add_metric([server.role, server.name], getattr(server, field))
            yield gauge
