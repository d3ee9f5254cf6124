"""A ledger's public folder, and reading it back with every record checked against the chain."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wayside.errors import CheckError, InputError
from wayside.ledger.books import Books
from wayside.ledger.chain import Chain, from_hex
from wayside.ledger.contract import Entry, Events, Task
from wayside.ledger.layout import CHAIN, FOLDER, LOCATOR, TERMS, record_path
from wayside.ledger.records import Document, Hex, Record, Terms
from wayside.progress import progress

READ_TIMEOUT_S = 20.0


class Locator(Document):
    """Where to look. It holds no URL, so that a folder never decides whom its reader calls."""

    format: Literal[1] = 1
    chain: Literal["embedded", "node"]
    chain_id: int
    deployment: Hex
    store: Literal["folder", "ipfs"]


@dataclass(frozen=True)
class History:
    """A ledger whose terms, records and rewards all agree with its chain."""

    folder: Path
    locator: Locator
    task: Task
    events: Events
    books: Books
    last_record: Record | None

    @property
    def terms(self) -> Terms:
        return self.books.terms

    @property
    def last(self) -> Entry:
        return self.events.commits[-1].entry


def name_of(entry: Entry) -> str:
    if entry.closing:
        return f"the closing entry after round {entry.round - 1}"
    return f"round {entry.round}"


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Say where a failed check happened."""
    try:
        yield
    except CheckError as error:
        raise CheckError(f"{place}: {error}") from None


@contextmanager
def open_history(run: str | Path, node: str | None = None) -> Iterator[History]:
    """Read the ledger in the result folder `run`. `node` is needed if it was kept on a node."""
    folder = Path(run) if Path(run, LOCATOR).is_file() else Path(run, FOLDER)
    if not folder.is_dir():
        raise InputError(
            f"{run}: no ledger here. Give the result folder of a finished "
            "`wayside federate --set ledger.enabled=true`."
        )
    with blaming("round 0"):
        locator = Locator.read(folder / LOCATOR)
    with closing(_open_chain(folder, locator, node)) as chain:
        yield read_history(folder, locator, chain)


def read_history(folder: Path, locator: Locator, chain: Chain) -> History:
    with blaming("round 0"):
        task, events, terms = _read_charter(folder, locator, chain)
    books, record = Books(terms), None
    with progress("Checking the rounds", len(events.commits) - 1) as advance:
        for commit in events.commits[1:]:
            with blaming(name_of(commit.entry)):
                books, record = _check_round(folder, commit.entry, books)
            advance(1)
    return History(folder, locator, task, events, books, record)


def _check_round(folder: Path, entry: Entry, before: Books) -> tuple[Books, Record]:
    path = record_path(folder, entry.round)
    record = Record.read(path, entry.record)
    books, rewards_wei = before.after(record.lines, entry.closing)
    if (rewards_wei, books.allotted_wei) != (record.rewards_wei, entry.allotted):
        raise CheckError(f"the rewards in {path} do not follow the rule")
    if (record.round, books.tree.root) != (entry.round, entry.root):
        raise CheckError(f"the contributions in {path} do not give the root on the chain")
    return books, record


def _read_charter(folder: Path, locator: Locator, chain: Chain) -> tuple[Task, Events, Terms]:
    """Check that the contract is Wayside's own, created with just these terms."""
    deployment = chain.receipt(from_hex(locator.deployment))
    if deployment is None or deployment.created is None or chain.chain_id != locator.chain_id:
        raise CheckError(f"the contract that {folder / LOCATOR} names is not on this chain")
    task = Task(chain, deployment)
    events = task.events()
    if not events.commits:
        raise CheckError(f"the contract at {task.address} holds no ledger")
    first = events.commits[0].entry
    terms = Terms.read(folder / TERMS, first.record)
    if chain.sent(deployment.transaction) != (terms.authority, terms.charter(first.cid).message):
        raise CheckError(f"{task.address} is not Wayside's contract with these terms")
    if len(events.commits) > 1 and Books(terms).roster.root not in events.rosters:
        raise CheckError("the trusted party did not enrol these vehicles")
    return task, events, terms


def _open_chain(folder: Path, locator: Locator, node: str | None) -> Chain:
    # Each back end is imported only if it is used: py-evm alone takes most of a second.
    if locator.chain == "node":
        from wayside.ledger.node import NodeChain

        if node is None:
            raise InputError(
                f"{folder}: this run is on the chain with id {locator.chain_id}. "
                "Name a node of that chain that you trust, with --node URL."
            )
        return NodeChain(node, READ_TIMEOUT_S)
    if node is not None:
        raise CheckError(f"round 0: {folder} holds an embedded chain, and is not on that node")

    from wayside.ledger.embedded import DamagedBlockError, EmbeddedChain

    try:
        return EmbeddedChain(folder / CHAIN)
    except DamagedBlockError as damage:
        raise CheckError(f"{_place_after(Events(damage.logs))}: {damage}") from None


def _place_after(events: Events) -> str:
    """The round of the block that follows these events."""
    if not (events.rosters and events.commits):
        return "round 0"
    last = events.commits[-1].entry
    return f"after {name_of(last)}" if last.closing else f"round {last.round + 1}"
