"""What a rule is given, and what it gives."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

Confidence: TypeAlias = Literal["high", "medium", "low"]


class Found(NamedTuple):
    """A hit, or the website in a knowledge panel."""

    url: str  # canonical
    domain: str
    title: str = ""
    text: str = ""  # its snippet, its other fields, and its page if that was read
    year: int | None = None  # of a scholarly work


class Evidence(NamedTuple):
    """What a folder holds for one row."""

    name: str  # the organisation, URL or title to find
    hits: Sequence[Found]  # best first
    details: Sequence[str] = ()  # the row's other cells, such as a town or an email address
    other_hits: Sequence[Found] = ()  # of the row's other searches
    panels: Sequence[Found] = ()
    recurrence: Mapping[str, float] = {}  # of domains across the list's other rows, from 0 to 1


class Pick(NamedTuple):
    """A blank has no URL, domain or confidence. `other` is the runner-up."""

    url: str | None
    domain: str | None
    confidence: Confidence | None
    reason: str
    other: str | None = None


def blank(reason: str, other: str | None = None) -> Pick:
    return Pick(None, None, None, reason, other)
