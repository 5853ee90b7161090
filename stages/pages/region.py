"""The whole main region of a page, as Markdown.

trafilatura looks for one article. A listing, a shop's shelf or a thread has none, and is better taken whole.
"""

import re
from urllib.parse import urljoin

from lxml.etree import XPath, strip_elements  # type: ignore[import-untyped]
from lxml.html import HtmlElement  # type: ignore[import-untyped]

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
