"""From a question to its findings: search, read the best hits, quote them, and say how well they fit."""

import math
import textwrap
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypeAlias

import trio
from msgspec import Struct

from querymill.stages.errors import UsageError
from querymill.stages.pages import walls
from querymill.stages.pages.content import count_tokens
from querymill.stages.records import Answer, Deferral, Failure, Hit, Outcome, Page, PageRequest
from querymill.stages.research.passages import (
    CitedSummary,
    Passage,
    key_passages,
    openings,
    overlap,
    summarise,
)
from querymill.stages.research.question import Question
from querymill.stages.research.ranking import Ranking, Sentence, SourceText, rank_hits, terms_of
from querymill.stages.text import printable
from querymill.stages.urls import canonical

Confidence: TypeAlias = Literal["low", "medium", "high"]


class Source(Struct):
    """A page that was tried. `id` is the number that citations use."""

    id: int
    url: str
    title: str | None
    service: str | None
    status: Literal["ok", "failed", "pending"]
    content_type: str | None = None
    length_tokens: int = 0
    error: str | None = None
    published_at: datetime | None = None


class Lead(Struct):
    """A hit that was not read."""

    url: str
    title: str | None = None


class Research(Struct):
    """What the sources say. The summary and the details are extractive: quoted, never reworded."""

    question: str
    mode: Literal["search", "extract"]
    status: Literal["success", "partial", "failed"]
    summary: str  # sentences, each followed by its citation: "It rained. [1]"
    details: list[Passage]
    sources: list[Source]
    confidence: Confidence
    confidence_reason: str
    notes: list[str]
    next_sources: list[Lead]
    next_step: str | None
    cost_usd: float = 0.0
    method: Literal["extractive"] = "extractive"


def render(research: Research, width: int = 100) -> str:
    """Lay the findings out as plain text, with nothing in it that a terminal would obey."""

    def wrap(text: str, first: str = "  ") -> str:
        return textwrap.fill(
            printable(text),
            width,
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_long_words=False,
            break_on_hyphens=False,
        )

    def passage(detail: Passage) -> str:
        lines = [
            f"    {line}" if len(line) + 4 <= width or line[0].isspace() else wrap(line, "    ")
            for line in printable(detail.text, multiline=True).split("\n")
        ]
        return "\n".join([wrap(f"[{detail.source}] {detail.heading or ''}"), *map(str.rstrip, lines)])

    def source(entry: Source) -> str:
        facts = [f"{entry.status}: {entry.error}"]
        if entry.status == "ok":
            facts = [str(entry.service), str(entry.content_type), f"{entry.length_tokens:,} tokens"]
            facts += [f"published {entry.published_at:%Y-%m-%d}"] if entry.published_at else []
        label = f"  [{entry.id}] "
        first, *rest = filter(None, (entry.title, entry.url, ", ".join(facts)))
        return "\n".join([wrap(first, label), *(wrap(line, " " * len(label)) for line in rest)])

    leads = (f"{lead.title}: {lead.url}" if lead.title else lead.url for lead in research.next_sources)
    sections = {
        "Summary (extractive)": wrap(research.summary or "Nothing was found to quote."),
        "Details (extractive)": "\n\n".join(map(passage, research.details)),
        "Sources": "\n".join(map(source, research.sources)),
        f"Confidence: {research.confidence}": wrap(research.confidence_reason),
        "Notes": "\n".join(wrap(note, "  - ") for note in research.notes),
        "Next best sources": "\n".join(wrap(lead, "  - ") for lead in leads),
        "Next step": wrap(research.next_step) if research.next_step else "",
    }
    return "\n\n".join(f"{title}\n{body}" for title, body in sections.items() if body)


Search: TypeAlias = Callable[[str], Awaitable[Outcome]]
Read: TypeAlias = Callable[[PageRequest], Awaitable[Page | Deferral]]

MAX_URLS = 20
_LEADS = 5
_STALE_DAYS = 365


@dataclass(slots=True)
class Reading:
    """A hit, and what came of reading it."""

    hit: Hit
    result: Page | Deferral = field(default=Deferral("stopped", "the time ran out"))

    @property
    def page(self) -> Page | None:
        """The page, if it was read."""
        return self.result if isinstance(self.result, Page) and self.result.status == "ok" else None


@dataclass(slots=True)
class Retrieval:
    """The search and the reading for one question. It keeps whatever has arrived when time runs out."""

    readings: list[Reading] = field(default_factory=list)
    unread: list[Hit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    outcome: Outcome | None = None
    timed_out: bool = False

    async def extract(self, question: Question, read: Read) -> None:
        for rank, (key, url) in enumerate(question.urls.items(), 1):
            found = canonical(url)
            self.unread.append(Hit(rank, url, key, found[1] if found else ""))
        self.notes.append("Mode: extract. The URLs in the text were read, and nothing was searched.")
        if len(self.unread) > MAX_URLS:
            self.notes.append(f"Only the first {MAX_URLS} of {len(self.unread)} URLs were read.")
        await self._read(read, MAX_URLS, MAX_URLS)

    async def search(self, question: Question, search: Search, read: Read, wanted: int, now: float) -> None:
        self.notes.append("Mode: search. The text has no URL, so the best hits for it were read.")
        outcome = self.outcome = await search(question.text)
        answer = outcome.result
        if isinstance(answer, Failure | Deferral):
            verb = "failed" if isinstance(answer, Failure) else "was not made"
            self.notes.append(f"The search {verb} ({answer.kind}): {answer.message}")
            return
        self.notes += [_provenance(outcome, answer), *answer.warnings]
        self.unread = rank_hits(answer.hits, question, now)
        await self._read(read, wanted, 2 * wanted, answer.provider)

    async def _read(self, read: Read, wanted: int, most: int, provider: str | None = None) -> None:
        """Read `wanted` pages at once. The next hit takes the place of one that fails."""

        async def fill_one_place(reading: Reading | None) -> None:
            while reading:
                hit = reading.hit
                request = PageRequest(hit.url, hit.canonical_url, provider, hit.provider_id, "interactive")
                reading.result = await read(request)
                reading = None if reading.page else self._next(most)

        try:
            async with trio.open_nursery() as nursery:
                for _ in range(min(wanted, len(self.unread))):
                    nursery.start_soon(fill_one_place, self._next(most))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None  # callers catch what their own `read` raises

    def _next(self, most: int) -> Reading | None:
        if not self.unread or len(self.readings) >= most:
            return None
        self.readings.append(Reading(self.unread.pop(0)))
        return self.readings[-1]


def _provenance(outcome: Outcome, answer: Answer) -> str:
    how = {
        "provider": f", after {outcome.attempts} attempts" if outcome.attempts > 1 else "",
        "duplicate": ", shared with an identical search",
        "cache": ", from the cache",
        "similar": f', from the cache, for the similar query "{answer.sent_query}"',
    }[outcome.source]
    return f"{answer.provider} gave {len(answer.hits)} hit{'s' * (len(answer.hits) != 1)}{how}."


async def research(
    question: str,
    *,
    search: Search,
    read: Read,
    max_tokens: int = 2000,
    max_sources: int = 4,
    deadline: float | None = None,
    now: float,
) -> Research:
    """Read the URLs in the question, or else the best hits for it, and quote what they say.

    The summary and the details together stay within `max_tokens`. At `deadline`, on trio's clock, the
    reading stops and the findings so far are returned. `now` is in epoch seconds.
    """
    question = question.strip()
    if not question:
        raise UsageError("The question is empty. Give some words to search for, or a URL.")
    for name, value in (("max_tokens", max_tokens), ("max_sources", max_sources)):
        if value < 1:
            raise UsageError(f"{name} is {value}; it must be 1 or more.")
    asked, retrieval = Question.parse(question), Retrieval()
    with trio.move_on_at(math.inf if deadline is None else deadline) as scope:
        if asked.urls:
            await retrieval.extract(asked, read)
        else:
            await retrieval.search(asked, search, read, max_sources, now)
    retrieval.timed_out = scope.cancelled_caught
    # Long pages take a moment to rank, and other callers' pacing shares this thread.
    return await trio.to_thread.run_sync(_compose, asked, retrieval, max_tokens, now, abandon_on_cancel=True)


def _compose(asked: Question, retrieval: Retrieval, max_tokens: int, now: float) -> Research:
    snippets_only = not any(reading.page for reading in retrieval.readings)
    texts = [(reading, _text(reading, snippets_only)) for reading in retrieval.readings]
    for place, (_, text) in enumerate(texts):
        if text and not asked.urls:
            text.place = place
    ranking = Ranking(asked, [text for _, text in texts if text], now)
    if not asked.urls:  # URLs keep the order in which they were given
        texts.sort(key=lambda pair: -pair[1].score if pair[1] else 1)
    for number, (_, text) in enumerate(texts, 1):
        if text:
            text.id = number
    sources = [_source(number, reading) for number, (reading, _) in enumerate(texts, 1)]
    notes = retrieval.notes + [
        note for number, pair in enumerate(texts, 1) for note in _notes_on(number, pair[0])
    ]

    summary = summarise(ranking, max_tokens)
    room = max_tokens - count_tokens(summary.text)
    if ranking.overview:
        details, cut = openings(ranking.texts, room)
        notes += [f"[{number}] is longer than max_tokens allows, and was cut." for number in cut]
    else:
        details = key_passages(ranking, room, quoted=summary.sentences)

    if retrieval.timed_out:
        notes.append("The time ran out, so these findings are partial.")
    if snippets_only and ranking.texts:
        notes.append("No page could be read. The quotations are from the search provider's excerpts.")
    if ranking.texts and ranking.missing:
        notes.append(f"No source mentions: {', '.join(ranking.missing[:10])}.")
    notes += [f"[{one}] and [{other}] give different figures." for one, other in summary.conflicts]
    found = bool(summary.sentences or details)
    confidence, reason = _confidence(ranking, summary, retrieval, found, now)
    complete = not retrieval.timed_out and all(source.status == "ok" for source in sources)
    lacking = not complete or confidence == "low"
    pages = [reading.result for reading in retrieval.readings if isinstance(reading.result, Page)]
    return Research(
        question=asked.text,
        mode="extract" if asked.urls else "search",
        status="failed" if not ranking.texts else "success" if complete else "partial",
        summary=summary.text,
        details=details,
        sources=sources,
        confidence=confidence,
        confidence_reason=reason,
        notes=notes,
        next_sources=[Lead(hit.url, hit.title) for hit in retrieval.unread[:_LEADS]] if lacking else [],
        next_step=_next_step(ranking, retrieval, found) if lacking else None,
        cost_usd=sum(page.cost_usd for page in pages)
        + (retrieval.outcome.cost_usd if retrieval.outcome else 0.0),
    )


def _text(reading: Reading, snippets_only: bool) -> SourceText | None:
    hit = reading.hit
    if page := reading.page:
        markdown = page.content_type in ("text/html", "text/markdown", None)
        published_at = page.published_at or hit.published_at
        return SourceText(page.text or "", markdown, page.title or hit.title, hit.domain, published_at)
    excerpt = hit.text or hit.snippet
    if snippets_only and excerpt and not walls.fault(excerpt, hit.title, 20):
        return SourceText(excerpt, True, hit.title, hit.domain, hit.published_at)
    return None


def _source(number: int, reading: Reading) -> Source:
    hit, page = reading.hit, reading.result
    if isinstance(page, Deferral):
        return Source(number, hit.url, hit.title, None, "pending", error=page.message)
    return Source(
        id=number,
        url=hit.url,
        title=page.title or hit.title,
        service=page.service,
        status=page.status,
        content_type=page.content_type,
        length_tokens=page.length_tokens,
        error=page.error,
        published_at=page.published_at or hit.published_at,
    )


def _notes_on(number: int, reading: Reading) -> list[str]:
    page = reading.result
    if isinstance(page, Deferral):
        return [f"[{number}] was not read: {page.message}"]
    if page.status == "failed":
        return [f"[{number}] could not be read: {page.error}"]
    before = "; ".join(f"{tried.service}: {tried.reason}" for tried in page.tried)
    return [f"[{number}] was read by {page.service}, after {before}"] if before else []


def _confidence(
    ranking: Ranking, summary: CitedSummary, retrieval: Retrieval, found: bool, now: float
) -> tuple[Confidence, str]:
    if not ranking.texts:
        return "low", "No source could be read." if retrieval.readings else "There were no sources to read."
    if not found:
        return "low", "The sources hold nothing that can be quoted within max_tokens."
    read = sum(reading.page is not None for reading in retrieval.readings)
    question = ranking.question
    if not read:
        return "low", "No page could be read, so this rests on the search provider's excerpts."
    if ranking.overview:
        if question.words or not question.urls:
            return "low", "No passage matches the question, so the sources' openings are quoted instead."
        if read < len(retrieval.readings):
            return "medium", f"Only {read} of the {len(retrieval.readings)} pages could be read."
        return "high", "Every page that was asked for was read."
    return confidence_in(ranking, summary, now)


def confidence_in(ranking: Ranking, summary: CitedSummary, now: float) -> tuple[Confidence, str]:
    """How well the words of pages that match the question fit it. It cannot know whether they are true."""
    question = ranking.question
    best = [
        max(text.sentences, key=lambda sentence: sentence.score) for text in ranking.texts if text.sentences
    ]
    closest = max(sentence.coverage for sentence in best)
    if ranking.missing or (closest < 0.5 and ranking.share(terms_of(summary.sentences)) < 0.75):
        return "low", "The best passages speak of only a part of the question."
    if question.cue and not any(
        question.cue.search(sentence.text) for sentence in [*summary.sentences, *best]
    ):
        return "medium", "The passages fit the question's words, but may not hold the kind of answer it asks."
    if summary.conflicts:
        return "medium", "The sources address the question, but give different figures."
    dates = [sentence.source.published_at for sentence in best]
    if question.timely and not any(d and now - d.timestamp() < _STALE_DAYS * 86400 for d in dates):
        return "medium", "The question asks for something recent, and no source is dated in the past year."
    sites = _independent([sentence for sentence in best if sentence.coverage >= 0.7])
    if sites >= 2:
        return "high", f"{sites} sites each address the question, in their own words."
    if sites:
        return "medium", "One site addresses the question, and no other supports it independently."
    return "medium", "The sources cover the question between them, but no one passage covers most of it."


def _independent(sentences: list[Sentence]) -> int:
    """Count the sources that are neither on one site nor copies of each other."""
    kept: list[tuple[str, set[str]]] = []
    for sentence in sentences:
        said = {other.text for other in sentence.source.sentences if other.statement}
        if all(sentence.source.domain != domain and overlap(said, other) < 0.5 for domain, other in kept):
            kept.append((sentence.source.domain, said))
    return len(kept)


def _next_step(ranking: Ranking, retrieval: Retrieval, found: bool) -> str:
    if retrieval.timed_out:
        return "Ask again with more time."
    result = retrieval.outcome.result if retrieval.outcome else None
    if result is not None and not isinstance(result, Answer):
        return "Ask again later or with another provider, or give the URL of a page to read."
    if result is not None and not retrieval.readings:
        return "Ask again with fewer or more general words, or with fewer filters."
    if ranking.texts and not found:
        return "Raise max_tokens, or give another URL."
    if ranking.texts and ranking.missing and not ranking.question.urls:
        return f'Ask a narrower question about "{" ".join(ranking.missing[:4])}", or use other words for it.'
    if retrieval.unread:
        return f"Read the next best source by giving its URL: {retrieval.unread[0].url}"
    if deferral := next((r.result for r in retrieval.readings if isinstance(r.result, Deferral)), None):
        return f"Ask again once this is resolved: {deferral.message}"
    if ranking.question.urls:
        return "Give another URL for the same content, or ask without a URL to search for it."
    return "Ask a narrower question, or give the URL of a page that should know."
