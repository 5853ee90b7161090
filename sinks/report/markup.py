"""The pieces of HTML that sections share. Each piece escapes its text."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, TypeAlias

from querymill.stages.text import money, printable

Record: TypeAlias = dict[str, Any]

_HEADINGS = {
    "share_pct": "Share",
    "p50_ms": "p50",
    "p95_ms": "p95",
    "p99_ms": "p99",
    "mean_wait_ms": "Mean wait for a permit",
    "rate_limited": "429s",
    "started": "Started (UTC)",
    "voice_pct": "Share of voice",
}
_INITIALS = re.compile(r"\b(url|mrr|ndcg|ai)\b")


def text(words: str, most: int = 300) -> str:
    """Anything that a user or a provider wrote goes through here."""
    return escape(printable(words if len(words) <= most else words[:most] + "…"))


def note(words: str) -> str:
    """A line of small print, in which `this` is code."""
    return f'<p class="note">{_with_code(words)}</p>'


def callout(words: str) -> str:
    """What the reader must know to read the figures rightly."""
    return f'<p class="callout">{_with_code(words)}</p>'


def link(url: str, label: str) -> str:
    if not url.startswith(("http://", "https://")):
        return text(label, 120)
    return f'<a href="{escape(printable(url))}" rel="noreferrer">{text(label, 120)}</a>'


def pair(blocks: str) -> str:
    """Blocks in two columns, or in one on a narrow page."""
    return f'<div class="pair">{blocks}</div>'


def small(*parts: str | None) -> str:
    """Those of some details that there are, as small print in the line."""
    return f'<span class="note">{" · ".join(text(part) for part in parts if part)}</span>'


def legend(keys: Iterable[tuple[str, str, str]]) -> str:
    """Each key is a label, a colour of style.css, and a shape: "line", "dashes", "area" or ""."""
    items = (
        f'<li><i class="{shape}" style="color:var(--{colour})"></i>{text(label)}</li>'
        for label, colour, shape in keys
    )
    return f'<ul class="legend">{"".join(items)}</ul>'


def table(rows: Sequence[Record]) -> str:
    """A column with no value is left out. One named `*_usd`, `*_ms` or `*_pct` is shown in that unit."""
    if not rows:
        return ""
    columns = {column: [row[column] for row in rows] for column in rows[0]}
    kinds = {column: _kind(values) for column, values in columns.items() if set(values) != {None}}
    head = "".join(f'<th class="{kind}">{_heading(column)}</th>' for column, kind in kinds.items())
    return grid(
        head, ("".join(f'<td class="{kinds[c]}">{_cell(c, row[c])}</td>' for c in kinds) for row in rows)
    )


def grid(head: str, rows: Iterable[str]) -> str:
    """A table of cells that are HTML already."""
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def tiles(figures: Iterable[tuple[str, str, str]]) -> str:
    """Headline figures: each is a name, a value and a remark."""
    cells = ("<div><dt>{}</dt><dd>{}</dd><dd>{}</dd></div>".format(*map(text, each)) for each in figures)
    return f'<dl class="tiles">{"".join(cells)}</dl>'


def sections(blocks: Iterable[tuple[str, str]]) -> str:
    """Each block is a title and its HTML. An empty one is left out."""
    return "\n".join(
        f'<section id="{title.split()[0].lower()}"><h2>{title}</h2>{html}</section>'
        for title, html in blocks
        if html
    )


def _with_code(words: str) -> str:
    return re.sub("`(.+?)`", r"<code>\1</code>", text(words, 2000))


def _kind(values: list[object]) -> str:
    if any(isinstance(value, int | float) for value in values):
        return "number"
    return "long" if any(len(str(value)) > 30 for value in values) else ""


def _heading(column: str) -> str:
    words = column.removesuffix("_usd").removesuffix("_ms").replace("_", " ")
    words = _INITIALS.sub(lambda initials: initials[0].upper(), words)
    return text(_HEADINGS.get(column, words[:1].upper() + words[1:]))


def _cell(column: str, value: object) -> str:
    if not isinstance(value, int | float):
        return "" if value is None else text(str(value))
    if column.endswith("_usd"):
        return money(value)
    if column.endswith("_ms"):
        return f"{value:,.{int(value < 100)}f} ms"
    if column == "voice_pct":
        return f"{value:.2f}%"
    if column.endswith("_position"):
        return f"{value:.1f}"
    return f"{value:,}{'%' if column.endswith('_pct') else ''}"
