"""Where the state of accounts lives: small named documents, changed in transactions.

All decisions are pure functions of these documents, so a store only has to read and write them atomically.
"""

import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeAlias, TypeVar

import trio

from querymill.stages.errors import DamageError, StorageError, cause_of
from querymill.stages.sqlite import BUSY_TIMEOUT_S, is_busy, is_damage, open_shared

FORMAT_VERSION = 1

T = TypeVar("T")
Documents: TypeAlias = dict[str, bytes]
Change: TypeAlias = Callable[[Documents, float], tuple[Documents, T]]


class Away(Exception):
    """The store did not answer for a while. Nothing may be sent; ask again."""


class Store(Protocol):
    def now(self) -> float:
        """Epoch seconds, on a clock that every user of the store shares."""

    async def update(self, names: Sequence[str], change: Change[T]) -> T:
        """Call `change` with those documents that exist and the time, and write what it returns.

        It may be called more than once, so it must have no other effect. Raises `Away`.
        """

    async def read_all(self) -> Documents: ...

    def damaged(self, cause: Exception) -> DamageError:
        """The error to raise for a document that cannot be read."""


def damage(where: object, cause: Exception, remedy: str) -> DamageError:
    return DamageError(
        f"{where}: the quota ledger is damaged ({cause}), so nothing more was sent. {remedy} to start a new "
        "one, whose counts of use begin at zero."
    )


class MemoryStore:
    """Not shared, and forgotten at exit. It runs on trio's clock, so it serves in virtual time too."""

    def __init__(self, now: float | None = None) -> None:
        self._offset = (time.time() if now is None else now) - trio.current_time()
        self._documents: Documents = {}

    def now(self) -> float:
        return trio.current_time() + self._offset

    async def update(self, names: Sequence[str], change: Change[T]) -> T:
        found = {name: self._documents[name] for name in names if name in self._documents}
        written, result = change(found, self.now())
        self._documents |= written
        return result

    async def read_all(self) -> Documents:
        return dict(self._documents)

    def damaged(self, cause: Exception) -> DamageError:
        return damage("memory", cause, "Run again")


class SqliteStore:
    """Shared by the processes of one machine. A transaction takes microseconds, so it runs on the loop."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()

    def _open(self) -> None:
        schema = "CREATE TABLE IF NOT EXISTS documents (name TEXT PRIMARY KEY, body BLOB) WITHOUT ROWID"
        self._db = open_shared(self._path, FORMAT_VERSION, schema)
        self._db.execute("PRAGMA busy_timeout = 0")
        self._db.execute("PRAGMA schema_version")  # a read, which makes the write-ahead log
        self._opened = {end: _inode(f"{self._path}{end}") for end in ("", "-wal", "-shm")}

    def _follow(self) -> None:
        """A connection stays with a file that was deleted or replaced, where no new process would see it."""
        if _inode(self._path) == self._opened[""]:
            return
        for end in ("-wal", "-shm"):  # SQLite would apply the old file's log to the new one
            if _inode(stale := f"{self._path}{end}") == self._opened[end]:
                Path(stale).unlink(missing_ok=True)
        self._db.close()
        self._open()

    def now(self) -> float:
        return time.time()

    async def update(self, names: Sequence[str], change: Change[T]) -> T:
        give_up = trio.current_time() + BUSY_TIMEOUT_S
        while True:
            try:
                self._follow()
                with self._db as db:
                    db.execute("BEGIN IMMEDIATE")
                    marks = ",".join("?" * len(names))
                    found = dict(
                        db.execute(f"SELECT name, body FROM documents WHERE name IN ({marks})", names)
                    )
                    written, result = change(found, self.now())
                    db.executemany("REPLACE INTO documents VALUES (?, ?)", written.items() - found.items())
                return result
            except sqlite3.Error as error:
                if not is_busy(error) or trio.current_time() > give_up:
                    raise self._unusable(error) from None
            await trio.sleep(0.001)

    async def read_all(self) -> Documents:
        try:
            return dict(self._db.execute("SELECT name, body FROM documents"))
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def damaged(self, cause: Exception) -> DamageError:
        return damage(self._path, cause, "Restore the file from a backup, or move it away")

    def _unusable(self, error: sqlite3.Error) -> StorageError:
        if is_damage(error):
            return self.damaged(error)
        reason, remedy = (error, "End the process that holds it") if is_busy(error) else cause_of(error)
        return StorageError(
            f"{self._path}: the quota ledger cannot be written ({reason}), so nothing more was sent. "
            f"{remedy}, then run again."
        )

    def close(self) -> None:
        self._db.close()


def _inode(path: Path | str) -> int | None:
    try:
        return Path(path).stat().st_ino
    except OSError:
        return None
