"""The `[ledger]` section of a federated job."""

import os
from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StrictBool, model_validator

from wayside.config import Count, InputPath, Positive, Section
from wayside.errors import InputError

MAX_SEATS = 64
"""The largest committee that the contract takes."""


def _shareable(address: str) -> str:
    """Settings are copied into the results, so an address there must hold no access token."""
    if address.startswith("env:"):
        return address
    parts = urlsplit(resolve_address(address))
    if parts.username or parts.password or parts.query or parts.path.strip("/"):
        raise ValueError(
            "this address may hold an access token, and settings are copied into the results. "
            'Put it in an environment variable, and write "env:NAME" here'
        )
    return address


def resolve_address(address: str) -> str:
    """The URL that `address` stands for: itself, or for `env:NAME` that variable's value."""
    url = os.environ.get(address.removeprefix("env:"), "") if address[:4] == "env:" else address
    with suppress(ValueError):  # a port that is no number, or a host that no resolver takes
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        if parts.scheme in ("http", "https") and host and parts.port != 0:
            return url
    named = address if address[:4] == "env:" else "A node's address"  # a URL may hold a token
    raise InputError(f"{named} should give a URL such as http://127.0.0.1:8545")


NodeAddress = Annotated[str, AfterValidator(_shareable)]


class LedgerSettings(Section):
    """Where the run is recorded, who signs for it, and what contributors are paid."""

    enabled: StrictBool = False
    """Record the run."""
    node: NodeAddress | None = None
    """The JSON-RPC URL of an Ethereum node, or `env:NAME`. Without it the chain is embedded."""
    key_file: InputPath | None = None
    """The trusted party's private key, in hex. With `node`, its account pays the pool and gas."""
    ipfs: NodeAddress | None = None
    """The URL of a kubo node's API, or `env:NAME`. Without it, models go into the result folder."""
    timeout_s: Annotated[Positive, Field(le=86_400)] = 120.0
    """How long to keep trying a node before the run stops. It can then be resumed."""
    pool_wei: Annotated[int, Field(ge=1, lt=2**128, strict=True)] = 1_000_000_000
    """The reward pool, which the trusted party pays into the contract as it is deployed."""
    claim_days: Annotated[int, Field(ge=1, le=36_500, strict=True)] = 365
    """After so many days from the start, the trusted party may take back what is unclaimed."""
    seats: Annotated[int, Field(ge=1, le=MAX_SEATS, strict=True)] = 20
    """The most RSUs on the committee. Where there are more, the first ones sit."""
    down: tuple[Count, ...] = ()
    """To try a fault: the RSUs, counted from 0, that neither propose nor sign."""
    lying: tuple[Count, ...] = ()
    """To try a fault: the RSUs that propose a doctored model and sign only such proposals.
    Like those that are `down`, they still carry uploads."""

    @model_validator(mode="after")
    def _node_has_a_payer(self) -> Self:
        if self.node and not self.key_file:
            raise ValueError("node needs key_file, a file with the private key of a funded account")
        return self
