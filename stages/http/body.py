"""Reading a reply's body without letting it grow past a limit."""

import zlib
from typing import Any

import httpx

ACCEPT_ENCODING = "gzip, deflate"


class TooLarge(Exception):
    """The body is over the limit, as sent or once decompressed."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"the reply is larger than {limit / 2**20:g} MB")


async def read_body(response: httpx.Response, limit: int) -> bytes:
    """Return the decoded body, and close the response. Raises `TooLarge` or an `httpx.HTTPError`.

    httpx would inflate each chunk whole, a thousandfold for a hostile one, before its size could be checked.
    """
    return decoded(
        await read_limited(response.stream, limit), response.headers.get("content-encoding", ""), limit
    )


async def read_limited(stream: Any, limit: int) -> bytes:
    """Read an httpx or httpcore byte stream to its end, and close it."""
    chunks, size = [], 0
    try:
        async for chunk in stream:
            size += len(chunk)
            if size > limit:
                raise TooLarge(limit)
            chunks.append(chunk)
    finally:
        await stream.aclose()
    return b"".join(chunks)


def decoded(body: bytes, content_encoding: str, limit: int) -> bytes:
    for encoding in reversed(content_encoding.lower().split(",")):
        if body and encoding.strip() in ("gzip", "x-gzip", "deflate"):
            body = _inflate(body, limit)
    return body


def _inflate(data: bytes, limit: int) -> bytes:
    for framing in (
        zlib.MAX_WBITS | 32,
        -zlib.MAX_WBITS,
    ):  # gzip or zlib, then the bare deflate of old servers
        try:
            body = zlib.decompressobj(framing).decompress(data, limit + 1)
        except zlib.error:
            continue
        if len(body) > limit:
            raise TooLarge(limit)
        return body
    raise httpx.DecodingError("the reply is not compressed as its Content-Encoding says")
