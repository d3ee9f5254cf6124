"""What each vehicle has spent of its privacy budget, kept where a crash cannot refund it."""

import errno
import json
import math
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self, TypeVar

from filelock import FileLock

from wayside.errors import InputError

FORMAT = 1
Vehicle = TypeVar("Vehicle", bound=int | str)
_DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError)  # SQLite may quote the damaged bytes


class BudgetStore:
    """Costs that add up, per vehicle, to at most `capacity`. Nothing ever lowers them.

    A cost is a number of releases or steps at a fixed noise, or a `RenyiFilter`'s cost; `terms`
    says which, and a store opens only on the terms that it was made with. Threads and processes
    may share a store. Without a path it lives in memory.
    """

    def __init__(
        self, path: str | Path | None, *, capacity: float, terms: Mapping[str, object]
    ) -> None:
        if not 0 <= capacity < math.inf:
            raise InputError(f"A privacy budget must be finite and not negative, not {capacity}.")
        self.path, self.capacity = path, capacity
        self._lock = threading.Lock()
        wanted = json.dumps({"capacity": float(capacity), "terms": dict(terms)}, sort_keys=True)
        if path is not None:
            _create_once(Path(path), wanted)
        self._db = sqlite3.connect(path or ":memory:", timeout=60, check_same_thread=False)
        if path is None:
            _lay_out(self._db, wanted)
        try:
            self._check(wanted)
        except InputError:
            self.close()
            raise

    def charge(self, costs: Mapping[Vehicle, float]) -> list[Vehicle]:
        """Charge each vehicle that can afford its cost, and return those vehicles.

        The charges are on disk when this returns. Release nothing for the others.
        """
        if not all(0 <= cost < math.inf for cost in costs.values()):
            raise ValueError("A privacy cost must be finite and not negative.")
        granted = []
        with self._transaction() as db:
            change = 0
            for vehicle, cost in costs.items():
                name = _name(vehicle)
                row = db.execute("SELECT cost FROM spent WHERE vehicle = ?", [name]).fetchone()
                total = (row[0] if row else 0.0) + float(cost)
                if total <= self.capacity:
                    db.execute("REPLACE INTO spent VALUES (?, ?)", [name, total])
                    change += _checksum(name, total) - (_checksum(name, row[0]) if row else 0)
                    granted.append(vehicle)
            db.execute("UPDATE budget SET checksum = checksum + ?", [change])
        return granted

    def spent(self) -> dict[int | str, float]:
        """The total so far of each vehicle that was ever charged."""
        with self._transaction() as db:
            return dict(db.execute("SELECT vehicle, cost FROM spent"))

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check(self, wanted: str) -> None:
        with self._transaction() as db:
            stored, _ = _read(db)
        if stored != wanted:
            raise InputError(
                f"{self.path} records a budget spent under {stored}, not {wanted}. "
                "Restore those settings."
            )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with _explaining(self.path), self._lock, self._db:
            self._db.execute("PRAGMA synchronous = EXTRA")
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db


@contextmanager
def _explaining(path: str | Path | None) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from None
        raise InputError(
            f"{path}: cannot use this privacy budget ({error}). Repair it; "
            "a new one would forget what has been spent."
        ) from None


def is_untouched(path: Path) -> bool:
    """Whether nothing was ever charged at `path`. A damaged store may have been."""
    if not path.exists():
        return True
    try:
        with closing(sqlite3.connect(path)) as db:
            return not _read(db)[1]
    except _DAMAGE:
        return False


def _read(db: sqlite3.Connection) -> tuple[str, int]:
    """The terms, and how many vehicles were charged. SQLite would not notice a changed total."""
    if db.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
        raise sqlite3.DatabaseError("its pages are damaged")
    header = db.execute("SELECT format, terms, checksum FROM budget").fetchone()
    version, terms, checksum = header or (None, None, None)
    if version != FORMAT:
        raise sqlite3.DatabaseError(f"it has format {version}, not {FORMAT}")
    rows = db.execute("SELECT vehicle, cost FROM spent").fetchall()
    if checksum != sum(_checksum(*row) for row in rows):
        raise sqlite3.DatabaseError("its totals are damaged")
    return str(terms), len(rows)


def _checksum(vehicle: int | str, total: float) -> int:
    return zlib.crc32(repr((vehicle, total)).encode())


def _name(vehicle: int | str) -> int | str:
    """SQLite would store a NumPy integer as bytes, and so as another vehicle."""
    return vehicle if isinstance(vehicle, str) else int(vehicle)


def _create_once(path: Path, terms: str) -> None:
    """A store appears whole, so that an empty file is damage and never a fresh budget."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            draft = Path(f"{path}.draft")
            draft.unlink(missing_ok=True)
            with _explaining(path), closing(sqlite3.connect(draft)) as db:
                _lay_out(db, terms)
            draft.rename(path)


def _lay_out(db: sqlite3.Connection, terms: str) -> None:
    with db:
        db.execute("CREATE TABLE budget (format INTEGER, terms TEXT, checksum INTEGER)")
        db.execute("CREATE TABLE spent (vehicle PRIMARY KEY, cost REAL NOT NULL) WITHOUT ROWID")
        db.execute("INSERT INTO budget VALUES (?, ?, 0)", [FORMAT, terms])
