"""The documents that entries commit to: a run's terms, and a record of each round."""

import math
from decimal import Decimal
from hashlib import sha256
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from wayside.ledger.cid import Cid
from wayside.ledger.contract import Charter, Entry

NO_GUARANTEE = 2**64 - 1
"""The epsilon of a run without differential privacy."""

HexAddress = Annotated[str, Field(pattern="^0x[0-9a-f]{40}$")]
Hex = Annotated[str, Field(pattern="^[0-9a-f]*$")]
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


class Terms(Document):
    """What the trusted party fixes before training. It is the record of round 0."""

    format: Literal[1] = 1
    run: Hex
    authority: HexAddress
    validators: Annotated[tuple[HexAddress, ...], Field(min_length=1)]
    vehicles: tuple[HexAddress, ...]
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
