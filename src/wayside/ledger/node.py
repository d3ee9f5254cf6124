"""Any Ethereum node, over JSON-RPC."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from eth_hash.auto import keccak
from pydantic import ValidationError

from wayside.errors import printable
from wayside.ledger import rpc
from wayside.ledger.chain import (
    Fees,
    Log,
    Message,
    Receipt,
    RevertError,
    sign_transaction,
    to_hex,
)
from wayside.ledger.keys import Address, Signer
from wayside.ledger.remote import NodeError, Remote
from wayside.progress import progress

MAX_REPLY_BYTES = 2**26
MAX_BLOCKS = 10**9
_LOG_SPAN_BLOCKS = 1_000  # nodes limit how many blocks one query may cover


class NodeChain:
    def __init__(self, address: str, timeout_s: float) -> None:
        self._remote = Remote(address, timeout_s, MAX_REPLY_BYTES)

    @cached_property
    def chain_id(self) -> int:
        return self._number("eth_chainId")

    def call(self, message: Message) -> bytes:
        return bytes(self.request("eth_call", _json(message), "latest", kind=rpc.Data))

    def send(
        self, sender: Signer, message: Message, note: Callable[[bytes], None] | None = None
    ) -> Receipt:
        nonce = self._number("eth_getTransactionCount", sender.address, "latest")
        raw = sign_transaction(sender, self.chain_id, nonce, self._fees(sender, message), message)
        transaction = keccak(raw)
        if note:
            note(transaction)
        try:
            self.request("eth_sendRawTransaction", to_hex(raw))
        except NodeError:
            # After a lost answer the request is repeated, and nodes refuse what they already have.
            if self.request("eth_getTransactionByHash", to_hex(transaction)) is None:
                raise
        for _ in self._remote.attempts("did not mine a transaction"):
            if mined := self._mined(transaction):
                break
        if (receipt := _receipt(mined)) is None:
            raise RevertError(b"")
        return receipt

    def settle(self, sender: Address) -> None:
        for _ in self._remote.attempts(f"did not mine what {sender} sent earlier"):
            pending = self._number("eth_getTransactionCount", sender, "pending")
            if self._number("eth_getTransactionCount", sender, "latest") >= pending:
                return

    def receipt(self, transaction: bytes) -> Receipt | None:
        return _receipt(self._mined(transaction))

    def sent(self, transaction: bytes) -> tuple[Address, Message]:
        sent = self.request("eth_getTransactionByHash", to_hex(transaction), kind=rpc.Sent)
        return sent.sender, Message(sent.to, sent.input, sent.value)

    def logs(self, contract: Address, from_block: int) -> list[Log]:
        newest, found = self._number("eth_blockNumber"), []
        if newest - from_block > MAX_BLOCKS:
            raise NodeError(
                f"The node at {self._remote.name} is over the limit of {MAX_BLOCKS:,} blocks past "
                "the contract's. Name another node."
            )
        spans = range(from_block, newest + 1, _LOG_SPAN_BLOCKS)
        with progress("Reading the contract's log", len(spans)) as advance:
            for first in spans:
                last = min(first + _LOG_SPAN_BLOCKS - 1, newest)
                query = {"address": contract, "fromBlock": hex(first), "toBlock": hex(last)}
                found += self.request("eth_getLogs", query, kind=list[rpc.Logged])
                advance(1)
        return [
            Log(b"".join(each.topics[:1]), each.data, each.transaction_hash, each.block_number)
            for each in found
        ]

    def balance_wei(self, account: Address) -> int:
        return self._number("eth_getBalance", account, "latest")

    def close(self) -> None:
        self._remote.close()

    def request(self, method: str, *params: Any, kind: Any = Any) -> Any:
        """The result of a call, which must be of the type `kind`."""
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        status, content = self._remote.post(json=body)
        with suppress(ValidationError):
            fault = rpc.Failure.model_validate_json(content).error
            if "revert" in fault.message.lower():
                raise RevertError(fault.data if isinstance(fault.data, bytes) else b"")
            reason = printable(fault.message[:1000])
            raise NodeError(f"The node at {self._remote.name} refused {method}: {reason}")
        with suppress(ValidationError):
            return rpc.Success[kind].model_validate_json(content).result
        raise NodeError(
            f"{self._remote.name} did not answer {method} as an Ethereum node does (status "
            f"{status}). Give its JSON-RPC address, usually on port 8545."
        )

    def _number(self, method: str, *params: Any) -> int:
        return int(self.request(method, *params, kind=rpc.Quantity))

    def _mined(self, transaction: bytes) -> rpc.Mined | None:
        mined: rpc.Mined | None = self.request(
            "eth_getTransactionReceipt", to_hex(transaction), kind=rpc.Mined | None
        )
        return mined

    def _fees(self, sender: Signer, message: Message) -> Fees:
        """Room for the price to double; only the price of the day is paid."""
        tip_wei = self._number("eth_maxPriorityFeePerGas")
        cap_wei = max(2 * self._number("eth_gasPrice"), tip_wei)
        self._check_funds(sender.address, message.value_wei + 21_000 * cap_wei)
        gas = self._number("eth_estimateGas", {"from": sender.address, **_json(message)})
        fees = Fees(tip_wei, cap_wei, gas_limit=gas + gas // 5)
        self._check_funds(sender.address, message.value_wei + fees.gas_limit * cap_wei)
        return fees

    def _check_funds(self, account: Address, needed_wei: int) -> None:
        if (held_wei := self.balance_wei(account)) < needed_wei:
            raise NodeError(
                f"The account {account} holds {held_wei:,} wei, and needs at least "
                f"{needed_wei:,}. Fund it, then give the command again."
            )


def _json(message: Message) -> dict[str, str]:
    call = {"data": to_hex(message.data), "value": hex(message.value_wei)}
    return {**call, "to": message.to} if message.to else call


def _receipt(mined: rpc.Mined | None) -> Receipt | None:
    if mined is None or mined.status != 1:
        return None
    created = mined.contract_address
    return Receipt(mined.transaction_hash, mined.block_number, mined.gas_used, created)
