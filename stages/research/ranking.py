"""Scoring hits, pages and sentences against a question.

A sentence scores by its coverage: the share of the question's terms that it has, rare ones counting more.
Terms in its heading, or in a sentence that it refers back to, count in part. The score is then moved by
whether the sentence looks like an answer, and by how good its page is. Each weight has a test in
tests/research/test_weights.py, which fails without it.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from heapq import nlargest

from querymill.stages.records import Hit
from querymill.stages.research.prose import TextBlock, blocks, is_statement
from querymill.stages.research.question import Question, terms

NEARBY = 0.7  # what a term counts in a sentence's heading, or in what it refers back to
DISTANT = 0.5  # and in its page's title, or in the sentence before an answer
SHARPNESS = 1.5  # the power of the coverage: half of the question earns a third of the score
ANSWER_KIND = 0.2  # added for the kind of answer that is asked for, and taken off without it
COUNTED = 0.6  # added for "24 turbines", where the question is "how many turbines"
ECHO = 0.45  # taken off a sentence that only repeats the question
SOURCE = 0.6  # the share of a sentence's score that depends on its page's
PROVIDER_ORDER = 0.3  # the share of a page's relevance that depends on its place among the hits
FRESH_PAGE = 0.8  # added to the relevance of today's page, where the question asks for something recent
HIT_WORDING = 0.8  # added to a hit's score for its place (1 for the first), if it has all the terms
FRESH_HIT = 0.8
SAME_SITE = 0.2  # taken off a hit for each of two earlier hits on its site
TITLE = 0.75  # with no question: added to a sentence's score for its place, if it has the title's terms
_HALF_LIFE_DAYS = 90

# An opening that needs the sentence before it.
_REFERS_BACK = re.compile(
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
    sentences: list["Sentence"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Sentence:
    """A sentence, a listing or a table row."""

    text: str
    source: SourceText
    block: TextBlock
    position: int
    terms: list[str]
    labels: list[str]  # the terms of its heading, and of its table's first row
    statement: bool  # it is a whole sentence, which can stand in a summary
    refers_back: bool
    coverage: float = 0.0  # the share of the question that it speaks of, its surroundings helping
    score: float = 0.0

    @property
    def before(self) -> "Sentence | None":
        return self.source.sentences[self.position - 1] if self.position else None

    def context(self) -> list["Sentence"]:
        """Itself, after as many as two sentences that it refers back to."""
        sentences = [self]
        while len(sentences) < 3 and sentences[0].refers_back and (before := sentences[0].before):
            if not before.statement and (
                before.block is not sentences[0].block or not before.text.endswith(".")
            ):
                break
            sentences.insert(0, before)
        return sentences


def best(sentences: Iterable[Sentence], count: int) -> list[Sentence]:
    return nlargest(count, sentences, key=lambda sentence: sentence.score)


def terms_of(sentences: Iterable[Sentence]) -> set[str]:
    return {term for sentence in sentences for term in sentence.terms}


def _freshness(published_at: datetime | None, now: float) -> float:
    """From 1 for today down to 0. An undated page is taken to be of middling age."""
    if published_at is None:
        return 0.35
    return math.pow(0.5, max(0.0, now - published_at.timestamp()) / 86400 / _HALF_LIFE_DAYS)


def rank_hits(hits: list[Hit], question: Question, now: float) -> list[Hit]:
    """The order in which to read hits: the provider's, moved by wording, age and variety of sites."""
    asked = question.words.keys()
    seen: Counter[str] = Counter()
    scores = {}
    for place, hit in enumerate(hits):
        shown = terms(f"{hit.title or ''} {hit.snippet or ''} {hit.text or ''}"[:3000])
        scores[hit.canonical_url] = (
            0.85**place
            + HIT_WORDING * len(asked & set(shown)) / max(1, len(asked))
            + FRESH_HIT * question.timely * _freshness(hit.published_at, now)
            - SAME_SITE * min(2, seen[hit.domain])
        )
        seen[hit.domain] += 1
    return sorted(hits, key=lambda hit: -scores[hit.canonical_url])


class Ranking:
    """Scores every sentence and every text. `texts` ends up best first."""

    def __init__(self, question: Question, texts: list[SourceText], now: float) -> None:
        self.question = question
        for text in texts:
            if not text.sentences:  # or else it was cut for an earlier question
                _cut(text, question)
        self.sentences = [sentence for text in texts for sentence in text.sentences]
        counts = Counter(term for sentence in self.sentences for term in set(sentence.terms))
        # A rare term says more, but not much more: in pages found for a topic, its own name is common.
        rarity = {
            term: 1 + math.log(2 + len(self.sentences) / max(2, counts[term])) for term in question.words
        }
        self._weights = {term: value / sum(rarity.values()) for term, value in rarity.items()}
        titles = terms(" ".join(text.title or "" for text in texts))
        mentioned = set(counts).union(titles, *(sentence.labels for sentence in self.sentences))
        self.missing = [word for term, word in question.words.items() if term not in mentioned]
        for text in texts:
            title = terms(text.title or "")
            for sentence in text.sentences:
                sentence.coverage = self._coverage(sentence, title)
                sentence.score = (
                    sentence.coverage
                    and sentence.coverage** SHARPNESS * self._likeness_to_an_answer(sentence)
                )
        self.overview = not any(
            sentence.coverage for sentence in self.sentences
        )  # nothing matches, or nothing is asked
        for text in texts:
            if self.overview:
                _score_as_overview(text)
            text.score = max((sentence.score for sentence in text.sentences), default=0.0)
            text.score *= 1 - PROVIDER_ORDER * (1 - 0.6**text.place)
            text.score += FRESH_PAGE * question.timely * _freshness(text.published_at, now)
        top = max((text.score for text in texts), default=0.0) or 1.0
        for sentence in self.sentences:
            sentence.score *= 1 - SOURCE * (1 - sentence.source.score / top)
        self.texts = sorted(texts, key=lambda text: -text.score)

    def share(self, found: Iterable[str]) -> float:
        """How much of the question these terms cover, from 0 to 1."""
        return sum(self._weights[term] for term in sorted(self._weights.keys() & set(found)))

    def _coverage(self, sentence: Sentence, distant: list[str]) -> float:
        own, nearby, cue, follows = self.share(sentence.terms), sentence.labels, self.question.cue, False
        if before := sentence.before:
            if sentence.block.kind == "code" or before.text.endswith(":"):
                nearby = nearby + before.terms
            elif sentence.refers_back and own:
                nearby = [*nearby, *terms_of(sentence.context()[:-1])]
            elif (sentence.refers_back or (cue and cue.search(sentence.text))) and self.share(before.terms):
                distant, follows = distant + before.terms, True
        with_nearby = self.share(sentence.terms + nearby)
        if not (with_nearby or follows):
            return 0.0
        with_distant = self.share(sentence.terms + nearby + distant)
        return own + NEARBY * (with_nearby - own) + DISTANT * (with_distant - with_nearby)

    def _likeness_to_an_answer(self, sentence: Sentence) -> float:
        """A factor of about 1."""
        question, factor = self.question, 1.0
        if question.cue:
            factor += ANSWER_KIND if question.cue.search(sentence.text) else -ANSWER_KIND
        if question.count and question.count.search(sentence.text):
            factor *= 1 + COUNTED
        new_terms = len(set(sentence.terms) - self._weights.keys())
        return factor * (1 - ECHO * max(0, 1 - new_terms / 3))


def _cut(text: SourceText, question: Question) -> None:
    for block in blocks(text.content, markdown=text.markdown, wanted=question.words):
        labels = terms(f"{block.heading or ''} {block.header or ''}")
        for part in block.parts:
            statement = block.kind in ("prose", "item") and is_statement(part)
            # In a PDF, a start in lower case is the rest of a sentence from the page before.
            statement = statement and (text.markdown or not part[0].islower())
            refers_back = statement and bool(_REFERS_BACK.match(part))
            text.sentences.append(
                Sentence(part, text, block, len(text.sentences), terms(part), labels, statement, refers_back)
            )


def _score_as_overview(text: SourceText) -> None:
    """With nothing asked, the best sentences come early and use the words of the title."""
    title = set(terms(text.title or ""))
    for place, sentence in enumerate(sentence for sentence in text.sentences if sentence.statement):
        sentence.score = 1 / (1 + place / 3) + TITLE * len(title.intersection(sentence.terms)) / max(
            3, len(title)
        )
