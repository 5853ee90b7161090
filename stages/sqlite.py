"""Opening SQLite files: those that processes share between runs, and a run's own scratch."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import msgspec

from querymill.stages.errors import DamageError, StorageError, cause_of, check_format, write_error

BUSY_TIMEOUT_S = 30


def open_shared(
    path: Path, version: int, schema: str, page_bytes: int = 4096, cached_statements: int = 128
) -> sqlite3.Connection:
    """Open or create a store in autocommit mode, refusing one of a newer format.

    A cached statement keeps the values last bound to it, so a store of large values should cache none.
    """
    give_up = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            db = sqlite3.connect(
                path,
                timeout=BUSY_TIMEOUT_S,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=cached_statements,
            )
            try:
                db.execute(f"PRAGMA page_size = {page_bytes}")  # it applies only to a new file
                _prepare(db, path, version, schema)
            except BaseException:
                db.close()
                raise
            return db
        except (sqlite3.Error, OSError) as error:
            # Two processes that create the file at once get "busy" with no wait.
            if not is_busy(error) or time.monotonic() > give_up:
                reason, remedy = cause_of(error)
                raise (DamageError if is_damage(error) else StorageError)(
                    f"{path}: cannot be opened ({reason}). {remedy}, or set QUERYMILL_HOME to another folder."
                ) from None
            time.sleep(0.01)


def open_scratch(path: Path, schema: str, cache_mb: int) -> sqlite3.Connection:
    """Start a file afresh that no crash needs to survive: one endless transaction, with no journal."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    db.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;"
        f"PRAGMA cache_size = -{cache_mb}000; {schema} BEGIN"
    )
    return db


class Scratch:
    """The owner of a scratch file, which goes when it is closed. Its users each `add` their own tables."""

    def __init__(self, path: Path, schema: str = "", cache_mb: int = 16) -> None:
        self.path = path
        with writing(path):
            self.db = open_scratch(path, schema, cache_mb)

    def add(self, schema: str) -> sqlite3.Connection:
        self.db.executescript(f"{schema} BEGIN")
        return self.db

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self.db.close()
        self.path.unlink(missing_ok=True)


def as_json(values: object) -> tuple[str]:
    """Many values as the one parameter of `json_each`, which is several times quicker than binding each."""
    return (msgspec.json.encode(values).decode(),)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise write_error(path, error) from None


def is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    signs = ("no such table", "no such column", "no such index", "unsupported file format")
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or str(error).startswith(signs)


def _prepare(db: sqlite3.Connection, path: Path, version: int, schema: str) -> None:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    check_format(path, found, version)
    if not found:
        db.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
            f"BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {version}; COMMIT"
        )
    db.execute("PRAGMA synchronous = NORMAL")
