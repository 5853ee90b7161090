"""The answer to one question. It encodes to the object that `querymill search --json` prints."""

import textwrap
from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct

from querymill.stages.research.passages import Passage
from querymill.stages.text import printable

Confidence: TypeAlias = Literal["low", "medium", "high"]


class Source(Struct):
    """A page that was tried. `id` is the number that citations use."""

    id: int
    url: str
    title: str | None
    service: str | None
    status: Literal["ok", "failed", "pending"]
    content_type: str | None = None
    length_tokens: int = 0
    error: str | None = None
    published_at: datetime | None = None


class Lead(Struct):
    """A hit that was not read."""

    url: str
    title: str | None = None


class Research(Struct):
    """What the sources say. The summary and the details are extractive: quoted, never reworded."""

    question: str
    mode: Literal["search", "extract"]
    status: Literal["success", "partial", "failed"]
    summary: str  # sentences, each followed by its citation: "It rained. [1]"
    details: list[Passage]
    sources: list[Source]
    confidence: Confidence
    confidence_reason: str
    notes: list[str]
    next_sources: list[Lead]
    next_step: str | None
    cost_usd: float = 0.0
    method: Literal["extractive"] = "extractive"


def render(research: Research, width: int = 100) -> str:
    """Lay the findings out as plain text, with nothing in it that a terminal would obey."""

    def wrap(text: str, first: str = "  ") -> str:
        return textwrap.fill(
            printable(text),
            width,
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_long_words=False,
            break_on_hyphens=False,
        )

    def passage(detail: Passage) -> str:
        lines = [
            f"    {line}" if len(line) + 4 <= width or line[0].isspace() else wrap(line, "    ")
            for line in printable(detail.text, multiline=True).split("\n")
        ]
        return "\n".join([wrap(f"[{detail.source}] {detail.heading or ''}"), *map(str.rstrip, lines)])

    def source(entry: Source) -> str:
        facts = [f"{entry.status}: {entry.error}"]
        if entry.status == "ok":
            facts = [str(entry.service), str(entry.content_type), f"{entry.length_tokens:,} tokens"]
            facts += [f"published {entry.published_at:%Y-%m-%d}"] if entry.published_at else []
        label = f"  [{entry.id}] "
        first, *rest = filter(None, (entry.title, entry.url, ", ".join(facts)))
        return "\n".join([wrap(first, label), *(wrap(line, " " * len(label)) for line in rest)])

    leads = (f"{lead.title}: {lead.url}" if lead.title else lead.url for lead in research.next_sources)
    sections = {
        "Summary (extractive)": wrap(research.summary or "Nothing was found to quote."),
        "Details (extractive)": "\n\n".join(map(passage, research.details)),
        "Sources": "\n".join(map(source, research.sources)),
        f"Confidence: {research.confidence}": wrap(research.confidence_reason),
        "Notes": "\n".join(wrap(note, "  - ") for note in research.notes),
        "Next best sources": "\n".join(wrap(lead, "  - ") for lead in leads),
        "Next step": wrap(research.next_step) if research.next_step else "",
    }
    return "\n\n".join(f"{title}\n{body}" for title, body in sections.items() if body)
