"""A page's text as blocks and sentences that can be quoted."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from querymill.stages.pages.walls import length

if TYPE_CHECKING:
    from markdown_it.token import Token

_EXAMINED = 150_000  # characters of one page
_PIECE = 10_000

_FOOTNOTE = re.compile(
    r"(?<=[.,;:!?”\")\]])\[(?:\d{1,3}|[a-z]|note \d+)\]|\[(?:edit|citation needed)\]|¶"
    r"|</?(?:su[bp]|u|b|i|em|strong|span|mark|kbd|br ?/?)>"
)
# Extractors sometimes break a paragraph in mid-sentence, where a link or an emphasis begins.
_SPLIT_INLINE = re.compile(r"(?<=[a-z,])\n\n(?=(?:\*{1,2}\[?|\[)\w[^\n]{0,400}\n(?:[,.;]|[a-z]))")
_TICKED = re.compile(r"(?::[a-z]{1,10}:)?``?([^`]{1,200})``?")
_BULLET = re.compile(r"^[•◦▪‣*-] ")
_RULED = re.compile(r"[-=_─]{5}")
_NUMBERED_HEADING = re.compile(r"\d{1,2}(\.\d{1,2})*\.? [A-Z][^.!:;,]{2,60}")
_MARKER = re.compile(r"\[?(?:\d{1,3}|[a-z]|note \d+)\]?|[#¶§↑^]")
_BOUNDARY = re.compile(r"[.!?][\"'”’)]{0,4}\s+|[。\uff01\uff1f।][”」]?\s*")
_ABBREVIATION = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|Sr|Jr|St|Mt|Gen|Gov|Sen|Rep|Rev|Lt|Col|Sgt|Capt|Inc|Ltd|Co|Corp|No|Fig|Vol"
    r"|Jan|Feb|Aug|Sept?|Oct|Nov|Dec|vs?|cf|ca?|al|approx|bzw|[A-Z])|\b(?:[A-Za-z]{1,2}\.)+[A-Za-z]|^\d+)\.$"
)
_WHOLE = re.compile(r"(?<!\.\.)[.!。\uff01।][\"'”’)」]*$")
_DEBRIS = re.compile(r"\]\(|\*\*|```|\[\d+\]|https?://\S{40}|</\w+>| \| |[{}]{2}")
_BOILERPLATE = re.compile(
    r"\b(we|this (web)?site) uses? cookies|\bcookie (policy|settings)|all rights reserved|©"
    r"|\b(sign up|subscribe) (for|to) (our|the)\b.{0,40}\b(newsletter|updates|channel)|\bour newsletter"
    r"|\bclick here\b|\bfollow (us|him|her|me) on\b|\bshare (this|on)\b|\baffiliate (links?|commission)"
    r"|\b(our|the) (privacy policy|terms of (use|service))\b|\byour browser (does not|doesn't|is not)"
    r"|\bcontributed to this (report|story|article)|\bappeared first on\b|\bwas this (page|article) helpful"
    r"|^(read (more|also|next)|related|see also|photo|image|credit|source|advertisement|watch)\s*(:|$)"
    r"|\bgetty images\b|\(ap photo|^skip to\b|\bthis (page|article) was last (edited|updated)"
    r"|^(in )?this (article|post|guide|tutorial),? (we|i|you|will)\b|^(read on|keep reading)\b",
    re.IGNORECASE,
)
_BACK_MATTER = re.compile(
    r"references|external links|see also|further reading|bibliography|footnotes|(table of )?contents"
    r"|related( \w+)?|about the author|share this.*|leave a (reply|comment)|you m(ay|ight) also like",
    re.IGNORECASE,
)


@dataclass(slots=True, eq=False)
class TextBlock:
    kind: Literal["prose", "item", "code", "row"]
    parts: list[str]  # sentences, or the one listing or table row
    heading: str | None
    section: int
    header: str | None = None  # the first row of a row's table


def is_statement(sentence: str) -> bool:
    """Whether a sentence can stand in a summary: whole, of a readable length, and free of markup."""
    return (
        20 <= length(sentence) <= 600
        and bool(_WHOLE.search(sentence))
        and not _DEBRIS.search(sentence)
        and not sentence.startswith((",", ";", ")", "...", "…"))
        and sum(map(str.isalpha, sentence)) > len(sentence) * 0.4
    )


def sentences(text: str) -> list[str]:
    found, start = [], 0
    for boundary in _BOUNDARY.finditer(text):
        end = boundary.end()
        ending = text[max(start, end - 20) : end].rstrip()
        if boundary[0][0] in ".!?" and (text[end : end + 1].islower() or _ABBREVIATION.search(ending)):
            continue
        before = text[start:end].rstrip()
        # A short quotation or aside stays in one piece.
        if len(before) < 300 and (
            sum(map(before.count, '"“”„')) % 2 or before.count("(") > before.count(")")
        ):
            continue
        found.append(before)
        start = end
    return [*found, text[start:]] if text[start:] else found


def blocks(text: str, *, markdown: bool, wanted: Iterable[str] = ()) -> list[TextBlock]:
    """Cut a page up, leaving out boilerplate. Of a very long one, the parts with most `wanted` terms."""
    text = _shortened(text, list(wanted))
    found = _markdown(_SPLIT_INLINE.sub(" ", text)) if markdown else _plain(text)
    return [block for block in found if block.parts]


def _kept(paragraph: str) -> list[str]:
    # Text that was written in reStructuredText or Markdown, and shown raw, still has its marks.
    found = sentences(_TICKED.sub(r"\1", _BULLET.sub("", paragraph)))
    return [sentence for sentence in found if not (_BOILERPLATE.search(sentence) or _RULED.search(sentence))]


def _plain(text: str) -> Iterator[TextBlock]:
    heading, section = None, 0
    for chunk in re.split(r"\n\s*\n", text):
        for paragraph in _paragraphs(chunk):
            if _NUMBERED_HEADING.fullmatch(paragraph):
                heading, section = paragraph, section + 1
            else:
                yield TextBlock(
                    "item" if _BULLET.match(paragraph) else "prose", _kept(paragraph), heading, section
                )


def _shortened(text: str, wanted: list[str]) -> str:
    if len(text) <= _EXAMINED:
        return text
    pieces, fenced = [""], False
    for line in text.splitlines(keepends=True):
        size = len(pieces[-1])
        at_break = line.startswith("#") or (size > _PIECE and not line.strip())
        if (at_break and not fenced) or size > 2 * _PIECE:
            pieces.append("")
        pieces[-1] += line[:_EXAMINED]
        fenced ^= line.startswith("```")
    folded = [piece.casefold() for piece in pieces]
    spread = {term: sum(term in piece for piece in folded) for term in wanted}
    worth = [sum(1 / count for term, count in spread.items() if term in piece) for piece in folded]
    kept, room = [], _EXAMINED
    for index in sorted(range(len(pieces)), key=lambda index: -worth[index]):
        if room > 0:
            kept.append(index)
            room -= len(pieces[index])
    return "\n\n".join(pieces[index] for index in sorted(kept))


def _paragraphs(text: str) -> Iterator[str]:
    """Join the lines that were wrapped, and part those that were not."""
    lines = [" ".join(line.split()) for line in text.split("\n") if line.strip()]
    width = max(map(len, lines), default=0)
    paragraph = ""
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        paragraph += line if not paragraph or line[0] in ",.;" else f" {line}"
        if 50 <= width <= 160 and following[:1] not in ",.;":  # a short line here is a title or an ending
            wrapped = len(line) > (0.4 if _goes_on(following) else 0.7) * width
        else:
            wrapped = _goes_on(following)
        if not (following and wrapped) or _BULLET.match(following) or _NUMBERED_HEADING.fullmatch(following):
            yield paragraph
            paragraph = ""


def _goes_on(text: str) -> bool:
    return text[:1].islower() or text[:2] in (", ", ". ", "; ", ".")


def _markdown(text: str) -> Iterator[TextBlock]:
    from markdown_it import MarkdownIt

    tokens = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).parse(text)
    heading: str | None = None
    header: str | None = None
    cells: list[str] = []
    section = lists = 0
    skipping = False
    for index, token in enumerate(tokens):
        parent = tokens[index - 1].type
        if token.type == "inline" and parent == "heading_open":
            heading, section = " ".join(_inline(token)[0].split())[:200] or None, section + 1
            skipping = bool(_BACK_MATTER.fullmatch(heading or ""))
        elif token.type in ("list_item_open", "list_item_close"):
            lists += token.nesting
        elif skipping:
            continue
        elif token.type in ("fence", "code_block") and token.content.strip():
            yield TextBlock("code", [token.content.strip("\n")], heading, section)
        elif token.type == "table_open":
            header = None
        elif token.type == "tr_close":
            row, cells = " | ".join(filter(None, cells)), []
            if header is not None and row:
                yield TextBlock("row", [row], heading, section, header)
            header = row if header is None else header
        elif token.type == "inline" and parent in ("th_open", "td_open"):
            cells.append(" ".join(_inline(token)[0].split()))
        elif token.type == "inline":
            words, linked = _inline(token)
            if linked < 0.8 * len(words):
                for paragraph in _paragraphs(words):
                    yield TextBlock("item" if lists else "prose", _kept(paragraph), heading, section)


def _inline(token: "Token") -> tuple[str, int]:
    """The words of a paragraph, and how many of their characters are links."""
    parts: list[str] = []
    linked = opened = 0
    target = ""
    for child in token.children or ():
        if child.type == "text":
            parts.append(_FOOTNOTE.sub("", child.content))
        elif child.type == "code_inline":
            parts.append(child.content)
        elif child.type in ("softbreak", "hardbreak"):
            parts.append("\n")
        elif child.type == "link_open":
            opened, target = len(parts), str(child.attrs.get("href"))
        elif child.type == "link_close":
            label = "".join(parts[opened:])
            if "#" in target and _MARKER.fullmatch(label):
                del parts[opened:]
            else:
                linked += len(label)
    return "".join(parts).strip(), linked
