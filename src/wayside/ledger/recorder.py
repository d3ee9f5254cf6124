"""Writing a run's ledger, so that a kill at any moment neither loses nor repeats a round.

A round takes two calls around the run's own checkpoint. `seal` has it signed and stores it;
`commit` sends it. A sealed round whose checkpoint never came is simply sealed again, and one
whose checkpoint did is sent when the recorder is next opened.
"""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack, closing
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import ConfigDict

from wayside.errors import CheckError, InputError
from wayside.files import write_whole
from wayside.ledger.books import Books
from wayside.ledger.cid import cid_of
from wayside.ledger.committee import Aggregate, Committee, Grounds, count_seats
from wayside.ledger.contract import Entry, Seat
from wayside.ledger.founding import (
    RunFacts,
    check_facts,
    check_settings,
    found,
    open_chain,
    open_keys,
    open_store,
)
from wayside.ledger.history import History, name_of, read_history
from wayside.ledger.layout import FOLDER, MODELS, record_path
from wayside.ledger.overview import describe
from wayside.ledger.records import Document, Line, Record, RsuWork, Terms, epsilon_millionths
from wayside.ledger.settings import LedgerSettings


class Credit(NamedTuple):
    vehicle: int
    rsu: int
    accepted: bool = True
    score: float | None = None
    """The measured worth of the update, or of its group's sum where updates are hidden."""
    digest: bytes = b""
    """Identifies the update, or where it is hidden the sum that held it."""


class _Sealed(Document):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    format: Literal[1] = 1
    entry: Entry
    seats: list[Seat]
    rsus: tuple[RsuWork, ...]


class Recorder:
    """Start a ledger in the folder `work`, or resume it with `rounds_done` in the checkpoint."""

    _books: Books
    _last: Entry

    def __init__(
        self, settings: LedgerSettings, work: Path, facts: RunFacts, rounds_done: int = 0
    ) -> None:
        check_settings(settings, facts.rsus)
        check_facts(facts)
        seats = count_seats(settings, facts.rsus)
        self._work, self._public = work, work / FOLDER
        self.keys = keys = open_keys(settings, work)
        self._vehicles = keys.vehicles(facts.vehicles)
        self._committee = Committee(keys.validators(seats), settings.down, settings.lying)
        with ExitStack() as stack:
            self._chain = stack.enter_context(closing(open_chain(settings, work, keys)))
            self._store = stack.enter_context(closing(open_store(settings, work)))
            self._locator = found(settings, work, facts, keys, self._chain, self._store)
            self._catch_up(rounds_done, facts.rsus)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    @property
    def terms(self) -> Terms:
        return self._books.terms

    @property
    def closed(self) -> bool:
        return self._last.closing

    def check_model(self, model: bytes) -> None:
        """A vehicle's check before it trains: is this the model that the chain names?"""
        if self.task.head() != self.task.hash(self._last) or cid_of(model) != self._last.cid:
            raise CheckError(
                f"round {self._last.round + 1}: the model that vehicles were given is not the "
                "one on the chain, so they did not train"
            )

    def revoked(self) -> set[int]:
        """The vehicles that the trusted party has revoked. Their updates earn nothing."""
        self._revoked |= self.task.events(self._seen_block).revoked
        return {index for index, each in enumerate(self._vehicles) if each in self._revoked}

    def seal(
        self,
        model: bytes,
        epsilon: float | None,
        contributions: Sequence[Credit],
        aggregate: Aggregate,
    ) -> None:
        """Have the next round signed. Each signer calls `aggregate` to work out `model` anew."""
        revoked = self.revoked()
        ordered = sorted(contributions, key=lambda each: self._vehicles[each.vehicle])
        number = self._last.round + 1
        salts = [self.keys.salt(number, self._vehicles[each.vehicle]) for each in ordered]
        lines = tuple(
            Line(
                vehicle=self._vehicles[each.vehicle],
                salt=salt,
                # Unsalted, one sum's members would match, and so show who was at one RSU.
                upload=sha256(bytes.fromhex(salt) + each.digest).hexdigest(),
                accepted=each.accepted and each.vehicle not in revoked,
                score_billionths=None if each.score is None else round(each.score * 1e9),
            )
            for each, salt in zip(ordered, salts, strict=True)
        )
        self._seal(model, epsilon, lines, aggregate, [each.rsu for each in ordered])

    def commit(self) -> None:
        """Send the sealed round."""
        sealed = self._read_sealed(self._last.round + 1)
        record = Record.read(record_path(self._public, sealed.entry.round), sealed.entry.record)
        receipt = self.task.commit(self.keys.authority, self._last, sealed.entry, sealed.seats)
        self.revoked()
        self._seen_block = receipt.block
        self._books, _ = self._books.after(record.lines, sealed.entry.closing)
        self._last, self._rsus = sealed.entry, sealed.rsus

    def finish(self, model: bytes, epsilon: float | None, aggregate: Aggregate) -> None:
        """Close the ledger with the final model, and allot the rest of the pool."""
        if not self._last.closing:
            self.revoked()
            lines = tuple(
                Line(
                    vehicle=vehicle,
                    salt=self.keys.salt(self._last.round + 1, vehicle),
                    accepted=vehicle not in self._revoked,
                )
                for vehicle in sorted(self._books.accounts)
            )
            self._seal(model, epsilon, lines, aggregate, via=None)
            self.commit()
        if cid_of(model) != self._last.cid:
            raise CheckError(f"{name_of(self._last)} holds another final model")

    def export(self, results: Path) -> dict[str, Any]:
        """Copy the public part into a result folder, and describe it for the summary."""
        history = self._history()
        named = {f"{commit.entry.cid}.safetensors" for commit in history.events.commits}

        def left_over(folder: str, names: list[str]) -> list[str]:
            is_store = Path(folder) == self._public / MODELS
            return [name for name in names if name[0] == "." or (is_store and name not in named)]

        shutil.copytree(self._public, results / FOLDER, ignore=left_over)
        return describe(history)

    def _seal(
        self,
        model: bytes,
        epsilon: float | None,
        lines: tuple[Line, ...],
        aggregate: Aggregate,
        via: Sequence[int] | None,
    ) -> None:
        """`via` is the RSU of each line. The closing entry has none."""
        number, is_closing = self._last.round + 1, via is None
        previous, spent = self.task.hash(self._last), epsilon_millionths(epsilon)

        def account() -> tuple[Books, Record]:
            books, rewards_wei = self._books.after(lines, is_closing)
            rsus = self._rsus if is_closing else ()
            return books, Record(round=number, lines=lines, rewards_wei=rewards_wei, rsus=rsus)

        def draft(model: bytes, leader: int) -> Entry:
            books, record = account()
            digest, root = sha256(record.encode()).digest(), books.tree.root
            allotted = books.allotted_wei
            return Entry(
                number, previous, *cid_of(model), digest, root, spent, allotted, leader, is_closing
            )

        grounds = Grounds(model, aggregate, draft)
        entry, seats = self._committee.agree(number, grounds, self.task.hash)
        _, record = account()
        self._store.put(model)
        write_whole(record_path(self._public, number), record.encode())
        sealed = _Sealed(entry=entry, seats=seats, rsus=_tally(self._rsus, record, via or ()))
        write_whole(record_path(self._work, number), sealed.encode())

    def _read_sealed(self, number: int) -> _Sealed:
        return _Sealed.read(record_path(self._work, number))

    def _history(self) -> History:
        return read_history(self._public, self._locator, self._chain)

    def _catch_up(self, rounds_done: int, rsus: int) -> None:
        history = self._history()
        self.task, self._books, self._last = history.task, history.books, history.last
        self._revoked, self._seen_block = set(history.events.revoked), self.task.deployment.block
        if self._books.roster.root not in history.events.rosters:
            self.task.enrol(self.keys.authority, self._books.roster.root)
        if (recorded := self._last.round - self._last.closing) > rounds_done:
            raise InputError(
                f"{self._work}: the ledger has {recorded} rounds and the checkpoint only "
                f"{rounds_done}. A recorded round cannot be run again; start a new run."
            )
        started = self._last.round > 0
        self._rsus = self._read_sealed(self._last.round).rsus if started else (RsuWork(),) * rsus
        while self._last.round < rounds_done:
            self.commit()


def _tally(before: tuple[RsuWork, ...], record: Record, via: Sequence[int]) -> tuple[RsuWork, ...]:
    rsus = list(before)
    for rsu, line, reward_wei in zip(via, record.lines, record.rewards_wei, strict=False):
        uploads, accepted, earned_wei = rsus[rsu]
        rsus[rsu] = RsuWork(uploads + 1, accepted + line.accepted, earned_wei + reward_wei)
    return tuple(rsus)
