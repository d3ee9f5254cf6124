"""Any Ethereum node, over JSON-RPC."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from eth_hash.auto import keccak

from wayside.ledger.chain import (
    Fees,
    Log,
    Message,
    Receipt,
    RevertError,
    from_hex,
    sign_transaction,
    to_hex,
)
from wayside.ledger.keys import Address, Signer
from wayside.ledger.server import Server, ServerError

_LOG_SPAN_BLOCKS = 1_000  # nodes limit how many blocks one query may cover


class NodeChain:
    def __init__(self, address: str, timeout_s: float) -> None:
        self._server = Server(address, timeout_s)

    @cached_property
    def chain_id(self) -> int:
        return self._number("eth_chainId")

    def call(self, message: Message) -> bytes:
        return from_hex(self.request("eth_call", _json(message), "latest"))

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
        except ServerError:
            # After a lost answer the request is repeated, and nodes refuse what they already have.
            if self.request("eth_getTransactionByHash", to_hex(transaction)) is None:
                raise
        for _ in self._server.attempts("did not mine a transaction"):
            if mined := self.request("eth_getTransactionReceipt", to_hex(transaction)):
                break
        if (receipt := _receipt(mined)) is None:
            raise RevertError(b"")
        return receipt

    def settle(self, sender: Address) -> None:
        for _ in self._server.attempts(f"did not mine what {sender} sent earlier"):
            pending = self._number("eth_getTransactionCount", sender, "pending")
            if self._number("eth_getTransactionCount", sender, "latest") >= pending:
                return

    def receipt(self, transaction: bytes) -> Receipt | None:
        return _receipt(self.request("eth_getTransactionReceipt", to_hex(transaction)))

    def sent(self, transaction: bytes) -> tuple[Address, Message]:
        sent = self.request("eth_getTransactionByHash", to_hex(transaction))
        to = sent["to"].lower() if sent.get("to") else None
        return sent["from"].lower(), Message(to, from_hex(sent["input"]), int(sent["value"], 16))

    def logs(self, contract: Address, from_block: int) -> list[Log]:
        newest, found = self._number("eth_blockNumber"), []
        for first in range(from_block, newest + 1, _LOG_SPAN_BLOCKS):
            last = min(first + _LOG_SPAN_BLOCKS - 1, newest)
            query = {"address": contract, "fromBlock": hex(first), "toBlock": hex(last)}
            found += [_log(log) for log in self.request("eth_getLogs", query)]
        return found

    def balance_wei(self, account: Address) -> int:
        return self._number("eth_getBalance", account, "latest")

    def close(self) -> None:
        self._server.close()

    def request(self, method: str, *params: Any) -> Any:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        response = self._server.post(json=body)
        try:
            answer = response.json()
            if "error" not in answer:
                return answer["result"]
            reason, data = answer["error"]["message"], answer["error"].get("data")
        except (ValueError, KeyError, TypeError):
            raise ServerError(
                f"{self._server.name} did not answer as an Ethereum node does (status "
                f"{response.status_code}). Give its JSON-RPC address, usually on port 8545."
            ) from None
        if "revert" in reason.lower():
            raise RevertError(from_hex(data) if str(data).startswith("0x") else b"")
        raise ServerError(f"The node at {self._server.name} refused {method}: {reason}")

    def _number(self, method: str, *params: Any) -> int:
        return int(self.request(method, *params), 16)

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
            raise ServerError(
                f"The account {account} holds {held_wei:,} wei, and needs at least "
                f"{needed_wei:,}. Fund it, then give the command again."
            )


def _json(message: Message) -> dict[str, str]:
    call = {"data": to_hex(message.data), "value": hex(message.value_wei)}
    return {**call, "to": message.to} if message.to else call


def _receipt(mined: dict[str, Any] | None) -> Receipt | None:
    if mined is None or int(mined["status"], 16) != 1:
        return None
    created = mined["contractAddress"].lower() if mined.get("contractAddress") else None
    transaction = from_hex(mined["transactionHash"])
    return Receipt(transaction, int(mined["blockNumber"], 16), int(mined["gasUsed"], 16), created)


def _log(log: dict[str, Any]) -> Log:
    topic, data = from_hex(log["topics"][0]), from_hex(log["data"])
    return Log(topic, data, from_hex(log["transactionHash"]), int(log["blockNumber"], 16))
