"""Back pressure at an edge server: a bound on the requests and replies that it has in hand."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from wayside.crypto.sealing import FRESH_S
from wayside.live.messages import MAX_ENVELOPE_BYTES
from wayside.live.service import RefusalError, declared_bytes

BINARY = "application/octet-stream"
MAX_QUEUE_BYTES = 8 * MAX_ENVELOPE_BYTES
_PIECE_BYTES = 2**18


class QueueLimit:
    """A bound on the requests in hand and on their bytes, applied before a body is read."""

    def __init__(self, places: int) -> None:
        self._places, self._bytes, self.count = places, 0, 0

    @property
    def full(self) -> bool:
        return self.count >= self._places

    def taken_by(self, request: Request) -> AbstractContextManager[None]:
        size_bytes = declared_bytes(request.scope)
        size_bytes = MAX_ENVELOPE_BYTES if size_bytes is None else size_bytes
        if self.full or self._bytes + size_bytes > MAX_QUEUE_BYTES:
            raise RefusalError(503, "overloaded", "The queue is full.")
        return self.holding(size_bytes)

    @contextmanager
    def holding(self, size_bytes: int) -> Iterator[None]:
        self.count, self._bytes = self.count + 1, self._bytes + size_bytes
        try:
            yield
        finally:
            self.count, self._bytes = self.count - 1, self._bytes - size_bytes


class Reply(Response):
    """Keeps a place until it has left, so that replies that nobody reads cannot pile up."""

    def __init__(self, content: bytes, room: QueueLimit) -> None:
        super().__init__(content, media_type=BINARY)
        self._room = room

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size_bytes = len(self.body)
        if size_bytes <= _PIECE_BYTES:
            return await super().__call__(scope, receive, send)
        with self._room.holding(size_bytes), suppress(TimeoutError):  # uvicorn then hangs up
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async with asyncio.timeout(FRESH_S):
                for end in range(_PIECE_BYTES, size_bytes + _PIECE_BYTES, _PIECE_BYTES):
                    piece = {
                        "body": self.body[end - _PIECE_BYTES : end],
                        "more_body": end < size_bytes,
                    }
                    await send({"type": "http.response.body", **piece})
        return None


async def envelope_of(request: Request) -> bytes:
    """A sender that stalls may not keep its place, and its envelope would be stale anyway."""
    try:
        async with asyncio.timeout(FRESH_S):
            return await request.body()
    except TimeoutError:
        raise RefusalError(408, "stale", "The envelope took too long to arrive.") from None
