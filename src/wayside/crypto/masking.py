"""What vehicles and the cloud must derive alike: mask seeds, and the statements that get signed."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from wayside.crypto.identity import KEY_BYTES, agree, derive
from wayside.crypto.plan import SumPlan

ADVERT_BYTES = 2 * KEY_BYTES
"""A vehicle's advert for one sum: its public mask key, and a commitment to its self secret."""


@dataclass
class Masks:
    """Seeds whose key streams are added to a vector, and those that are subtracted from it."""

    added: list[bytes] = field(default_factory=list)
    subtracted: list[bytes] = field(default_factory=list)

    def add_own(self, self_secret: bytes) -> None:
        self.added.append(derive(b"self mask", self_secret))

    def add_pair(self, key: X25519PrivateKey, peer_advert: bytes, *, lower: bool) -> None:
        """The lower-numbered vehicle of a pair adds their mask, and the other subtracts it."""
        seed = derive(b"pair mask", agree(key, peer_advert[:KEY_BYTES]))
        (self.added if lower else self.subtracted).append(seed)

    def inverse(self) -> "Masks":
        return Masks(self.subtracted, self.added)


def mask_key(pair_secret: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive(b"mask key", pair_secret))


def commitment(self_secret: bytes) -> bytes:
    return derive(b"commitment", self_secret)


def roster_statement(plan: SumPlan, adverts: Mapping[int, bytes]) -> bytes:
    """Signed with an upload: I masked for exactly these vehicles and keys."""
    listing = b"".join(b"%d:%b" % entry for entry in sorted(adverts.items()))
    return b"wayside roster" + hashlib.sha256(plan.digest + listing).digest()


def view_of(roster: bytes, survivors: Iterable[int]) -> bytes:
    return hashlib.sha256(roster + repr(sorted(survivors)).encode()).digest()


def survivor_statement(plan: SumPlan, view: bytes) -> bytes:
    """Signed before shares are released: this is my one view of who survived."""
    return b"wayside survivors" + plan.digest + view
