"""What one attempt at a page gives."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from querymill.stages.records import Failure


class Document(Struct, frozen=True, tag=True):
    """Text that was judged to be the page's content."""

    text: str
    content_type: str
    title: str | None = None
    published_at: datetime | None = None


class Miss(Struct, frozen=True, tag=True):
    """Why an attempt gave no content, and what is worth doing next.

    `retry`: the same reader, after a cooldown. `busy`: another reader, or this one if there is no other.
    `next`: another reader. `refuse`: nothing, because the URL must not be read at all.
    """

    reason: str
    then: Literal["retry", "busy", "next", "refuse"] = "next"
    status: int | None = None
    retry_after: float | None = None


class Redirect(Struct, frozen=True, tag=True):
    """The page is elsewhere. `seconds` is the network time that it took to learn so."""

    url: str
    seconds: float = 0.0


def unreadable(why: str) -> Failure:
    """This reader cannot give the page, however often it tries. Another may."""
    return Failure("unreadable", why)


def count_tokens(text: str) -> int:
    """Estimate a language model's tokens as one for every four bytes of UTF-8."""
    return (len(text.encode(errors="replace")) + 3) // 4
