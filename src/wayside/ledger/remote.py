"""Patient HTTP calls to an Ethereum or IPFS node.

The ledger's calls block, so they use httpx. The live roles use aiohttp, which cannot block.
"""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import httpx

from wayside.errors import InputError
from wayside.ledger.settings import resolve_address

_BUSY = (429, 502, 503, 504)


class NodeError(InputError):
    """A node is out of reach or turned a request down. This says nothing against a ledger."""


class Reply(NamedTuple):
    status: int
    content: bytes


class Remote:
    """Every request of the ledger is safe to repeat, so each is retried until time is up."""

    def __init__(self, address: str, timeout_s: float, most_bytes: int) -> None:
        try:
            self._url = httpx.URL(resolve_address(address))
        except httpx.InvalidURL:
            raise InputError("A node's address should be a URL, as http://HOST:PORT") from None
        self.name = self._url.netloc.decode()  # the rest of a URL may hold an access token
        self._timeout_s, self._most_bytes = timeout_s, most_bytes
        # A compressed reply could unpack to any size.
        self._client = httpx.Client(timeout=timeout_s / 2, headers={"Accept-Encoding": "identity"})

    def post(self, path: str = "", **request: Any) -> Reply:
        url = self._url.copy_with(path=self._url.path.rstrip("/") + path) if path else self._url
        for _ in self.attempts("gave no answer"):
            try:
                with self._client.stream("POST", url, **request) as response:
                    reply = Reply(response.status_code, self._read(response))
            except httpx.TransportError:
                continue
            if reply.status not in _BUSY:
                break
        return reply

    def attempts(self, failure: str) -> Iterator[None]:
        """Yield at growing intervals, and raise once the time is up."""
        deadline, pause_s = time.monotonic() + self._timeout_s, 0.005
        while True:
            yield
            if time.monotonic() >= deadline:
                raise NodeError(
                    f"The node at {self.name} {failure} in {self._timeout_s:g} s. Check that it "
                    "is running, then give the command again. With the same --out, a run resumes."
                )
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 1.0)

    def close(self) -> None:
        self._client.close()

    def _read(self, response: httpx.Response) -> bytes:
        pieces, size_bytes = [], 0
        for piece in response.iter_raw():
            if (size_bytes := size_bytes + len(piece)) > self._most_bytes:
                raise NodeError(
                    f"The node at {self.name} sent over the limit of {self._most_bytes:,} bytes."
                )
            pieces.append(piece)
        return b"".join(pieces)
