"""Envelopes: a fragment sealed to one server, signed by its vehicle, and good for one use.

    header | sender's certificate | HPKE(reply key | content) | signature

The header and the certificate are HPKE's `info`, so nobody can sign another's ciphertext as their
own. A server draws a new *session* number whenever it starts, and opens only envelopes that carry
it: a restart forgets the nonces, but nothing from before it can be replayed.
"""

import hashlib
import heapq
import os
import secrets
import struct
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from wayside.crypto.certificates import Peer, Role, Trust, sealing_key
from wayside.crypto.errors import ProtocolError
from wayside.crypto.identity import KEY_BYTES

FRESH_S = 30.0
"""How far an envelope's timestamp may be from its server's clock."""
SESSIONS = 2**53
"""Session numbers lie above 0 and below this, so that JSON keeps them exact."""

_FORMAT = b"WSD\x01"
_HEADER = struct.Struct("!4s32sQq16sH")  # format, recipient, session, ms, nonce, certificate bytes
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_SIGNATURE_BYTES = 64
_IV_BYTES = 12


class AlteredError(ProtocolError):
    """The message is not as its sender made it."""


class MisaddressedError(ProtocolError):
    """The envelope is for another server, or for this one before it restarted."""


class StaleError(ProtocolError):
    """The envelope's timestamp is too far from the server's clock."""


class ReplayedError(ProtocolError):
    """The envelope has been opened before."""


@dataclass(frozen=True)
class ReplyKey:
    """Seals one envelope's answer. Only its sender and its recipient hold it."""

    secret: bytes

    def seal(self, content: bytes) -> bytes:
        iv = os.urandom(_IV_BYTES)
        return iv + AESGCM(self.secret).encrypt(iv, content, _FORMAT)

    def open(self, reply: bytes) -> bytes:
        try:
            return AESGCM(self.secret).decrypt(reply[:_IV_BYTES], reply[_IV_BYTES:], _FORMAT)
        except (InvalidTag, ValueError):
            raise AlteredError("The reply was altered, or answers another envelope.") from None


@dataclass(frozen=True)
class Opened:
    sender: Peer
    content: bytes
    reply_key: ReplyKey


def seal(
    content: bytes, key: Ed25519PrivateKey, sender: Peer, to: Peer, session: int, now_s: float
) -> tuple[bytes, ReplyKey]:
    """An envelope under a fresh AES key, and the key that opens its answer."""
    reply_key, stamp_ms = ReplyKey(os.urandom(KEY_BYTES)), round(1000 * now_s)
    head = _HEADER.pack(_FORMAT, to.fingerprint, session, stamp_ms, os.urandom(16), len(sender.der))
    head += sender.der
    signed = head + _SUITE.encrypt(reply_key.secret + content, to.sealing, info=head)
    return signed + key.sign(_statement(signed)), reply_key


def session_of(envelope: bytes) -> int:
    """The session that an envelope is for, by which a relay finds its server."""
    return _header(envelope)[1]


class Opener:
    """One server's side, from its start to its stop."""

    def __init__(self, key: Ed25519PrivateKey, holder: Peer, trust: Trust) -> None:
        self.session = 1 + secrets.randbelow(SESSIONS - 1)
        self._key, self._holder, self._trust = sealing_key(key), holder, trust
        self._nonces: set[bytes] = set()
        self._by_age: list[tuple[float, bytes]] = []
        self._oldest_s = 0.0  # never falls, so setting the clock back revives nothing

    def open(self, envelope: bytes, now_s: float) -> Opened:
        """Raise a `ProtocolError` unless this is a good vehicle's envelope, seen for the first
        time."""
        recipient, session, stamp_s, nonce, head_bytes = _header(envelope)
        if recipient != self._holder.fingerprint:
            raise MisaddressedError("The envelope is addressed to another server.")
        if session != self.session:
            raise MisaddressedError("The envelope is addressed to an earlier run of this server.")
        self._forget(now_s - FRESH_S)
        if not self._oldest_s <= stamp_s <= now_s + FRESH_S:
            raise StaleError(f"The envelope is dated {stamp_s - now_s:+.0f} s from this clock.")
        sender = self._trust.identify(envelope[_HEADER.size : head_bytes], now_s)
        if sender.role != Role.VEHICLE:
            raise ProtocolError(f"Only vehicles send work, and this is from {sender}.")
        signed = memoryview(envelope)[:-_SIGNATURE_BYTES]
        try:
            sender.signing.verify(envelope[-_SIGNATURE_BYTES:], _statement(signed))
            if nonce in self._nonces:
                raise ReplayedError("The envelope has been opened before.")
            plain = _SUITE.decrypt(signed[head_bytes:], self._key, info=envelope[:head_bytes])
        except (InvalidSignature, InvalidTag):
            raise AlteredError("The envelope was altered.") from None
        if len(plain) < KEY_BYTES:
            raise AlteredError("The envelope holds no key for its reply.")
        self._nonces.add(nonce)
        heapq.heappush(self._by_age, (stamp_s, nonce))
        return Opened(sender, plain[KEY_BYTES:], ReplyKey(plain[:KEY_BYTES]))

    def _forget(self, before_s: float) -> None:
        self._oldest_s = max(self._oldest_s, before_s)
        while self._by_age and self._by_age[0][0] < self._oldest_s:
            self._nonces.remove(heapq.heappop(self._by_age)[1])


def _header(envelope: bytes) -> tuple[bytes, int, float, bytes, int]:
    if len(envelope) < _HEADER.size + _SIGNATURE_BYTES or not envelope.startswith(_FORMAT):
        raise AlteredError("This is not an envelope of a format that this version reads.")
    _, recipient, session, stamp_ms, nonce, certificate_bytes = _HEADER.unpack_from(envelope)
    return recipient, session, stamp_ms / 1000, nonce, _HEADER.size + certificate_bytes


def _statement(signed: bytes | memoryview) -> bytes:
    """What is signed. Its prefix keeps it apart from anything that TLS signs with the same key."""
    return _FORMAT + hashlib.sha256(signed).digest()
