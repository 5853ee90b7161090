"""What one attempt at a page gives."""

from datetime import datetime

from msgspec import Struct

from querymill.stages.records import Failure


class Document(Struct, frozen=True, tag=True):
    """Text that was judged to be the page's content."""

    text: str
    content_type: str
    title: str | None = None
    published_at: datetime | None = None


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
