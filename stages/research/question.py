"""What a question asks for: its URLs, its terms, and the kind of answer that it expects."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Self

import snowballstemmer  # type: ignore[import-untyped]

from querymill.stages.urls import canonical

_URL = re.compile(r"https?://[^\s<>\"`“”。、\uff0c]+", re.IGNORECASE)
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{UNSPACED}]+)|\d+(?:[.,]\d+)+|(?:[^\W{UNSPACED}]|[\u0900-\u0963])+(?:\+\+|#)?")
_ACCENT = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_STOP_WORDS = (
    "a about after all also am an and any are as at be because been before being between both but by can "
    "could did do does doing during each for from get had has have he her here him his how i if in into is "
    "it its just many me more most much my no not of on only or other our out over s she should so some "
    "such t than that the their them then there these they this those through to too under up us very vs "
    "was we were what when where which while who whom whose why will with would you your "
    "das dem den der des die ein eine im ist mit sind und von wann warum wer wie wo zu "
    "au ce comment de du en est et l la le les pourquoi quand que quel quelle qui un une "
    "como cual cuando del el es las los por una y"
)
_STOP = frozenset(_STOP_WORDS.split())
# Words that say what to do with the sources, not what to look for in them.
_REQUEST = re.compile(
    r"\b(please|tell me|explain|describe|summari[sz]e|(give me )?(a )?summary|tl;?dr|according to)\b"
    r"|\b(actually|exactly|really|how (long|old|far|big|tall|high|often|fast|large))\b",
    re.IGNORECASE,
)
_ABOUT_URLS = re.compile(
    r"\b(read|extract|fetch|open|compare|says?|see|look|pages?|articles?|links?|urls?|posts?|documents?"
    r"|(main|key) points)\b",
    re.IGNORECASE,
)
_TIMELY = re.compile(
    r"\b(latest|newest|current(ly)?|recent(ly)?|today|yesterday|now|news|price|this (week|month|year))\b",
    re.IGNORECASE,
)
_NUMBER = (  # but not a year or a day of the month
    r"(?<![\d,.-])\b(?!(19|20)\d\d\b|\d\d?, (19|20)\d\d)\d"
    r"|\b(two|three|four|five|six|seven|eight|nine|ten|twelve|dozen|hundred|thousand|[mb]illion)\b"
)
# What a question looks like, and then what a sentence that answers it tends to contain.
_CUES = [
    (re.compile(asks, re.IGNORECASE), re.compile(answers))
    for asks, answers in (
        (
            r"^when\b|\bwhen (did|was|is|will|does)\b|\b(what|which) (year|date|day)\b",
            r"\b(1\d|20)\d\d\b|\b(Jan|Febr)uary|\b(March|April|May|June|July|August|[A-Z]\w+ber|\w+day)\b",
        ),
        (r"\bhow (many|much|long|old|far|big|tall|high|often|fast|large)\b|\b(price|cost)\b", _NUMBER),
        (
            r"^why\b|\bcauses?\b",
            r"\b([Bb]ecause|due to|caused by|after|reasons?|explain(s|ed)|results? (of|from)|so that)\b",
        ),
        (r"^who\b", r"(?<=[a-z,] )[A-Z][a-z]+ [A-Z][a-z]+|^(?!The )[A-Z][a-z]+ [A-Z][a-z]+"),
        (
            r"^what (is|are) (\S+ ?){1,4}$|\b(define|meaning)\b|^what does .* mean",
            r"\b((is|are) (an?|the)|refers to|means|called|known as|dubbed|defined as)\b",
        ),
    )
]


@lru_cache(50_000)
def _stem(word: str) -> str:
    # A stemmer holds the word that it works on, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))


def _words(text: str) -> list[str]:
    text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    words: list[str] = []
    for match in _WORD.finditer(text):
        if len(match[1] or "") > 1:  # a script without spaces is matched by pairs of characters
            words += map("".join, pairwise(match[1]))
        elif match[0] not in _STOP:
            words.append(match[0])
    return words


def terms(text: str) -> list[str]:
    """The stems of the words that carry meaning, without case or accents."""
    return [_stem(word) for word in _words(text)]


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    urls: dict[str, str]  # as written, by canonical URL
    words: dict[str, str]  # as written, by term, in order
    timely: bool  # it asks for something recent
    cue: re.Pattern[str] | None  # the kind of answer that it expects, such as a date for "when"
    count: re.Pattern[str] | None  # for "how many bridges": a number of bridges

    @classmethod
    def parse(cls, text: str) -> Self:
        urls: dict[str, str] = {}
        for match in _URL.finditer(text):
            url = _trimmed(match[0])
            if found := canonical(url):
                urls.setdefault(found[0], url)
        rest = " ".join(_URL.sub(" ", text).split())
        topic = _TIMELY.sub(lambda found: "price" * (found[0].lower() == "price"), _REQUEST.sub(" ", rest))
        words = _words(_ABOUT_URLS.sub(" ", topic)) if urls else _words(topic) or _words(rest)
        cue = next((answers for asks, answers in _CUES if asks.search(rest)), None)
        count = None
        if counted := re.search(r"\bhow many (\w{3,})", rest, re.IGNORECASE):
            count = re.compile(rf"(?:{_NUMBER})\S*(?: \S+){{0,3}} (?i:{re.escape(counted[1][:-1])})")
        return cls(text, urls, {_stem(word): word for word in words}, bool(_TIMELY.search(rest)), cue, count)


def _trimmed(url: str) -> str:
    """Drop the punctuation of the sentence around a URL, but not a bracket that the URL itself opened."""
    url = url.partition("](")[0][:10_000]
    while True:
        url = url.rstrip(".,;:!?'*")
        opener = {")": "(", "]": "["}.get(url[-1])
        if opener is None or url.count(opener) >= url.count(url[-1]):
            return url
        url = url[:-1]
