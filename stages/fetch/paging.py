"""The pages of searches that are not finished. Each was paid for, and is kept so that it is not bought again.

A page is saved when it arrives, unless it finishes its search. Whoever asks for that search later (a resumed
run, a duplicate row, a client that tries again) starts from the saved pages and goes on with the next.
A run keeps them in its folder. A stream or a client has none, and leaves them in the cache, as `Unfinished`.
"""

import json
from collections.abc import Callable, Iterable
from typing import TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from querymill.stages.fetch.providers.base import Found
from querymill.stages.records import SearchPage, Ticket, Write
from querymill.stages.validate import as_time

MOST_BYTES = 32 * 2**20  # of pages in memory; the oldest go first
KEPT_S = 3600  # in memory: a client that asks after a longer time wants a fresh answer

EarlierPages: TypeAlias = Callable[[str], list[SearchPage]]  # by search key


class Unfinished(Struct, frozen=True):
    """What has been paid for toward a search that has no answer yet."""

    pages: list[SearchPage]
    tickets: list[Ticket]

    @property
    def begun_at(self) -> float:
        return min([*(page.fetched_at for page in self.pages), *(each.bought_at for each in self.tickets)])


def encoded(found: Found) -> str:
    """Any value that a provider sent survives this, and a date like "2 hours ago" keeps its meaning."""
    hits = [replace(hit, published=as_time(hit.published)) if hit.published else hit for hit in found.hits]
    return json.dumps(msgspec.to_builtins(replace(found, hits=hits)), separators=(",", ":"))


def decoded(page: SearchPage) -> Found:
    return msgspec.convert(json.loads(page.found), Found)


def in_order(pages: Iterable[SearchPage]) -> list[SearchPage]:
    """The pages of one search that follow on from each provider's first. `pages` are as they were bought."""
    runs: dict[tuple[str, str], list[SearchPage]] = {}
    for page in pages:
        run = runs.setdefault((page.provider, page.params), [])
        if page.page <= len(run):
            run[page.page :] = [page]  # if it was bought anew, those that followed the old one are void
    return [page for run in runs.values() for page in run]


class SavedPages:
    """Those of this process, and through `earlier` those that earlier runs left in a folder."""

    def __init__(self, write: Write, earlier: EarlierPages | None) -> None:
        self._write = write
        self._earlier = earlier
        self._pages: dict[str, list[SearchPage]] = {}
        self._saved_at: dict[str, float] = {}
        self._size = 0

    def save(self, page: SearchPage, now: float) -> None:
        self._write("search_pages", [page])
        self.remember(page, now)

    def remember(self, page: SearchPage, now: float) -> None:
        self._pages.setdefault(page.search_key, []).append(page)
        self._saved_at[page.search_key] = now
        self._size += len(page.found)
        while self._size > MOST_BYTES:
            self.forget(next(iter(self._pages)))

    def of(self, search_key: str, now: float) -> list[SearchPage]:
        if search_key in self._pages and self._saved_at[search_key] < now - KEPT_S:
            self.forget(search_key)
        pages = (self._earlier(search_key) if self._earlier else []) + self._pages.get(search_key, [])
        return pages and in_order(pages)

    def forget(self, search_key: str) -> None:
        if pages := self._pages.pop(search_key, None):
            self._size -= sum(len(page.found) for page in pages)
            del self._saved_at[search_key]
