"""The trusted party's folder: its key, each certificate that it issued, and its revocations."""

import tempfile
import time
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from filelock import FileLock

from wayside.crypto.certificates import MAX_NAME_BYTES, Authority, Role, Trust, host_name
from wayside.errors import InputError
from wayside.files import write_whole
from wayside.live.credentials import (
    AUTHORITY,
    CERTIFICATE,
    KEY,
    REVOCATIONS,
    read_certificate,
    read_key,
    read_pem,
    read_trust,
)

MAX_DAYS = 3650
AUTHORITY_KEY = "authority-key.pem"


def issue(
    authority: str | Path, role: Role | str, name: str, out: str | Path, days: float = 365
) -> Path:
    """Write credentials to the folder `out`. A missing or empty `authority` is founded.

    `out` is empty, or holds this holder's earlier credentials. Those are renewed in place, and
    the privacy budget beside them stays as it is.
    """
    authority, out, role = Path(authority), Path(out), _role(role)
    if not (name.isprintable() and 0 < len(name.encode()) <= MAX_NAME_BYTES):
        raise InputError(f"The name {name!r} must be 1 to {MAX_NAME_BYTES} bytes of plain text.")
    if not 0 < days <= MAX_DAYS:
        raise InputError(f"--days {days:g}: give a number above 0, up to {MAX_DAYS}.")
    authority.mkdir(parents=True, exist_ok=True)
    with FileLock(authority / ".lock"):
        earlier = {file.read_bytes() for file in _issued(authority, role, name).glob("*.pem")}
        renewal = (out / CERTIFICATE).is_file() and (out / CERTIFICATE).read_bytes() in earlier
        if not renewal and (out.resolve() == authority.resolve() or _entries(out)):
            raise InputError(f"{out} is in use. Choose an empty folder with --out.")
        if _entries(authority) <= {AUTHORITY, REVOCATIONS}:  # a founding writes the key last
            _found(authority)
        signer, _ = _load(authority)
        key, certificate = signer.issue(role, name, time.time(), days * 86_400)
        pem = certificate.public_bytes(Encoding.PEM)
        write_whole(_issued(authority, role, name) / f"{certificate.serial_number:x}.pem", pem)
        public = {each: read_pem(authority / each) for each in (AUTHORITY, REVOCATIONS)}
        _hand_over(out, {CERTIFICATE: pem, **public}, key)
    return out


def revoke(authority: str | Path, role: Role | str, name: str) -> Path:
    """Revoke every certificate issued so far under a name, and return the new list's file."""
    authority, role = Path(authority), _role(role)
    file = authority / REVOCATIONS
    _load(authority)  # before a lock is made in a folder that may be anything
    with FileLock(authority / ".lock"):
        signer, trust = _load(authority)
        serials = {
            read_certificate(each).serial_number
            for each in _issued(authority, role, name).glob("*.pem")
        }
        if not serials:
            raise InputError(f"{authority} has issued nothing to {role} {name}. Check the name.")
        write_whole(
            file, signer.revocations(trust.revoked | serials, trust.number + 1, time.time())
        )
    return file


def _role(role: Role | str) -> Role:
    if role not in tuple(Role):
        raise InputError(f"There is no role {role!r}. Give one of {', '.join(Role)}.")
    return Role(role)


def _entries(folder: Path) -> set[str]:
    names = (entry.name for entry in folder.iterdir()) if folder.exists() else ()
    return {name for name in names if not name.startswith(".")}


def _found(folder: Path) -> None:
    founded = Authority.generate(time.time())
    write_whole(folder / REVOCATIONS, founded.revocations((), 0, time.time()))
    write_whole(folder / AUTHORITY, founded.certificate.public_bytes(Encoding.PEM))
    _write_key(folder / AUTHORITY_KEY, founded.key)


def _load(folder: Path) -> tuple[Authority, Trust]:
    if not (folder / AUTHORITY_KEY).is_file():
        raise InputError(f"{folder} has no {AUTHORITY_KEY}. Give the trusted party's folder.")
    key, trust = read_key(folder / AUTHORITY_KEY), read_trust(folder)
    if key.public_key() != trust.authority.public_key():
        raise InputError(f"{folder}: {AUTHORITY_KEY} is not the key of {AUTHORITY}. Restore both.")
    return Authority(key, trust.authority), trust


def _hand_over(out: Path, public: dict[str, bytes], key: Ed25519PrivateKey) -> None:
    """All files are written before any is replaced, so a full disk leaves the earlier ones good."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as draft:
        for name, content in public.items():
            write_whole(Path(draft, name), content)
        _write_key(Path(draft, KEY), key)
        for name in (*public, KEY):
            Path(draft, name).replace(out / name)


def _issued(folder: Path, role: Role, name: str) -> Path:
    return folder / "issued" / host_name(role, name)


def _write_key(file: Path, key: Ed25519PrivateKey) -> None:
    write_whole(file, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), 0o600)
