"""Scoring hits, pages and sentences against a question."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from heapq import nlargest
from itertools import pairwise

from querymill.stages.records import Hit
from querymill.stages.research.prose import TextBlock, blocks, is_statement
from querymill.stages.research.question import Question, terms

# An opening that leans on the sentence before it.
_LEANS = re.compile(
    r"[\"“]?(It|Its|He|His|She|Her|They|Their|This|That|These|Those|Such|But|And|So|However|Instead|Also"
    r"|Then|Still|Yet|Otherwise|Thus|Therefore|Meanwhile"
    r"|Because of (this|that)|In addition|For (example|instance))\b"
    r"|(By default|If so|In fact|Of course|As a result),? (this|it|they)\b"
)


@dataclass(slots=True, eq=False)
class SourceText:
    """What can be quoted from one source."""

    content: str
    markdown: bool
    title: str | None
    domain: str
    published_at: datetime | None
    place: int = 0  # among the hits, from 0
    id: int = 0
    score: float = 0.0
    units: list["Unit"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Unit:
    """A sentence, a listing or a table row."""

    text: str
    source: SourceText
    block: TextBlock
    position: int
    terms: list[str]
    labels: list[str]  # the terms of its heading, and of its table's first row
    statement: bool
    leans: bool
    coverage: float = 0.0  # the share of the question that it speaks of, its surroundings helping
    score: float = 0.0

    @property
    def before(self) -> "Unit | None":
        return self.source.units[self.position - 1] if self.position else None

    def context(self) -> list["Unit"]:
        """Itself, after as many as two sentences that it leans on."""
        units = [self]
        while len(units) < 3 and units[0].leans and (before := units[0].before):
            if not before.statement and (before.block is not units[0].block or not before.text.endswith(".")):
                break
            units.insert(0, before)
        return units


def best(units: Iterable[Unit], count: int) -> list[Unit]:
    return nlargest(count, units, key=lambda unit: unit.score)


def terms_of(units: Iterable[Unit]) -> set[str]:
    return {term for unit in units for term in unit.terms}


def freshness(published_at: datetime | None, now: float, timely: bool) -> float:
    """From 1 for today down to 0. An undated page is taken to be of middling age."""
    if published_at is None:
        return 0.35
    days = max(0.0, now - published_at.timestamp()) / 86400
    return math.pow(0.5, days / (90 if timely else 1500))


def rank_hits(hits: list[Hit], question: Question, now: float) -> list[Hit]:
    """The order in which to read hits: the provider's, moved by wording, age and variety of sites."""
    asked = question.words.keys()
    seen: Counter[str] = Counter()
    scores = {}
    for place, hit in enumerate(hits):
        shown = terms(f"{hit.title or ''} {hit.snippet or ''} {hit.text or ''}"[:3000])
        scores[hit.canonical_url] = (
            0.5 * 0.85**place
            + 0.4 * len(asked & set(shown)) / max(1, len(asked))
            + (0.4 if question.timely else 0.1) * freshness(hit.published_at, now, question.timely)
            - 0.1 * min(2, seen[hit.domain])
        )
        seen[hit.domain] += 1
    return sorted(hits, key=lambda hit: -scores[hit.canonical_url])


class Ranking:
    """Scores every unit and every text. `texts` ends up best first."""

    def __init__(self, question: Question, texts: list[SourceText], now: float) -> None:
        self.question = question
        for text in texts:
            _cut(text, question)
        self.units = [unit for text in texts for unit in text.units]
        counts = Counter(term for unit in self.units for term in set(unit.terms))
        # A rare term says more, but not much more: in pages found for a topic, its own name is common.
        rarity = {term: 1 + math.log(2 + len(self.units) / max(2, counts[term])) for term in question.words}
        self._weights = {term: value / sum(rarity.values()) for term, value in rarity.items()}
        titles = terms(" ".join(text.title or "" for text in texts))
        mentioned = set(counts).union(titles, *(unit.labels for unit in self.units))
        self.missing = [word for term, word in question.words.items() if term not in mentioned]
        for text in texts:
            self._match(text)
        self.overview = not any(unit.coverage for unit in self.units)
        if self.overview:
            for text in texts:
                _score_by_theme(text)
        else:
            self._corroborate(texts)
        for text in texts:
            scores = [unit.score for unit in best(text.units, 3)] or [0.0]
            relevance = min(1.0, 0.5 * scores[0] + 0.5 * sum(scores) / 3)
            completeness = 0.6 * self.share(terms_of(text.units)) + 0.4 * min(1.0, len(text.content) / 3000)
            fresh = freshness(text.published_at, now, question.timely)
            # The provider's order carries what words alone cannot see.
            relevance *= 0.7 + 0.3 * 0.6**text.place
            text.score = 0.6 * relevance + 0.25 * completeness + (0.5 if question.timely else 0.1) * fresh
        top = max((text.score for text in texts), default=1.0)
        for unit in self.units:
            unit.score *= 0.4 + 0.6 * unit.source.score / top
        self.texts = sorted(texts, key=lambda text: -text.score)

    def share(self, found: Iterable[str]) -> float:
        """How much of the question these terms cover, from 0 to 1."""
        return sum(self._weights[term] for term in sorted(self._weights.keys() & set(found)))

    def _match(self, text: SourceText) -> None:
        sections: defaultdict[int, set[str]] = defaultdict(set)
        for unit in text.units:
            sections[unit.block.section].update(unit.terms)
        lead = next((unit for unit in text.units[:4] if unit.statement and not unit.leans), None)
        title = terms(text.title or "")
        for unit in text.units:
            match = unit.coverage = self._coverage(unit, title)
            if not match:
                continue
            on_topic = self.share(self._weights.keys() & sections[unit.block.section] | set(unit.labels))
            if unit is lead:  # it says what the page is about, so it speaks for the section that it opens
                match += 0.7 * max(0.0, on_topic - match)
            unit.score = match**1.5 * (0.3 + 0.7 * on_topic) * self._form(unit)

    def _coverage(self, unit: Unit, far: list[str]) -> float:
        """Its own terms count in full, those of its heading and what it leans on less, the title's least."""
        own, near, cue, follows = self.share(unit.terms), unit.labels, self.question.cue, False
        if before := unit.before:
            if unit.block.kind == "code" or before.text.endswith(":"):
                near = near + before.terms
            elif unit.leans and own:
                near = [*near, *terms_of(unit.context()[:-1])]
            elif (unit.leans or (cue and cue.search(unit.text))) and self.share(before.terms):
                far, follows = far + before.terms, True
        with_near = self.share(unit.terms + near)
        if not (with_near or follows):
            return 0.0
        return own + 0.7 * (with_near - own) + 0.5 * (self.share(unit.terms + near + far) - with_near)

    def _form(self, unit: Unit) -> float:
        """How much it looks like an answer, around 1."""
        question = self.question
        phrases = set(pairwise(question.words))
        form = 1 + 0.25 * len(phrases & set(pairwise(unit.terms))) / max(1, len(phrases))
        form *= 1 + 0.25 / (1 + unit.position / 2)
        if question.cue:
            form *= 1.2 if question.cue.search(unit.text) else 0.8
        if question.count and question.count.search(unit.text):
            form *= 1.6
        # A sentence that only repeats the question answers nothing, and a long one matches by chance.
        news = len(set(unit.terms) - self._weights.keys())
        return form * min(1.0, 0.55 + 0.15 * news) / (1 + max(0, len(unit.terms) - 25) / 80)

    def _corroborate(self, texts: list[SourceText]) -> None:
        """Favour a sentence whose new words also stand in the best sentences of other sources."""
        leading = [unit for text in texts for unit in best(text.units, 5) if unit.score]
        for unit in leading:
            elsewhere = terms_of(other for other in leading if other.source is not unit.source)
            news = set(unit.terms) - self._weights.keys()
            unit.score *= 1 + 0.3 * len(news & elsewhere) / max(4, len(news))


def _cut(text: SourceText, question: Question) -> None:
    for block in blocks(text.content, markdown=text.markdown, wanted=question.words):
        labels = terms(f"{block.heading or ''} {block.header or ''}")
        for part in block.parts:
            statement = block.kind in ("prose", "item") and is_statement(part)
            # In a PDF, a start in lower case is the rest of a sentence from the page before.
            statement = statement and (text.markdown or not part[0].islower())
            leans = statement and bool(_LEANS.match(part))
            text.units.append(Unit(part, text, block, len(text.units), terms(part), labels, statement, leans))


def _score_by_theme(text: SourceText) -> None:
    """With nothing asked, the best sentences come early and use the words of the title and the whole."""
    counts = Counter(term for unit in text.units for term in set(unit.terms))
    title = set(terms(text.title or ""))
    theme = {term for term, count in counts.most_common(20) if count > 1}
    for place, unit in enumerate(unit for unit in text.units if unit.statement):
        own = set(unit.terms)
        unit.score = (
            0.4 / (1 + place / 3)
            + 0.3 * len(own & title) / max(3, len(title))
            + 0.3 * min(1.0, len(own & theme) / 6)
        ) * min(1.0, len(own) / 8)
