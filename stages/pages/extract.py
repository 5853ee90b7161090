"""From a downloaded body to its text. This is slow and may hang or crash, so only workers import it."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import chardet
from lxml.etree import XPath  # type: ignore[import-untyped]
from lxml.html import HtmlElement  # type: ignore[import-untyped]
from trafilatura import load_html

from querymill.stages.pages import walls
from querymill.stages.pages.content import Document, Redirect, unreadable
from querymill.stages.pages.main_text import (
    article,
    declared_kind,
    quick_article,
    whole_if_better,
    without_code,
)
from querymill.stages.records import Failure
from querymill.stages.text import storable

_HTML = ("text/html", "application/xhtml+xml")
_LOOKS_LIKE_HTML = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|!--)", re.IGNORECASE)
_CONTROL = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f\ufffe\uffff]")
_DATE_FIELDS = (
    *("article:published_time", "datepublished", "citation_publication_date", "dc.date.issued"),
    *("dcterms.issued", "dc.date", "pubdate", "publishdate", "date"),
)
_LINKED_DATE = re.compile(r'"datePublished"\s*:\s*"([^"]{8,40})"')
_NOT_FREE = re.compile(r'"isAccessibleForFree"\s*:\s*"?false', re.IGNORECASE)
_REFRESH = re.compile(r"""\s*[0-5](?:\.\d*)?\s*[;,]\s*url\s*=\s*["']?([^"']+)""", re.IGNORECASE)
_SHOWN = "//body//text()[not(ancestor::script|ancestor::style|ancestor::noscript|ancestor::template{})]"
_VISIBLE = XPath(_SHOWN.format(""), smart_strings=False)
_UNLINKED = XPath(_SHOWN.format("|ancestor::a[@href]|ancestor::nav"), smart_strings=False)


def extract(
    body: bytes, content_type: str, url: str, min_length: int, forum: bool
) -> Document | Failure | Redirect:
    """Read HTML, PDF or text, going by the bytes where the server's word on the type or charset is wrong."""
    media = content_type.partition(";")[0].strip().lower()
    if body[:1024].lstrip().startswith(b"%PDF-") or (media == "application/pdf" and b"%PDF-" in body[:1024]):
        return _pdf(body, min_length)
    charset = chardet.detect(body, max_bytes=len(body) + 1, prefer_superset=True)["encoding"]
    text = body.decode(charset or "utf-8", "replace")
    if len(_CONTROL.findall(text, 0, 2000)) > 20:
        return unreadable(f"not text, HTML or PDF ({media or 'no content type'})")
    if media in _HTML or _LOOKS_LIKE_HTML.match(text):
        return _html(text, url, min_length, forum)
    textual = media.startswith("text/") or media.endswith(("json", "xml"))
    return _plain(Document(_tidy(text), media if textual else "text/plain"), min_length)


def _tidy(text: str) -> str:
    return storable(_CONTROL.sub("", text.replace("\r\n", "\n").replace("\f", "\n\n"))).strip()


def _title(text: str | None) -> str | None:
    return _tidy(" ".join((text or "").split()))[:500] or None


def _plain(document: Document, min_length: int) -> Document | Failure:
    fault = walls.fault(document.text, None, min_length, web_page=False)
    return unreadable(fault) if fault else document


def _pdf(body: bytes, min_length: int) -> Document | Failure:
    import pypdfium2  # type: ignore[import-untyped]

    try:
        with pypdfium2.PdfDocument(body) as pdf:
            title = pdf.get_metadata_value("Title")
            sheets = []
            for sheet in pdf:
                # PDFium puts U+FFFE where a word was hyphenated, and tidying joins the halves.
                sheets.append(_tidy(sheet.get_textpage().get_text_range()))
                sheet.close()
    except pypdfium2.PdfiumError as error:
        return unreadable(f"an unreadable PDF: {error}")
    if not any(sheets):
        return unreadable("a PDF with no text, such as a scan")
    return _plain(Document("\n\n".join(filter(None, sheets)), "application/pdf", _title(title)), min_length)


def _html(html: str, url: str, min_length: int, forum: bool) -> Document | Failure | Redirect:
    if (tree := _parse(without_code(html))) is None:
        return unreadable("no text")
    meta: dict[str, str] = {}
    for tag in tree.iter("meta"):
        name = tag.get("property") or tag.get("name") or tag.get("itemprop") or tag.get("http-equiv") or ""
        if name.lower() != "refresh" or tag.getparent().tag != "noscript":
            meta.setdefault(name.lower(), tag.get("content") or "")
    linked = " ".join(tag.text or "" for tag in tree.iter("script") if "ld+json" in tag.get("type", ""))
    title = _title(meta.get("og:title")) or _title(tree.findtext(".//title"))
    published_at = _published(tree, meta, linked)

    kind = "thread" if forum else declared_kind(tree, linked, meta.get("og:type", ""))

    text = _tidy(quick_article(tree, url)) if kind == "article" else ""
    if not text:
        tree = _parse(html)
        text = _tidy(article(tree, url, kind))
    fault = walls.fault(text, title, min_length)
    if walls.is_short(text):
        if refresh := _REFRESH.match(meta.get("refresh", "")):
            return Redirect(refresh[1].strip())
        fault = _stand_in(tree, linked, min_length, fault)
    if not walls.is_barrier(fault) and (whole := _tidy(whole_if_better(tree, url, kind, text))):
        text, fault = (text, fault) if walls.fault(whole, title, min_length) else (whole, None)
    return unreadable(fault) if fault else Document(text, "text/html", title, published_at)


def _parse(html: str) -> HtmlElement:
    tree = load_html(html)
    return load_html(f"<html><body>{html}</body></html>") if tree is None else tree  # a fragment


def _stand_in(tree: HtmlElement, linked: str, min_length: int, fault: str | None) -> str | None:
    """Judge a short text by the rest of its page."""
    visible = " ".join(" ".join(_VISIBLE(tree)).split())
    if wall := walls.surrounding_wall(visible):
        return wall
    if _NOT_FREE.search(linked):
        return "a paywall"
    unlinked = walls.length(" ".join(" ".join(_UNLINKED(tree)).split()))
    if unlinked < min(min_length, walls.length(visible) / 2) and walls.length(visible) >= min_length:
        return "navigation only"
    return fault


def _published(tree: HtmlElement, meta: dict[str, str], linked: str) -> datetime | None:
    """The date that the page declares. One guessed from its text would be wrong too often."""
    declared = [meta.get(name, "") for name in _DATE_FIELDS] + _LINKED_DATE.findall(linked)
    declared += [
        tag.get("datetime", "")
        for tag in tree.iter("time")
        if "pubdate" in tag.attrib or "publish" in f"{tag.get('itemprop')} {tag.get('class')}".lower()
    ]
    for text in filter(None, declared):
        for spelling in (text.strip(), text.strip()[:10].replace("/", "-")):
            with suppress(ValueError, OverflowError):
                when = datetime.fromisoformat(spelling)
                if 1900 < when.year < 2200:
                    return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
    return None
