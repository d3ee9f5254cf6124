"""Vehicles' keys for one run, and the enrolment that says whose they are."""

import hashlib
import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Self

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from wayside.crypto.errors import ProtocolError

KEY_BYTES = 32
_NONCE_BYTES = 12


def derive(purpose: bytes, secret: bytes) -> bytes:
    """256 bits for one purpose, independent of those for any other."""
    return hashlib.blake2b(secret, digest_size=KEY_BYTES, person=purpose).digest()


def agree(private: X25519PrivateKey, public: bytes) -> bytes:
    try:
        return private.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise ProtocolError("A peer's key is not a usable X25519 key.") from None


class Identity:
    """A signing key and a key for private channels, both derived from `secret`."""

    def __init__(self, secret: bytes) -> None:
        if len(secret) != KEY_BYTES:
            raise ValueError(f"An identity's secret has {KEY_BYTES} bytes.")
        self.secret = secret
        self._signing = Ed25519PrivateKey.from_private_bytes(derive(b"signing", secret))
        self._agreeing = X25519PrivateKey.from_private_bytes(derive(b"agreeing", secret))
        self._channels: dict[bytes, bytes] = {}
        self.public = (
            self._signing.public_key().public_bytes_raw()
            + self._agreeing.public_key().public_bytes_raw()
        )

    @classmethod
    def generate(cls) -> Self:
        return cls(os.urandom(KEY_BYTES))

    def sign(self, statement: bytes) -> bytes:
        return self._signing.sign(statement)

    def seal(self, peer: bytes, content: bytes, context: bytes) -> bytes:
        """Encrypt for the identity whose public part is `peer`, and vouch for `context`."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._channel(peer).encrypt(nonce, content, self.public + context)

    def unseal(self, peer: bytes, box: bytes, context: bytes) -> bytes:
        try:
            nonce, sealed = box[:_NONCE_BYTES], box[_NONCE_BYTES:]
            return self._channel(peer).decrypt(nonce, sealed, peer + context)
        except (InvalidTag, ValueError):
            raise ProtocolError("A peer's key or shares do not match its enrolment.") from None

    def _channel(self, peer: bytes) -> AESGCM:
        if peer not in self._channels:
            ends = b"".join(sorted([self.public, peer]))
            shared = agree(self._agreeing, peer[KEY_BYTES:])
            self._channels[peer] = derive(b"channel", shared + ends)
        return AESGCM(self._channels[peer])


class Enrolment:
    """Each vehicle's `Identity.public`, as handed to everyone by the trusted party."""

    def __init__(self, keys: Mapping[int, bytes]) -> None:
        self.keys = dict(keys)
        if any(len(key) != 2 * KEY_BYTES for key in self.keys.values()):
            raise ValueError(f"A public identity has {2 * KEY_BYTES} bytes.")
        if len(set(self.keys.values())) < len(self.keys):
            raise ValueError("Two vehicles are enrolled with the same keys.")

    def public(self, vehicle: int) -> bytes:
        if vehicle not in self.keys:
            raise ProtocolError(f"Vehicle {vehicle} is not enrolled.")
        return self.keys[vehicle]

    def verify(self, signatures: Mapping[int, bytes], statement: bytes) -> None:
        """Raise unless each of these vehicles signed `statement`."""
        for vehicle, signature in signatures.items():
            if not _is_signed(self.public(vehicle), signature, statement):
                raise ProtocolError(f"Vehicle {vehicle} did not sign this view of the sum.")


@lru_cache(maxsize=8192)
def _is_signed(public: bytes, signature: bytes, statement: bytes) -> bool:
    """Cached, because all the roles in one process check the very same signatures."""
    try:
        Ed25519PublicKey.from_public_bytes(public[:KEY_BYTES]).verify(signature, statement)
    except InvalidSignature:
        return False
    return True
