"""Models by content address, in a folder or in IPFS."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from wayside.errors import CheckError
from wayside.files import write_whole
from wayside.ledger.cid import CHUNK_BYTES, LINKS_PER_NODE, Cid, cid_of
from wayside.ledger.layout import read_part
from wayside.ledger.remote import NodeError, Remote

MAX_MODEL_BYTES = 2**30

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
        return read_part(self.path(cid), MAX_MODEL_BYTES) if self.path(cid).is_file() else None

    def close(self) -> None:
        """Nothing is held open."""


class KuboStore(Store):
    """Files are pinned on a kubo node. A node that is online offers them to its peers."""

    def __init__(self, address: str, timeout_s: float) -> None:
        self._remote = Remote(address, timeout_s, MAX_MODEL_BYTES)

    def put(self, data: bytes) -> Cid:
        cid = cid_of(data)
        added = self._ask("add", params=_KUBO_LAYOUT, files={"file": data})
        if added is None or str(cid).encode() not in added:
            raise NodeError(f"The IPFS node at {self._remote.name} did not store {cid}.")
        return cid

    def _read(self, cid: Cid) -> bytes | None:
        return self._ask("cat", params={"arg": str(cid)})

    def _ask(self, command: str, **request: Any) -> bytes | None:
        """The answer, or None if kubo ran the command and it failed."""
        status, content = self._remote.post(f"/api/v0/{command}", **request)
        if status not in (200, 500):
            raise NodeError(
                f"{self._remote.name} answered with status {status}. "
                "Give the address of kubo's API, which is usually on port 5001."
            )
        return content if status == 200 else None

    def close(self) -> None:
        self._remote.close()
