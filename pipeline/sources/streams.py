"""Bytes from files and pipes, unpacked where they are gzipped."""

import os
import select
import stat
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from io import FileIO
from itertools import chain
from typing import BinaryIO

from querymill.sources.reading import FREE_BYTES, MAX_RATIO, Reading

CHUNK = 1 << 18
MOMENT = 0.15  # seconds that a pipe is given, after its first line, to show more of its shape
_GZIP = b"\x1f\x8b"


class Bytes:
    """The content of a file or pipe. `head` is its start, or as much of that as has arrived.

    Reads are unbuffered: a thread that waits on a buffered stdin holds a lock that the interpreter
    needs in order to exit.
    """

    def __init__(self, path: str, reading: Reading, stack: ExitStack) -> None:
        self._reading, self._stack = reading, stack
        try:
            self._file = FileIO(0, closefd=False) if path == "-" else FileIO(path)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise reading.error(f"cannot be opened ({cause}). Give the path of a query list.") from None
        stack.enter_context(self._file)
        reading.streaming = path == "-" or not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        self._ended = False
        self._arrived = self._first_bytes()
        self.gzipped = self._arrived.startswith(_GZIP)
        self.head = self._arrived
        if self.gzipped:
            self._rest = self._unpacked(self._raw())
            self.head = b""
            for chunk in self._rest:
                self.head += chunk
                if len(self.head) >= CHUNK or (reading.streaming and b"\n" in chunk and not self._ready(0)):
                    break

    def chunks(self) -> Iterator[bytes]:
        """Everything, from the start. A file can be asked again; a pipe cannot."""
        if self._reading.streaming:
            return chain([self.head], self._rest) if self.gzipped else self._raw()
        self._file.seek(len(self._arrived))
        self._ended = False
        return self._unpacked(self._raw()) if self.gzipped else self._raw()

    def seekable(self) -> BinaryIO:
        """The content as a file, for the formats that keep their index at the end."""
        if not (self.gzipped or self._reading.streaming):
            self._file.seek(0)
            return self._file
        try:
            spool = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            spool.writelines(self.chunks())
            spool.seek(0)
        except OSError as error:
            raise self._reading.error(
                f"cannot be copied to a temporary file ({error.strerror}). Make room, or set TMPDIR."
            ) from None
        return spool

    def _first_bytes(self) -> bytes:
        """Wait for one whole line that is not blank, then take what comes within a moment."""
        data, deadline = b"", None
        while len(data) < CHUNK and not self._ended:
            if deadline is None and (b"\n" in data.lstrip() or b"\r" in data.lstrip()):
                deadline = time.monotonic() + MOMENT
            if deadline is not None and not self._ready(max(0, deadline - time.monotonic())):
                break
            data += self._read()
        return data

    def _ready(self, timeout: float) -> bool:
        if not self._reading.streaming:
            return True
        try:
            return bool(select.select([self._file], [], [], timeout)[0])
        except (OSError, ValueError):  # Windows cannot ask a pipe
            return False

    def _read(self) -> bytes:
        try:
            while (data := self._file.read(CHUNK)) is None:  # a parent left the pipe non-blocking
                self._ready(60)
        except OSError as error:
            raise self._reading.error(f"cannot be read ({error.strerror}).") from None
        except ValueError:
            raise self._reading.error("was closed before its end.") from None
        self._ended = not data  # a terminal reports its end only once
        return data

    def _raw(self) -> Iterator[bytes]:
        yield self._arrived
        while not self._ended:
            yield self._read()

    def _unpacked(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        member, packed, unpacked = zlib.decompressobj(wbits=31), 0, 0
        for data in chunks:
            packed += len(data)
            while True:
                if member.eof:  # gzip files can be joined end to end, and padded with zeros
                    if not (data := data.lstrip(b"\0")):
                        break
                    member = zlib.decompressobj(wbits=31)
                try:
                    chunk = member.decompress(data, CHUNK)
                except zlib.error:
                    raise self._reading.error("the gzip data is damaged. Get a fresh copy.") from None
                data = member.unused_data if member.eof else member.unconsumed_tail
                unpacked += len(chunk)
                if unpacked > max(FREE_BYTES, packed * MAX_RATIO):
                    raise self._reading.error(
                        f"unpacks to over {MAX_RATIO} times its size. If that is right, unpack it first."
                    )
                if chunk:
                    yield chunk
                elif not data:
                    break
        if not member.eof:
            raise self._reading.error("the gzip data is cut short. Get a fresh copy.")
