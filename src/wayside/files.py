"""Single files: read within a limit, and written whole."""

import hashlib
import os
import secrets
from pathlib import Path

from wayside.errors import InputError

_DIGEST_BYTES = 32


def read_at_most(path: Path, most_bytes: int, mend: str = "") -> bytes:
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path}: over the limit of {most_bytes:,} bytes. {mend}".rstrip())
    return path.read_bytes()


def write_whole(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Write a file so that a kill, a full disk or a second writer leaves one whole content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_checked(path: Path, data: bytes) -> None:
    """Write `data` whole, followed by its SHA-256. That shows damage, and not forgery."""
    write_whole(path, data + hashlib.sha256(data).digest())


def read_checked(path: Path, most_bytes: int) -> bytes | None:
    """What `write_checked` wrote, or `None` if the file is anything else."""
    if _DIGEST_BYTES < (size := path.stat().st_size) <= most_bytes:
        with path.open("rb") as file:
            data = file.read(size - _DIGEST_BYTES)
            if hashlib.sha256(data).digest() == file.read():
                return data
    return None
