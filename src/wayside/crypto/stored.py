"""What a role must remember across a restart: a line of JSON, then its checksum."""

import zlib
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from wayside.errors import InputError


class StoredState(BaseModel):
    """It may hold secrets. Damage must show: a lower `number` would let a sum be joined twice."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")
    format: Literal[1] = 1
    number: int = -1

    def encode(self) -> bytes:
        return with_checksum(self.model_dump_json().encode())

    @classmethod
    def decode(cls, state: bytes) -> Self:
        try:
            return cls.model_validate_json(checked_line(state))
        except ValidationError:
            raise InputError("The stored state of a secure sum is not in format 1.") from None


def checked_line(stored: bytes) -> bytes:
    """The line that `with_checksum` was given."""
    line = stored.partition(b"\n")[0]
    if stored != with_checksum(line):
        raise InputError("The stored state is damaged.")
    return line


def with_checksum(line: bytes) -> bytes:
    return b"%b\n%08x" % (line, zlib.crc32(line))
