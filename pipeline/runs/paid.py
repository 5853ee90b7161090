"""What earlier runs into a folder paid for, and did not get to use: pages of searches, and queued tasks."""

from pathlib import Path

import msgspec
from duckdb import DuckDBPyConnection

from querymill.sinks.folder.database import connect
from querymill.sinks.folder.parts import parts, write_parts
from querymill.sinks.folder.schema import SCHEMAS
from querymill.stages.records import SearchPage, Ticket
from querymill.stages.sqlite import Scratch

# Of a page's tickets the last bought counts, and of what is said of that ticket, the most conclusive.
_OPEN_TICKETS = """
SELECT ticket FROM (
    SELECT ticket, ticket->>'search_key' AS search_key, (ticket->>'bought_at')::DOUBLE AS bought_at
    FROM (SELECT unnest(tickets::JSON[]) AS ticket FROM attempts WHERE tickets IS NOT NULL)
    QUALIFY 1 = row_number() OVER (
        PARTITION BY search_key, ticket->>'provider', ticket->>'page'
        ORDER BY bought_at DESC, (ticket->>'void') IS NULL, (ticket->>'id') IS NULL,
                 (ticket->>'arrived') IS NULL
    )
) AS last
ANTI JOIN queries ON queries.search_key = last.search_key AND epoch(finished_at) >= bought_at
WHERE (ticket->>'void') IS NULL
"""
# A failed row keeps its pages, for --retry-failed.
_OPEN_PAGES = "FROM search_pages ANTI JOIN (FROM queries WHERE status <> 'failed') USING (search_key)"
_SCHEMA = """
CREATE TABLE search_pages (search_key TEXT, attempts INTEGER, body BLOB);
CREATE INDEX search_pages_in_order ON search_pages (search_key, attempts);
"""


def open_tickets(db: DuckDBPyConnection) -> dict[str, list[Ticket]]:
    """The tasks that wait in a provider's queue, by search key."""
    found: dict[str, list[Ticket]] = {}
    for (text,) in db.execute(_OPEN_TICKETS).fetchall():
        ticket = msgspec.json.decode(text, type=Ticket)
        found.setdefault(ticket.search_key, []).append(ticket)
    return found


class OpenPages:
    """The pages of the searches that have no answer yet. There may be many, so they wait on disk."""

    def __init__(self, db: DuckDBPyConnection, scratch: Scratch) -> None:
        self.any = _has_open_pages(db)
        if self.any:
            self._db = scratch.add(_SCHEMA)
            rows = db.sql(f"SELECT * REPLACE (epoch(fetched_at) AS fetched_at) {_OPEN_PAGES}")
            for batch in rows.to_arrow_reader(1000):
                self._db.executemany(
                    "INSERT INTO search_pages VALUES (:search_key, :attempts, :body)",
                    (row | {"body": msgspec.msgpack.encode(row)} for row in batch.to_pylist()),
                )

    def of(self, search_key: str) -> list[SearchPage]:
        """In the order in which they were bought."""
        if not self.any:
            return []
        select = "SELECT body FROM search_pages WHERE search_key = ? ORDER BY attempts"
        bodies = self._db.execute(select, [search_key])
        return [msgspec.msgpack.decode(body, type=SearchPage) for (body,) in bodies]


def drop_used_pages(folder: Path) -> None:
    """Once every search has its answer, `results` holds all that the pages did."""
    if not (paths := parts(folder, "search_pages")[1:]):
        return
    with connect(folder, small=True) as db:
        if _has_open_pages(db) or not db.execute("SELECT 1 FROM search_pages LIMIT 1").fetchall():
            return
    write_parts(
        folder, ((f"search_pages/{path.name}", SCHEMAS["search_pages"].empty_table()) for path in paths)
    )


def count_begun(db: DuckDBPyConnection) -> int:
    """How many searches have pages and no outcome."""
    begun = "SELECT count(DISTINCT search_key) FROM search_pages ANTI JOIN queries USING (search_key)"
    return int(db.execute(begun).fetchall()[0][0])


def _has_open_pages(db: DuckDBPyConnection) -> bool:
    return bool(db.execute(f"SELECT 1 {_OPEN_PAGES} LIMIT 1").fetchall())
