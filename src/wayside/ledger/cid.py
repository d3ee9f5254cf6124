"""The address that IPFS gives to a file: CIDv1, raw leaves, a balanced UnixFS tree."""

import base64
from hashlib import sha256
from typing import NamedTuple

CHUNK_BYTES = 262_144
LINKS_PER_NODE = 174
RAW = 0x55
DAG_PB = 0x70


class Cid(NamedTuple):
    codec: int
    digest: bytes

    def __bytes__(self) -> bytes:
        return b"\x01" + _varint(self.codec) + b"\x12\x20" + self.digest

    def __str__(self) -> str:
        return "b" + base64.b32encode(bytes(self)).decode().rstrip("=").lower()


class _Node(NamedTuple):
    cid: Cid
    file_bytes: int
    stored_bytes: int


def cid_of(data: bytes) -> Cid:
    view = memoryview(data)
    chunks = (view[at : at + CHUNK_BYTES] for at in range(0, len(data) or 1, CHUNK_BYTES))
    level = [_Node(Cid(RAW, sha256(chunk).digest()), len(chunk), len(chunk)) for chunk in chunks]
    while len(level) > 1:
        starts = range(0, len(level), LINKS_PER_NODE)
        level = [_parent(level[at : at + LINKS_PER_NODE]) for at in starts]
    return level[0].cid


def _parent(children: list[_Node]) -> _Node:
    """A dag-pb block: its links (hash, empty name, size), then the UnixFS entry of a file."""
    file_bytes = sum(child.file_bytes for child in children)
    links = b"".join(
        _field(2, _field(1, bytes(child.cid)) + _field(2, b"") + _field(3, child.stored_bytes))
        for child in children
    )
    sizes = b"".join(_field(4, child.file_bytes) for child in children)
    block = links + _field(1, _field(1, 2) + _field(3, file_bytes) + sizes)
    stored_bytes = len(block) + sum(child.stored_bytes for child in children)
    return _Node(Cid(DAG_PB, sha256(block).digest()), file_bytes, stored_bytes)


def _field(number: int, value: int | bytes) -> bytes:
    """One protobuf field."""
    if isinstance(value, int):
        return bytes([number << 3]) + _varint(value)
    return bytes([number << 3 | 2]) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
