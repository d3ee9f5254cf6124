"""What every server shares: TLS, who may call what, size limits, metrics and a clean stop."""

import asyncio
import gc
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, get_type_hints

import prometheus_client as prometheus
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from wayside.crypto.certificates import CertificateError, Role
from wayside.errors import InputError
from wayside.live.credentials import Credentials

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])
LOOPBACK = "127.0.0.1"
_IDLE_S = 75
STOP_S = 5
_REREAD_S = 0.5
_HEAD_BYTES, _PIPELINED = 2**16, 256
_BAD_REQUESTS = (ValidationError, RequestValidationError, HTTPException, ClientDisconnect)


class RefusalError(Exception):
    """A request is turned away. `reason` is one word, for the caller's code and the metrics."""

    def __init__(self, status: int, reason: str, detail: object) -> None:
        super().__init__(str(detail))
        self.status, self.reason = status, reason


@dataclass(frozen=True)
class Listen:
    """Where a server listens. Port 0 takes any that is free."""

    host: str = LOOPBACK
    port: int = 0
    until_eof: bool = False
    """Whether it also stops when standard input closes, as it does when a parent dies."""

    def bind(self) -> tuple[socket.socket, str]:
        """The listening socket, and its URL."""
        six = ":" in self.host
        try:
            listener = socket.create_server(
                (self.host, self.port), family=socket.AF_INET6 if six else socket.AF_INET
            )
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Cannot listen on {self.host}, port {self.port} ({error}). "
                "Choose another --host or --port."
            ) from None
        host = f"[{self.host}]" if six else self.host
        return listener, f"https://{host}:{listener.getsockname()[1]}"


class _Rule(NamedTuple):
    roles: Collection[Role]
    most_bytes: int
    direct: Callable[[Request], Awaitable[Response]] | None


class Service:
    """An ASGI application that lets a request through only if its route names the caller's role.

    Handlers find the caller in `request.scope["peer"]`.
    """

    def __init__(self, title: str, credentials: Credentials) -> None:
        self.credentials = credentials
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        self._refusals = self.counter("refusals", "Requests turned away.", "reason")
        self._api = FastAPI(title=title, version="1", openapi_url=None)
        for error in (RefusalError, *_BAD_REQUESTS):
            self._api.add_exception_handler(error, self._refuse)
        self._rules: dict[tuple[str, str], _Rule] = {}

    def route(
        self, method: str, path: str, roles: Collection[Role], most_bytes: int = 0, **schema: Any
    ) -> Callable[[F], F]:
        """Declare a call. A handler from a bare `Request` to a `Response` needs FastAPI only for
        the schema, and is called directly: its layers would cost as much as the handler."""
        schema["openapi_extra"] = {"x-roles": sorted(roles), **schema.get("openapi_extra", {})}

        def declare(handler: F) -> F:
            bare = get_type_hints(handler) == {"request": Request, "return": Response}
            self._rules[method, path] = _Rule(
                frozenset(roles), most_bytes, handler if bare else None
            )
            return self._api.api_route(path, methods=[method], **schema)(handler)

        return declare

    def counter(self, name: str, meaning: str, *labels: str) -> prometheus.Counter:
        return prometheus.Counter(name, meaning, labels, "wayside", registry=self.registry)

    def gauge(self, name: str, meaning: str, *labels: str) -> prometheus.Gauge:
        return prometheus.Gauge(name, meaning, labels, "wayside", registry=self.registry)

    def histogram(self, name: str, meaning: str) -> prometheus.Histogram:
        bounds_s = [1e-4 * 3**step for step in range(11)]
        return prometheus.Histogram(
            name, meaning, namespace="wayside", registry=self.registry, buckets=bounds_s
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > rule.most_bytes:
                raise _oversized(rule.most_bytes)
            return message

        try:
            rule = self._admit(scope)
            if rule.direct is None:
                return await self._api(scope, receive_within_limit, send)
            response = await rule.direct(Request(scope, receive_within_limit))
        except (RefusalError, *_BAD_REQUESTS) as error:
            response = await self._refuse(None, error)
        return await response(scope, receive, send)

    def _admit(self, scope: Scope) -> _Rule:
        try:
            peer = self.credentials.trust.identify(scope["state"]["certificate"], time.time())
        except CertificateError as error:
            raise RefusalError(403, "certificate", error) from None
        rule = self._rules.get((scope["method"], scope["path"]))
        if rule is None:
            raise RefusalError(404, "unknown", "There is no such call. See /openapi.json.")
        if peer.role not in rule.roles:
            raise RefusalError(403, "role", f"This call is not for the role {peer.role}.")
        if (declared_bytes(scope) or 0) > rule.most_bytes:
            raise _oversized(rule.most_bytes)
        scope["peer"] = peer
        return rule

    async def _refuse(self, _: object, error: Exception) -> Response:
        refusal = _as_refusal(error)
        self._refusals.labels(refusal.reason).inc()
        return JSONResponse({"reason": refusal.reason, "detail": str(refusal)}, refusal.status)

    def run(
        self, listen: Listen, beside: Callable[[str], Coroutine[Any, Any, None]] | None = None
    ) -> None:
        """Serve until SIGINT or SIGTERM, and finish the requests under way.

        `beside` gets the server's URL, runs meanwhile, and is cancelled as the stop begins.
        """
        self._add_common_routes()
        listener, url = listen.bind()
        config = uvicorn.Config(
            self,
            http=_CertifiedProtocol,
            ws="none",
            lifespan="off",
            ssl_context_factory=lambda *_: self.credentials.server_tls(),
            proxy_headers=False,
            server_header=False,
            date_header=False,
            access_log=False,
            log_level="warning",
            timeout_keep_alive=_IDLE_S,
            timeout_graceful_shutdown=STOP_S,
        )
        tune_process()
        with listener, asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
            runner.run(self._serve(_Server(config), listener, url, beside, listen.until_eof))

    async def _serve(
        self,
        server: "_Server",
        listener: socket.socket,
        url: str,
        beside: Callable[[str], Coroutine[Any, Any, None]] | None,
        until_eof: bool,
    ) -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        if until_eof:
            loop.add_reader(sys.stdin, _stop_at_eof, stop)
        async with asyncio.TaskGroup() as group:
            group.create_task(server.serve([listener]))
            chores = [group.create_task(self._watch_revocations())]
            chores += [group.create_task(beside(url))] if beside else []
            print(f"{self.credentials.holder} is listening on {url}", flush=True)
            await stop.wait()
            for chore in chores:
                chore.cancel()
            server.should_exit = True

    async def _watch_revocations(self) -> None:
        while True:
            self.credentials.reread_revocations()
            await asyncio.sleep(_REREAD_S)

    def _add_common_routes(self) -> None:
        @self.route("GET", "/metrics", [Role.MONITOR], response_class=Response)
        async def metrics() -> Response:
            """In Prometheus's text format."""
            text = prometheus.generate_latest(self.registry)
            return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")

        @self.route("GET", "/openapi.json", list(Role), include_in_schema=False)
        async def schema() -> Response:
            return JSONResponse(self._api.openapi())


def tune_process() -> None:
    """Allow many connections, and keep the garbage collector from stalling all of them at once."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS names a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard), hard))
    gc.set_threshold(20_000)
    gc.freeze()


def declared_bytes(scope: Scope) -> int | None:
    for name, value in scope["headers"]:
        if name == b"content-length":
            return int(value)
    return None


def _oversized(most_bytes: int) -> RefusalError:
    return RefusalError(413, "oversized", f"This call takes at most {most_bytes:,} bytes.")


def _as_refusal(error: Exception) -> RefusalError:
    for candidate in (error, error.__cause__):  # FastAPI wraps what is raised as it reads a body
        if isinstance(candidate, RefusalError):
            return candidate
    if isinstance(error, ValidationError | RequestValidationError):
        first = error.errors()[0]
        return RefusalError(422, "malformed", f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
    return RefusalError(400, "malformed", "The request's body could not be read.")


def _stop_at_eof(stop: asyncio.Event) -> None:
    if not os.read(sys.stdin.fileno(), 4096):
        asyncio.get_running_loop().remove_reader(sys.stdin)
        stop.set()


class _CertifiedProtocol(HttpToolsProtocol):
    """Hands the caller's certificate to the application, and bounds what is buffered before the
    application sees a request. uvicorn does neither."""

    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        der = transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
        self.app_state = {"certificate": der}

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _HEAD_BYTES or len(self.pipeline) > _PIPELINED:
            self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def shutdown(self) -> None:
        """An idle caller need not answer TLS's goodbye for the server to stop."""
        answered = self.cycle is None or self.cycle.response_complete
        if answered and not self.transport.get_write_buffer_size():
            self.transport.abort()
        else:
            super().shutdown()


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        """uvicorn would raise the signal again once it has stopped, and so exit as if killed."""
        return nullcontext()
