"""Finished runs by their keys, in one SQLite file. A failed run is never stored."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from wayside.errors import InputError
from wayside.studies.study.work import Outcome

FORMAT = 1
_TABLE = "CREATE TABLE IF NOT EXISTS runs (key TEXT PRIMARY KEY, record BLOB, digest BLOB)"
_FIND = "SELECT CAST(record AS BLOB), CAST(digest AS BLOB) FROM runs WHERE key = ?"
_PASSING = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
}
"""The faults that lie in the file's surroundings. They leave what it holds sound."""


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64")

    metrics: dict[str, int | float | None]
    curve: list[dict[str, int | float | None]]
    files: dict[Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")], bytes]


class Store:
    """SQLite does not notice a changed byte within a value, so each record has a digest."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.damaged = 0
        """How many of the runs asked for were there, but could not be trusted."""

    def get(self, key: str) -> Outcome | None:
        if not (found := self._database.execute(_FIND, [key]).fetchone()):
            return None
        record, digest = found
        try:
            if record and digest == _digest(key, record):
                return Outcome(**dict(_Record.model_validate_json(record)))
        except ValidationError:
            pass
        self.damaged += 1
        return None

    def put(self, outcomes: Mapping[str, Outcome]) -> None:
        """Store all of `outcomes` that succeeded, or after a kill none of them."""
        with self._database as database:
            for key, each in outcomes.items():
                if each.error is None:
                    record = _Record.model_validate(vars(each)).model_dump_json().encode()
                    row = key, record, _digest(key, record)
                    database.execute("REPLACE INTO runs VALUES (?, ?, ?)", row)


def _digest(key: str, record: bytes) -> bytes:
    return hashlib.sha256(key.encode() + record).digest()


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """Several studies may use one folder at once."""
    file = folder / f"runs-v{FORMAT}.sqlite"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(file, timeout=60)) as database:
            database.execute(_TABLE)
            yield Store(database)
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # its message may quote the damage
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING:
            mend = "The runs in it are kept: mend that, and repeat the command."
        else:
            mend = "Choose another --store, or delete the file."
        raise InputError(f"{file}: {error}. {mend}") from None
