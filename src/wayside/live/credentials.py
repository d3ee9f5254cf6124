"""A role's folder of credentials, and the TLS that is made from it."""

import ssl
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from wayside.crypto.certificates import CertificateError, Role, Trust
from wayside.errors import InputError
from wayside.files import read_at_most, write_whole
from wayside.progress import warn

KEY, CERTIFICATE, AUTHORITY, REVOCATIONS = "key.pem", "cert.pem", "authority.pem", "revoked.pem"
MAX_PEM_BYTES = 2**24
"""A list of some 300,000 revoked certificates."""


class Credentials:
    """A folder that `issue` wrote. It must be a good one, of one of `roles` if any are given."""

    def __init__(self, folder: str | Path, *roles: Role) -> None:
        self.folder, self._revocations_ns = Path(folder), 0
        self._client_tls: tuple[int, ssl.SSLContext] | None = None
        try:
            self.key = read_key(self.folder / KEY)
            self.trust = read_trust(self.folder)
            der = read_certificate(self.folder / CERTIFICATE).public_bytes(Encoding.DER)
            self.holder = self.trust.identify(der, time.time())
            if self.holder.signing != self.key.public_key():
                raise CertificateError(f"{KEY} is not the key of {CERTIFICATE}.")
            self.client_tls()  # OpenSSL is stricter about the files
        except (OSError, InputError, CertificateError) as error:
            raise InputError(
                f"{folder}: {str(error).rstrip('.')}. Get new credentials with "
                "`wayside identity issue`."
            ) from None
        if roles and self.holder.role not in roles:
            raise InputError(
                f"{folder} holds the credentials of {self.holder}. "
                f"Give those of the role {' or '.join(roles)}."
            )

    def adopt(self, revocations: bytes) -> None:
        """Take a newer list of revocations, and keep it for the next start."""
        if self.trust.adopt(revocations):
            try:
                write_whole(self.folder / REVOCATIONS, self.trust.revocations)
            except OSError as error:
                warn(f"The new revocations hold only until a restart: {error}")

    def reread_revocations(self) -> None:
        """Take up a list that somebody has copied into the folder."""
        file = self.folder / REVOCATIONS
        changed_ns = file.stat().st_mtime_ns if file.exists() else self._revocations_ns
        if changed_ns != self._revocations_ns:
            self._revocations_ns = changed_ns
            try:
                self.trust.adopt(read_pem(file))
            except (OSError, InputError, CertificateError) as error:
                warn(f"{file}: {str(error).rstrip('.')}. The earlier list still holds.")

    def server_tls(self) -> ssl.SSLContext:
        """Servers look up revocations at each request, which also reaches open connections."""
        context = self._tls(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0
        return context

    def client_tls(self) -> ssl.SSLContext:
        """A new list of revocations makes a new context, and so new connections."""
        if self._client_tls is None or self._client_tls[0] != self.trust.number:
            context = self._tls(ssl.PROTOCOL_TLS_CLIENT)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
            with tempfile.TemporaryDirectory() as scratch:  # `ssl` reads such lists only from files
                Path(scratch, REVOCATIONS).write_bytes(self.trust.revocations)
                context.load_verify_locations(Path(scratch, REVOCATIONS))
            self._client_tls = self.trust.number, context
        return self._client_tls[1]

    def _tls(self, side: int) -> ssl.SSLContext:
        context = ssl.SSLContext(side)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.load_verify_locations(cadata=self.trust.authority.public_bytes(Encoding.DER))
        try:
            context.load_cert_chain(self.folder / CERTIFICATE, self.folder / KEY)
        except ssl.SSLError:
            raise InputError(f"OpenSSL cannot read {CERTIFICATE} or {KEY} as saved") from None
        return context


def read_pem(file: Path) -> bytes:
    return read_at_most(file, MAX_PEM_BYTES)


def read_key(file: Path) -> Ed25519PrivateKey:
    pem = read_pem(file)
    try:
        key = load_pem_private_key(pem, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"{file} is not an Ed25519 key in PEM without a password")
    return key


def read_certificate(file: Path) -> x509.Certificate:
    pem = read_pem(file)
    with suppress(ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        certificate = x509.load_pem_x509_certificate(pem)
        if isinstance(certificate.public_key(), Ed25519PublicKey):
            return certificate
    raise InputError(f"{file} is not a certificate of an Ed25519 key in PEM")


def read_trust(folder: Path) -> Trust:
    """The authority's certificate and its revocations, as any folder of credentials has them."""
    authority = read_certificate(folder / AUTHORITY)
    try:
        authority.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        raise InputError(f"{folder / AUTHORITY} is damaged, or not an authority's") from None
    try:
        return Trust(authority, read_pem(folder / REVOCATIONS))
    except CertificateError as error:
        raise InputError(f"{folder / REVOCATIONS}: {error}") from None
