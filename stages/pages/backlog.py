"""The pages that a run has yet to read, and the rows that name them, kept on disk."""

from collections.abc import Awaitable, Callable, Iterable
from hashlib import blake2b

import msgspec
import trio

from querymill.stages.pages.crawl import host_of
from querymill.stages.records import PRIORITIES, Page, PageRequest, UrlQuery
from querymill.stages.sqlite import Scratch, writing

REMEMBERED = ("status", "service", "title", "published_at", "error")  # enough to answer a row that is a URL

# A page waits until its `request` is taken. A line counts one host's waiting pages of one priority.
# The longest go first: at a fixed pace per host, they decide when the run ends.
_SCHEMA = """
CREATE TABLE pages (id INTEGER PRIMARY KEY, url BLOB UNIQUE, host TEXT, priority INTEGER, request BLOB);
CREATE INDEX waiting ON pages (host, priority) WHERE request NOT NULL;
CREATE TABLE read (url TEXT PRIMARY KEY, page BLOB) WITHOUT ROWID;
CREATE TABLE rows (url TEXT, query BLOB);
CREATE INDEX rows_by_url ON rows (url);
CREATE TABLE lines (
    host TEXT, priority INTEGER, size INTEGER, since INTEGER, PRIMARY KEY (host, priority)
) WITHOUT ROWID;
CREATE INDEX next_line ON lines (priority, size DESC, since) WHERE size > 0;
CREATE TRIGGER added AFTER INSERT ON pages BEGIN
    INSERT INTO lines VALUES (new.host, new.priority, 1, new.id) ON CONFLICT DO UPDATE SET size = size + 1;
END;
CREATE TRIGGER promoted AFTER UPDATE OF priority ON pages BEGIN
    INSERT INTO lines VALUES (new.host, new.priority, 1, new.id) ON CONFLICT DO UPDATE SET size = size + 1;
END;
CREATE TRIGGER taken_or_promoted AFTER UPDATE ON pages BEGIN
    UPDATE lines SET size = size - 1 WHERE host = old.host AND priority = old.priority;
END;
"""
_ADD = """
INSERT INTO pages (url, host, priority, request) VALUES (?, ?, ?, ?)
ON CONFLICT DO UPDATE SET priority = excluded.priority, request = excluded.request
WHERE request NOT NULL AND excluded.priority < priority
"""
_FIRST = (
    "SELECT id, request FROM pages WHERE host = ? AND priority = ? AND request NOT NULL ORDER BY id LIMIT 1"
)
_encode = msgspec.msgpack.Encoder().encode


class Backlog:
    """A queue of page requests, and a memory of the pages that are read, in a run's scratch file.

    `caught_up` holds the next page back while those that were read are still being stored.
    """

    def __init__(
        self,
        scratch: Scratch,
        caught_up: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint_if_cancelled,
    ) -> None:
        self.added = 0  # distinct pages
        self.caught_up = caught_up
        self._taken = 0
        self._path = scratch.path
        self._db = scratch.add(_SCHEMA)

    @property
    def waiting(self) -> int:
        return self.added - self._taken

    def add(self, requests: Iterable[PageRequest]) -> None:
        """Queue the pages that are new. One that still waits takes the highest priority it is given."""
        with writing(self._path):
            self._db.executemany(_ADD, map(_columns, requests))
            (self.added,) = self._db.execute("SELECT ifnull(max(id), 0) FROM pages").fetchone()

    def take(self, has_room: Callable[[str], bool] = lambda host: True) -> PageRequest | None:
        """Hand out the next request of a host that has room."""
        run = self._db.execute
        with writing(self._path):
            lines = run("SELECT host, priority FROM lines WHERE size > 0 ORDER BY priority, size DESC, since")
            line = next((line for line in lines if has_room(line[0])), None)
            lines.close()
            if line is None:
                return None
            number, request = run(_FIRST, line).fetchone()
            run("UPDATE pages SET request = NULL WHERE id = ?", (number,))
        self._taken += 1
        return msgspec.msgpack.decode(request, type=PageRequest)

    def park(self, row: UrlQuery) -> None:
        """Keep a row until its page is read, so that a slow host holds up no other row."""
        self._db.execute("INSERT INTO rows VALUES (?, ?)", (row.url, _encode(row)))

    def parked(self, url: str) -> list[UrlQuery]:
        found = self._db.execute("SELECT query FROM rows WHERE url = ? ORDER BY rowid", (url,))
        return [msgspec.msgpack.decode(body, type=UrlQuery) for (body,) in found]

    def remember(self, page: Page) -> None:
        brief = _encode(Page("", "", **{name: getattr(page, name) for name in REMEMBERED}))
        with writing(self._path):
            self._db.execute("REPLACE INTO read VALUES (?, ?)", (page.canonical_url, brief))

    def forget(self, canonical_urls: Iterable[str]) -> None:
        self._db.executemany("DELETE FROM read WHERE url = ?", ((url,) for url in canonical_urls))

    def known(self, canonical_url: str) -> Page | None:
        """A page that is read already, with only the fields that are `REMEMBERED`."""
        found = self._db.execute("SELECT page FROM read WHERE url = ?", (canonical_url,)).fetchone()
        return msgspec.msgpack.decode(found[0], type=Page) if found else None


def _columns(request: PageRequest) -> tuple[bytes, str, int, bytes]:
    url = request.canonical_url
    digest = blake2b(url.encode(), digest_size=16).digest()
    return digest, host_of(url), PRIORITIES.index(request.priority), _encode(request)
