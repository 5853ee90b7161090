"""When two rows are the same row, and when two queries are the same search.

Both hashes are stored in run folders and the cache, so a change to either must still find what is stored.
"""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

import msgspec

from querymill.stages.records import Options, Query, Row, UrlQuery
from querymill.stages.urls import as_url

_SPECIAL = re.compile(r"[.,;:?!/]|OR|AND|NOT")
# The part of a word that comes before a URL's path or parameters, in which case matters.
_BEFORE_PATH = re.compile(
    r"""://[^/?#]*|\w\.[\w-]+(:\d+)?(?=[/?#])|inurl:|^["'(-]*(?=/)|(?=\?\w+=)""", re.IGNORECASE
)
# Gives a high byte for whatever folding may change. It is several times quicker than a pattern.
_MARKED = bytes(255 if re.match(r"[A-Z.,;:?!]|[^ -~]", chr(byte)) else byte for byte in range(256))
_FOLDABLE = re.compile("[^²³¹¼-¾\u2070-\u209f\u2150-\u215f]+")  # NFKC would make 10² into 102
_QUOTES = str.maketrans("“”„‘’", '"""\'\'', "\u200b\ufeff\u00ad")
_OPERATORS = {"OR", "AND", "NOT"}
_PREFIXES = {"site:", "filetype:", "intitle:", "inurl:"}
_PUNCTUATION = ".,;:?!。、؟،"
_encode = msgspec.json.Encoder(order="deterministic").encode


def normal(text: str, *, fold_urls: bool = False) -> str:
    """Fold case, Unicode form and spaces, and drop sentence punctuation. Keep what changes a search."""
    if text.isascii():
        if text.encode().translate(_MARKED).isascii() and "  " not in text and text.strip() is text:
            return text
        if not _SPECIAL.search(text):
            return " ".join(text.lower().split()) or text
    else:
        text = _FOLDABLE.sub(lambda part: unicodedata.normalize("NFKC", part[0]), text).translate(_QUOTES)
    words = text.split()
    if len(words) > 1 and words[-1] in ("?", "!", "."):
        words.pop()
    return " ".join(_word(word, fold_urls) for word in words if word != ",") or text


def _word(word: str, fold_urls: bool) -> str:
    if word in _OPERATORS:
        return word
    host = None if fold_urls or word.isalnum() else _BEFORE_PATH.search(word)
    word = word[: host.end()].casefold() + word[host.end() :] if host else word.casefold()
    bare = word.rstrip(_PUNCTUATION).lstrip("¿¡")
    factorial = bare[-1:].isdigit() and word.endswith("!")
    return word if not bare or factorial or word in _PREFIXES else bare


@lru_cache(maxsize=1024)
def options_key(options: Options) -> str:
    return _encode(options).decode()


def identified(query: Query, variant: str = "") -> Query:
    """Give a new query its key of 32 hex digits, and decide whether it is a search or a URL to read."""
    return all_identified([query], variant)[0]


def all_identified(queries: Iterable[Query], variant: str = "") -> list[Query]:
    done, options, ending, hasher = [], None, "", blake2b(digest_size=16).copy
    for query in queries:
        if query.options is not options:
            ending = f"\n{options_key(options := query.options)}{variant}"
        url = as_url(text) if ":" in (text := query.text) else None
        (key := hasher()).update((url or normal(text) + ending).encode())
        query.key = key.hexdigest()
        done.append(
            UrlQuery(**msgspec.structs.asdict(query), url=url) if url and not query.problem else query
        )
    return done


def search_key(text: str, options: Options, variant: str = "") -> str:
    return identified(Query("", text, options), variant).key


def former_key(query: Query) -> str | None:
    """The key under which format 2 folders and older cache entries hold this search, if it is another.

    Those folded the case of a URL within a query, so check what is found with `differs_in_url_case`.
    """
    text = query.text
    if not ("/" in text or ":" in text or "?" in text or "#" in text) or isinstance(query, UrlQuery):
        return None
    folded = normal(text, fold_urls=True)
    if folded == normal(text) or search_key(text, query.options) != query.key:  # the latter has a variant
        return None
    return blake2b(f"{folded}\n{options_key(query.options)}".encode(), digest_size=16).hexdigest()


def differs_in_url_case(text: str, other: str) -> bool:
    if text == other:
        return False
    return normal(text) != normal(other) and normal(text, fold_urls=True) == normal(other, fold_urls=True)


def row_hashes(rows: Iterable[Row], variant: str = "") -> bytes:
    """For each row, 8 bytes that stand for what makes it itself, wherever it is in its file.

    They are a signed big-endian number. The row's id is that number plus 2**63, in 16 hex digits.
    """
    digests, hasher = [], blake2b(digest_size=8).copy
    for row in rows:
        parts: tuple[object, ...] = (row.id, row.query, row.options or None, row.tenant, variant)
        if row.label is not None or row.each is not None:  # the values of `each` are among the options
            parts += (row.label, sorted(msgspec.json.decode(row.each or "{}")))
        (digest := hasher()).update(_encode(parts))
        digests.append(digest.digest())
    return b"".join(digests)


def occurrence_number(first: int, occurrence: int) -> int:
    """The hash of a row that repeats an earlier one exactly."""
    return int.from_bytes(blake2b(b"%d %d" % (first, occurrence), digest_size=8).digest(), signed=True)


def from_id(digits: str) -> int:
    """The number behind a query id, or behind the first half of a search key."""
    return int(digits[:16], 16) - 2**63
