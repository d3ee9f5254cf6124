"""Patient HTTP calls to an Ethereum or IPFS node."""

import time
from collections.abc import Iterator
from typing import Any

import httpx

from wayside.errors import InputError
from wayside.ledger.settings import resolve_address

_BUSY = (429, 502, 503, 504)


class ServerError(InputError):
    """A node is out of reach or turned a request down. This says nothing against a ledger."""


class Server:
    """Every request of the ledger is safe to repeat, so each is retried until time is up."""

    def __init__(self, address: str, timeout_s: float) -> None:
        self._url = httpx.URL(resolve_address(address))
        self.name = self._url.netloc.decode()  # the rest of a URL may hold an access token
        self._timeout_s = timeout_s
        self._client = httpx.Client(timeout=timeout_s / 2)

    def post(self, path: str = "", **request: Any) -> httpx.Response:
        url = self._url.copy_with(path=self._url.path.rstrip("/") + path) if path else self._url
        for _ in self.attempts("gave no answer"):
            try:
                response = self._client.post(url, **request)
            except httpx.TransportError:
                continue
            if response.status_code not in _BUSY:
                break
        return response

    def attempts(self, failure: str) -> Iterator[None]:
        """Yield at growing intervals, and raise once the time is up."""
        deadline, pause_s = time.monotonic() + self._timeout_s, 0.005
        while True:
            yield
            if time.monotonic() >= deadline:
                raise ServerError(
                    f"The node at {self.name} {failure} in {self._timeout_s:g} s. Check that it "
                    "is running, then give the command again. With the same --out, a run resumes."
                )
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 1.0)

    def close(self) -> None:
        self._client.close()
