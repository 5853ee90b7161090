"""Bytes from files and pipes, unpacked where they are gzipped."""

import gzip
import os
import select
import stat
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from io import BytesIO, FileIO
from itertools import chain
from typing import BinaryIO

from querymill.sources.reading import FREE_BYTES, MAX_RATIO, Reading

CHUNK = 1 << 18
MOMENT = 0.15  # seconds that a pipe is given, after its first line, to show more of its shape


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
        self._ended, self._taken = False, 0
        first = self._first_bytes()
        self._waiting = BytesIO(first)
        self.gzipped = first.startswith(b"\x1f\x8b")
        self._rest = self._content()
        self.head = next(self._rest, b"") if self.gzipped else self.read(len(first))

    def chunks(self) -> Iterator[bytes]:
        """Everything, from the start. A file can be asked again; a pipe cannot."""
        if self._reading.streaming:
            return chain([self.head], self._rest)
        self._file.seek(0)
        self._waiting, self._ended, self._taken = BytesIO(), False, 0
        return self._content()

    def read(self, size: int = 0) -> bytes:
        """The next bytes as they are stored, without waiting for more than have arrived."""
        data = self._waiting.read(size or CHUNK) or self._read(size or CHUNK)
        self._taken += len(data)
        return data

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
            data += self._read(CHUNK)
        return data

    def _ready(self, timeout: float) -> bool:
        if not self._reading.streaming:
            return True
        try:
            return bool(select.select([self._file], [], [], timeout)[0])
        except (OSError, ValueError):  # Windows cannot ask a pipe
            return False

    def _read(self, size: int) -> bytes:
        if self._ended:
            return b""
        try:
            while (data := self._file.read(size)) is None:  # a parent left the pipe non-blocking
                self._ready(60)
        except OSError as error:
            raise self._reading.error(f"cannot be read ({error.strerror}).") from None
        except ValueError:
            raise self._reading.error("was closed before its end.") from None
        self._ended = not data  # a terminal reports its end only once
        return data

    def _content(self) -> Iterator[bytes]:
        return self._unpacked() if self.gzipped else iter(self.read, b"")

    def _unpacked(self) -> Iterator[bytes]:
        file = gzip.GzipFile(fileobj=self, mode="rb")  # type: ignore[call-overload]
        try:
            while chunk := file.read1(CHUNK):
                if file.tell() > max(FREE_BYTES, self._taken * MAX_RATIO):
                    raise self._reading.error(
                        f"unpacks to over {MAX_RATIO} times its size. If that is right, unpack it first."
                    )
                yield chunk
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            fault = "cut short" if isinstance(error, EOFError) else "damaged"
            raise self._reading.error(f"the gzip data is {fault}. Get a fresh copy.") from None
