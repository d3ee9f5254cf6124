"""A server's process: it runs a `Service` under TLS on uvicorn, and stops cleanly."""

import asyncio
import gc
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable, Coroutine
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from wayside.errors import InputError
from wayside.live.credentials import Credentials
from wayside.live.service import Service

LOOPBACK = "127.0.0.1"
STOP_S = 5
MAX_HEAD_BYTES, MAX_PIPELINED = 2**16, 256
_IDLE_S = 75
_REREAD_S = 0.5

Chore = Callable[[str], Coroutine[Any, Any, None]]
"""It gets the server's URL, runs while it serves, and is cancelled as the stop begins."""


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


def serve(service: Service, listen: Listen, beside: Chore | None = None) -> None:
    """Serve until SIGINT or SIGTERM, and finish the requests under way."""
    listener, url = listen.bind()
    config = uvicorn.Config(
        service,
        http=_CertifiedProtocol,
        ws="none",
        lifespan="off",
        ssl_context_factory=lambda *_: service.credentials.server_tls(),
        proxy_headers=False,
        server_header=False,
        date_header=False,
        access_log=False,
        log_level="warning",
        timeout_keep_alive=_IDLE_S,
        timeout_graceful_shutdown=STOP_S,
    )

    async def until_stopped() -> None:
        server, stop = _Server(config), _stop_event(listen.until_eof)
        async with asyncio.TaskGroup() as group:
            group.create_task(server.serve([listener]))
            chores = [group.create_task(_watch_revocations(service.credentials))]
            chores += [group.create_task(beside(url))] if beside else []
            print(f"{service.credentials.holder} is listening on {url}", flush=True)
            await stop.wait()
            for chore in chores:
                chore.cancel()
            server.should_exit = True

    tune_process()
    with listener, asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(until_stopped())


def tune_process() -> None:
    """Allow many connections, and keep the garbage collector from stalling all of them at once."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS names a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard), hard))
    gc.set_threshold(20_000)
    gc.freeze()


async def _watch_revocations(credentials: Credentials) -> None:
    while True:
        credentials.reread_revocations()
        await asyncio.sleep(_REREAD_S)


def _stop_event(until_eof: bool) -> asyncio.Event:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def stop_at_eof() -> None:
        if not os.read(sys.stdin.fileno(), 4096):
            loop.remove_reader(sys.stdin)
            stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    if until_eof:
        loop.add_reader(sys.stdin, stop_at_eof)
    return stop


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
        if self._head_bytes > MAX_HEAD_BYTES or len(self.pipeline) > MAX_PIPELINED:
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
