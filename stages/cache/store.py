"""The cache file: bounded in size, and safe for several processes. Its methods block.

Nothing in it is the only copy, so whatever is damaged is set aside with a warning.
"""

import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from querymill.stages.errors import DamageError, log, write_error
from querymill.stages.limit.quota import day_of
from querymill.stages.sqlite import is_damage, open_shared

FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY, key BLOB UNIQUE, stored_at REAL, expires_at REAL, body BLOB, crc INTEGER
);
CREATE INDEX IF NOT EXISTS by_expiry ON entries (expires_at);
CREATE TABLE IF NOT EXISTS days (day INTEGER PRIMARY KEY, hits INTEGER, misses INTEGER)
"""
_AT_ONCE = 500  # rows to a statement: each step takes the GIL back from the event loop

P = ParamSpec("P")
T = TypeVar("T")


class Entry(NamedTuple):
    stored_at: float
    expires_at: float
    body: bytes


def _mending(method: Callable[Concatenate["CacheStore", P], T]) -> Callable[Concatenate["CacheStore", P], T]:
    """If the file turns out to be damaged, do it again on a new one."""

    @wraps(method)
    def mended(store: "CacheStore", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return method(store, *arguments, **keywords)
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
        store.start_afresh()
        return method(store, *arguments, **keywords)

    return mended


class CacheStore:
    def __init__(self, path: Path, max_bytes: float, notify: Callable[[str], None] = log.warning) -> None:
        self.path = path
        self._max_bytes = max_bytes
        self._notify = notify
        self._inode = self._inode_now()
        try:
            self._open()
        except DamageError:
            self._set_aside()
            self._open()

    def start_afresh(self) -> None:
        self._db.close()
        self._set_aside()
        self._open()

    @_mending
    def is_empty(self) -> bool:
        return not self._db.execute("SELECT 1 FROM entries LIMIT 1").fetchall()

    @_mending
    def sizes(self, keys: Sequence[bytes], now: float) -> dict[bytes, tuple[float, int]]:
        """When each entry was stored, and its length."""
        found = self._select("key, CAST(stored_at AS REAL), length(body)", keys, now)
        return {key: (stored_at or 0, size or 0) for key, stored_at, size in found}

    @_mending
    def get(self, keys: Sequence[bytes], now: float) -> dict[bytes, Entry]:
        found, bad = {}, []
        columns = "key, CAST(stored_at AS REAL), expires_at, CAST(body AS BLOB), crc"
        for key, stored_at, expires_at, body, crc in self._select(columns, keys, now):
            if body and crc in (None, zlib.crc32(body)):  # older entries have no checksum
                found[key] = Entry(stored_at or 0, expires_at, body)
            else:
                bad.append(key)
        if bad:
            self.discard(bad)
        return found

    @_mending
    def discard(self, keys: Sequence[bytes]) -> None:
        """Remove entries that are damaged."""
        self._notify(f"{self.path}: some entries are damaged. They are dropped, and fetched again.")
        with suppress(sqlite3.OperationalError):  # they are misses all the same
            self._db.executemany("DELETE FROM entries WHERE key = ?", [(key,) for key in keys])

    @_mending
    def put(self, entries: Mapping[bytes, Entry], hits: int, misses: int, now: float) -> None:
        values = [value for key, entry in entries.items() for value in (key, *entry, zlib.crc32(entry.body))]
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            for start in range(0, len(values), 5 * _AT_ONCE):
                some = values[start : start + 5 * _AT_ONCE]
                rows = ",".join(["(?, ?, ?, ?, ?)"] * (len(some) // 5))
                db.execute(
                    f"REPLACE INTO entries (key, stored_at, expires_at, body, crc) VALUES {rows}", some
                )
            if hits or misses:
                db.execute(
                    "INSERT INTO days VALUES (?, ?, ?) ON CONFLICT DO UPDATE "
                    "SET hits = hits + excluded.hits, misses = misses + excluded.misses",
                    (day_of(now), hits, misses),
                )
            self._evict(now)

    def size(self) -> int:
        return int(self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    @_mending
    def counts(self, now: float) -> tuple[int, int]:
        """How many entries are fresh, and how many have expired."""
        fresh, every = self._db.execute(
            "SELECT total(expires_at > ?), count(*) FROM entries", (now,)
        ).fetchone()
        return int(fresh), every - int(fresh)

    @_mending
    def days(self) -> dict[int, tuple[int, int]]:
        """Hits and misses, by day."""
        return {
            day: (hits, misses) for day, hits, misses in self._db.execute("SELECT * FROM days ORDER BY 1")
        }

    @_mending
    def clear(self, expired_by: float) -> int:
        removed = self._db.execute("DELETE FROM entries WHERE expires_at <= ?", (expired_by,)).rowcount
        self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")
        self.path.with_name(f"{self.path.name}.damaged").unlink(missing_ok=True)
        return removed

    def close(self) -> None:
        with closing(self._db), suppress(sqlite3.Error):  # giving space back can wait
            if self._pragma("page_count") * self._pragma("page_size") > self._max_bytes:
                self._db.executescript("PRAGMA incremental_vacuum")

    def _open(self) -> None:
        # A kept statement keeps the bodies last bound to it, and `put` has one for each size of batch.
        self._db = open_shared(self.path, FORMAT_VERSION, _SCHEMA, page_bytes=32768, cached_statements=0)
        self._inode = self._inode_now()
        try:
            self._db.executescript("PRAGMA cache_size = -16000")
            if "crc" not in (
                column[1] for column in self._db.execute("PRAGMA table_info(entries)").fetchall()
            ):
                self._db.execute("ALTER TABLE entries ADD COLUMN crc INTEGER")
        except sqlite3.Error as error:
            if "duplicate column" not in str(error):  # another process has just added it
                self._db.close()
                if is_damage(error):
                    raise DamageError(f"{self.path}: is damaged ({error}). Remove it.") from None
                raise write_error(self.path, error) from None

    def _inode_now(self) -> int | None:
        with suppress(OSError):
            return self.path.stat().st_ino
        return None

    def _set_aside(self) -> None:
        aside = self.path.with_name(f"{self.path.name}.damaged")
        try:
            if self._inode and self._inode == self._inode_now():  # or another process has started anew
                for suffix in ("-wal", "-shm"):
                    self.path.with_name(self.path.name + suffix).unlink(missing_ok=True)
                self.path.replace(aside)
        except OSError as error:
            raise write_error(self.path, error) from None
        self._notify(f"{self.path}: the cache is damaged. It is set aside as {aside.name}, and starts empty.")

    def _select(self, columns: str, keys: Sequence[bytes], now: float) -> Iterator[Any]:
        for start in range(0, len(keys), _AT_ONCE):
            some = keys[start : start + _AT_ONCE]
            yield from self._db.execute(
                f"SELECT {columns} FROM entries INDEXED BY sqlite_autoindex_entries_1 "
                f"WHERE key IN ({','.join('?' * len(some))}) AND expires_at > ?",
                (*some, now),
            )

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def _evict(self, now: float) -> None:
        """Expired entries go first, then the oldest, and no more bytes of them than are too many."""
        for order, values in (("WHERE expires_at <= ?", (now,)), ("ORDER BY id", ())):
            while (excess := self.size() - self._max_bytes) > 0:
                chosen = []
                with closing(
                    self._db.execute(f"SELECT id, length(body) FROM entries {order}", values)
                ) as rows:
                    for number, size in rows:
                        chosen.append((number,))
                        if (excess := excess - (size or 0) - 100) <= 0:  # its key and indexes count too
                            break
                if not chosen:
                    break
                self._db.executemany("DELETE FROM entries WHERE id = ?", chosen)
