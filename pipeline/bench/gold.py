"""What counts as right for a query: gold answers, gold URLs and TREC judgements, and how a hit is matched."""

import ast
import json
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from querymill.stages.ask.values import normalised
from querymill.stages.errors import InputError
from querymill.stages.records import Row
from querymill.stages.text import shown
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
_MANY_UNSHARED, _FEW_UNSHARED = 0.1, 2  # of the ids on one side: a share, and a count


class Gold(NamedTuple):
    item: int  # the query's place in the benchmark
    kind: str  # "answer", "url" or "qrel"
    name: str  # as it is matched: folded words, a `page_key` or a hit's id
    grade: int = 1
    written: str = ""  # as the qrels spell it


def from_cells(rows: Sequence[Row], kind: str, column: str) -> list[Gold]:
    read: Callable[[object], list[str]] = gold_answers if kind == "answer" else gold_urls
    found = [
        Gold(item, kind, name)
        for item, row in enumerate(rows)
        for name in read(json.loads(row.cells or "{}").get(column))
    ]
    if not found:
        raise InputError(
            f'The column "{column}" holds no {"answer" if kind == "answer" else "URL"} for any of the '
            "benchmark's queries. Nothing was sent. Name another column."
        )
    return found


def from_qrels(rows: Sequence[Row], path: Path, listed: set[str]) -> tuple[list[Gold], list[str]]:
    """The gold of these rows, and any warning. `listed` has the ids of the whole list."""
    relevant: dict[str | None, dict[str, tuple[int, str]]] = defaultdict(dict)
    wanted, judged = {row.id for row in rows}, set[str]()
    for topic, document, grade in _judgements(path):
        judged.add(topic)
        if topic in wanted and grade > 0:
            relevant[topic][page_key(document) or document] = grade, document
    unshared = _unshared_ids(path, listed, judged)
    if not relevant:
        raise InputError(
            f"{path}: judges none of the benchmark's queries. Nothing was sent. "
            "Its first column must hold the ids of the query list."
        )
    found = [
        Gold(item, "qrel", name, *each)
        for item, row in enumerate(rows)
        for name, each in relevant[row.id].items()
    ]
    return found, unshared


def _unshared_ids(path: Path, listed: set[str], judged: set[str]) -> list[str]:
    """One side may well hold more. Where each lacks many, the ids that match do so by chance."""
    sides = [(listed, judged, "list's", "qrels"), (judged, listed, "qrels'", "list")]
    lacking = [
        f"{len(ids - others):,} of the {whose} {len(ids):,} ids are not in the {where} "
        f"(such as {shown(min(ids - others))})"
        for ids, others, whose, where in sides
        if ids - others
    ]
    if all(len(ids - others) > max(_FEW_UNSHARED, _MANY_UNSHARED * len(ids)) for ids, others, *_ in sides):
        raise InputError(
            f"{path}: {', and '.join(lacking)}. The two seem to number their queries differently, so hits "
            "would be judged by other queries' documents. Nothing was sent. Give the list the qrels' ids or, "
            "if they are right, take the unjudged queries out of it."
        )
    return [f"{', and '.join(lacking)}."] if lacking else []


def _judgements(path: Path) -> Iterator[tuple[str, str, int]]:
    """Lines are `query 0 document grade`, or BEIR's `query document grade`. A document is a hit id or URL."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                fields = line.split()
                if len(fields) in (3, 4) and fields[-1].removeprefix("-").isdecimal() and len(fields[-1]) < 9:
                    yield fields[0], fields[-2], int(fields[-1])
                elif fields and number > 1:
                    raise InputError(
                        f"{path}:{number}: found {line.strip()[:60]!r}, not `query 0 document grade`. "
                        "Nothing was sent. Give a TREC qrels file."
                    )
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Nothing was sent.") from None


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
    """The list or mapping that a cell spells out in JSON or Python, or else the cell."""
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
