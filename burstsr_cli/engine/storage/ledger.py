"""What burstsr remembers between runs about the files that it wrote and read: one SQLite file.

It is only ever a help. If it is missing, damaged or cannot be written, existing files count as the user's.
"""

import sqlite3
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from burstsr_cli.engine.storage.folders import user_folder

WAIT_SECONDS = 20  # for another process, whose statements take a millisecond each
# The journal stays a plain file, as a write-ahead log fails in a home folder on a network.
SCHEMA = """
PRAGMA journal_mode = TRUNCATE;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS jobs (job TEXT PRIMARY KEY, origin TEXT);
CREATE TABLE IF NOT EXISTS findings (job TEXT PRIMARY KEY, finding TEXT);
CREATE TABLE IF NOT EXISTS results (
    name TEXT, size INTEGER, content TEXT, job TEXT, PRIMARY KEY (name, size, content, job)
);
CREATE TABLE IF NOT EXISTS contents (path TEXT PRIMARY KEY, seen TEXT, content TEXT);
CREATE TABLE IF NOT EXISTS claims (path TEXT PRIMARY KEY, run TEXT, host TEXT, pid INTEGER, since REAL);
"""


def connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, WAIT_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        connection.executescript(SCHEMA)
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def open_ledger() -> sqlite3.Connection:
    path = user_folder("state") / "ledger.sqlite"
    with suppress(OSError, sqlite3.Error):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            return connect(path)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            path.unlink()
            return connect(path)
    return connect(":memory:")


class Ledger:
    """Any thread may use it."""

    def __init__(self) -> None:
        self.connection, self.lock = open_ledger(), threading.RLock()
        weakref.finalize(self, self.connection.close)

    def run(self, statement: str, *values: object) -> Sequence[tuple[Any, ...]]:
        """The statement's rows, or none if the file fails us."""
        with self.lock, suppress(sqlite3.DatabaseError):
            return self.connection.execute(statement, values).fetchall()
        return []
