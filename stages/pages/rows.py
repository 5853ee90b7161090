"""A run's pages to read: the top hits of its searches, and its rows that are URLs."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import trio

from querymill.stages.pages.backlog import Backlog
from querymill.stages.pages.stage import PageLog, request_for, row_outcome
from querymill.stages.records import Answer, Deferral, Outcome, Page, PageRequest, Query
from querymill.stages.urls import as_url


class PageBacklog(Backlog):
    """Rows that are URLs wait on disk beside their pages, so that a slow host holds up no other row."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._db.execute("CREATE TABLE rows (url TEXT, query BLOB)")
        self._db.execute("CREATE INDEX rows_by_url ON rows (url)")

    async def take_url_rows(
        self,
        inbox: trio.MemoryReceiveChannel[list[Query]],
        outbox: trio.MemorySendChannel[list[Query]],
        log: PageLog,
    ) -> None:
        with inbox, outbox:
            async for window in inbox:
                if searches := [query for query in window if query.problem or not self._take(query, log)]:
                    await outbox.send(searches)

    def add_hits(self, outcomes: Sequence[Outcome], top: int, log: PageLog) -> None:
        for outcome in outcomes:
            query, answer = outcome.query, outcome.result
            if isinstance(answer, Answer):
                self.add(
                    PageRequest(
                        hit.url,
                        hit.canonical_url,
                        answer.provider,
                        hit.provider_id,
                        query.priority,
                        query.tenant,
                        query.query_id,
                    )
                    for hit in answer.hits[:top]
                    if not log.known_page(hit.canonical_url)
                )

    def finish(self, request: PageRequest, page: Page | Deferral, log: PageLog) -> None:
        """Give the rows that name this page their outcomes."""
        found = self._db.execute(
            "SELECT query FROM rows WHERE url = ? ORDER BY rowid", (request.canonical_url,)
        )
        if queries := [msgspec.msgpack.decode(body, type=Query) for (body,) in found]:
            first = row_outcome(queries[0], page, with_text=False)
            log.rows([first, *(_duplicate(query, page, first.query.query_id) for query in queries[1:])])

    def _take(self, query: Query, log: PageLog) -> bool:
        if not (url := as_url(query.text)):
            return False
        if page := log.known_page(url):
            log.rows([_duplicate(query, page, None)])
        else:
            self._db.execute("INSERT INTO rows VALUES (?, ?)", (url, msgspec.msgpack.encode(query)))
            self.add([request_for(query)])
        return True


def _duplicate(query: Query, page: Page | Deferral, of: str | None) -> Outcome:
    outcome = row_outcome(query, page, with_text=False)
    return Outcome(query, outcome.result, "duplicate", outcome.provider, duplicate_of=of)
