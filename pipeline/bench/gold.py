"""Gold answers and gold URLs: reading them from cells, and telling whether a hit has them."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from querymill.stages.ask.values import normalised
from querymill.stages.urls import canonical

_LONGEST_LITERAL = 100_000
_NO_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_ACCENTS = re.compile("[\u0300-\u036f\u00ad]")
_UNACCENTED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
_LOOK_AHEAD = 16  # characters past a cut, in which a word, a number or a date may go on
_MONTH_AND_DAY = re.compile(r"^(\w+uary|march|april|may|june|july|august|\w+[mo]ber) (\d\d?)$")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # in these scripts, each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^ .{_UNSPACED}]|(?<=\d)\.(?=\d))+")
_BETWEEN_URLS = re.compile(r"""[\s<>"|]+|(?:[,;']+|\]\()(?=https?://)""", re.IGNORECASE)
_URL = re.compile(r"https?://.+|^www\..+|^[a-z0-9-]+(\.[a-z0-9-]+)*\.[a-z]{2,}/.*", re.IGNORECASE)
_HOST_ALIAS = re.compile(r"^(?:www|m)\.(?=[^/]+\.)|(?<=\.)m\.(?=wik)")


def gold_answers(cell: object) -> list[str]:
    """Each answer of a cell, folded. A list holds several, and so does text with `|` or `;` in it."""
    value = _parsed(cell)
    texts = re.split("[|;]", value) if isinstance(value, str) else _texts(value)
    answers = [answer for text in texts if (answer := folded(text))]
    day_first = [_MONTH_AND_DAY.sub(r"\2 \1", answer) for answer in answers]  # as `folded` writes a date
    return list(dict.fromkeys(answers + day_first))


def gold_urls(cell: object) -> list[str]:
    """The `page_key` of each URL in a cell, wherever it stands: in text, a list or a mapping."""
    words = (word for text in _texts(_parsed(cell)) for word in _BETWEEN_URLS.split(text))
    urls = (_without_closers(found[0]) for word in words if (found := _URL.search(word)))
    keys = (page_key(url if url.lower().startswith(("http:", "https:")) else f"http://{url}") for url in urls)
    return list(dict.fromkeys(filter(None, keys)))


def page_key(url: str) -> str:
    """The canonical URL, less what differs between spellings of one page. Empty if it is no URL."""
    if not (found := canonical(url)):
        return ""
    address = _HOST_ALIAS.sub("", found[0].partition("://")[2])
    return unicodedata.normalize("NFC", unquote(address, errors="backslashreplace")).rstrip("/.,;'")


def folded(text: str) -> str:
    """The words of a text, without case, accents or punctuation.

    Numbers and dates are written one way, and stay whole: 2 is not in 2.5, nor in "2 million".
    """
    text = normalised(text)
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold().translate(_UNACCENTED)
    kept = (c if c == "." or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    return " ".join(_WORD.findall("".join(kept)))


def passage(parts: list[str], length: int) -> str:
    """The first `length` characters of a hit's title, snippet and text, folded, with a bar between them."""
    kept = []
    for part in parts:
        text = " ".join(part.split())
        words = folded(text[:length]).split()
        if (
            len(text) > length
            and words
            and folded(text[: length + _LOOK_AHEAD]).split()[: len(words)] != words
        ):
            words.pop()  # it was cut in two
        kept.append(" ".join(words))
        length = max(0, length - len(text))
    return f" {' | '.join(kept)} "


def _parsed(cell: object) -> object:
    """The list or mapping that a cell spells in JSON or Python, or else the cell."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("[", "{") and len(cell) <= _LONGEST_LITERAL:
        for parse in (json.loads, ast.literal_eval):
            with warnings.catch_warnings(action="ignore"), suppress(*_NO_LITERAL):  # odd escapes warn
                return parse(cell.strip())
    return cell


def _texts(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list | tuple | set):
            waiting += reversed(list(value.values() if isinstance(value, dict) else value))
        elif isinstance(value, float) and value.is_integer():
            yield str(int(value))
        elif value is not None:
            yield str(value)


def _without_closers(url: str) -> str:
    """Drop the punctuation and brackets that belong to the text around a URL."""
    url = url.rstrip(".,;'")
    for opener, closer in ("{}", "[]", "()"):
        if url.endswith(closer) and url.count(closer) > url.count(opener):
            url = url.rstrip(closer) + closer * min(url.count(opener), len(url) - len(url.rstrip(closer)) - 1)
    return url
