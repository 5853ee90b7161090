"""Reading a reply's body whole, without letting it grow past a limit.

httpx would inflate each chunk, a thousandfold for a hostile one, before its size could be checked.
"""

import re
import zlib
from collections.abc import AsyncIterable

from querymill.stages.http.messages import NoReply

_FRAMED, _BARE = zlib.MAX_WBITS | 32, -zlib.MAX_WBITS  # gzip or zlib; the plain deflate of old servers
# Whether another member follows. Other trailing bytes are ignored, as browsers do.
_NEXT_MEMBER = {_FRAMED: re.compile(rb"\0*+(?=[\x1f\x78])"), _BARE: re.compile(rb"(?![\0\r\n]*+\Z)")}
_STEP = 8192  # zlib copies what is left of its input after each member


async def read_body(stream: AsyncIterable[bytes], content_encoding: str, limit: int) -> bytes:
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
