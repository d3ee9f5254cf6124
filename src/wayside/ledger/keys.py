"""Ethereum keys, and the one secret from which a run's keys and salts come."""

import hmac
import re
import secrets
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from eth_keys.datatypes import PrivateKey
from eth_utils.address import is_checksum_address
from eth_utils.exceptions import ValidationError as InvalidKeyError
from platformdirs import user_data_path
from pydantic import BaseModel, Field, ValidationError

from wayside.errors import InputError
from wayside.files import write_whole

MAX_KEY_FILE_BYTES = 2**16

Address = str
"""`0x` and 40 hex digits, in lower case."""


def parse_address(text: str, option: str) -> Address:
    """An address as typed. Mixed case is a checksum (EIP-55), which catches a slip of the hand."""
    text = text.strip()
    if not re.fullmatch("0x[0-9a-fA-F]{40}", text) or int(text, 16) == 0:
        raise InputError(f"{option}: should be an address, 0x and 40 hex digits, not all zero")
    if text[2:] not in (text[2:].lower(), text[2:].upper()) and not is_checksum_address(text):
        raise InputError(f"{option} {text}: the checksum is wrong. Copy the address again.")
    return text.lower()


class Signer:
    """A secp256k1 key and its address."""

    def __init__(self, secret: bytes) -> None:
        self.key = PrivateKey(secret)
        self.address: Address = self.key.public_key.to_address()

    @classmethod
    def read(cls, file: Path) -> Self:
        """The key in a file of 64 hex digits. An error never quotes the file's content."""
        with suppress(ValueError, InvalidKeyError):
            text = _read_key_file(file).decode("utf-8-sig")
            return cls(bytes.fromhex(text.strip().lower().removeprefix("0x")))
        raise InputError(f"{file}: should hold one private key, as 64 hex digits in UTF-8 text")

    def sign(self, digest: bytes) -> tuple[int, int, int]:
        """The signature's parity, r and s."""
        return self.key.sign_msg_hash(digest).vrs

    def sign_compact(self, digest: bytes) -> tuple[int, int]:
        """The signature in the two words of EIP-2098."""
        parity, r, s = self.sign(digest)
        return r, parity << 255 | s


class Keyring(BaseModel):
    """The keys of every role of one run. All are new, so that pseudonyms link no two runs."""

    format: Literal[1] = 1
    secret: str = Field(repr=False, pattern="^[0-9a-f]{64}$")
    key_file: Path | None = None
    """Where the trusted party's key lies, if the user brought one. It is never copied."""

    @classmethod
    def create(cls, key_file: Path | None = None) -> Self:
        keyring = cls(secret=secrets.token_hex(32), key_file=key_file)
        write_whole(keyring_path(keyring.run), keyring.model_dump_json().encode(), mode=0o600)
        return keyring

    @classmethod
    def read(cls, run: str, file: Path | None = None) -> Self:
        """The keys of `run`, from `file` or from where the run left them."""
        file = file or keyring_path(run)
        if not file.is_file():
            raise InputError(
                f"{file}: no such file. This needs the run's private keys, which stay on the "
                "machine that ran it; there, name their file with --keys. A vehicle's owner asks "
                "for its key (`wayside ledger key`), and claims with --vehicle-key."
            )
        try:
            keyring = cls.model_validate_json(_read_key_file(file))
        except ValidationError:
            raise InputError(f"{file}: not a ledger's key file. Look for {run}.json.") from None
        if keyring.run != run:
            raise InputError(f"{file}: these are the keys of another run. Look for {run}.json.")
        return keyring

    @cached_property
    def run(self) -> str:
        """A public name for the run."""
        return self._derive("run")[:8].hex()

    @cached_property
    def authority(self) -> Signer:
        return Signer.read(self.key_file) if self.key_file else Signer(self._derive("authority"))

    def validators(self, count: int) -> list[Signer]:
        """The RSUs' keys, by ascending address, which is the contract's order of seats."""
        signers = (Signer(self._derive(f"validator {seat}")) for seat in range(count))
        return sorted(signers, key=lambda signer: signer.address)

    def vehicle(self, index: int) -> Signer:
        return Signer(self._derive(f"vehicle {index}"))

    def vehicles(self, count: int) -> list[Address]:
        """The pseudonyms, in the order of the fleet."""
        return [self.vehicle(index).address for index in range(count)]

    def salt(self, number: int, vehicle: Address) -> str:
        return self._derive(f"salt {number} {vehicle}")[:16].hex()

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(bytes.fromhex(self.secret), purpose.encode(), "sha256")


def _read_key_file(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(MAX_KEY_FILE_BYTES)


def keyring_path(run: str) -> Path:
    return user_data_path("wayside") / "ledger-keys" / f"{run}.json"
