"""Matching the items of a batch reply with the searches that they answer."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any


def in_place(echoes: Sequence[object], texts: Sequence[str], words: str) -> bool:
    """Whether the items are plainly in order, as is usual: the texts differ, and none is echoed elsewhere."""
    return len(echoes) == len(texts) == len(set(texts)) and all(
        not isinstance(echo, dict) or echo.get(words) == text
        for echo, text in zip(echoes, texts, strict=True)
    )


def by_echo(
    items: Sequence[dict[str, Any]],
    echoes: Sequence[object],
    asked: Sequence[Mapping[str, object]],
    words: str,
) -> list[dict[str, Any] | None]:
    """The item for each set of parameters in `asked`, or None where none is surely its own.

    `echoes` has the parameters that each item repeats, of which `words` names the query. An item that
    repeats nothing is matched by its place, if the list is complete and no other item is out of place.
    """
    echoed = {at: echo for at, echo in enumerate(echoes) if isinstance(echo, dict) and echo.get(words)}
    complete = len(items) == len(asked)
    if not echoed and not complete:
        raise ValueError(f"the reply has {len(items)} answers for {len(asked)} queries")
    if complete and not echoed:
        return list(items)

    places = defaultdict(list)
    for place, parameters in enumerate(asked):
        places[words_of(parameters[words])].append(place)
    # The same words may be asked for several countries or pages, so the closest pairs go first.
    pairs = sorted(
        (-_agreement(echo, asked[place]), at != place, place, at)
        for at, echo in echoed.items()
        for place in places[words_of(echo[words])]
    )
    matched: dict[int, int] = {}
    taken: set[int] = set()
    for *_, place, at in pairs:
        if place not in matched and at not in taken:
            matched[place] = at
            taken.add(at)
    if complete and all(place == at for place, at in matched.items()):
        matched |= {at: at for at in range(len(items)) if at not in echoed}
    return [items[matched[place]] if place in matched else None for place in range(len(asked))]


def _agreement(echo: Mapping[str, object], asked: Mapping[str, object]) -> int:
    return sum(1 if str(echo[name]) == str(value) else -1 for name, value in asked.items() if name in echo)


def words_of(text: object) -> tuple[str, ...]:
    """What an echo keeps of a query, whatever the provider does to its case, spacing and punctuation."""
    return tuple(re.findall(r"\w+", unicodedata.normalize("NFKC", str(text)).casefold()))
