"""A query reduced to its outline: what is left when everything that wording can change is taken away.

Two queries can be merged only if their outlines are equal. Embeddings cannot be trusted with that choice:
they put "Paris to Rome" nearer to "Rome to Paris" than most true paraphrases are to each other.
"""

import re
import unicodedata
from functools import lru_cache

from msgspec import Struct

from querymill.stages.similar import english

MAX_LENGTH = 300
_OPERATOR = re.compile(r"""["“”«»|()*]|\w:\S|(?<!\S)(?:[-+~']\S|(?:OR|AND|NOT)(?!\S))""")
_PUNCTUATION = re.compile(r"[,;:?.]+(?!\S)|(?<!\d)!+(?!\S)|(?<=[^\W\d])-(?=\w)")
_YEAR = re.compile(r"(?:19|20)\d\d")
_IE_WORDS = ("calorie", "cookie", "brownie", "smoothie", "hoodie", "movie", "pie", "tie")
_ARTICLES = ("a", "an", "the")


class Wording(Struct, frozen=True):
    outline: str
    spellings: dict[str, str]  # each term of the outline, as this query wrote it
    names: frozenset[str]  # the words that it wrote with a capital
    may_be_title: bool


def wording(text: str) -> Wording | None:
    """Return None for a query that is never merged: a long one, or one with search operators."""
    if len(text) > MAX_LENGTH or _OPERATOR.search(text):
        return None
    written = _PUNCTUATION.sub(" ", unicodedata.normalize("NFC", text).replace("’", "'")).split()
    names = _names(written)
    line = " ".join(written).lower()
    for pattern, replacement in english.REWRITES:
        line = pattern.sub(replacement, line)
    words = [word.removesuffix("'s") or word for word in line.split()]
    may_be_title = any(term(word) in english.TITLE_SIGNS for word in words)
    words = [word for at, word in enumerate(words) if not _is_filler(words, at, names, may_be_title)]
    if not words:
        return None
    words, loose = _take_loose(words)
    words, now_loose = _take_loose(_in_usual_order(words, names))
    loose += now_loose
    outline = " ".join(map(term, words)) + "\n" + " ".join(sorted(map(term, loose)))
    return Wording(outline, {term(word): word for word in words + loose}, names, may_be_title)


def doubts(one: Wording, other: Wording) -> list[tuple[str, str]] | None:
    """For equal outlines: the singulars and plurals that must be close in meaning. None if a name differs."""
    pairs = []
    for shared, word in one.spellings.items():
        if word == (other_word := other.spellings[shared]):
            continue
        if word in one.names or other_word in other.names:
            return None
        if shared not in english.SYNONYMS:
            if one.may_be_title and shared not in english.TITLE_SIGNS:
                return None
            pairs.append((word, other_word))
    return pairs


@lru_cache(maxsize=1 << 14)
def term(word: str) -> str:
    """One spelling for a word, its plural and its synonyms. It need not be a word itself."""
    if word in english.SYNONYMS:
        return english.SYNONYMS[word]
    if len(word) > 3 and word.replace("_", "").isalpha() and not word.endswith(("ss", "us", "is")):
        if word.endswith("ies") and word[:-1] not in _IE_WORDS:
            word = word[:-3] + "y" if word != "series" else word
        elif word.endswith(("sses", "shes", "ches", "xes", "atoes")):
            word = word[:-2]
        elif word not in english.LANGUAGES:
            word = word.removesuffix("s")
    return english.SYNONYMS.get(word, word)


def _names(written: list[str]) -> frozenset[str]:
    """A capital marks a name, unless it starts the query or every word has one."""
    if not any(word.islower() and len(word) > 3 for word in written):
        shouted = not any(letter.islower() for word in written for letter in word)
        return frozenset(() if shouted else (word.lower() for word in written if word.isupper()))
    return frozenset(
        word.lower().removesuffix("'s")
        for at, word in enumerate(written)
        if not (word[1:] if at == 0 else word).islower() and word.lower() != word
    )


def _is_filler(words: list[str], at: int, names: frozenset[str], may_be_title: bool) -> bool:
    word = words[at]
    if word == "from":
        return "to" in words[at + 2 :] and "to" not in words[:at]
    if word in ("my", "your"):
        return "how_to" in words[:at]
    if word not in _ARTICLES or word in names or at == len(words) - 1:
        return False
    if word == "a" and (
        (at and words[at - 1] in english.BEFORE_LETTER) or words[at + 1] in english.AFTER_LETTER
    ):
        return False
    if word == "a" and words[at + 1] in ("few", "little"):
        return False
    starts_phrase = term(words[at + 1]) in english.TITLE_SIGNS or words[at + 1] in english.RANKINGS
    return starts_phrase or not (may_be_title or (at == 0 and len(words) <= 2))


def _take_loose(words: list[str]) -> tuple[list[str], list[str]]:
    """Set apart the words that mean the same at either end: a lone year or language, "nearby", "best"."""
    words, loose = _take_formats(words)
    numbers = [word for word in words if any(map(str.isdigit, word))]
    for found, links, least_left in (
        (numbers if numbers and _YEAR.fullmatch(numbers[0]) else [], ("in", "of", "for"), 1),
        ([word for word in words if term(word) in english.LANGUAGES], ("in", "using"), 2),
        ([word for word in words if word == "nearby"], (), 1),
    ):
        if len(found) == 1 and len(rest := _without_end(words, found[0], links)) >= least_left:
            words = rest
            loose += found
    if len(words) > 2 and term(words[0]) in english.RANKINGS:
        return words[1:], [*loose, words[0]]
    return words, loose


def _take_formats(words: list[str]) -> tuple[list[str], list[str]]:
    """Set apart "printable" and its like wherever they stand, and a "free" that is a price."""
    if not english.BEFORE_FREE.intersection(words) or not {"non", "not", "no", "vs", "or"}.isdisjoint(words):
        return words, []
    kept: list[str] = []
    loose: list[str] = []
    for at, word in enumerate(words):
        is_price = word == "free" and (at == 0 or words[at - 1] in english.BEFORE_FREE)
        (loose if is_price or word in english.FORMATS else kept).append(word)
    return (kept, loose) if kept else (words, [])


def _without_end(words: list[str], word: str, links: tuple[str, ...]) -> list[str]:
    """The other words, if this one is first or last and bound to them by no more than a link. Else none."""
    if len(words) > 1 and words[0] == word and words[1] not in english.PREPOSITIONS:
        return words[1:]
    if len(words) > 1 and words[-1] == word:
        return words[:-2] if words[-2] in links else [] if words[-2] in english.PREPOSITIONS else words[:-1]
    return []


def _in_usual_order(words: list[str], names: frozenset[str]) -> list[str]:
    """Turn "hotels in Rome" into "Rome hotels". No other word moves, so direction is kept."""
    if term(words[0]) in english.JOURNEYS and "to" in words[2:]:
        return [*words[1:], words[0]]
    for at, word in enumerate(words[:-1]):
        link = words[at + 1]
        if term(word) in english.HEADS.get(link, ()) and link not in names:
            start = at + 2
        elif word in english.BARE_HEADS and link not in english.PREPOSITIONS:
            start = at + 1
        else:
            continue
        end = start
        while end < len(words) and (words[end] not in english.PREPOSITIONS or words[end] in ("of", "and")):
            end += 1
        if end > start and english.PREPOSITIONS.isdisjoint(words[:at]):
            return words[start:end] + words[: at + 1] + words[end:]
    return words
