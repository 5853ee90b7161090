"""The memory of a stream, which has no folder and may have no end."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import trio

from querymill.stages.cache.settings import CacheSettings, Freshness
from querymill.stages.dedup import Finished
from querymill.stages.sqlite import Scratch, as_json

MOST_TTL_S = 3600  # older answers are the business of the cache, which knows their real age
FAILURE_TTL_S = 60  # enough for a burst of copies; a later one deserves a try of its own
_SWEEP_EVERY_S = 60
_ROW_BYTES = 150  # besides the body: the key, and the entries of both indexes
_SCHEMA = """
CREATE TABLE recent (key TEXT UNIQUE, expires REAL, body BLOB);
CREATE INDEX by_expiry ON recent (expires);
"""
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Finished).decode


class RecentAnswers(Scratch):
    """Keeps an answer for an hour, or less if the cache would. Past the cache's size, the oldest go first."""

    def __init__(self, path: Path, settings: CacheSettings) -> None:
        super().__init__(path, _SCHEMA, cache_mb=8)
        self._ttl = Freshness(settings).ttl
        self._room = settings.max_mb * 2**20
        self._sweep_at = 0.0

    def remember(self, searches: Sequence[Finished]) -> None:
        now = trio.current_time()
        if now >= self._sweep_at:
            self._sweep_at = now + _SWEEP_EVERY_S
            self._drop("expires <= ?", now)
        for done in searches:
            ttl = min(self._ttl(done.answer.sent_query), MOST_TTL_S) if done.answer else FAILURE_TTL_S
            row = (done.key, now + ttl, body := _encode(done))
            while not self.db.execute("INSERT OR IGNORE INTO recent VALUES (?, ?, ?)", row).rowcount:
                self._drop("key = ?", done.key)
            self._room -= len(body) + _ROW_BYTES
            while self._room < 0:
                self._drop("rowid = (SELECT min(rowid) FROM recent)")

    async def recall(self, keys: Sequence[str]) -> dict[str, Finished]:
        fresh = self.db.execute(
            "SELECT key, body FROM recent WHERE key IN (SELECT value FROM json_each(?)) AND +expires > ?",
            (*as_json(keys), trio.current_time()),
        )
        return {key: _decode(body) for key, body in fresh}

    def _drop(self, where: str, *parameters: object) -> None:
        gone = self.db.execute(f"DELETE FROM recent WHERE {where} RETURNING length(body)", parameters)
        self._room += sum(size + _ROW_BYTES for (size,) in gone)
