"""The passages of one page that best match a query, for an export."""

import textwrap
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice, product

from msgspec import Struct

from querymill.stages.pages.content import count_tokens
from querymill.stages.research.findings import Passage
from querymill.stages.research.question import Question, terms
from querymill.stages.research.ranking import Ranking, SourceText, Unit, best, terms_of

_SENTENCES = 5
_SUMMARY_TOKENS = 300
_PASSAGES = 8
_PASSAGE_TOKENS = 220


@dataclass(slots=True)
class CitedSummary:
    units: list[Unit] = field(default_factory=list)
    conflicts: list[tuple[int, int]] = field(default_factory=list)  # sources that differ only in figures

    @property
    def text(self) -> str:
        return " ".join(map(_cited, self.units))


def _cited(unit: Unit) -> str:
    return f"{unit.text} [{unit.source.id}]"


def overlap(one: Iterable[str], other: Iterable[str]) -> float:
    """The share of the smaller set of terms that the larger has too."""
    first, second = set(one), set(other)
    return len(first & second) / max(1, min(len(first), len(second)))


def _conflict(one: Unit, other: Unit) -> bool:
    figures = [{term.replace(",", "") for term in unit.terms if term[0].isdigit()} for unit in (one, other)]
    return one.source is not other.source and bool(figures[0] - figures[1] and figures[1] - figures[0])


def summarise(ranking: Ranking, max_tokens: int) -> CitedSummary:
    """Take the best sentences in turn, each time marking down those that say the same again."""
    summary = CitedSummary()
    room = min(max_tokens, _SUMMARY_TOKENS, max(100, max_tokens // 3))
    pool = best((unit for unit in ranking.units if unit.statement), 200)
    floor = pool[0].score * (0.3 if ranking.overview else 0.45) if pool else 0
    asked, cue = ranking.question.words.keys(), ranking.question.cue
    groups: list[list[Unit]] = []
    chosen: list[Unit] = []
    spare: list[Unit] = []

    def worth(unit: Unit) -> float:
        news = set(unit.terms) - asked
        repeated = max((overlap(news, other.terms) for other in chosen), default=0.0)
        same_source = sum(other.source is unit.source for other in chosen)
        unasked = ranking.share(set(unit.terms) - terms_of(chosen))
        # A sentence that leans on others owes them part of its score, and takes them along.
        answers = cue and cue.search(unit.text)
        penalty = 1 if answers else (0.6 if ranking.overview else 0.75) ** (len(unit.context()) - 1)
        return unit.score * (1 - 0.3 * repeated) * 0.9**same_source * penalty * (1 + unasked * bool(chosen))

    while pool and len(chosen) < _SENTENCES:
        pick = max(pool, key=worth)
        pool.remove(pick)
        if pick in chosen:
            continue
        if worth(pick) <= floor:
            break
        group = [unit for unit in pick.context() if unit not in chosen]
        twins = [
            (other, unit) for unit in group for other in chosen if overlap(unit.terms, other.terms) >= 0.75
        ]
        if not all(_conflict(*pair) for pair in twins):
            continue
        earlier = next((found for found in groups if found[-1] is group[0].before), None)
        # After another sentence, an "It" without its own would seem to mean something else.
        if _size(group) > room or (group[0].leans and not earlier):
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
    summary.units = [unit for group in groups for unit in group] or spare or _fragment(ranking, room)
    return summary


def _fragment(ranking: Ranking, room: int) -> list[Unit]:
    """Where no sentence will do, the best table row, list item or line."""
    fitting = (
        unit
        for unit in ranking.units
        if (unit.score or ranking.overview)
        and len(unit.terms) >= 3
        and not unit.text.endswith("?")
        and unit.block.kind != "code"
        and _size([unit]) <= room
    )
    return best(fitting, 1)


def _size(units: list[Unit]) -> int:
    return sum(count_tokens(f"{_cited(unit)} ") for unit in units)


def key_passages(
    ranking: Ranking, room: int, count: int = _PASSAGES, quoted: Collection[Unit] = ()
) -> list[Passage]:
    """The best units with what surrounds them, never across a heading. `quoted` has been shown already."""
    seeds = best((unit for unit in ranking.units if unit.score), 100)
    each = count if len(ranking.texts) == 1 else max(1, count // 2)
    taken: list[list[Unit]] = []
    echoes: list[list[Unit]] = []
    for seed in seeds:
        used = [unit for passage in taken for unit in passage]
        if seed.score < 0.35 * seeds[0].score or len(taken) == count:
            break
        if seed in used or sum(passage[0].source is seed.source for passage in taken) >= each:
            continue
        units = around(seed, used, min(room, _PASSAGE_TOKENS), room)
        if not units or any(overlap(terms_of(units), terms_of(other)) >= 0.75 for other in taken):
            continue
        if not any(unit.statement or unit.block.kind != "prose" for unit in units):
            continue  # a caption or a label
        if all(unit in quoted for unit in units):
            echoes.append(units)
            continue
        taken.append(units)
        room -= _tokens(units)
    # A passage that is all quoted is worth showing only when there is no other.
    return [passage_of(units) for units in taken or echoes[:1]]


def around(seed: Unit, used: Collection[Unit], usual: int, most: int) -> list[Unit]:
    text, units = seed.source, [seed]
    if _tokens(units) > min(most, 3 * _PASSAGE_TOKENS):
        return []

    def grow(step: int, limit: int) -> bool:
        position = (units[-1] if step > 0 else units[0]).position + step
        if not 0 <= position < len(text.units) or (unit := text.units[position]) in used:
            return False
        block = unit.block
        if block.section != seed.block.section:
            return False
        if block.kind == "row" and unit.score < 0.8 * seed.score:
            return False
        if block.kind == "prose" and block is not seed.block:
            # Another paragraph belongs here if it introduces this list or listing, or goes on with the topic.
            introduces = step < 0 and units[0].block.kind != "prose" and unit.text.endswith(":")
            goes_on = unit.statement and (unit.score > 0.3 * seed.score or (step > 0 and len(units) < 3))
            if not (introduces or goes_on or (step > 0 and unit.text.endswith(":"))):
                return False
        if block.kind == "code":
            limit = min(most, 2 * limit)
        grown = [*units, unit] if step > 0 else [unit, *units]
        if _tokens(grown) > limit:
            return False
        units[:] = grown
        return True

    while grow(1, usual) | grow(-1, usual):
        pass
    if len(units) > 1 and units[-1] is not seed and units[-1].text.endswith(":"):
        units.pop()
    return units


def openings(texts: list[SourceText], room: int) -> tuple[list[Passage], list[int]]:
    """Each text from its start, in whole sections while they fit. Also returns the sources that were cut."""
    passages: dict[int, list[Passage]] = {}
    cut = []
    # The short ones go first, and leave what they do not need to the others.
    for done, text in enumerate(sorted(texts, key=lambda text: len(text.content))):
        share = left = room // (len(texts) - done)
        found = passages[text.id] = []
        for _, group in groupby(text.units, key=lambda unit: unit.block.section):
            units = list(group)
            if not (whole := _tokens(units) <= left):
                # A section is cut short only where stopping at its heading would give too little.
                units = _prefix(units, left) if left > share // 2 else []
            if units:
                found.append(passage_of(units))
                left -= _tokens(units)
            if not whole:
                cut.append(text.id)
                break
        room -= share - left
    return [passage for _, found in sorted(passages.items()) for passage in found], sorted(cut)


def _prefix(units: list[Unit], room: int) -> list[Unit]:
    return units[: bisect_right(range(1, len(units) + 1), room, key=lambda count: _tokens(units[:count]))]


def _tokens(units: list[Unit]) -> int:
    passage = passage_of(units)
    return count_tokens(passage.text) + count_tokens(passage.heading or "")


def passage_of(units: list[Unit]) -> Passage:
    lines: list[str] = []
    header = None
    for block, group in groupby(units, key=lambda unit: unit.block):
        if block.header and block.header != header:
            lines.append(block.header)
        header = block.header
        lines.append(" ".join(unit.text for unit in group))
    return Passage(units[0].source.id, "\n".join(lines), units[0].block.heading)


_TOKENS = 220  # the usual most
_LONGEST_TOKENS = 3 * _TOKENS


class Excerpt(Struct, gc=False):
    heading: str | None
    text: str
    match: float  # the share of the query's words that are in it or its heading, rare ones counting more


def best_passages(query: str, text: str, title: str | None, count: int, *, markdown: bool) -> list[Excerpt]:
    """Best first, and no two the same. There are fewer than `count` only if the page has no more."""
    ranking = Ranking(Question.parse(query), [SourceText(text, markdown, title, "", None)], now=0)
    excerpts = []
    for units in islice(_passages(ranking), count):
        passage = passage_of(units)
        match = ranking.share(terms_of(units).union(units[0].labels))
        excerpts.append(Excerpt(passage.heading, passage.text, round(match, 3)))
    return excerpts


def _passages(ranking: Ranking) -> Iterator[list[Unit]]:
    """Those that match, then the rest. Within each, captions and near-repeats come last."""
    seeds = sorted(ranking.units, key=lambda unit: -unit.score)
    used: set[Unit] = set()
    said: dict[str, set[str]] = {}  # the terms of each passage so far
    for matching, choosy in product((True, False), repeat=2):
        for seed in seeds:
            if bool(seed.score) != matching or seed in used:
                continue
            units = around(seed, used, _TOKENS, _LONGEST_TOKENS) or [_best_piece(seed, ranking)]
            text, words = passage_of(units).text, terms_of(units)
            new = all(overlap(words, other) < 0.75 for other in said.values())
            if not choosy or (new and any(map(_is_solid, units))):
                used.update(units, [seed])
                if text not in said:
                    said[text] = words
                    yield units


def _is_solid(unit: Unit) -> bool:
    return unit.statement or unit.block.kind != "prose" or len(unit.terms) >= 12


def _best_piece(unit: Unit, ranking: Ranking) -> Unit:
    """Of a listing, or text without full stops, that is too long to be one passage."""
    pieces = textwrap.wrap(unit.text, 4 * _TOKENS, replace_whitespace=False, break_on_hyphens=False)
    piece = max(pieces, key=lambda piece: ranking.share(terms(piece)), default="")
    return replace(unit, text=piece, terms=terms(piece))
