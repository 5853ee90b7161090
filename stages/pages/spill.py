"""A body as it was sent, held until it can be extracted. A large one waits on disk."""

import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress

from querymill.stages.errors import write_error
from querymill.stages.http.body import read_body
from querymill.stages.http.messages import NoReply

IN_MEMORY = 256 * 1024


class Spill:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY, prefix="querymill-")  # noqa: SIM115

    async def fill(self, stream: AsyncIterable[bytes]) -> None:
        async for chunk in stream:
            if self._file.tell() + len(chunk) > self._limit:
                raise NoReply("too_large", "")
            try:
                self._file.write(chunk)
                self._file.flush()
            except OSError as error:  # which must not pass for the connection's
                raise write_error(tempfile.gettempdir(), error) from None

    async def read(self, content_encoding: str) -> bytes:
        async def whole() -> AsyncIterator[bytes]:
            yield self._file.read()

        self._file.seek(0)
        return await read_body(whole(), content_encoding, self._limit)

    def close(self) -> None:
        with suppress(OSError):  # `fill` has told of it
            self._file.close()
