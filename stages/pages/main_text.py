"""Which part of an HTML page is its content.

trafilatura chooses, guided by what the page says it is. It looks for one article, and a listing, a shop's
shelf or a thread has none. So where it finds too little of the page's main region, the region is taken whole.
A declared article is pruned first, which halves the time; if that gives little text, it is extracted again.
"""

import re
from copy import deepcopy
from typing import Literal, TypeAlias
from urllib.parse import urljoin

import trafilatura
from lxml.etree import XPath, strip_elements  # type: ignore[import-untyped]
from lxml.html import HtmlElement  # type: ignore[import-untyped]

from querymill.stages.pages import walls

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


# The main region, for pages that have no one article.

_NEVER_CONTENT = "head script style svg nav footer aside select iframe noscript template button dialog label"
_BY_MARKUP = XPath(
    "//*[@hidden or @aria-hidden='true' or contains(translate(@style, ' ', ''), 'display:none')"
    " or @role and contains('navigation banner contentinfo dialog search complementary', @role)]"
    " | //header[not(ancestor::article or ancestor::main)]"
)
_BY_NAME = re.compile(
    r"(?<![a-z0-9])(cookies?|consent|menu|nav|navbar|navigation|footer|sidebar|modal|popup|breadcrumbs?"
    r"|newsletter|drawer|filters?|facets?|related|share|social)(?![a-z0-9])",
    re.IGNORECASE,
)
_COMMENTS = re.compile(r"(?<!\S)comments?([-_]?(area|list|section))?(?!\S)", re.IGNORECASE)
_BLOCKS = "p div section article li tr dt dd blockquote br h1 h2 h3 h4 h5 h6 pre"
_BREAK = "\u2029"  # ends a block until the white space around it has been folded


def main_region(page: HtmlElement, *, comments: bool) -> HtmlElement:
    """Strip the page of its furniture, and return its `main` element, or else all of it."""
    strip_elements(page, *_NEVER_CONTENT.split(), with_tail=False)
    # What holds much of the text is a wrapper, whatever it is marked or named as.
    most = 0.6 * letters(page)
    for element in _BY_MARKUP(page):
        if element.getparent() is not None and letters(element) < most:
            element.drop_tree()
    region = max(page.xpath("//main | //*[@role='main']"), key=letters, default=page)
    if letters(region) < letters(page) / 4:
        region = page
    most = 0.4 * letters(region)
    for element in list(region.iterdescendants("div", "section", "ul", "form")):
        name = f"{element.get('id')} {element.get('class')}"
        if (_BY_NAME.search(name) and letters(element) < most) or (not comments and _COMMENTS.search(name)):
            element.drop_tree()
    return region


def letters(element: HtmlElement) -> int:
    return sum(map(len, element.text_content().split()))


def as_markdown(region: HtmlElement, url: str) -> str:
    """Its headings, list items, links and code. It is used up."""
    for element in reversed(list(region.iter("a", "span", "td", "th", *_BLOCKS.split()))):
        tag, before, after = element.tag, " ", " "
        if tag == "a":
            text, target = " ".join(element.text_content().split()), link_target(url, element.get("href"))
            if text and target and _BREAK not in element.text_content() and "]" not in text:
                before, after = " [", f"]({target}) "
        elif tag == "pre":  # its lines and indents are spared the folding
            code = element.text_content().strip("\n").replace(" ", "\ue000").replace("\n", "\ue001")
            element.clear(keep_tail=True)
            before, after = f"{_BREAK}```\ue001{code}\ue001```", _BREAK
        elif tag not in ("span", "td", "th"):
            mark = "- " if tag == "li" else "#" * int(tag[1]) + " " if tag[0] == "h" else ""
            before, after = _BREAK + mark, _BREAK
        element.text, element.tail = before + (element.text or ""), after + (element.tail or "")
    blocks = (" ".join(block.split()) for block in region.text_content().split(_BREAK))
    text = "\n\n".join(block for block in blocks if block.strip("#- "))
    return text.replace("\ue000", " ").replace("\ue001", "\n")


def link_target(url: str, href: str | None) -> str | None:
    try:
        target = urljoin(url, href.strip()) if href else ""
    except ValueError:
        return None
    return target.replace(" ", "%20").replace(")", "%29") if target.startswith("http") else None


# Pruning, which gives trafilatura less to copy and search.

# Only straight after another tag, so not where an attribute speaks of "<script>". Linked data and
# formulas are scripts that trafilatura reads.
_INERT = re.compile(r"<(?:!--|(script|style)(?=[\s>])(?![^<>]*(?:ld\+json|math))[^<>]*>)")
_SIDE_MATTER = ("style", "svg", "link", "meta", "nav", "footer", "aside", "select", "iframe", "noscript")
_CONTENT = ("p", "br", "pre", "h1", "table", "blockquote", "script")
_LAYOUT = ("body", "div", "header")


def without_code(html: str) -> str:
    """Cut out scripts, styles and comments, which are often most of a page's bytes, before parsing."""
    kept, done, at = [], 0, 0
    while found := _INERT.search(html, at):
        start, at = found.span()
        closing = f"</{found[1]}>" if found[1] else "-->"
        if not html[max(0, start - 200) : start].rstrip().endswith(">"):
            continue
        end = html.find(closing, at - 2)
        if end < 0:
            break
        kept.append(html[done:start])
        done = at = end + len(closing)
    return "".join([*kept, html[done:]])


def drop_furniture(tree: HtmlElement) -> None:
    """Remove side matter, and the menus that stand beside the branches which hold the text."""
    strip_elements(tree, *_SIDE_MATTER, with_tail=False)
    holders: set[HtmlElement] = set()
    for element in tree.iter(*_CONTENT):
        while element is not None and element not in holders:
            holders.add(element)
            element = element.getparent()
    for holder in holders:
        if holder.tag in _LAYOUT and not any(child.tag in _CONTENT[:-1] for child in holder):
            for child in list(holder):
                if child not in holders and _is_menu(child):
                    child.drop_tree()


def _is_menu(element: HtmlElement) -> bool:
    links = list(element.iter("a"))
    return len(links) >= 5 and sum(map(letters, links)) > 0.8 * letters(element)
