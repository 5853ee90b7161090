"""What goes out, what comes back, and the ways in which no reply comes."""

from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

Fault: TypeAlias = Literal[
    "unsendable",  # the URL or a header is not valid
    "unreachable",  # no connection opened, so nothing was sent
    "stale",  # a kept connection was closed at once, so the server is taken to have done nothing
    "broken",  # from here on, the server may have done the work
    "timeout",
    "cut_short",
    "undecodable",
    "too_large",
]


class Request(Struct):
    method: str
    url: str  # whole, with its query string
    headers: dict[str, str]
    body: bytes | None = None


class Reply(Struct):
    status: int
    headers: Mapping[str, str]  # names in lower case; repeated lines joined by ", "
    body: bytes


class NoReply(Exception):
    """Every failure of a request, whichever library met it."""

    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


class Transit(Struct):
    """How far a request got, which tells what its failure can have cost."""

    on_sent: Callable[[], None]
    sent: bool = False
    heard: bool = False  # a byte of the reply came
