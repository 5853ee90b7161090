"""Choosing what to quote from ranked sentences: a cited summary, and passages within a number of tokens."""

import textwrap
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice, product

from msgspec import Struct

from querymill.stages.pages.content import count_tokens
from querymill.stages.research.prose import WordIndex
from querymill.stages.research.question import Question, terms
from querymill.stages.research.ranking import Ranking, Sentence, SourceText, best, terms_of

_SENTENCES = 5
_SUMMARY_TOKENS = 300
_PASSAGES = 8
_PASSAGE_TOKENS = 220  # the usual most; a listing or one long sentence may have three times as many

SENTENCE_FLOOR = 0.4  # of the best score, below which a sentence is left out of the summary
PASSAGE_FLOOR = 0.35  # and a passage out of the details
NEW_GROUND = 1.0  # added for covering all of the question that the summary has not covered yet
NEAR_REPEAT = 0.75  # the overlap of terms from which two texts say the same


class Passage(Struct):
    """Text as it stands in one source, without its Markdown."""

    source: int
    text: str
    heading: str | None = None


@dataclass(slots=True)
class CitedSummary:
    sentences: list[Sentence] = field(default_factory=list)
    conflicts: list[tuple[int, int]] = field(default_factory=list)  # sources that differ only in figures

    @property
    def text(self) -> str:
        return " ".join(map(_cited, self.sentences))


def _cited(sentence: Sentence) -> str:
    return f"{sentence.text} [{sentence.source.id}]"


def overlap(one: Iterable[str], other: Iterable[str]) -> float:
    """The share of the smaller set of terms that the larger has too."""
    first, second = set(one), set(other)
    return len(first & second) / max(1, min(len(first), len(second)))


def _conflict(one: Sentence, other: Sentence) -> bool:
    figures = [
        {term.replace(",", "") for term in sentence.terms if term[0].isdigit()} for sentence in (one, other)
    ]
    return one.source is not other.source and bool(figures[0] - figures[1] and figures[1] - figures[0])


def summarise(ranking: Ranking, max_tokens: int) -> CitedSummary:
    """Take the best sentences in turn, leaving out those that say the same again."""
    summary = CitedSummary()
    room = min(max_tokens, _SUMMARY_TOKENS, max(100, max_tokens // 3))
    pool = best((sentence for sentence in ranking.sentences if sentence.statement), 200)
    floor = pool[0].score * SENTENCE_FLOOR if pool else 0
    groups: list[list[Sentence]] = []
    chosen: list[Sentence] = []
    spare: list[Sentence] = []

    def worth(sentence: Sentence) -> float:
        not_yet_covered = ranking.share(set(sentence.terms) - terms_of(chosen)) if chosen else 0
        return sentence.score * (1 + NEW_GROUND * not_yet_covered)

    while pool and len(chosen) < _SENTENCES:
        pick = max(pool, key=worth)
        pool.remove(pick)
        if pick in chosen:
            continue
        if worth(pick) <= floor:
            break
        group = [sentence for sentence in pick.context() if sentence not in chosen]
        twins = [
            (other, sentence)
            for sentence in group
            for other in chosen
            if overlap(sentence.terms, other.terms) >= NEAR_REPEAT
        ]
        if not all(_conflict(*pair) for pair in twins):
            continue
        earlier = next((found for found in groups if found[-1] is group[0].before), None)
        # After another sentence, an "It" without its own would seem to mean something else.
        if _size(group) > room or (group[0].refers_back and not earlier):
            spare = spare or ([pick] if _size([pick]) <= room else [])
            continue
        room -= _size(group)
        chosen += group
        summary.conflicts += [(one.source.id, other.source.id) for one, other in twins]
        if earlier:
            earlier += group
        else:
            groups.append(group)
    if ranking.overview:
        groups.sort(key=lambda group: (group[0].source.id, group[0].position))
    summary.sentences = (
        [sentence for group in groups for sentence in group] or spare or _fragment(ranking, room)
    )
    return summary


def _fragment(ranking: Ranking, room: int) -> list[Sentence]:
    """Where no sentence will do, the best table row, list item or line."""
    fitting = (
        sentence
        for sentence in ranking.sentences
        if (sentence.score or ranking.overview)
        and len(sentence.terms) >= 3
        and not sentence.text.endswith("?")
        and sentence.block.kind != "code"
        and _size([sentence]) <= room
    )
    return best(fitting, 1)


def _size(sentences: list[Sentence]) -> int:
    return sum(count_tokens(f"{_cited(sentence)} ") for sentence in sentences)


def key_passages(
    ranking: Ranking, room: int, count: int = _PASSAGES, quoted: Collection[Sentence] = ()
) -> list[Passage]:
    """The best sentences with their neighbours, never across a heading. `quoted` has been shown already."""
    seeds = best((sentence for sentence in ranking.sentences if sentence.score), 100)
    each = count if len(ranking.texts) == 1 else max(1, count // 2)
    taken: list[list[Sentence]] = []
    echoes: list[list[Sentence]] = []
    for seed in seeds:
        used = [sentence for passage in taken for sentence in passage]
        if seed.score < PASSAGE_FLOOR * seeds[0].score or len(taken) == count:
            break
        if seed in used or sum(passage[0].source is seed.source for passage in taken) >= each:
            continue
        sentences = around(seed, used, min(room, _PASSAGE_TOKENS), room)
        if not sentences or any(
            overlap(terms_of(sentences), terms_of(other)) >= NEAR_REPEAT for other in taken
        ):
            continue
        if not any(sentence.statement or sentence.block.kind != "prose" for sentence in sentences):
            continue  # a caption or a label
        if all(sentence in quoted for sentence in sentences):
            echoes.append(sentences)
            continue
        taken.append(sentences)
        room -= _tokens(sentences)
    # A passage that is all quoted is worth showing only when there is no other.
    return [passage_of(sentences) for sentences in taken or echoes[:1]]


def around(seed: Sentence, used: Collection[Sentence], usual: int, most: int) -> list[Sentence]:
    """A sentence with the neighbours that belong to it, in `usual` tokens and never more than `most`."""
    text, sentences = seed.source, [seed]
    if _tokens(sentences) > min(most, 3 * _PASSAGE_TOKENS):
        return []

    def grow(step: int, limit: int) -> bool:
        position = (sentences[-1] if step > 0 else sentences[0]).position + step
        if not 0 <= position < len(text.sentences) or (sentence := text.sentences[position]) in used:
            return False
        block = sentence.block
        if block.section != seed.block.section:
            return False
        if block.kind == "row" and sentence.score < 0.8 * seed.score:
            return False
        if block.kind == "prose" and block is not seed.block:
            # Another paragraph belongs here if it introduces this list or listing, or goes on with the topic.
            introduces = step < 0 and sentences[0].block.kind != "prose" and sentence.text.endswith(":")
            goes_on = sentence.statement and (
                sentence.score > 0.3 * seed.score or (step > 0 and len(sentences) < 3)
            )
            if not (introduces or goes_on or (step > 0 and sentence.text.endswith(":"))):
                return False
        if block.kind == "code":
            limit = min(most, 2 * limit)
        grown = [*sentences, sentence] if step > 0 else [sentence, *sentences]
        if _tokens(grown) > limit:
            return False
        sentences[:] = grown
        return True

    while grow(1, usual) | grow(-1, usual):
        pass
    if len(sentences) > 1 and sentences[-1] is not seed and sentences[-1].text.endswith(":"):
        sentences.pop()
    return sentences


def openings(texts: list[SourceText], room: int) -> tuple[list[Passage], list[int]]:
    """Each text from its start, in whole sections while they fit. Also returns the sources that were cut."""
    passages: dict[int, list[Passage]] = {}
    cut = []
    # The short ones go first, and leave what they do not need to the others.
    for done, text in enumerate(sorted(texts, key=lambda text: len(text.content))):
        share = left = room // (len(texts) - done)
        found = passages[text.id] = []
        for _, group in groupby(text.sentences, key=lambda sentence: sentence.block.section):
            sentences = list(group)
            if not (whole := _tokens(sentences) <= left):
                # A section is cut short only where stopping at its heading would give too little.
                sentences = _prefix(sentences, left) if left > share // 2 else []
            if sentences:
                found.append(passage_of(sentences))
                left -= _tokens(sentences)
            if not whole:
                cut.append(text.id)
                break
        room -= share - left
    return [passage for _, found in sorted(passages.items()) for passage in found], sorted(cut)


def _prefix(sentences: list[Sentence], room: int) -> list[Sentence]:
    return sentences[
        : bisect_right(range(1, len(sentences) + 1), room, key=lambda count: _tokens(sentences[:count]))
    ]


def _tokens(sentences: list[Sentence]) -> int:
    passage = passage_of(sentences)
    return count_tokens(passage.text) + count_tokens(passage.heading or "")


def passage_of(sentences: list[Sentence]) -> Passage:
    lines: list[str] = []
    header = None
    for block, group in groupby(sentences, key=lambda sentence: sentence.block):
        if block.header and block.header != header:
            lines.append(block.header)
        header = block.header
        lines.append(" ".join(sentence.text for sentence in group))
    return Passage(sentences[0].source.id, "\n".join(lines), sentences[0].block.heading)


class Excerpt(Struct, gc=False):
    """A passage for an export. The page's `text[start:end]` is the same words, with their Markdown."""

    heading: str | None
    text: str
    match: float  # the share of the query's words that are in it or its heading, rare ones counting more
    start: int
    end: int


def best_passages(query: str, text: str, title: str | None, count: int, *, markdown: bool) -> list[Excerpt]:
    """Best first, and no two the same. There are fewer than `count` only if the page has no more."""
    ranking = Ranking(Question.parse(query), [SourceText(text, markdown, title, "", None)], now=0)
    excerpts, index = [], WordIndex(text)
    spans = spans_of(ranking.sentences, index)
    for sentences in islice(ranked_passages(ranking), count):
        passage = passage_of(sentences)
        match = ranking.share(terms_of(sentences).union(sentences[0].labels))
        start, end = spans[sentences[0].position][0], spans[sentences[-1].position][1]
        if sentences[0] is not ranking.sentences[sentences[0].position]:  # a piece of it
            start, end = next(index.find(passage.text, start), (start, end))
        excerpts.append(Excerpt(passage.heading, passage.text, round(match, 3), start, end))
    return excerpts


def spans_of(sentences: list[Sentence], index: WordIndex) -> list[tuple[int, int]]:
    """Where each of a page's sentences stands in it.

    Of one that holds markup which the index does not know, the longest start and end that it has are taken.
    """
    spans, at = [], 0
    for sentence in sentences:
        words = sentence.text.split()
        sizes = [len(words), *(size for size in (8, 4, 2, 1) if size < len(words))]
        heads = (span for n in sizes for span in islice(index.find(" ".join(words[:n]), at), 1))
        start = next(heads, (at, at))[0]
        tails = (span for n in sizes for span in islice(index.find(" ".join(words[-n:]), start), 1))
        at = next(tails, (at, at))[1]
        spans.append((start, at))
    return spans


def ranked_passages(ranking: Ranking, tokens: int = _PASSAGE_TOKENS) -> Iterator[list[Sentence]]:
    """Those that match, then the rest. Within each, captions and near-repeats come last."""
    seeds = sorted(ranking.sentences, key=lambda sentence: -sentence.score)
    used: set[Sentence] = set()
    said: dict[str, set[str]] = {}  # the terms of each passage so far
    for matching, choosy in product((True, False), repeat=2):
        for seed in seeds:
            if bool(seed.score) != matching or seed in used:
                continue
            sentences = around(seed, used, tokens, 3 * tokens) or [_best_piece(seed, ranking, tokens)]
            text, words = passage_of(sentences).text, terms_of(sentences)
            new = all(overlap(words, other) < NEAR_REPEAT for other in said.values())
            if not choosy or (new and any(map(_is_solid, sentences))):
                used.update(sentences, [seed])
                if text not in said:
                    said[text] = words
                    yield sentences


def _is_solid(sentence: Sentence) -> bool:
    return sentence.statement or sentence.block.kind != "prose" or len(sentence.terms) >= 12


def _best_piece(sentence: Sentence, ranking: Ranking, tokens: int) -> Sentence:
    """Of a listing, or text without full stops, that is too long to be one passage."""
    pieces = textwrap.wrap(sentence.text, 4 * tokens, replace_whitespace=False, break_on_hyphens=False)
    piece = max(pieces, key=lambda piece: ranking.share(terms(piece)), default="")
    return replace(sentence, text=piece, terms=terms(piece))
