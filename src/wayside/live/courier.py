"""One fragment's way to its server and back."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from pydantic import ValidationError

from wayside.crypto import sealing
from wayside.live.client import CallError, Client, Server
from wayside.live.messages import (
    MAX_FRAGMENT_BYTES,
    NOWHERE,
    Done,
    Job,
    Placement,
    framed,
    unframed,
)
from wayside.live.protector import TARGET_OF_ROLE, Protector
from wayside.live.tasks import Part, Result
from wayside.live.work import Work
from wayside.sim.targets import KIND_NAMES, KIND_OF_TARGET


@dataclass(frozen=True)
class Outgoing:
    """A fragment as it leaves the vehicle."""

    part: Part
    server: Server
    station: Server
    """What it is sent to: a relay, or else the server."""
    perturbed: bool
    size_bytes: int


class Link(Protocol):
    """The way between a vehicle and the servers. The testbed puts a model of the radio here."""

    async def upload(self, outgoing: Outgoing) -> None:
        """Wait for what comes before the real exchange. A vehicle uploads one at a time."""

    async def exchange(self, outgoing: Outgoing, send: Callable[[], Awaitable[Result]]) -> Result:
        """Call `send`, with whatever else lies on the way there and back."""


class Direct:
    """A real network, which needs nothing added."""

    async def upload(self, outgoing: Outgoing) -> None:
        return None

    async def exchange(self, outgoing: Outgoing, send: Callable[[], Awaitable[Result]]) -> Result:
        return await send()


class Courier:
    def __init__(
        self, client: Client, protector: Protector, link: Link, caches_inputs: bool
    ) -> None:
        self._client, self._protector, self._link = client, protector, link
        self._caches_inputs, self._radio = caches_inputs, asyncio.Lock()
        self.unsent_bytes = 0

    async def offload(
        self, part: Part, placement: Placement, row: int, due_s: float | None
    ) -> Result:
        """Run `part` where the placement's `row` says, if it may go there. Else a `CallError`."""
        try:
            return await self._offload(part, placement, row, due_s)
        except CallError:
            raise
        except Exception as error:  # others choose the address and the answer, so anything goes
            raise CallError("failed", f"Sending failed: {error!r}") from error

    async def _offload(
        self, part: Part, placement: Placement, row: int, due_s: float | None
    ) -> Result:
        if len(part.work.data) > MAX_FRAGMENT_BYTES:
            raise CallError("oversized", f"No server takes over {MAX_FRAGMENT_BYTES:,} bytes.")
        server, relay = await self._client.server(placement.server[row]), placement.relay[row]
        station = server if relay == NOWHERE else await self._client.server(relay)
        work = await self._protector.release(part, server.peer)
        by_digest = self._caches_inputs and placement.cached[row] and part.level == 0
        outgoing = Outgoing(
            part, server, station, work.perturbed, 0 if by_digest else len(work.data)
        )
        if not by_digest:
            self.unsent_bytes += outgoing.size_bytes
            try:
                async with self._radio:
                    await self._link.upload(outgoing)
            finally:
                self.unsent_bytes -= outgoing.size_bytes

        async def send() -> Result:
            job = Job(
                function=work.function,
                level=part.level,
                perturbed=work.perturbed,
                cycles=work.cycles,
                result_bytes=work.result_bytes,
                time_left_s=None if due_s is None else max(0.0, due_s - time.monotonic()),
                admit=placement.admit[row],
                digest=work.digest if by_digest else None,
            )
            return await self._send(outgoing, job, work)

        return await self._link.exchange(outgoing, send)

    async def _send(self, outgoing: Outgoing, job: Job, work: Work) -> Result:
        own, server = self._client.credentials, outgoing.server
        content = framed(job, b"" if job.digest else work.data)
        envelope, reply_key = sealing.seal(
            content, own.key, own.holder, server.peer, server.session, time.time()
        )
        path = "/v1/run" if outgoing.station is server else "/v1/relay"
        reply = await self._client.send(outgoing.station, path, envelope)
        try:
            done, data = unframed(Done, reply_key.open(reply))
        except (sealing.AlteredError, ValidationError) as error:
            raise CallError("altered", str(error)) from None
        if done.failure is not None:
            raise CallError("failed", f"{server.peer}: {done.failure}")
        return Result(
            data,
            place=KIND_NAMES[KIND_OF_TARGET[TARGET_OF_ROLE[server.peer.role]]],
            server=server.peer.name,
            level=job.level,
            perturbed=job.perturbed,
            cache_hit=done.cache_hit,
            service_s=done.service_s,
        )
