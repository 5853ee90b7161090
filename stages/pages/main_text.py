"""Which part of an HTML page is its content: trafilatura's choice, checked by what the page says it is."""

import re
from copy import deepcopy
from typing import Literal, TypeAlias

import trafilatura
from lxml.etree import XPath  # type: ignore[import-untyped]
from lxml.html import HtmlElement  # type: ignore[import-untyped]

from querymill.stages.pages import walls
from querymill.stages.pages.lighten import drop_furniture
from querymill.stages.pages.region import as_markdown, letters, link_target, main_region

PageKind: TypeAlias = Literal["thread", "article", "one thing", "unknown"]

# The share of a page's main region below which trafilatura has found only a piece of the content.
# Around an article or a product, much of the region is recommendations and comments.
_TOO_LITTLE: dict[PageKind, float] = {"article": 0.2, "one thing": 0.2, "thread": 0.6, "unknown": 0.6}
_LINKED_TYPE = re.compile(r'"@type"\s*:\s*\[?\s*"(\w+)"')
_LISTED_LINKS = XPath("//*[count(p) > 1]/*[self::ul or self::ol][preceding-sibling::*[1][self::p]]//a[@href]")
_WRAPPED_CODE = XPath("//p//code[contains(., '\n') and not(ancestor::pre or .//br)]")
_SHIELDED = re.compile("⦃([^⦃]*?)⦂([0-9]+)⦄")


def declared_kind(page: HtmlElement, linked_data: str, open_graph_type: str) -> PageKind:
    """By its schema.org types, or else by Open Graph's, which many sites set to "article" everywhere."""
    types = {
        *_LINKED_TYPE.findall(linked_data),
        *(url.rpartition("/")[2] for url in page.xpath("//@itemtype")),
    }
    if types & {"DiscussionForumPosting", "QAPage"}:
        return "thread"
    if types & {"ItemList", "CollectionPage"}:
        return "unknown"
    if types & {"Article", "NewsArticle", "BlogPosting"}:
        return "article"
    replies = types & {"Answer", "Comment"} and "FAQPage" not in types
    one = replies or types & {"Product", "ProductGroup"} or open_graph_type in ("article", "product")
    return "one thing" if one else "unknown"


def quick_article(page: HtmlElement, url: str) -> str:
    """A declared article in half the time, or nothing if that leaves any doubt. The page is used up."""
    drop_furniture(page)
    text = article(page, url, "article", fast=True)
    paragraphs = sum(len(found.text_content()) for found in page.iter("p"))
    return "" if walls.is_short(text) or 2 * len(text) < paragraphs else text


def article(page: HtmlElement, url: str, kind: PageKind, *, fast: bool = False) -> str:
    """trafilatura's choice. Readers' comments are content in a thread only."""
    for code in _WRAPPED_CODE(page):  # it would become a fence in mid-line, which never closes
        text = " ".join(code.text_content().split())
        code.clear(keep_tail=True)
        code.text = text
    shielded, targets = _with_link_lists_shielded(page, url)
    markdown = trafilatura.extract(
        shielded,
        url,
        fast=fast,
        output_format="markdown",
        include_links=True,
        include_comments=kind == "thread",
    )

    def link(found: re.Match[str]) -> str:
        return f"[{found[1].strip()}]({targets[found[2]]})" if found[2] in targets else found[0]

    return _SHIELDED.sub(link, markdown or "")


def whole_if_better(page: HtmlElement, url: str, kind: PageKind, text: str) -> str:
    """The page's whole main region, if `text` is too little of it. The page is used up."""
    found = len(walls.plain(text).replace(" ", "")) / _TOO_LITTLE[kind]
    if letters(page) <= found:  # spares most pages the search for the region
        return ""
    # Many forums declare nothing, so on such a page the comments count, and are kept if they are most of it.
    region = main_region(page, comments=kind in ("thread", "unknown") or walls.is_short(text))
    return as_markdown(region, url) if letters(region) > found else ""


def _with_link_lists_shielded(page: HtmlElement, url: str) -> tuple[HtmlElement, dict[str, str]]:
    """trafilatura takes any list of links for a menu. In one that stands amid prose, they become text."""
    targets: dict[str, str] = {}
    if _LISTED_LINKS(page):
        for link in _LISTED_LINKS(page := deepcopy(page)):
            if (text := link.text_content().strip()) and (target := link_target(url, link.get("href"))):
                targets[number := str(len(targets))] = target
                link.clear(keep_tail=True)
                link.tag, link.text = "span", f"⦃{text}⦂{number}⦄"
    return page, targets
