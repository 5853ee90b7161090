"""A page's text as blocks and sentences that can be quoted, and the way from a quotation back to the page."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Literal

import sentencex  # type: ignore[import-untyped]

from querymill.stages.pages.walls import length
from querymill.stages.research.question import UNSPACED

if TYPE_CHECKING:
    from markdown_it.token import Token

_EXAMINED = 150_000  # characters of one page
_PIECE = 10_000  # a longer page is cut into pieces of about this size, to choose among
MASK = "\0"

_FOOTNOTE = re.compile(
    r"(?<=[.,;:!?”\")\]])\[(?:\d{1,3}|[a-z]|note \d+)\]|\[(?:edit|citation needed)\]|¶"
    r"|</?(?:su[bp]|u|b|i|em|strong|span|mark|kbd|br ?/?)>"
)
_LINK_TARGET = r"\]\((?:[^()\n]|\([^()\n]{0,200}\)){0,2000}\)"
# What a page holds and its reader does not see: images, footnote marks, link targets, emphasis and escapes.
_MARKUP = re.compile(
    rf"!\[[^\]\n]{{0,500}}{_LINK_TARGET}"
    rf"|\[\\?\[?(?:\d{{1,3}}|[a-z]|note \d+)\\?\]?(?=\]\([^)\s]{{0,500}}#){_LINK_TARGET}"
    rf"|\[(?=[^\[\]\n]{{0,500}}\]\()|{_LINK_TARGET}|{_FOOTNOTE.pattern}|\*+(?=\S)|(?<=\S)\*+|`+|\\(?=[^\w\s])"
)
_WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")
_OPENING = f"{MASK}\"'“‘「(¿¡$€£¥-"
_CLOSING = re.compile(r"[^\w\s「(]{1,2500}")
# Extractors sometimes break a paragraph in mid-sentence, where a link or an emphasis begins.
_SPLIT_INLINE = re.compile(r"(?<=[a-z,])\n\n(?=(?:\*{1,2}\[?|\[)\w[^\n]{0,400}\n(?:[,.;]|[a-z]))")
_TICKED = re.compile(r"(?::[a-z]{1,10}:)?``?([^`]{1,200})``?")
_BULLET = re.compile(r"^[•◦▪‣*-] ")
_RULED = re.compile(r"[-=_─]{5}")
_NUMBERED_HEADING = re.compile(r"\d{1,2}(\.\d{1,2})*\.? [A-Z][^.!:;,]{2,60}")
_MARKER = re.compile(r"\[?(?:\d{1,3}|[a-z]|note \d+)\]?|[#¶§↑^]")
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
    return [sentence for part in sentencex.segment("en", text) if (sentence := part.strip())]


def without_markup(text: str) -> str:
    """Some Markdown as a reader sees it, on one line."""
    return " ".join(_MARKUP.sub("", text).split())


class WordIndex:
    """Finds words in a stored text, whatever case, spacing, punctuation or Markdown either side has."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.masked = _MARKUP.sub(lambda markup: MASK * len(markup[0]), text)  # with the same offsets
        self._spans = [word.span() for word in _WORD.finditer(self.masked)]
        words = [text[start:end].casefold() for start, end in self._spans]
        self._letters = "".join(words)
        self._starts = list(accumulate(map(len, words), initial=0))  # of each word, in `_letters`

    def find(self, words: str, after: int = 0) -> Iterator[tuple[int, int]]:
        """Each span of whole words that reads so, with the punctuation and markup that touch it."""
        letters = letters_of(words)
        at = self._starts[bisect_left(self._spans, (after,))] - 1
        while letters and (at := self._letters.find(letters, at + 1)) >= 0:
            first, last = (bisect_left(self._starts, edge) for edge in (at, at + len(letters)))
            if (self._starts[first], self._starts[last]) == (at, at + len(letters)):
                start, end = self._spans[first][0], self._spans[last - 1][1]
                opening = self.masked[max(0, start - 8) : start]
                closing = _CLOSING.match(self.masked, end)
                yield start - len(opening) + len(opening.rstrip(_OPENING)), closing.end() if closing else end


def letters_of(text: str) -> str:
    return "".join(_WORD.findall(_MARKUP.sub("", text))).casefold()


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
