"""Messages as bytes: a format version, a kind, the digest of their sum, and numbered parts.

A part's number is a vehicle, or one of the negative numbers below.
"""

import struct
from collections.abc import Mapping
from enum import IntEnum

from wayside.crypto.errors import ProtocolError

FORMAT = 1
PAYLOAD, VIEW = -1, -2
_HEADER = struct.Struct("<BB32sI")
_INDEX_BYTES = 8  # for each part, its number and its length


class Kind(IntEnum):
    SHARES = 1
    INBOX = 2
    UPLOAD = 3
    SURVIVORS = 4
    SIGNATURES = 5
    REVEAL = 6
    DECRYPT = 7
    DECRYPTED = 8


def pack(kind: Kind, digest: bytes, parts: Mapping[int, bytes]) -> bytes:
    count = len(parts)
    index = struct.pack(f"<{count}i{count}I", *parts, *map(len, parts.values()))
    return b"".join([_HEADER.pack(FORMAT, kind, digest, count), index, *parts.values()])


def unpack(kind: Kind, digest: bytes, message: bytes) -> dict[int, bytes]:
    """The parts of a message, which must be of this kind and for the sum with this digest."""
    try:
        version, found_kind, found_digest, count = _HEADER.unpack_from(message)
        index = struct.unpack_from(f"<{count}i{count}I", message, _HEADER.size)
    except struct.error:
        raise ProtocolError(f"The {kind.name} message is cut short.") from None
    if (version, found_kind) != (FORMAT, kind):
        raise ProtocolError(f"Expected a {kind.name} message in format {FORMAT}.")
    if found_digest != digest:
        raise ProtocolError(f"The {kind.name} message belongs to another sum or other settings.")
    parts, end = {}, _HEADER.size + count * _INDEX_BYTES
    for number, length in zip(index[:count], index[count:], strict=True):
        parts[number] = message[end : (end := end + length)]
    if end != len(message) or len(parts) != count:
        raise ProtocolError(f"The {kind.name} message is damaged.")
    return parts
