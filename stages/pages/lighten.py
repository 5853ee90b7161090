"""Dropping what is never content, so that trafilatura has less to copy and search.

Only for pages that say they are articles. One that gives little text afterwards is extracted again, whole.
"""

import re

from lxml.etree import strip_elements  # type: ignore[import-untyped]
from lxml.html import HtmlElement  # type: ignore[import-untyped]

from querymill.stages.pages.region import letters

# Only straight after another tag, so not where an attribute speaks of "<script>". Linked data and
# formulas are scripts that trafilatura reads.
_INERT = re.compile(r"<(?:!--|(script|style)(?=[\s>])(?![^<>]*(?:ld\+json|math))[^<>]*>)")
_NEVER_CONTENT = ("style", "svg", "link", "meta", "nav", "footer", "aside", "select", "iframe", "noscript")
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
    strip_elements(tree, *_NEVER_CONTENT, with_tail=False)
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
