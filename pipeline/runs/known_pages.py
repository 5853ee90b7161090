"""The pages that a run folder holds, without their text."""

from collections.abc import Sequence

import msgspec

from querymill.sinks.folder.parts import scan
from querymill.sinks.folder.writer import Folder
from querymill.stages.records import Page
from querymill.stages.sqlite import Scratch

_SCHEMA = "CREATE TABLE pages (url TEXT PRIMARY KEY, body BLOB) WITHOUT ROWID;"
_KEPT = ["status", "service", "title", "published_at", "error"]


class KnownPages(Scratch):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder.scratch / "pages", _SCHEMA, cache_mb=4)
        for rows in scan(folder.path, "pages", ["canonical_url", *_KEPT]):
            for row in rows.to_pylist():
                self.remember(Page("", **row))

    def remember(self, page: Page) -> None:
        brief = msgspec.msgpack.encode(Page("", "", **{name: getattr(page, name) for name in _KEPT}))
        self.db.execute("REPLACE INTO pages VALUES (?, ?)", (page.canonical_url, brief))

    def forget(self, canonical_urls: Sequence[str]) -> None:
        self.db.executemany("DELETE FROM pages WHERE url = ?", [(url,) for url in canonical_urls])

    def find(self, canonical_url: str) -> Page | None:
        found = self.db.execute("SELECT body FROM pages WHERE url = ?", (canonical_url,)).fetchone()
        return msgspec.msgpack.decode(found[0], type=Page) if found else None
