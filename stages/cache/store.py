"""The cache file: bounded in size, and safe for several processes. Its methods block."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from querymill.stages.limit.quota import day_of
from querymill.stages.sqlite import open_shared

FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY, key BLOB UNIQUE, stored_at REAL, expires_at REAL, body BLOB
);
CREATE INDEX IF NOT EXISTS by_expiry ON entries (expires_at);
CREATE TABLE IF NOT EXISTS days (day INTEGER PRIMARY KEY, hits INTEGER, misses INTEGER)
"""
_AT_ONCE = 500  # rows to a statement: each step takes the GIL back from the event loop


class Entry(NamedTuple):
    stored_at: float
    expires_at: float
    body: bytes


class CacheStore:
    def __init__(self, path: Path, max_bytes: float) -> None:
        self.path = path
        self._max_bytes = max_bytes
        # A kept statement keeps the bodies last bound to it, and `put` has one for each size of batch.
        self._db = open_shared(path, FORMAT_VERSION, _SCHEMA, page_bytes=32768, cached_statements=0)
        self._db.executescript("PRAGMA cache_size = -16000")

    def is_empty(self) -> bool:
        return not self._db.execute("SELECT 1 FROM entries LIMIT 1").fetchall()

    def get(self, keys: Sequence[bytes], now: float) -> dict[bytes, Entry]:
        found = {}
        for start in range(0, len(keys), _AT_ONCE):
            some = keys[start : start + _AT_ONCE]
            for key, *entry in self._db.execute(
                "SELECT key, stored_at, expires_at, body FROM entries INDEXED BY sqlite_autoindex_entries_1 "
                f"WHERE key IN ({','.join('?' * len(some))}) AND expires_at > ?",
                (*some, now),
            ):
                found[key] = Entry(*entry)
        return found

    def put(self, entries: Mapping[bytes, Entry], hits: int, misses: int, now: float) -> None:
        values = [value for key, entry in entries.items() for value in (key, *entry)]
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            for start in range(0, len(values), 4 * _AT_ONCE):
                some = values[start : start + 4 * _AT_ONCE]
                rows = ",".join(["(?, ?, ?, ?)"] * (len(some) // 4))
                db.execute(f"REPLACE INTO entries (key, stored_at, expires_at, body) VALUES {rows}", some)
            if hits or misses:
                db.execute(
                    "INSERT INTO days VALUES (?, ?, ?) ON CONFLICT DO UPDATE "
                    "SET hits = hits + excluded.hits, misses = misses + excluded.misses",
                    (day_of(now), hits, misses),
                )
            self._evict(now)

    def size(self) -> int:
        return int(self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def counts(self, now: float) -> tuple[int, int]:
        """How many entries are fresh, and how many have expired."""
        fresh, every = self._db.execute(
            "SELECT total(expires_at > ?), count(*) FROM entries", (now,)
        ).fetchone()
        return int(fresh), every - int(fresh)

    def days(self) -> dict[int, tuple[int, int]]:
        """Hits and misses, by day."""
        return {
            day: (hits, misses) for day, hits, misses in self._db.execute("SELECT * FROM days ORDER BY 1")
        }

    def clear(self, expired_by: float) -> int:
        removed = self._db.execute("DELETE FROM entries WHERE expires_at <= ?", (expired_by,)).rowcount
        self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")
        return removed

    def close(self) -> None:
        if self._pragma("page_count") * self._pragma("page_size") > self._max_bytes:
            self._db.executescript("PRAGMA incremental_vacuum")
        self._db.close()

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def _evict(self, now: float) -> None:
        """Expired entries go first, then the oldest."""
        for order, values in (("WHERE expires_at <= ?", (now,)), ("ORDER BY id", ())):
            while (excess := self.size() - self._max_bytes) > 0:
                chosen = f"SELECT id FROM entries {order} LIMIT {int(excess) // 16384 + 4}"
                if not self._db.execute(f"DELETE FROM entries WHERE id IN ({chosen})", values).rowcount:
                    break
