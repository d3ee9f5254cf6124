"""A contract with known keys, driven call by call."""

from contextlib import contextmanager
from hashlib import sha256

import pytest

from wayside.ledger.books import Books
from wayside.ledger.cid import cid_of
from wayside.ledger.contract import RefusedError, Task
from wayside.ledger.keys import Keyring
from wayside.ledger.records import Line, Terms

KEYS = Keyring(secret="5a" * 32)
POOL_WEI = 1_000_003


@contextmanager
def refused(refusal):
    with pytest.raises(RefusedError) as caught:
        yield
    assert caught.value.refusal is refusal


class Deployed:
    def __init__(self, chain, authority, seats=4, vehicles=5, claim_s=10**6):
        self.chain, self.authority = chain, authority
        self.validators = KEYS.validators(seats)
        self.vehicles = [KEYS.vehicle(index) for index in range(vehicles)]
        terms = Terms(
            run=KEYS.run,
            authority=authority.address,
            validators=[each.address for each in self.validators],
            vehicles=sorted(each.address for each in self.vehicles),
            rounds=4,
            epsilon_limit_millionths=2_000_000,
            pool_wei=POOL_WEI,
            claim_s=claim_s,
            acceptance="all",
        )
        self.books, self.charter = Books(terms), terms.charter(cid_of(b"first"))
        self.task, self.last = Task.deploy(chain, authority, self.charter), self.charter.first
        self.task.enrol(authority, self.books.roster.root)

    def draft(self, vehicles=None):
        """The books and the entry of a next round in which `vehicles` took part."""
        lines = [
            Line(vehicle=each.address, salt="00", accepted=True)
            for each in (self.vehicles if vehicles is None else vehicles)
        ]
        books, _ = self.books.after(lines, closing=False)
        return books, self.last._replace(
            round=books.round,
            previous=self.task.hash(self.last),
            model=sha256(bytes(books.round)).digest(),
            root=books.tree.root,
            epsilon=self.last.epsilon + 1000,
            allotted=books.allotted_wei,
        )

    def seats(self, entry, signers=None, task=None):
        signers = range(2 * len(self.validators) // 3 + 1) if signers is None else signers
        digest = (task or self.task).hash(entry)
        return [
            each.sign_compact(digest) if seat in signers else (int(each.address, 16), 0)
            for seat, each in enumerate(self.validators)
        ]

    def commit(self, entry, seats=None):
        seats = self.seats(entry) if seats is None else seats
        receipt = self.task.commit(self.authority, self.last, entry, seats)
        self.last = entry
        return receipt

    def play(self, vehicles=None):
        self.books, entry = self.draft(vehicles)
        return self.commit(entry)

    def claim(self, vehicle, due=None, to=None):
        due = due or self.books.entitlement(vehicle.address)
        return self.task.claim(self.authority, self.last, vehicle, due, to or vehicle.address)
