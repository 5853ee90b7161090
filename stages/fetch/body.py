"""Reading a reply's body without letting it grow past a limit."""

import zlib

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
    stream = response.stream
    assert isinstance(stream, httpx.AsyncByteStream)
    chunks, size = [], 0
    try:
        async for chunk in stream:
            size += len(chunk)
            if size > limit:
                raise TooLarge(limit)
            chunks.append(chunk)
    finally:
        await stream.aclose()
    body = b"".join(chunks)
    for encoding in reversed(response.headers.get("content-encoding", "").lower().split(",")):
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
