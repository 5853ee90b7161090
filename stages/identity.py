"""When two rows are the same row, and when two queries are the same search.

Both hashes are stored in run folders and the cache, so changing either is a change of format.
"""

import re
import unicodedata
from functools import lru_cache
from hashlib import blake2b

import msgspec

from querymill.stages.records import Options, Query, Row, UrlQuery
from querymill.stages.urls import as_url

_PLAIN = re.compile(r"[a-z0-9]+(?: [a-z0-9]+)*")
_FOLDABLE = re.compile("[^²³¹¼-¾\u2070-\u209f\u2150-\u215f]+")  # NFKC would make 10² into 102
_QUOTES = str.maketrans("“”„‘’", '"""\'\'', "\u200b\ufeff\u00ad")
_OPERATORS = {"OR", "AND", "NOT"}
_PREFIXES = {"site:", "filetype:", "intitle:", "inurl:"}
_PUNCTUATION = ".,;:?!。、؟،"
_encode = msgspec.json.Encoder(order="deterministic").encode


def normal(text: str) -> str:
    """Fold case, Unicode form and spaces, and drop sentence punctuation. Keep what changes a search."""
    if _PLAIN.fullmatch(text):
        return text
    if not text.isascii():
        text = _FOLDABLE.sub(lambda part: unicodedata.normalize("NFKC", part[0]), text).translate(_QUOTES)
    words = text.split()
    if len(words) > 1 and words[-1] in ("?", "!", "."):
        words.pop()
    return " ".join(_word(word) for word in words if word != ",") or text


def _word(word: str) -> str:
    if word in _OPERATORS:
        return word
    word = word.casefold()
    bare = word.rstrip(_PUNCTUATION).lstrip("¿¡")
    factorial = bare[-1:].isdigit() and word.endswith("!")
    return word if not bare or factorial or word in _PREFIXES else bare


@lru_cache(maxsize=1024)
def options_key(options: Options) -> str:
    return _encode(options).decode()


def identified(query: Query, variant: str = "") -> Query:
    """Give a new query its key of 32 hex digits, and decide whether it is a search or a URL to read."""
    url = as_url(query.text)
    query.key = _key(url or f"{normal(query.text)}\n{options_key(query.options)}{variant}")
    if url and not query.problem:
        return UrlQuery(**msgspec.structs.asdict(query), url=url)
    return query


def search_key(text: str, options: Options, variant: str = "") -> str:
    return identified(Query("", text, options), variant).key


def row_number(row: Row, variant: str = "") -> int:
    """A signed 64-bit hash of what makes a row itself, wherever it stands in its file."""
    parts = (row.id, row.query, row.options or None, row.tenant, variant)
    each = getattr(row, "each", None)
    if row.label is None and each is None:
        return _number(_encode(parts))
    varied = sorted(msgspec.json.decode(each or "{}"))  # their values are among the options
    return _number(_encode((*parts, row.label, varied)))


def occurrence_number(first: int, occurrence: int) -> int:
    """The hash of a row that repeats an earlier one exactly."""
    return _number(b"%d %d" % (first, occurrence))


def to_id(number: int) -> str:
    return f"{number + 2**63:016x}"


def from_id(digits: str) -> int:
    """The number behind a query id, or behind the first half of a search key."""
    return int(digits[:16], 16) - 2**63


def _key(same: str) -> str:
    return blake2b(same.encode(), digest_size=16).hexdigest()


def _number(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)
