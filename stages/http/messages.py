"""A request, its reply and the ways in which none comes; and reading a reply's body and Retry-After."""

import re
import zlib
from collections.abc import AsyncIterable, Callable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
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


_FRAMED, _BARE = zlib.MAX_WBITS | 32, -zlib.MAX_WBITS  # gzip or zlib; the plain deflate of old servers
# Whether another member follows. Other trailing bytes are ignored, as browsers do.
_NEXT_MEMBER = {_FRAMED: re.compile(rb"\0*+(?=[\x1f\x78])"), _BARE: re.compile(rb"(?![\0\r\n]*+\Z)")}
_STEP = 8192  # zlib copies what is left of its input after each member


async def read_body(stream: AsyncIterable[bytes], content_encoding: str, limit: int) -> bytes:
    """The whole body, unpacked, and never more than `limit` bytes.

    httpx would inflate each chunk, a thousandfold for a hostile one, before its size could be checked.
    """
    body = bytearray()
    async for chunk in stream:
        body += chunk
        _check_size(body, limit)
    for encoding in reversed(content_encoding.lower().split(",")):
        if body and encoding.strip() in ("gzip", "x-gzip", "deflate"):
            body = _inflate(body, limit)
    return bytes(body)


def _inflate(data: bytearray, limit: int) -> bytearray:
    for framing in (_FRAMED, _BARE):
        body, at = bytearray(), 0
        try:
            while True:
                member = zlib.decompressobj(framing)
                while not member.eof:
                    if not (piece := data[at : at + _STEP]):
                        raise NoReply("cut_short", "the compressed reply is cut short")
                    body += member.decompress(piece, limit + 1 - len(body))
                    _check_size(body, limit)
                    at += len(piece) - len(member.unused_data)
                if not (gap := _NEXT_MEMBER[framing].match(data, at)):
                    return body
                at = gap.end()
        except zlib.error:
            continue
    raise NoReply("undecodable", "the reply is not compressed as its Content-Encoding says")


def _check_size(body: bytearray, limit: int) -> None:
    if len(body) > limit:
        raise NoReply("too_large", f"the reply is larger than {limit / 2**20:g} MB")


LONGEST_WAIT_S = 366 * 86_400

_NUMBER = re.compile(r"\d{1,15}(\.\d{1,20})?", re.ASCII)
_TWO_DIGIT_YEAR = re.compile(r"(?<=-[A-Za-z]{3}-)\d\d(?= )", re.ASCII)


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """The seconds that a reply asks for: as a number, a date, or in `retry-after-ms`."""
    if (ms := number(headers.get("retry-after-ms"))) is not None and ms / 1000 <= LONGEST_WAIT_S:
        return ms / 1000
    if not (text := headers.get("retry-after")):
        return None
    # A proxy may repeat the line. The longest wait obeys them all.
    if None not in (waits := [number(part) for part in text.split(",")]):
        return max(seconds or 0.0 for seconds in waits)
    moment = http_date(text, now)
    return None if moment is None else max(0.0, moment - server_time(headers, now))


def server_time(headers: Mapping[str, str], now: float) -> float:
    """The time on the server's clock, which its Date header sets against ours."""
    return (http_date(headers["date"], now) if "date" in headers else None) or now


def number(text: str | None) -> float | None:
    return float(text) if text and _NUMBER.fullmatch(text.strip()) else None


def http_date(text: str, now: float) -> float | None:
    """Epoch seconds of a date in any of HTTP's three forms."""

    def with_century(year: re.Match[str]) -> str:
        latest = datetime.fromtimestamp(now, UTC).year + 50
        return str(latest - (latest - int(year[0])) % 100)

    try:
        return epoch(parsedate_to_datetime(_TWO_DIGIT_YEAR.sub(with_century, text)))
    except (ValueError, OverflowError, IndexError):
        return None


def epoch(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
