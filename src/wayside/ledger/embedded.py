"""A chain with no set-up: py-evm in this process, one transaction a block, kept in SQLite.

The file holds the blocks and nothing else. Opening it runs them all again from the genesis, so
there is no stored state to trust or to fall out of step.
"""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import rlp
from eth.chains.base import Chain as EvmChain
from eth.consensus.pos import PosConsensus
from eth.db.atomic import AtomicDB
from eth.vm.forks.prague import PragueVM
from eth.vm.message import Message as EvmMessage
from eth_hash.auto import keccak

from wayside.errors import CheckError, InputError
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
from wayside.progress import progress

FORMAT = 1
CHAIN_ID = 1337
GENESIS_WEI = 2**128
MAX_BLOCK_BYTES = 2**17
MAX_GAS = 2_000_000
"""Of a transaction. The dearest, a deployment for 64 seats, takes under half."""
_BLOCK_GAS = 30_000_000
_TABLE = "CREATE TABLE blocks (number INTEGER PRIMARY KEY, hash BLOB, block BLOB)"
_FREE = Fees(tip_wei=0, cap_wei=0, gas_limit=MAX_GAS)  # gas is counted, but costs nothing
_Vm: Any = PragueVM.configure(consensus_class=PosConsensus)
_Evm: Any = EvmChain.configure("Embedded", vm_configuration=((0, _Vm),), chain_id=CHAIN_ID)


class DamagedBlockError(CheckError):
    """A stored block is not what its transaction gives. `logs` come from the blocks before it."""

    def __init__(self, file: Path, number: int, logs: list[Log]) -> None:
        super().__init__(f"block {number} of {file} was changed or is missing")
        self.logs = logs


class EmbeddedChain:
    chain_id = CHAIN_ID

    def __init__(self, file: Path, fund: Address | None = None) -> None:
        """Open the chain in `file`. With `fund`, start one if need be, and fund that account."""
        if fund is None and not file.is_file():
            raise DamagedBlockError(file, 0, [])
        file.parent.mkdir(parents=True, exist_ok=True)
        file.open("rb" if fund is None else "ab").close()  # no access is not damage
        self._file = file
        self._sql = sqlite3.connect(file, isolation_level=None, timeout=60)
        self._sql.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_BLOCK_BYTES)
        self._receipts: dict[bytes, Receipt] = {}
        self._sent: dict[bytes, tuple[Address, Message]] = {}
        self._logs: defaultdict[Address, list[Log]] = defaultdict(list)
        self._height = 0
        try:
            if fund is not None:
                self._create(fund)
        except sqlite3.DatabaseError as error:
            self.close()
            raise InputError(f"{file}: cannot start or open the chain: {error}") from None
        try:
            self._replay()
        except Exception as error:  # damage surfaces as any error of SQLite, RLP or the EVM
            self.close()
            logs = [log for each in self._logs.values() for log in each]
            raise DamagedBlockError(file, self._height, logs) from error

    def call(self, message: Message) -> bytes:
        state, to = self._next_vm().state, from_hex(message.to or "")
        nobody: Any = bytes(20)
        call = EvmMessage(_FREE.gas_limit, to, nobody, 0, message.data, state.get_code(to))  # type: ignore[arg-type]
        context = state.get_transaction_context_class()(gas_price=0, origin=nobody)
        return _output(state.computation_class.apply_computation(state, call, context))

    def send(
        self, sender: Signer, message: Message, note: Callable[[bytes], None] | None = None
    ) -> Receipt:
        vm = self._next_vm()
        nonce = vm.state.get_nonce(from_hex(sender.address))
        raw = sign_transaction(sender, CHAIN_ID, nonce, _FREE, message)
        if note:
            note(keccak(raw))
        block, computation = _mine(vm, vm.get_transaction_builder().decode(raw))
        try:
            self._sql.execute("INSERT INTO blocks VALUES (?, ?, ?)", _row(block))
        except sqlite3.IntegrityError:
            raise InputError(f"{self._file}: another process wrote here. Try again.") from None
        except sqlite3.OperationalError as error:
            raise InputError(f"{self._file}: cannot add a block: {error}") from None
        return self._adopt(block, computation)

    def settle(self, sender: Address) -> None:
        """Transactions are mined as they come."""

    def receipt(self, transaction: bytes) -> Receipt | None:
        return self._receipts.get(transaction)

    def sent(self, transaction: bytes) -> tuple[Address, Message]:
        return self._sent[transaction]

    def logs(self, contract: Address, from_block: int) -> list[Log]:
        return [log for log in self._logs[contract] if log.block >= from_block]

    def balance_wei(self, account: Address) -> int:
        return int(self._next_vm().state.get_balance(from_hex(account)))

    def close(self) -> None:
        self._sql.close()

    def _create(self, fund: Address) -> None:
        self._sql.execute("PRAGMA page_size = 512")  # blocks are small, and would half fill 4,096
        with self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            if self._sql.execute("PRAGMA user_version").fetchone() == (0,):
                self._sql.execute(f"PRAGMA user_version = {FORMAT}")
                self._sql.execute(_TABLE)
                genesis = _genesis(from_hex(fund)).get_canonical_block_by_number(0)
                self._sql.execute("INSERT INTO blocks VALUES (?, ?, ?)", _row(genesis))

    def _replay(self) -> None:
        # In place of the table, a stranger's file could hold a view that never ends.
        layout = self._sql.execute("SELECT sql FROM sqlite_master LIMIT 2").fetchall()
        if (layout, self._sql.execute("PRAGMA user_version").fetchone()) != (
            [(_TABLE,)],
            (FORMAT,),
        ):
            raise ValueError("not a chain of this format")
        (newest,) = self._sql.execute("SELECT max(number) FROM blocks").fetchone()
        row = self._next_row()
        self._evm = _genesis(_decode(row).header.extra_data)
        genesis = self._evm.get_canonical_block_by_number(0)
        _check_same(genesis, row)
        self._head, self._height = genesis.header, 1
        with progress("Running the chain's blocks", newest) as advance:
            while self._height <= newest:
                stored = _decode(row := self._next_row())
                (transaction,) = stored.transactions
                if transaction.gas > MAX_GAS:
                    raise ValueError("the transaction may run for too long")
                block, computation = _mine(self._next_vm(stored.header.timestamp), transaction)
                _check_same(block, row)
                self._adopt(block, computation)
                advance(1)

    def _next_row(self) -> Any:
        """Read one at a time, so that a writer does not wait for the replay."""
        query = "SELECT number, hash, block FROM blocks WHERE number = ?"
        (row,) = self._sql.execute(query, [self._height])
        return row

    def _next_vm(self, timestamp: int | None = None) -> Any:
        timestamp = timestamp or max(int(time.time()), self._head.timestamp + 1)
        header = _Vm.create_header_from_parent(
            self._head, timestamp=timestamp, gas_limit=_BLOCK_GAS
        )
        return self._evm.get_vm(header)

    def _adopt(self, block: Any, computation: Any) -> Receipt:
        """Make a mined block the head."""
        self._evm.chaindb.persist_header(block.header)
        self._head, self._height = block.header, block.number + 1
        (sent,) = block.transactions
        to = to_hex(sent.to) if sent.to else None
        created = None if to else to_hex(computation.msg.storage_address)
        for contract, topics, data in computation.get_log_entries():
            topic = topics[0].to_bytes(32) if topics else b""
            self._logs[to_hex(contract)].append(Log(topic, data, sent.hash, block.number))
        self._sent[sent.hash] = to_hex(sent.sender), Message(to, sent.data, sent.value)
        self._receipts[sent.hash] = Receipt(sent.hash, block.number, block.header.gas_used, created)
        return self._receipts[sent.hash]


def _genesis(account: bytes) -> Any:
    """A new chain in memory. Its first block names the one account that has any money."""
    header = {
        "difficulty": 0,
        "nonce": bytes(8),
        "timestamp": 1,
        "gas_limit": _BLOCK_GAS,
        "base_fee_per_gas": 0,
        "extra_data": account,
    }
    state = {account: {"balance": GENESIS_WEI, "nonce": 0, "code": b"", "storage": {}}}
    return _Evm.from_genesis(AtomicDB(), header, state)


def _mine(vm: Any, transaction: Any) -> tuple[Any, Any]:
    header, receipts, (computation,) = vm.apply_all_transactions([transaction], vm.get_header())
    _output(computation)
    block = vm.set_block_transactions_and_withdrawals(
        vm.get_block(), header, [transaction], receipts
    )
    return vm.mine_block(block).block, computation


def _output(computation: Any) -> bytes:
    if computation.is_error:
        raise RevertError(bytes(computation.output))
    return bytes(computation.output)


def _row(block: Any) -> tuple[int, bytes, bytes]:
    return block.number, block.hash, rlp.encode(block)


def _decode(row: tuple[int, bytes, bytes]) -> Any:
    return rlp.decode(row[2], _Vm.block_class)


def _check_same(block: Any, row: tuple[int, bytes, bytes]) -> None:
    if _row(block) != row:
        raise ValueError("the stored block is not the one that its transaction gives")
