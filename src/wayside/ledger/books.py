"""The accounts of a run. Validators keep them to draft entries, and `verify` to check entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from wayside.errors import CheckError
from wayside.ledger.contract import Entitlement
from wayside.ledger.keys import Address
from wayside.ledger.merkle import MerkleTree
from wayside.ledger.records import Line, Terms
from wayside.ledger.rewards import apportion, round_weights


class Account(NamedTuple):
    uploads: int
    accepted: int
    earned_wei: int
    detail: bytes
    """A salted hash of the vehicle's newest line."""

    def leaf(self, vehicle: Address) -> bytes:
        return sha256(_word(vehicle) + self.earned_wei.to_bytes(32) + self.detail).digest()


_UNUSED = Account(0, 0, 0, b"")


@dataclass(frozen=True)
class Books:
    """The state after some round. Earnings add up, so that one claim collects every round's."""

    terms: Terms
    round: int = 0
    allotted_wei: int = 0
    accounts: Mapping[Address, Account] = field(default_factory=dict)

    def after(self, lines: Sequence[Line], closing: bool) -> tuple["Books", tuple[int, ...]]:
        """The books after the next round, and the reward of each line."""
        vehicles = {line.vehicle for line in lines}
        if len(vehicles) < len(lines) or not vehicles.issubset(self.terms.vehicles):
            raise CheckError("a contribution is repeated, or from a vehicle that is not enrolled")
        if closing and vehicles != set(self.accounts):
            raise CheckError("the rest of the pool is not shared among the contributors")
        rewards = self._closing_rewards(lines) if closing else self._round_rewards(lines)
        accounts = dict(self.accounts)
        for line, reward_wei in zip(lines, rewards, strict=True):
            accounts[line.vehicle] = self._credit(line, reward_wei, uploaded=not closing)
        books = Books(self.terms, self.round + 1, self.allotted_wei + sum(rewards), accounts)
        return books, tuple(rewards)

    @cached_property
    def tree(self) -> MerkleTree:
        return MerkleTree([each.leaf(vehicle) for vehicle, each in sorted(self.accounts.items())])

    @cached_property
    def roster(self) -> MerkleTree:
        return MerkleTree([_enrolled(vehicle) for vehicle in self.terms.vehicles])

    def account(self, vehicle: Address) -> Account:
        return self.accounts.get(vehicle, _UNUSED)

    def entitlement(self, vehicle: Address) -> Entitlement:
        account = self.accounts[vehicle]
        proofs = self.tree.proof(account.leaf(vehicle)), self.roster.proof(_enrolled(vehicle))
        return Entitlement(account.earned_wei, account.detail, *proofs)

    def _round_rewards(self, lines: Sequence[Line]) -> list[int]:
        """An equal part of what is left for each round to come, so that what nobody earns waits."""
        rounds_left = max(self.terms.rounds - self.round, 1)
        budget_wei = (self.terms.pool_wei - self.allotted_wei) // rounds_left
        scores = [line.score_billionths for line in lines]
        return apportion(budget_wei, round_weights([line.accepted for line in lines], scores))

    def _closing_rewards(self, lines: Sequence[Line]) -> list[int]:
        """The rest goes by earnings so far or, if there are none, by accepted updates."""
        accounts = [self.accounts[line.vehicle] if line.accepted else _UNUSED for line in lines]
        weights = [account.earned_wei for account in accounts]
        if not any(weights):
            weights = [account.accepted for account in accounts]
        return apportion(self.terms.pool_wei - self.allotted_wei, weights)

    def _credit(self, line: Line, reward_wei: int, uploaded: bool) -> Account:
        before = self.account(line.vehicle)
        earned_wei = before.earned_wei + reward_wei
        facts = f"{line.salt} {self.round + 1} {line.upload} {line.accepted:d}"
        score = "" if line.score_billionths is None else f" {line.score_billionths}"
        detail = sha256((facts + score).encode()).digest()
        uploads, accepted = before.uploads + uploaded, before.accepted + uploaded * line.accepted
        return Account(uploads, accepted, earned_wei, detail)


def _enrolled(vehicle: Address) -> bytes:
    return sha256(_word(vehicle)).digest()


def _word(address: Address) -> bytes:
    return int(address, 16).to_bytes(32)
