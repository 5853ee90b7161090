"""Opening the SQLite files that outlive a run and are shared between processes."""

import sqlite3
import time
from pathlib import Path

from querymill.stages.errors import StorageError

BUSY_TIMEOUT_S = 30


def open_shared(path: Path, version: int, schema: str, page_bytes: int = 4096) -> sqlite3.Connection:
    """Open or create a store in autocommit mode, refusing one of a newer format."""
    give_up = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            db = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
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
                raise StorageError(
                    f"{path}: cannot be opened ({error}). Repair or remove it, or set QUERYMILL_HOME."
                ) from None
            time.sleep(0.01)


def is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def check_version(where: object, found: int, version: int) -> None:
    if found > version:
        raise StorageError(
            f"{where}: written in format {found}, and this querymill reads formats up to {version}. "
            "Nothing was changed. Upgrade querymill."
        )


def _prepare(db: sqlite3.Connection, path: Path, version: int, schema: str) -> None:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    check_version(path, found, version)
    if not found:
        db.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
            f"BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {version}; COMMIT"
        )
    db.execute("PRAGMA synchronous = NORMAL")
