"""Searching and reading for one question, keeping whatever has arrived when time runs out."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import trio

from querymill.stages.records import Answer, Deferral, Failure, Hit, Outcome, Page, PageRequest
from querymill.stages.research.question import Question
from querymill.stages.research.ranking import rank_hits
from querymill.stages.urls import canonical, within

Search: TypeAlias = Callable[[str], Awaitable[Outcome]]
Read: TypeAlias = Callable[[PageRequest], Awaitable[Page | Deferral]]

MAX_URLS = 20


@dataclass(slots=True)
class SourceVisit:
    """A hit, and what came of reading it."""

    hit: Hit
    result: Page | Deferral = field(default=Deferral("stopped", "the time ran out"))

    @property
    def page(self) -> Page | None:
        """The page, if it was read."""
        return self.result if isinstance(self.result, Page) and self.result.status == "ok" else None


@dataclass(slots=True)
class Gathering:
    visits: list[SourceVisit] = field(default_factory=list)
    unread: list[Hit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    outcome: Outcome | None = None
    avoided: int = 0
    timed_out: bool = False

    async def extract(self, question: Question, read: Read) -> None:
        for rank, (key, url) in enumerate(question.urls.items(), 1):
            found = canonical(url)
            self.unread.append(Hit(rank, url, key, found[1] if found else ""))
        self.notes.append("Mode: extract. The URLs in the text were read, and nothing was searched.")
        if len(self.unread) > MAX_URLS:
            self.notes.append(f"Only the first {MAX_URLS} of {len(self.unread)} URLs were read.")
        await self._read(read, MAX_URLS, MAX_URLS)

    async def search(
        self, question: Question, search: Search, read: Read, avoid: Sequence[str], wanted: int, now: float
    ) -> None:
        self.notes.append("Mode: search. The text has no URL, so the best hits for it were read.")
        outcome = self.outcome = await search(question.text)
        answer = outcome.result
        if isinstance(answer, Failure | Deferral):
            verb = "failed" if isinstance(answer, Failure) else "was not made"
            self.notes.append(f"The search {verb} ({answer.kind}): {answer.message}")
            return
        self.notes += [_provenance(outcome, answer), *answer.warnings]
        distinct = {hit.canonical_url: hit for hit in reversed(answer.hits)}
        hits = [hit for hit in answer.hits if distinct[hit.canonical_url] is hit]
        allowed = [hit for hit in hits if not within(hit.domain, avoid)]
        self.avoided = len(hits) - len(allowed)
        if self.avoided:
            self.notes.append(f"Avoided domains ruled out {self.avoided} of {len(hits)} hits.")
        self.unread = rank_hits(allowed, question, now)
        await self._read(read, wanted, 2 * wanted, answer.provider)

    async def _read(self, read: Read, wanted: int, most: int, provider: str | None = None) -> None:
        """Read `wanted` pages at once. The next hit takes the place of one that fails."""

        async def fill_one_place(visit: SourceVisit | None) -> None:
            while visit:
                hit = visit.hit
                request = PageRequest(hit.url, hit.canonical_url, provider, hit.provider_id, "interactive")
                visit.result = await read(request)
                visit = None if visit.page else self._next(most)

        try:
            async with trio.open_nursery() as nursery:
                for _ in range(min(wanted, len(self.unread))):
                    nursery.start_soon(fill_one_place, self._next(most))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None  # callers catch what their own `read` raises

    def _next(self, most: int) -> SourceVisit | None:
        if not self.unread or len(self.visits) >= most:
            return None
        self.visits.append(SourceVisit(self.unread.pop(0)))
        return self.visits[-1]


def _provenance(outcome: Outcome, answer: Answer) -> str:
    how = {
        "provider": f", after {outcome.attempts} attempts" if outcome.attempts > 1 else "",
        "duplicate": ", shared with an identical search",
        "cache": ", from the cache",
        "similar": f', from the cache, for the similar query "{answer.sent_query}"',
    }[outcome.source]
    return f"{answer.provider} gave {len(answer.hits)} hit{'s' * (len(answer.hits) != 1)}{how}."
