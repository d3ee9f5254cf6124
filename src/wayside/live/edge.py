"""An edge server: it opens sealed fragments, runs its operator's functions, and seals the results.

An RSU also relays envelopes, which it cannot open, to other servers.
"""

import asyncio
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import Request, Response

from wayside import config
from wayside.crypto import sealing
from wayside.crypto.certificates import CertificateError, Peer, Role
from wayside.crypto.errors import ProtocolError
from wayside.errors import InputError
from wayside.live.backpressure import BINARY, QueueLimit, Reply, envelope_of
from wayside.live.cache import WorkCache
from wayside.live.client import CallError, Client, checked_url
from wayside.live.credentials import Credentials
from wayside.live.heartbeat import Heartbeat, OnOrders
from wayside.live.messages import (
    MAX_ENVELOPE_BYTES,
    MAX_FRAGMENT_BYTES,
    SERVER_ROLES,
    Done,
    Job,
    framed,
    unframed,
)
from wayside.live.server import STOP_S, Listen, serve
from wayside.live.service import RefusalError, Service
from wayside.live.work import Cores, Functions, Work, WorkError
from wayside.progress import stderr, warn
from wayside.scenario.schema import Scenario
from wayside.scenario.stage import ScenarioSource, Stage, load_scenario

MAX_QUEUE = 65_536
_RELAY_S = 600.0
_REASONS: dict[type[ProtocolError], tuple[int, str]] = {
    sealing.AlteredError: (400, "altered"),
    sealing.StaleError: (400, "stale"),
    sealing.ReplayedError: (409, "replayed"),
    sealing.MisaddressedError: (421, "misaddressed"),
    CertificateError: (403, "certificate"),
    ProtocolError: (403, "role"),
}


def serve_edge(
    scenario: ScenarioSource,
    identity: str | Path,
    functions: Functions,
    *,
    controller: str,
    listen: Listen | None = None,
    url: str | None = None,
    queue: int = 256,
    overrides: config.Overrides | None = None,
    on_orders: OnOrders | None = None,
) -> None:
    """Run an RSU, a UAV, the cloud or a vehicle's spare core until SIGINT or SIGTERM.

    The credentials in `identity` say which, and the scenario gives its cores and its cache. `url`
    is where others reach it, if not where it listens. At most `queue` fragments are in it at once.
    A UAV calls `on_orders` with each new site to hover over, or with `None` to return.
    """
    listen = listen or Listen()
    if not 1 <= queue <= MAX_QUEUE:
        raise InputError(f"--queue {queue}: give a number from 1 to {MAX_QUEUE:,}")
    if url is None and listen.host in ("", "0.0.0.0", "::"):
        raise InputError(
            f"--host {listen.host}: also say with --url where others reach this server"
        )
    controller, url = checked_url(controller, "--controller"), url and checked_url(url, "--url")
    credentials = Credentials(identity, *SERVER_ROLES)
    edge = Edge(load_scenario(scenario, overrides), credentials, functions, queue)
    try:
        serve(edge.service, listen, lambda own: edge.stay_listed(controller, url or own, on_orders))
    finally:
        edge.cores.close()


class Edge:
    def __init__(
        self, scenario: Scenario, credentials: Credentials, functions: Functions, queue: int
    ) -> None:
        cores, cpu_hz, cache_bytes = _hardware(scenario, credentials.holder)
        self.cores, self._cache = Cores(functions, cores, cpu_hz), WorkCache(scenario, cache_bytes)
        self._opener = sealing.Opener(credentials.key, credentials.holder, credentials.trust)
        self._queue, self._relays = QueueLimit(queue), QueueLimit(queue)
        self._client: Client | None = None
        self._logged: set[str] = set()

        service = self.service = Service("Wayside edge server", credentials)
        sealed = {"requestBody": {"required": True, "content": {BINARY: {}}}}
        options: dict[str, Any] = {"most_bytes": MAX_ENVELOPE_BYTES, "openapi_extra": sealed}
        service.route("POST", "/v1/run", [Role.VEHICLE, Role.RSU], **options)(self.run)
        if credentials.holder.role == Role.RSU:
            service.route("POST", "/v1/relay", [Role.VEHICLE], **options)(self.relay)
        self._fragments = service.counter("fragments", "Fragments served.", "outcome")
        self._service_s = service.histogram("service_seconds", "A fragment's time on a core.")
        service.gauge("queue_fragments", "Fragments waiting or running.").set_function(
            lambda: self._queue.count
        )
        service.gauge("cache_bytes", "Cache in use.").set_function(lambda: self._cache.used_bytes)

    async def run(self, request: Request) -> Response:
        """Open an envelope, run its fragment, and answer with the sealed result."""
        with self._queue.taken_by(request):
            opened = self._open(await envelope_of(request), request.scope["peer"])
            done, result = await self._serve(*unframed(Job, opened.content))
        outcome = "failed" if done.failure else "cached" if done.cache_hit else "computed"
        self._fragments.labels(outcome).inc()
        return Reply(opened.reply_key.seal(framed(done, result)), self._queue)

    async def relay(self, request: Request) -> Response:
        """Pass an envelope to the server that it is addressed to, and its answer back."""
        if self._client is None:
            raise RefusalError(503, "overloaded", "This server is starting or stopping.")
        with self._relays.taken_by(request):
            envelope = await envelope_of(request)
            try:
                async with asyncio.timeout(_RELAY_S):
                    server = await self._client.server(sealing.session_of(envelope))
                    reply = await self._client.send(server, "/v1/run", envelope)
            except ProtocolError as error:
                raise RefusalError(*_REASONS[type(error)], error) from None
            except (CallError, TimeoutError) as error:
                raise RefusalError(502, "relay", str(error) or "No answer came.") from None
        self._fragments.labels("relayed").inc()
        return Reply(reply, self._relays)

    def _open(self, envelope: bytes, caller: Peer) -> sealing.Opened:
        try:
            opened = self._opener.open(envelope, time.time())
        except ProtocolError as error:
            raise RefusalError(*_REASONS[type(error)], error) from None
        if caller.role == Role.VEHICLE and caller.fingerprint != opened.sender.fingerprint:
            raise RefusalError(403, "role", "Only an RSU may bring another's envelope.")
        return opened

    async def _serve(self, job: Job, data: bytes) -> tuple[Done, bytes]:
        work = Work(job.function, data, job.cycles, job.result_bytes, job.perturbed)
        cache, public = self._cache, self._cache.takes(job.level, job.perturbed)
        if job.digest is not None:
            if not (public and cache.holds_inputs and job.digest in cache.held):
                return Done(failure="The cache no longer holds this input."), b""
            work = replace(work, data=cache.held[job.digest])
        kept = cache.request(work) if public else None
        if kept is not None and not cache.holds_inputs:
            return Done(cache_hit=True), kept
        if public and job.admit and cache.holds_inputs:
            cache.store(work, work.data)
        try:
            result, service_s = await self.cores.run(work, job.time_left_s)
        except WorkError as error:
            self._log(error)
            return Done(failure=str(error)), b""
        self._service_s.observe(service_s)
        if len(result) > MAX_FRAGMENT_BYTES:
            return Done(failure=f"The result is over {MAX_FRAGMENT_BYTES:,} bytes."), b""
        if public and job.admit and not cache.holds_inputs:
            cache.store(work, result)
        return Done(cache_hit=job.digest is not None, service_s=service_s), result

    def _log(self, error: WorkError) -> None:
        """Say once where a function raised. The error's own text could quote a vehicle's data."""
        if error.__cause__ is not None and str(error) not in self._logged:
            self._logged.add(str(error))
            warn(f"{error} Such fragments go back to their vehicles.")
            stderr.print("".join(traceback.format_tb(error.__cause__.__traceback__)[1:]), end="")

    async def stay_listed(self, controller: str, url: str, on_orders: OnOrders | None) -> None:
        """Send heartbeats until cancelled. Relays that are under way then get time to finish."""
        client = self._client = Client(self.service.credentials, controller)
        heartbeat = Heartbeat(
            client, self._opener.session, url, self.cores, self._cache, self._queue
        )
        try:
            await heartbeat.run(on_orders)
        finally:
            self._client, until_s = None, time.monotonic() + STOP_S
            while self._relays.count and time.monotonic() < until_s:
                await asyncio.sleep(0.01)
            await client.close()


def _hardware(scenario: Scenario, holder: Peer) -> tuple[int, float, float]:
    """A server's cores, their speed and its cache. Of a range of speeds, it has the middle."""
    rsus, uavs, cloud = scenario.rsus, scenario.uavs, scenario.cloud
    cores, cpu_ghz, cache_mb = {
        Role.RSU: (rsus.cores, sum(rsus.cpu_ghz) / 2, rsus.cache_mb),
        Role.UAV: (uavs.cores, uavs.cpu_ghz, uavs.cache_mb),
        Role.CLOUD: (cloud.cores, cloud.cpu_ghz, 0.0),
        Role.VEHICLE: (1, sum(scenario.vehicles.cpu_ghz) / 2, 0.0),
    }[holder.role]
    if holder.role == Role.RSU and rsus.sites:  # a table may give each site a size of its own
        sites = Stage.load(scenario).sites
        if holder.name not in sites.ids:
            raise InputError(
                f"{rsus.sites} has no site {holder.name!r}. Name an RSU after its site."
            )
        own = sites.hardware(cores, np.full(len(sites), cpu_ghz))
        cores, cpu_ghz = (each[sites.ids.index(holder.name)].item() for each in own)
    return int(cores), 1e9 * cpu_ghz, 1e6 * cache_mb
