"""What the ledger needs of an Ethereum chain, whether embedded or behind JSON-RPC."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import rlp
from eth_hash.auto import keccak

from wayside.errors import CheckError
from wayside.ledger.keys import Address, Signer


class Message(NamedTuple):
    """A call of a contract, or with no `to` the creation of one."""

    to: Address | None
    data: bytes
    value_wei: int = 0


class Receipt(NamedTuple):
    """A transaction that was mined and succeeded."""

    transaction: bytes
    block: int
    gas: int
    created: Address | None


class Log(NamedTuple):
    topic: bytes
    data: bytes
    transaction: bytes
    block: int


class RevertError(CheckError):
    """The EVM turned a message down. Nothing was changed."""

    def __init__(self, data: bytes) -> None:
        super().__init__("the chain turned a call down")
        self.data = data


class Chain(Protocol):
    @property
    def chain_id(self) -> int: ...

    def call(self, message: Message) -> bytes:
        """Run a message on the newest state and keep nothing of it."""

    def send(
        self, sender: Signer, message: Message, note: Callable[[bytes], None] | None = None
    ) -> Receipt:
        """Mine a message. `note` gets the transaction's hash before the chain does."""

    def settle(self, sender: Address) -> None:
        """Wait until nothing from `sender` is waiting to be mined."""

    def receipt(self, transaction: bytes) -> Receipt | None: ...

    def sent(self, transaction: bytes) -> tuple[Address, Message]:
        """Who sent a mined transaction, and what."""

    def logs(self, contract: Address, from_block: int) -> list[Log]: ...

    def balance_wei(self, account: Address) -> int: ...

    def close(self) -> None: ...


class Fees(NamedTuple):
    tip_wei: int
    cap_wei: int
    gas_limit: int


def sign_transaction(
    sender: Signer, chain_id: int, nonce: int, fees: Fees, message: Message
) -> bytes:
    """An EIP-1559 transaction, as it goes over the wire."""
    to = from_hex(message.to or "")
    fields = [chain_id, nonce, *fees, to, message.value_wei, message.data, []]
    signature = sender.sign(keccak(b"\x02" + rlp.encode(fields)))
    return b"\x02" + bytes(rlp.encode([*fields, *signature]))


def to_hex(data: bytes) -> str:
    return "0x" + data.hex()


def from_hex(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix("0x"))
