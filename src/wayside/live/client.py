"""Calling the controller and the edge servers.

It uses aiohttp: httpx takes several times the CPU for a call, and more as calls under way add up.
"""

import asyncio
import re
import time
from dataclasses import dataclass
from typing import TypeVar

import aiohttp
from pydantic import ValidationError

from wayside.crypto.certificates import CertificateError, Peer, Role, host_name
from wayside.errors import InputError
from wayside.live.credentials import Credentials
from wayside.live.messages import (
    MAX_ENVELOPE_BYTES,
    URL_PATTERN,
    Answer,
    Directory,
    Listing,
    M,
    Message,
    Refusal,
    Revocations,
    brief,
)

A = TypeVar("A", bound=Answer)
_IDLE_S = 60  # less than the servers allow, so that they never close what is about to be used
_GRACE_S = 1.0
_KNOWN_SERVERS = 16_384


class CallError(Exception):
    """A call failed. `reason` is the server's word for its refusal, or `unreachable`."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(brief(detail))
        self.reason = reason


@dataclass(frozen=True)
class Server:
    """A running edge server, whose certificate has been checked."""

    session: int
    url: str
    peer: Peer


def checked_url(url: str, option: str) -> str:
    if not re.fullmatch(URL_PATTERN, url):
        raise InputError(f"{option} {url}: write it as https://HOST:PORT")
    return url.rstrip("/")


class Client:
    """One role's connections. Make it inside the event loop, and `close` it."""

    def __init__(self, credentials: Credentials, controller: str) -> None:
        self.credentials, self._controller = credentials, checked_url(controller, "--controller")
        self.crs: str | None = None
        """The plane of the sites, once `learn_servers` has told it."""
        self._listings: dict[int, Listing] = {}
        self._calls: set[asyncio.Task[bytes]] = set()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_S),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept", "Accept-Encoding", "User-Agent"],
        )

    async def close(self) -> None:
        if self._calls:
            _, unfinished = await asyncio.wait(self._calls, timeout=_GRACE_S)
            for call in unfinished:
                call.cancel()
        await self._session.close()

    async def send(self, server: Server, path: str, envelope: bytes) -> bytes:
        """Post an envelope. The caller limits the wait."""
        name = host_name(server.peer.role, server.peer.name)
        return await self._call("POST", server.url + path, name, envelope, "octet-stream")

    async def call(self, method: str, path: str, message: Message | None, kind: type[M]) -> M:
        """Call the controller."""
        body = None if message is None else message.model_dump_json().encode()
        url, name = self._controller + path, host_name(Role.CONTROLLER)
        try:
            return kind.model_validate_json(await self._call(method, url, name, body, "json"))
        except ValidationError:
            raise CallError("malformed", f"{url} gave an answer of another form.") from None

    async def ask(self, path: str, message: Message | None, kind: type[A]) -> A:
        """Call the controller, and catch up with its revocations before the answer is used."""
        answer = await self.call("GET" if message is None else "POST", path, message, kind)
        if answer.revocations > self.credentials.trust.number:
            latest = await self.call("GET", "/v1/revocations", None, Revocations)
            try:
                self.credentials.adopt(latest.pem.encode())
            except CertificateError as error:
                raise CallError("certificate", str(error)) from None
        return answer

    async def learn_servers(self, session: int | None = None) -> None:
        """Fetch one server's listing, or those of all RSUs, UAVs and the cloud."""
        query = "" if session is None else f"?session={session}"
        directory = await self.ask(f"/v1/servers{query}", None, Directory)
        self.crs = directory.crs
        if len(self._listings) > _KNOWN_SERVERS:
            self._listings.clear()
        self._listings.update((listing.session, listing) for listing in directory.servers)

    async def server(self, session: int) -> Server:
        """A running server. What it is comes from its certificate, not from the controller."""
        if session not in self._listings:
            await self.learn_servers(session)
        if (listing := self._listings.get(session)) is None:
            raise CallError("misaddressed", f"The controller knows no session {session}.")
        try:
            peer = self.credentials.trust.identify(bytes.fromhex(listing.certificate), time.time())
        except (CertificateError, ValueError) as error:
            raise CallError("certificate", str(error)) from None
        return Server(session, listing.url.rstrip("/"), peer)

    async def _call(
        self, method: str, url: str, name: str, body: bytes | None, media: str
    ) -> bytes:
        """A call that its caller gives up runs on for a moment. Cutting it would close its
        connection, and the new handshakes would add to the very load that made it late."""
        call = asyncio.create_task(self._request(method, url, name, body, media))
        self._calls.add(call)
        call.add_done_callback(self._forget)
        try:
            return await asyncio.shield(call)
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(_GRACE_S, call.cancel)
            raise

    def _forget(self, call: asyncio.Task[bytes]) -> None:
        self._calls.remove(call)
        if not call.cancelled():
            call.exception()  # so that asyncio does not log it as overlooked

    async def _request(
        self, method: str, url: str, name: str, body: bytes | None, media: str
    ) -> bytes:
        try:
            async with self._session.request(
                method,
                url,
                data=body and aiohttp.BytesPayload(body, content_type=f"application/{media}"),
                ssl=self.credentials.client_tls(),
                server_hostname=name,
                allow_redirects=False,
            ) as response:
                if response.content_length is None or response.content_length > MAX_ENVELOPE_BYTES:
                    raise CallError("oversized", f"{url} gave an answer of no acceptable length.")
                content = await response.read()
        except (aiohttp.ClientError, OSError, UnicodeError) as error:  # the last, from a bad host
            cause = error.__cause__ or error
            raise CallError(
                "unreachable", f"{url}: {str(cause) or type(cause).__name__}."
            ) from None
        if response.status != 200:
            raise _refusal(url, response.status, content)
        return content


def _refusal(url: str, status: int, content: bytes) -> CallError:
    try:
        refusal = Refusal.model_validate_json(content)
        return CallError(refusal.reason, f"{url}: {refusal.detail}")
    except ValidationError:
        return CallError("failed", f"{url} answered with status {status}.")
