"""What the sandbox searches: the running Python's doc strings, or made-up pages.

The second half puts what is found into Exa's request and reply bodies, from the provider's side.
"""

import importlib
import inspect
import re
import sqlite3
import threading
import warnings
import zlib
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from functools import cache
from html import escape
from typing import Annotated, Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from querymill.stages.urls import bare_domain, within

# Named one by one, since importing some of the standard library opens a window or a browser.
_MODULES = """
abc argparse array ast asyncio base64 binascii bisect builtins bz2 calendar cmath cmd codecs collections
collections.abc colorsys concurrent.futures configparser contextlib contextvars copy csv dataclasses datetime
decimal difflib dis email.message email.utils enum filecmp fileinput fnmatch fractions ftplib functools gc
getpass gettext glob graphlib gzip hashlib heapq hmac html html.parser http http.client http.cookies
http.server imaplib importlib inspect io ipaddress itertools json keyword locale logging logging.handlers lzma
mailbox math mimetypes mmap numbers operator os os.path pathlib pickle pkgutil platform plistlib pprint queue
random re sched secrets select selectors shelve shlex shutil signal smtplib socket socketserver sqlite3 ssl
statistics string struct subprocess sys tarfile tempfile textwrap threading time timeit tokenize tomllib
traceback tracemalloc types typing unicodedata unittest urllib.parse urllib.request uuid venv warnings wave
weakref xml.etree.ElementTree zipfile zlib zoneinfo
"""
_COMMON_WORDS = """
a about after an and are as at be been before by can did do does for from had has have how i if in into is it
its many me much my of on or python s that the their them there this to was were what when where which who why
will with would you your
"""
_IGNORED = frozenset(_COMMON_WORDS.split())
_MAX_TERMS = 32
_NOTICE = "This page is served by querymill's sandbox, a simulated search provider. Its date is made up."


class Preview(NamedTuple):
    """What a hit shows of a page."""

    path: str
    title: str
    published: str | None  # an ISO date
    highlight: str


class Article(NamedTuple):
    """A page in full."""

    preview: Preview
    sections: list[tuple[str, str]]  # heading and text

    def text(self) -> str:
        return "\n\n".join(f"{heading}\n\n{text}" for heading, text in self.sections)

    def html(self) -> str:
        title, published = escape(self.preview.title), self.preview.published
        dated = f'<meta property="article:published_time" content="{published}">' if published else ""
        body = ""
        for number, (heading, text) in enumerate(self.sections):
            tag = "h2" if number else "h1"
            body += f"<{tag}>{escape(heading)}</{tag}>\n"
            body += "".join(f"<p>{escape(paragraph)}</p>\n" for paragraph in text.split("\n\n"))
        return (
            f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{title}</title>{dated}'
            f"</head>\n<body><article>\n{body}</article><footer>{_NOTICE}</footer></body></html>\n"
        )


class Corpus(Protocol):
    def search(self, query: str, count: int, start: str | None, end: str | None) -> list[Preview]:
        """The best hits, best first. With a start or an end date (inclusive), undated pages drop out."""

    def article(self, path: str) -> Article | None: ...


class Canned:
    """Hits that depend on the query alone and take no work to find."""

    _TEXT = "This text stands in for a page that a search found. It is the same on every canned page. "

    def search(self, query: str, count: int, start: str | None, end: str | None) -> list[Preview]:
        if not (start or "") <= "2024-01-01" <= (end or "9"):
            return []
        stem = zlib.crc32(query.encode())
        return [self._preview(f"{stem}-{rank}") for rank in range(1, count + 1)]

    def article(self, path: str) -> Article | None:
        if not (match := re.fullmatch(r"/canned/([0-9-]+)", path)):
            return None
        preview = self._preview(match[1])
        return Article(preview, [(preview.title, "\n\n".join(f"{n}. {self._TEXT * 3}" for n in "1234"))])

    def _preview(self, name: str) -> Preview:
        return Preview(f"/canned/{name}", f"Canned page {name}", "2024-01-01", self._TEXT.strip())


class DocStrings:
    """A page for each public module, class, function and method, ranked by SQLite's FTS5."""

    def __init__(self) -> None:
        self._docs = dict(_doc_strings())
        self._names = list(self._docs)
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        with self._db:
            self._db.execute(
                "CREATE VIRTUAL TABLE docs USING fts5(name, doc, published UNINDEXED, tokenize = porter)"
            )
            self._db.executemany(
                "INSERT INTO docs VALUES (?, ?, ?)",
                ((name, doc, _made_up_date(name)) for name, doc in self._docs.items()),
            )

    def search(self, query: str, count: int, start: str | None, end: str | None) -> list[Preview]:
        words = list(dict.fromkeys(re.findall(r"[^\W_]+", query.lower())))
        terms = ([word for word in words if word not in _IGNORED] or words)[:_MAX_TERMS]
        if not terms:
            return []
        dated = "AND published BETWEEN :start AND :end" if start or end else ""
        match = " OR ".join(f'"{term}"' for term in terms)
        with self._lock:
            rows = self._db.execute(
                f"""SELECT name, published, snippet(docs, 1, '', '', '…', 40) FROM docs
                    WHERE docs MATCH :match AND rank MATCH 'bm25(8, 1)' {dated} ORDER BY rank LIMIT :count""",
                {"match": match, "start": start or "", "end": end or "9", "count": count},
            ).fetchall()
        return [Preview(f"/docs/{name}", name, day, " ".join(text.split())) for name, day, text in rows]

    def article(self, path: str) -> Article | None:
        name = path.removeprefix("/docs/")
        if (doc := self._docs.get(name)) is None:
            return None
        # Most doc strings are a line or two, so the entries that follow fill the page out.
        at = self._names.index(name)
        nearby = (self._names[(at + step) % len(self._names)] for step in range(1, 16))
        sections = [(name, doc)] + [(other, self._docs[other][:1500]) for other in nearby]
        return Article(Preview(path, name, _made_up_date(name), " ".join(doc.split()[:40])), sections)


@cache
def doc_strings() -> DocStrings:
    """The index, built once in a process."""
    return DocStrings()


def _doc_strings() -> Iterator[tuple[str, str]]:
    modules = _MODULES.split()
    seen: dict[int, object] = {}  # holding each object keeps its id from being used again

    def walk(name: str, thing: object, depth: int) -> Iterator[tuple[str, str]]:
        if id(thing) in seen:
            return
        seen[id(thing)] = thing
        if isinstance(doc := thing.__doc__, str) and doc.strip():
            yield name, inspect.cleandoc(doc)
        if depth == 0 or (depth == 1 and inspect.isclass(thing)):
            exported = getattr(thing, "__all__", None) if depth == 0 else None
            for key, member in sorted(vars(thing).items()):
                public = key in exported if exported else not key.startswith("_")
                if depth == 0 and not exported:  # leave what it has only imported to its own module
                    public &= getattr(member, "__module__", None) not in set(modules) - {name}
                if public and (inspect.isclass(member) or inspect.isroutine(member)):
                    yield from walk(f"{name}.{key}".removeprefix("builtins."), member, depth + 1)

    with warnings.catch_warnings(action="ignore"):
        for module in modules:
            try:
                imported = importlib.import_module(module)
            except ImportError:  # this Python was built without it
                continue
            yield from walk(module, imported, 0)


def _made_up_date(name: str) -> str | None:
    """A fixed day from 2020 to 2025, or none for one page in five."""
    days, fifth = divmod(zlib.crc32(name.encode()), 5)
    return str(date(2020, 1, 1) + timedelta(days % 2192)) if fifth else None


class _Text(Struct, rename="camel"):
    max_characters: Annotated[int, Meta(ge=1)] | None = None


class Contents(Struct, rename="camel"):
    """What to send of each page."""

    text: bool | _Text = False
    highlights: bool | dict[str, Any] = False


class SearchBody(Struct, rename="camel"):
    """POST /search. Other fields, such as `type`, are accepted and change nothing."""

    query: Annotated[str, Meta(pattern=r"\S")]
    num_results: Annotated[int, Meta(ge=1, le=100)] = 10
    include_domains: Annotated[list[str], Meta(max_length=1200)] = []
    exclude_domains: Annotated[list[str], Meta(max_length=1200)] = []
    start_published_date: str | None = None
    end_published_date: str | None = None
    contents: Contents | None = None

    def __post_init__(self) -> None:
        self.start_published_date = _day(self.start_published_date)
        self.end_published_date = _day(self.end_published_date)


class ContentsBody(Contents):
    """POST /contents."""

    urls: Annotated[list[str], Meta(max_length=100)] = []
    ids: Annotated[list[str], Meta(max_length=100)] = []

    def __post_init__(self) -> None:
        if bool(self.urls) == bool(self.ids):
            raise ValueError("give either urls or ids")
        if self.highlights is False and self.text is False:
            self.text = True


def search_results(corpus: Corpus, origin: str, body: SearchBody) -> list[dict[str, Any]]:
    """The `results` of a search."""
    if body.include_domains and not _listed(origin, body.include_domains):
        return []
    if body.exclude_domains and _listed(origin, body.exclude_domains):
        return []
    found = corpus.search(body.query, body.num_results, body.start_published_date, body.end_published_date)
    return [_result(corpus, origin, preview, body.contents) for preview in found]


def page_results(
    corpus: Corpus, origin: str, body: ContentsBody
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The `results` and `statuses` for some pages. The sandbox reads no page but its own."""
    results, statuses = [], list[dict[str, Any]]()
    for url in body.urls or body.ids:
        if url.startswith(origin + "/") and (article := corpus.article(urlsplit(url).path)):
            results.append(_result(corpus, origin, article.preview, body) | {"id": url})
            statuses.append({"id": url, "status": "success", "source": "cached"})
        else:
            error = {"tag": "CRAWL_NOT_FOUND", "httpStatusCode": 404}
            statuses.append({"id": url, "status": "error", "error": error})
    return results, statuses


def _result(corpus: Corpus, origin: str, preview: Preview, wanted: Contents | None) -> dict[str, Any]:
    url = origin + preview.path
    result: dict[str, Any] = {"id": url, "url": url, "title": preview.title}
    if preview.published:
        result["publishedDate"] = f"{preview.published}T00:00:00.000Z"
    if wanted and wanted.highlights is not False:
        result["highlights"] = [preview.highlight]
    if wanted and wanted.text and (article := corpus.article(preview.path)):
        result["text"] = article.text()[: None if wanted.text is True else wanted.text.max_characters]
    return result


def _listed(origin: str, domains: list[str]) -> bool:
    return within(bare_domain(origin) or "", filter(None, map(bare_domain, domains)))


def _day(text: str | None) -> str | None:
    return None if text is None else datetime.fromisoformat(text).date().isoformat()
