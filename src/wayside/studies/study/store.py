"""Finished runs by their keys, in one SQLite file. A failed run is never stored."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from wayside.errors import InputError
from wayside.studies.study.work import Outcome

FORMAT = 1
_TABLES = """
CREATE TABLE IF NOT EXISTS runs (key TEXT PRIMARY KEY, metrics TEXT, curve TEXT);
CREATE TABLE IF NOT EXISTS files (key TEXT, name TEXT, data BLOB, PRIMARY KEY (key, name));
"""


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, key: str) -> Outcome | None:
        run = self._database.execute
        if not (found := run("SELECT metrics, curve FROM runs WHERE key = ?", [key]).fetchone()):
            return None
        files = dict(run("SELECT name, data FROM files WHERE key = ?", [key]))
        return Outcome(json.loads(found[0]), json.loads(found[1]), files)

    def put(self, outcomes: Mapping[str, Outcome]) -> None:
        """Store all of `outcomes` that succeeded, or after a kill none of them."""
        with self._database as database:
            for key, each in outcomes.items():
                if each.error is None:
                    row = key, json.dumps(each.metrics), json.dumps(each.curve)
                    database.execute("REPLACE INTO runs VALUES (?, ?, ?)", row)
                    files = [(key, name, data) for name, data in each.files.items()]
                    database.executemany("REPLACE INTO files VALUES (?, ?, ?)", files)


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """Several studies may use one folder at once."""
    file = folder / f"runs-v{FORMAT}.sqlite"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(file, timeout=60)) as database:
            database.executescript(_TABLES)
            yield Store(database)
    except sqlite3.DatabaseError as error:
        raise InputError(f"{file}: {error}. Choose another --store, or delete the file.") from None
