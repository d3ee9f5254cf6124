"""X.509 certificates that name a role and its holder, and the list of those revoked.

One Ed25519 key serves a holder for TLS and for signing fragments. The X25519 key that fragments
are sealed to is derived from it, and the certificate vouches for both.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from typing import Self, cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from wayside.crypto.errors import ProtocolError
from wayside.crypto.identity import derive

MAX_NAME_BYTES = 64
AUTHORITY_LIFE_S = 20 * 365 * 86_400
_BACKDATING_S = 300  # so that a new certificate works where the clock is a little behind
_SEALING_URN = "urn:wayside:x25519:"


class CertificateError(ProtocolError):
    """A certificate is unknown, expired or revoked."""


class Role(StrEnum):
    VEHICLE = "vehicle"
    RSU = "rsu"
    UAV = "uav"
    CLOUD = "cloud"
    CONTROLLER = "controller"
    MONITOR = "monitor"
    AUTHORITY = "authority"


@dataclass(frozen=True)
class Peer:
    """What a certificate of the authority says of its holder."""

    role: Role
    name: str
    serial: int
    not_before_s: float
    not_after_s: float
    signing: Ed25519PublicKey
    sealing: X25519PublicKey
    der: bytes
    fingerprint: bytes

    def __str__(self) -> str:
        return f"{self.role} {self.name}"


def host_name(role: Role, name: str | None = None) -> str:
    """What TLS calls any holder of a role, or one of them. It holds at whatever address."""
    holder = "" if name is None else hashlib.sha256(name.encode()).hexdigest()[:32] + "."
    return f"{holder}{role}.wayside.internal"


def sealing_key(key: Ed25519PrivateKey) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive(b"sealing", key.private_bytes_raw()))


@dataclass(frozen=True)
class Authority:
    """The trusted party."""

    key: Ed25519PrivateKey
    certificate: x509.Certificate

    @classmethod
    def generate(cls, now_s: float) -> Self:
        key = Ed25519PrivateKey.generate()
        title = f"Wayside authority {key.public_key().public_bytes_raw().hex()[:16]}"
        name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, title)])
        certificate = (
            _draft(name, name, key, now_s, now_s + AUTHORITY_LIFE_S)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_key_usage(signs_certificates=True), critical=True)
        )
        return cls(key, certificate.sign(key, None))

    def issue(
        self, role: Role, name: str, now_s: float, life_s: float
    ) -> tuple[Ed25519PrivateKey, x509.Certificate]:
        """A new key, and its certificate."""
        key = Ed25519PrivateKey.generate()
        subject = x509.Name(
            [
                x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role.value),
                x509.NameAttribute(NameOID.COMMON_NAME, name),
            ]
        )
        sealing = sealing_key(key).public_key().public_bytes_raw()
        names = [
            x509.DNSName(host_name(role)),
            x509.DNSName(host_name(role, name)),
            x509.UniformResourceIdentifier(_SEALING_URN + sealing.hex()),
        ]
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
        certificate = (
            _draft(subject, self.certificate.subject, key, now_s, now_s + life_s)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(self._key_identifier(), critical=False)
        )
        return key, certificate.sign(self.key, None)

    def revocations(self, serials: Iterable[int], number: int, now_s: float) -> bytes:
        """The list of all revoked `serials`, as PEM. A higher `number` supersedes a lower."""
        entries = [
            x509.RevokedCertificateBuilder(serial, _date(now_s)).build()
            for serial in sorted(serials)
        ]
        draft = (
            x509.CertificateRevocationListBuilder(revoked_certificates=entries)
            .issuer_name(self.certificate.subject)
            .last_update(_date(now_s - _BACKDATING_S))
            .next_update(self.certificate.not_valid_after_utc)
            .add_extension(x509.CRLNumber(number), critical=False)
            .add_extension(self._key_identifier(), critical=False)
        )
        return draft.sign(self.key, None).public_bytes(Encoding.PEM)

    def _key_identifier(self) -> x509.AuthorityKeyIdentifier:
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())


class Trust:
    """The authority's certificate and its latest list of revocations, to judge others by."""

    def __init__(self, authority: x509.Certificate, revocations: bytes) -> None:
        self.authority = authority
        self.number = -1
        self.revoked: frozenset[int] = frozenset()
        self.revocations = b""
        self.adopt(revocations)

    def adopt(self, revocations: bytes) -> bool:
        """Take this list if it is newer than the present one, and say whether it was."""
        try:
            listed = x509.load_pem_x509_crl(revocations)
        except (ValueError, x509.InvalidVersion):
            raise CertificateError("This is not a list of revocations.") from None
        if not listed.is_signature_valid(cast(Ed25519PublicKey, self.authority.public_key())):
            raise CertificateError("This list of revocations is not the authority's.")
        number = listed.extensions.get_extension_for_class(x509.CRLNumber).value.crl_number
        if number <= self.number:
            return False
        self.number, self.revocations = number, listed.public_bytes(Encoding.PEM)
        self.revoked = frozenset(entry.serial_number for entry in listed)
        return True

    def identify(self, der: bytes, now_s: float) -> Peer:
        """The holder of a certificate that is the authority's, and still good."""
        peer = _holder(der, self.authority)
        if not peer.not_before_s <= now_s <= peer.not_after_s:
            raise CertificateError(f"The certificate of {peer} has expired, or is not yet valid.")
        if peer.serial in self.revoked:
            raise CertificateError(f"The certificate of {peer} is revoked.")
        return peer


@lru_cache(maxsize=16_384)
def _holder(der: bytes, authority: x509.Certificate) -> Peer:
    try:
        certificate = x509.load_der_x509_certificate(der)
        certificate.verify_directly_issued_by(authority)
        role, name = (str(attribute.value) for attribute in certificate.subject)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
        raise CertificateError("The certificate is unknown: it is not the authority's.") from None
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    (urn,) = names.get_values_for_type(x509.UniformResourceIdentifier)
    return Peer(
        role=Role(role),
        name=name,
        serial=certificate.serial_number,
        not_before_s=certificate.not_valid_before_utc.timestamp(),
        not_after_s=certificate.not_valid_after_utc.timestamp(),
        signing=cast(Ed25519PublicKey, certificate.public_key()),
        sealing=X25519PublicKey.from_public_bytes(bytes.fromhex(urn.removeprefix(_SEALING_URN))),
        der=der,
        fingerprint=hashlib.sha256(der).digest(),
    )


def _draft(
    subject: x509.Name, issuer: x509.Name, key: Ed25519PrivateKey, from_s: float, until_s: float
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(_date(from_s - _BACKDATING_S))
        .not_valid_after(_date(until_s))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _key_usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not signs_certificates,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _date(time_s: float) -> datetime:
    return datetime.fromtimestamp(time_s, UTC)
