"""What the server's folder and each device's have in common: the address and the enrolment."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from wayside import config
from wayside.config import Section
from wayside.crypto.identity import Enrolment
from wayside.crypto.plan import MAX_COHORT, MIN_SURVIVORS
from wayside.errors import InputError

DEFAULT_ADDRESS = "127.0.0.1:9092"
FLEET, CERTIFICATE = "fleet.toml", "link.pem"
LINK_KEY, RUNTIME_SECRET = "link-key.pem", "runtime.secret"
IDENTITY, SETTINGS = "identity.secret", "device.toml"

_PublicKey = Annotated[str, Field(pattern=r"^[0-9a-f]{128}$")]
_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9.-]+)):([0-9]{1,5})")


def host_and_port(address: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(address)
    if not found or not 0 < int(found[3]) < 2**16:
        raise InputError(f"{address!r} is no address. Write HOST:PORT, such as {DEFAULT_ADDRESS}.")
    return found[1] or found[2], int(found[3])


def _checked(address: str) -> str:
    host_and_port(address)
    return address


def _distinct(keys: tuple[str, ...]) -> tuple[str, ...]:
    if not MIN_SURVIVORS <= len(set(keys)) == len(keys) <= MAX_COHORT:
        raise ValueError(f"should be {MIN_SURVIVORS} to {MAX_COHORT} keys that all differ")
    return keys


class FleetFile(Section):
    """`fleet.toml`, as the trusted party hands it to everyone."""

    format: Literal[1] = 1
    address: Annotated[str, AfterValidator(_checked)]
    """Where the SuperLink is reached."""
    keys: Annotated[tuple[_PublicKey, ...], AfterValidator(_distinct)]
    """The public identity of each device, in the order of their numbers."""

    @property
    def enrolment(self) -> Enrolment:
        return Enrolment(dict(enumerate(map(bytes.fromhex, self.keys))))


def read_fleet(folder: Path, role: Literal["server", "device"]) -> FleetFile:
    own = (LINK_KEY, RUNTIME_SECRET) if role == "server" else (IDENTITY, SETTINGS)
    for name in (FLEET, CERTIFICATE, *own):
        if not (folder / name).is_file():
            raise InputError(
                f"{folder} has no {name}. Give a {role} folder that `wayside flower enrol` wrote."
            )
    return config.load(FleetFile, folder / FLEET)
