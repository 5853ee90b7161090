"""The passages of one page that best match a query, for an export."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace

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
    """Best first, and no two alike. There are fewer than `count` only if the page has no more."""
    ranking = Ranking(Question.parse(query), [SourceText(text, markdown, title, "", None)], now=0)
    taken: list[list[Unit]] = []
    for units in _candidates(ranking, taken):
        if all(overlap(terms_of(units), terms_of(other)) < 0.75 for other in taken):
            taken.append(units)
            if len(taken) == count:
                break
    excerpts = []
    for units in taken:
        passage = passage_of(units)
        match = ranking.share(terms_of(units).union(units[0].labels))
        excerpts.append(Excerpt(passage.heading, passage.text, round(match, 3)))
    return excerpts


def _candidates(ranking: Ranking, taken: list[list[Unit]]) -> Iterator[list[Unit]]:
    """Around each sentence that is not yet in a passage. A lone caption or label waits for its like."""
    seeds = sorted(ranking.units, key=lambda unit: -unit.score)
    for pool in ([seed for seed in seeds if seed.score], [seed for seed in seeds if not seed.score]):
        for strict in (True, False):
            for seed in pool:
                used = [unit for units in taken for unit in units]
                if seed not in used:
                    units = around(seed, used, _TOKENS, _LONGEST_TOKENS) or [_best_piece(seed, ranking)]
                    if not strict or any(unit.statement or _is_solid(unit) for unit in units):
                        yield units


def _is_solid(unit: Unit) -> bool:
    return unit.block.kind != "prose" or len(unit.terms) >= 12


def _best_piece(unit: Unit, ranking: Ranking) -> Unit:
    """Of a listing, or text without full stops, that is too long to be one passage."""
    pieces = textwrap.wrap(unit.text, 4 * _TOKENS, replace_whitespace=False, break_on_hyphens=False)
    piece = max(pieces, key=lambda piece: ranking.share(terms(piece)), default="")
    return replace(unit, text=piece, terms=terms(piece))
