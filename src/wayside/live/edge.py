"""An edge server: it opens sealed fragments, runs its operator's functions, and seals the results.

An RSU also relays envelopes, which it cannot open, to other servers.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from wayside import config
from wayside.crypto import sealing
from wayside.crypto.certificates import CertificateError, Peer, Role
from wayside.crypto.errors import ProtocolError
from wayside.errors import InputError
from wayside.live.cache import WorkCache
from wayside.live.client import CallError, Client, checked_url
from wayside.live.credentials import Credentials
from wayside.live.messages import (
    MAX_ENVELOPE_BYTES,
    MAX_FRAGMENT_BYTES,
    Done,
    Job,
    Orders,
    Report,
    framed,
    unframed,
)
from wayside.live.server import STOP_S, Listen, RefusalError, Service, declared_bytes
from wayside.live.work import Cores, Functions, Work, WorkError, content_of
from wayside.progress import stderr, warn
from wayside.scenario.schema import Scenario
from wayside.scenario.stage import ScenarioSource, load_scenario

SERVER_ROLES = (Role.RSU, Role.UAV, Role.CLOUD, Role.VEHICLE)
HEARTBEAT_S = 0.2
_QUEUE_BYTES, _PIECE_BYTES = 8 * MAX_ENVELOPE_BYTES, 2**18
_REPORT_S, _FAREWELL_S, _RELAY_S = 2.0, 0.5, 600.0
_BINARY = "application/octet-stream"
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
    on_orders: Callable[[str | None], None] | None = None,
) -> None:
    """Run an RSU, a UAV, the cloud or a vehicle's spare core until SIGINT or SIGTERM.

    The credentials in `identity` say which, and the scenario gives its cores and its cache. `url`
    is where others reach it, if not where it listens. At most `queue` fragments are in it at once.
    A UAV calls `on_orders` with each new site to hover over, or with `None` to return.
    """
    listen = listen or Listen()
    if queue < 1:
        raise InputError(f"--queue {queue}: give a number from 1 up")
    if url is None and listen.host in ("", "0.0.0.0", "::"):
        raise InputError(
            f"--host {listen.host}: also say with --url where others reach this server"
        )
    controller, url = checked_url(controller, "--controller"), url and checked_url(url, "--url")
    credentials = Credentials(identity, *SERVER_ROLES)
    edge = Edge(load_scenario(scenario, overrides), credentials, functions, queue)
    try:
        edge.service.run(listen, lambda own: edge.report(controller, url or own, on_orders))
    finally:
        edge.cores.close()


class Edge:
    def __init__(
        self, scenario: Scenario, credentials: Credentials, functions: Functions, queue: int
    ) -> None:
        cores, cpu_hz, cache_bytes = _hardware(scenario, credentials.holder.role)
        self.cores, self._cache = Cores(functions, cores, cpu_hz), WorkCache(scenario, cache_bytes)
        self._opener = sealing.Opener(credentials.key, credentials.holder, credentials.trust)
        self._queue, self._relays = _Room(queue), _Room(queue)
        self._client: Client | None = None
        self._reported: set[str] | None = None  # the cache, as the controller knows it

        service = self.service = Service("Wayside edge server", credentials)
        sealed = {"requestBody": {"required": True, "content": {_BINARY: {}}}}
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
            opened = self._open(await _body(request), request.scope["peer"])
            done, result = await self._serve(*unframed(Job, opened.content))
        outcome = "failed" if done.failure else "cached" if done.cache_hit else "computed"
        self._fragments.labels(outcome).inc()
        return _Reply(opened.reply_key.seal(framed(done, result)), self._queue)

    async def relay(self, request: Request) -> Response:
        """Pass an envelope to the server that it is addressed to, and its answer back."""
        if self._client is None:
            raise RefusalError(503, "overloaded", "This server is starting or stopping.")
        with self._relays.taken_by(request):
            envelope = await _body(request)
            try:
                async with asyncio.timeout(_RELAY_S):
                    server = await self._client.server(sealing.session_of(envelope))
                    reply = await self._client.send(server, "/v1/run", envelope)
            except ProtocolError as error:
                raise RefusalError(*_REASONS[type(error)], error) from None
            except (CallError, TimeoutError) as error:
                raise RefusalError(502, "relay", str(error) or "No answer came.") from None
        self._fragments.labels("relayed").inc()
        return _Reply(reply, self._relays)

    def _open(self, envelope: bytes, caller: Peer) -> sealing.Opened:
        try:
            opened = self._opener.open(envelope, time.time())
        except ProtocolError as error:
            raise RefusalError(*_REASONS[type(error)], error) from None
        if caller.role == Role.VEHICLE and caller.fingerprint != opened.sender.fingerprint:
            raise RefusalError(403, "role", "Only an RSU may bring another's envelope.")
        return opened

    async def _serve(self, job: Job, data: bytes) -> tuple[Done, bytes]:
        work, cache = (
            Work(job.function, data, job.cycles, job.result_bytes, job.perturbed),
            self._cache,
        )
        public = cache.takes(job.level, job.perturbed)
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
            return Done(failure=str(error)), b""
        self._service_s.observe(service_s)
        if len(result) > MAX_FRAGMENT_BYTES:
            return Done(failure=f"The result is over {MAX_FRAGMENT_BYTES:,} bytes."), b""
        if public and job.admit and not cache.holds_inputs:
            cache.store(work, result)
        return Done(cache_hit=job.digest is not None, service_s=service_s), result

    async def report(
        self, controller: str, url: str, on_orders: Callable[[str | None], None] | None
    ) -> None:
        """Send heartbeats until cancelled, and then a farewell."""
        client = self._client = Client(self.service.credentials, controller)
        site, trouble = None, ""
        try:
            while True:
                try:
                    async with asyncio.timeout(_REPORT_S):
                        state: Literal["full", "ready"] = "full" if self._queue.full else "ready"
                        orders = await self._beat(client, url, state)
                except (CallError, TimeoutError) as error:
                    if trouble != (trouble := str(error) or f"{controller} does not answer."):
                        warn(f"{trouble} Trying again.")
                else:
                    trouble = ""
                    if site != (site := orders.hover_over):
                        (on_orders or _announce)(site)
                await asyncio.sleep(HEARTBEAT_S)
        finally:
            self._client = None
            with suppress(CallError, TimeoutError):
                async with asyncio.timeout(_FAREWELL_S):
                    await self._beat(client, url, "leaving")
            until_s = time.monotonic() + STOP_S
            while self._relays.count and time.monotonic() < until_s:
                await asyncio.sleep(0.01)
            await client.close()

    async def _beat(
        self, client: Client, url: str, state: Literal["ready", "full", "leaving"]
    ) -> Orders:
        known, self._reported, held = self._reported, None, set(self._cache.held)
        report = Report(
            session=self._opener.session,
            url=url,
            state=state,
            cpu_hz=self.cores.cpu_hz,
            free_in_s=[min(free_s, 1e9) for free_s in self.cores.free_in_s()],
            busy_s=self.cores.busy_s,
            whole=known is None,
            stored=list(map(content_of, held - (known or set()))),
            evicted=list(map(content_of, (known or set()) - held)),
        )
        orders = await client.ask("/v1/report", report, Orders)
        self._reported = None if orders.resend else held
        return orders


class _Room:
    """A bound on the requests in hand and on their bytes, applied before a body is read."""

    def __init__(self, places: int) -> None:
        self._places, self._bytes, self.count = places, 0, 0

    @property
    def full(self) -> bool:
        return self.count >= self._places

    def taken_by(self, request: Request) -> AbstractContextManager[None]:
        size_bytes = declared_bytes(request.scope)
        size_bytes = MAX_ENVELOPE_BYTES if size_bytes is None else size_bytes
        if self.full or self._bytes + size_bytes > _QUEUE_BYTES:
            raise RefusalError(503, "overloaded", "The queue is full.")
        return self.holding(size_bytes)

    @contextmanager
    def holding(self, size_bytes: int) -> Iterator[None]:
        self.count, self._bytes = self.count + 1, self._bytes + size_bytes
        try:
            yield
        finally:
            self.count, self._bytes = self.count - 1, self._bytes - size_bytes


class _Reply(Response):
    """Keeps a place until it has left, so that replies that nobody reads cannot pile up."""

    def __init__(self, content: bytes, room: _Room) -> None:
        super().__init__(content, media_type=_BINARY)
        self._room = room

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size_bytes = len(self.body)
        if size_bytes <= _PIECE_BYTES:
            return await super().__call__(scope, receive, send)
        with self._room.holding(size_bytes), suppress(TimeoutError):  # uvicorn then hangs up
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async with asyncio.timeout(sealing.FRESH_S):
                for end in range(_PIECE_BYTES, size_bytes + _PIECE_BYTES, _PIECE_BYTES):
                    piece = {
                        "body": self.body[end - _PIECE_BYTES : end],
                        "more_body": end < size_bytes,
                    }
                    await send({"type": "http.response.body", **piece})
        return None


async def _body(request: Request) -> bytes:
    """A sender that stalls may not keep its place, and its envelope would be stale anyway."""
    try:
        async with asyncio.timeout(sealing.FRESH_S):
            return await request.body()
    except TimeoutError:
        raise RefusalError(408, "stale", "The envelope took too long to arrive.") from None


def _hardware(scenario: Scenario, role: Role) -> tuple[int, float, float]:
    """A role's cores, their speed and its cache. Of a range of speeds, it has the middle."""
    rsus, uavs, cloud = scenario.rsus, scenario.uavs, scenario.cloud
    cores, cpu_ghz, cache_mb = {
        Role.RSU: (rsus.cores, sum(rsus.cpu_ghz) / 2, rsus.cache_mb),
        Role.UAV: (uavs.cores, uavs.cpu_ghz, uavs.cache_mb),
        Role.CLOUD: (cloud.cores, cloud.cpu_ghz, 0.0),
        Role.VEHICLE: (1, sum(scenario.vehicles.cpu_ghz) / 2, 0.0),
    }[role]
    return cores, 1e9 * cpu_ghz, 1e6 * cache_mb


def _announce(site: str | None) -> None:
    stderr.print("Orders: return to base" if site is None else f"Orders: hover over {site}")
