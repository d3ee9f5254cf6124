"""The task contract (`task.vy`) as a Python object, on either kind of chain."""

from collections import Counter
from collections.abc import Callable, Sequence
from enum import Flag, auto
from pathlib import Path
from typing import Any, NamedTuple, Self

from eth_abi.abi import decode, encode
from eth_abi.exceptions import DecodingError
from eth_hash.auto import keccak

from wayside.errors import CheckError
from wayside.ledger.chain import Chain, Log, Message, Receipt, RevertError, from_hex
from wayside.ledger.cid import Cid
from wayside.ledger.keys import Address, Signer

BYTECODE = from_hex(Path(__file__).with_name("task.hex").read_text("ascii").strip())

Seat = tuple[int, int]
"""A validator's signature, or else its address and a zero."""


class Entry(NamedTuple):
    """One link of the ledger. `task.vy` describes the fields."""

    round: int
    previous: bytes
    codec: int
    model: bytes
    record: bytes
    root: bytes
    epsilon: int
    allotted: int
    leader: int
    closing: bool

    @property
    def cid(self) -> Cid:
        return Cid(self.codec, self.model)


_ABI_TYPES = {int: "uint256", bytes: "bytes32", bool: "bool"}
_FIELDS = [(_ABI_TYPES[kind], name) for name, kind in Entry.__annotations__.items()]
_ENTRY = f"({','.join(kind for kind, _ in _FIELDS)})"
_ENTRY_TYPE = keccak(f"Entry({','.join(map(' '.join, _FIELDS))})".encode())
_CLAIM_TYPE = keccak(b"Claim(address recipient,uint256 earned)")
_DOMAIN_TYPE = keccak(b"EIP712Domain(string name,uint256 chainId,address verifyingContract)")
_EVENT_TYPES = {
    "Committed": (_ENTRY, "uint256"),
    "Enrolled": ("bytes32",),
    "Revoked": ("address",),
    "Paid": ("address", "uint256"),
}


def _signature_hash(name: str, types: Sequence[str]) -> bytes:
    return keccak(f"{name}({','.join(types)})".encode())


_EVENT_NAMES = {_signature_hash(name, types): name for name, types in _EVENT_TYPES.items()}


class Refusal(Flag):
    """Why the contract turned a call down, in the order of `task.vy`."""

    VALIDATORS_MUST_ASCEND = auto()
    NOT_THE_HEAD = auto()
    NOT_THE_NEXT_ROUND = auto()
    EPSILON_OUT_OF_RANGE = auto()
    REWARDS_OUT_OF_RANGE = auto()
    WRONG_SIGNERS = auto()
    TOO_FEW_SIGNERS = auto()
    NOT_ENROLLED = auto()
    REVOKED = auto()
    WRONG_AMOUNT_OR_PROOF = auto()
    ALREADY_CLAIMED = auto()
    MORE_THAN_ALLOTTED = auto()
    TOO_EARLY = auto()
    NOT_THE_TRUSTED_PARTY = auto()


_REFUSALS = {
    _signature_hash("Refused", ["uint256"])[:4] + each.value.to_bytes(32): each for each in Refusal
}


class RefusedError(CheckError):
    def __init__(self, action: str, data: bytes) -> None:
        self.refusal = _REFUSALS.get(data)
        reason = str(self.refusal.name) if self.refusal else "no reason given"
        super().__init__(f"the contract refused to {action}: {reason.lower().replace('_', ' ')}")


class Commit(NamedTuple):
    entry: Entry
    signers: list[int]
    transaction: bytes


class Events:
    """What a contract's log says."""

    def __init__(self, logs: Sequence[Log]) -> None:
        self.commits: list[Commit] = []
        self.rosters: dict[bytes, bytes] = {}
        """The enrolling transaction of each roster."""
        self.revoked: set[Address] = set()
        self.paid_wei: Counter[Address] = Counter()
        for log in logs:
            if name := _EVENT_NAMES.get(log.topic):
                try:
                    values = decode(_EVENT_TYPES[name], log.data)
                except DecodingError:
                    raise CheckError(f"block {log.block} has a damaged {name} event") from None
                self._add(name, values, log.transaction)

    def _add(self, name: str, values: tuple[Any, ...], transaction: bytes) -> None:
        match name, values:
            case "Committed", (entry, bits):
                signers = [seat for seat in range(bits.bit_length()) if bits >> seat & 1]
                self.commits.append(Commit(Entry(*entry), signers, transaction))
            case "Enrolled", (roster,):
                self.rosters[roster] = transaction
            case "Revoked", (vehicle,):
                self.revoked.add(vehicle.lower())
            case "Paid", (payee, amount_wei):
                self.paid_wei[payee.lower()] += amount_wei


class Entitlement(NamedTuple):
    """What a vehicle has earned in all, and the proofs of that and of its enrolment."""

    earned_wei: int
    detail: bytes
    proof: list[bytes]
    roster_proof: list[bytes]


class Charter(NamedTuple):
    """What a contract is created with."""

    validators: Sequence[Address]
    first: Entry
    epsilon_limit: int
    claim_s: int
    pool_wei: int

    @property
    def message(self) -> Message:
        arguments = encode(["address[]", _ENTRY, "uint256", "uint256"], self[:4])
        return Message(None, BYTECODE + arguments, self.pool_wei)


class Task:
    """A deployed contract. Each call that it refuses raises `RefusedError`."""

    def __init__(self, chain: Chain, deployment: Receipt) -> None:
        self.chain = chain
        self.deployment = deployment
        self.address = str(deployment.created)
        domain = _words(_DOMAIN_TYPE, keccak(b"Wayside"), chain.chain_id, int(self.address, 16))
        self._prefix = b"\x19\x01" + keccak(domain)

    @classmethod
    def deploy(
        cls,
        chain: Chain,
        authority: Signer,
        charter: Charter,
        note: Callable[[bytes], None] | None = None,
    ) -> Self:
        try:
            return cls(chain, chain.send(authority, charter.message, note))
        except RevertError as revert:
            raise RefusedError("deploy", revert.data) from None

    def hash(self, entry: Entry) -> bytes:
        """What validators sign (EIP-712). It binds the chain, the contract and all rounds."""
        return keccak(self._prefix + keccak(_words(_ENTRY_TYPE, *entry)))

    def head(self) -> bytes:
        return self.chain.call(Message(self.address, _signature_hash("head", [])[:4]))

    def events(self, from_block: int | None = None) -> Events:
        return Events(self.chain.logs(self.address, from_block or self.deployment.block))

    def enrol(self, authority: Signer, roster: bytes) -> Receipt:
        return self._send(authority, "enrol", ("bytes32", roster))

    def revoke(self, authority: Signer, vehicle: Address) -> Receipt:
        return self._send(authority, "revoke", ("address", vehicle))

    def reclaim(self, authority: Signer) -> Receipt:
        return self._send(authority, "reclaim")

    def commit(self, sender: Signer, last: Entry, entry: Entry, seats: Sequence[Seat]) -> Receipt:
        return self._send(
            sender, "commit", (_ENTRY, last), (_ENTRY, entry), ("uint256[2][]", seats)
        )

    def claim(
        self, sender: Signer, last: Entry, vehicle: Signer, due: Entitlement, recipient: Address
    ) -> Receipt:
        """`vehicle` signs for the payment and `sender` pays the gas."""
        claim = keccak(_words(_CLAIM_TYPE, int(recipient, 16), due.earned_wei))
        return self._send(
            sender,
            "claim",
            (_ENTRY, last),
            ("address", recipient),
            ("uint256", due.earned_wei),
            ("bytes32", due.detail),
            ("uint256[2]", vehicle.sign_compact(keccak(self._prefix + claim))),
            ("bytes32[]", due.proof),
            ("bytes32[]", due.roster_proof),
        )

    def _send(self, sender: Signer, function: str, *arguments: tuple[str, Any]) -> Receipt:
        types, values = [kind for kind, _ in arguments], [value for _, value in arguments]
        data = _signature_hash(function, types)[:4] + encode(types, values)
        try:
            return self.chain.send(sender, Message(self.address, data))
        except RevertError as revert:
            raise RefusedError(function, revert.data) from None


def _words(*values: int | bytes) -> bytes:
    return b"".join(value if isinstance(value, bytes) else value.to_bytes(32) for value in values)
