"""Models by content address, in a folder or in IPFS."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from wayside.errors import CheckError
from wayside.folders import write_whole
from wayside.ledger.cid import CHUNK_BYTES, LINKS_PER_NODE, Cid, cid_of
from wayside.ledger.server import Server, ServerError

# Kubo's profiles differ in these, and each of them changes a CID.
_KUBO_LAYOUT = {
    "cid-version": 1,
    "hash": "sha2-256",
    "raw-leaves": True,
    "chunker": f"size-{CHUNK_BYTES}",
    "max-file-links": LINKS_PER_NODE,
    "trickle": False,
}


class Store(ABC):
    def get(self, cid: Cid) -> bytes:
        """The file with this address. Raises `CheckError` if it is missing or was changed."""
        data = self._read(cid)
        if data is None:
            raise CheckError(f"the model {cid} is missing from the store")
        if cid_of(data) != cid:
            raise CheckError(f"the stored model {cid} was changed")
        return data

    @abstractmethod
    def put(self, data: bytes) -> Cid: ...

    @abstractmethod
    def _read(self, cid: Cid) -> bytes | None: ...

    @abstractmethod
    def close(self) -> None: ...


class FolderStore(Store):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, data: bytes) -> Cid:
        cid = cid_of(data)
        write_whole(self.path(cid), data)
        return cid

    def path(self, cid: Cid) -> Path:
        return self._folder / f"{cid}.safetensors"

    def _read(self, cid: Cid) -> bytes | None:
        return self.path(cid).read_bytes() if self.path(cid).is_file() else None

    def close(self) -> None:
        """Nothing is held open."""


class KuboStore(Store):
    """Files are pinned on a kubo node. A node that is online offers them to its peers."""

    def __init__(self, address: str, timeout_s: float) -> None:
        self._server = Server(address, timeout_s)

    def put(self, data: bytes) -> Cid:
        cid = cid_of(data)
        added = self._ask("add", params=_KUBO_LAYOUT, files={"file": data})
        if added is None or str(cid).encode() not in added:
            raise ServerError(f"The IPFS node at {self._server.name} did not store {cid}.")
        return cid

    def _read(self, cid: Cid) -> bytes | None:
        return self._ask("cat", params={"arg": str(cid)})

    def _ask(self, command: str, **request: Any) -> bytes | None:
        """The answer, or None if kubo ran the command and it failed."""
        response = self._server.post(f"/api/v0/{command}", **request)
        if response.status_code not in (200, 500):
            raise ServerError(
                f"{self._server.name} answered with status {response.status_code}. "
                "Give the address of kubo's API, which is usually on port 5001."
            )
        return response.content if response.is_success else None

    def close(self) -> None:
        self._server.close()
