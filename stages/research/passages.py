"""The passages of one page that best match a query, for an export."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

from msgspec import Struct

from querymill.stages.research.question import Question, terms
from querymill.stages.research.quoting import around, overlap, passage_of
from querymill.stages.research.ranking import Ranking, SourceText, Unit, terms_of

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
