"""The documents that entries commit to: a run's terms, and a record of each round."""

import math
from decimal import Decimal
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from wayside.errors import CheckError
from wayside.ledger.cid import Cid
from wayside.ledger.contract import Charter, Entry
from wayside.ledger.layout import read_part

MAX_VEHICLES = 100_000
MAX_DOCUMENT_BYTES = 2**26
"""Twice the record of a round in which `MAX_VEHICLES` take part."""
NO_GUARANTEE = 2**64 - 1
"""The epsilon of a run without differential privacy."""

HexAddress = Annotated[str, Field(pattern="^0x[0-9a-f]{40}$")]
Hex = Annotated[str, Field(pattern="^([0-9a-f]{2}){0,32}$")]
Whole = Annotated[int, Field(ge=0, lt=2**128)]


def epsilon_millionths(epsilon: float | None) -> int:
    """Rounded up, so that the chain never understates it."""
    if epsilon is None or not epsilon < NO_GUARANTEE / 1e6:
        return NO_GUARANTEE
    return math.ceil(Decimal(str(epsilon)).scaleb(6))


def epsilon_from(millionths: int) -> float | None:
    return None if millionths == NO_GUARANTEE else millionths / 1e6


class Document(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"

    @classmethod
    def read(cls, path: Path, digest: bytes | None = None) -> Self:
        """The document in a file, which must have the SHA-256 `digest` if one is given."""
        data = read_part(path, MAX_DOCUMENT_BYTES)
        if digest is not None and sha256(data).digest() != digest:
            raise CheckError(f"{path} was changed: its hash is not the one on the chain")
        try:
            return cls.model_validate_json(data)
        except ValidationError:
            raise CheckError(f"{path} is damaged, or from a newer version of Wayside") from None


class Terms(Document):
    """What the trusted party fixes before training. It is the record of round 0."""

    format: Literal[1] = 1
    run: Hex
    authority: HexAddress
    validators: Annotated[tuple[HexAddress, ...], Field(min_length=1)]
    vehicles: Annotated[tuple[HexAddress, ...], Field(max_length=MAX_VEHICLES)]
    """The enrolled pseudonyms, sorted so that their order tells nothing."""
    rounds: Whole
    epsilon_limit_millionths: Whole
    pool_wei: Whole
    claim_s: Whole
    acceptance: str
    """The rule by which the validators accept or reject an update."""
    guarantee: str = ""
    """What the limit on epsilon means: its delta, its unit, and whom it holds against."""

    def charter(self, model: Cid) -> Charter:
        record, none = sha256(self.encode()).digest(), bytes(32)
        first = Entry(0, none, *model, record, none, 0, 0, 0, False)
        limit = self.epsilon_limit_millionths
        return Charter(self.validators, first, limit, self.claim_s, self.pool_wei)


class Line(Document):
    """One vehicle's contribution to one round. It names no RSU."""

    vehicle: HexAddress
    salt: Hex
    upload: Hex = ""
    """SHA-256 of the salt and a digest of the update, or of the hidden sum that held it."""
    accepted: bool
    score_billionths: int | None = None


class RsuWork(NamedTuple):
    """What came through one RSU over a whole run."""

    uploads: int = 0
    accepted: int = 0
    reward_wei: int = 0


class Record(Document):
    format: Literal[1] = 1
    round: Whole
    lines: tuple[Line, ...]
    rewards_wei: tuple[Whole, ...]
    """One for each line."""
    rsus: tuple[RsuWork, ...] = ()
    """In the closing record alone, since figures by round would show where a pseudonym was."""
