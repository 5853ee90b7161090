"""From a file or pipe to lines of text: gzip, the encoding and line ends.

A byte that does not fit the encoding becomes a lone surrogate, and fails its own row only.
"""

import codecs
import gzip
import io
import os
import re
import select
import stat
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from io import BytesIO, FileIO
from itertools import chain, filterfalse
from typing import BinaryIO

from querymill.sources.reading import FREE_BYTES, MAX_RATIO, MAX_ROW, OVERSIZED, Reading
from querymill.stages.text import shown

CHUNK = 1 << 18
MOMENT = 0.15  # seconds that a pipe is given, after its first line, to show more of its shape


class ByteStream:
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
        self._rest = self._unpacked() if self.gzipped else iter(self.read, b"")
        self.head = next(self._rest, b"") if self.gzipped else self.read(len(first))

    def chunks(self) -> Iterator[bytes]:
        """Everything, from the start. To be asked once."""
        return chain([self.head], self._rest)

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


_MARK = "querymill.mark"
codecs.register_error(_MARK, lambda error: ("\udcff", getattr(error, "end", 0)))

# What lists are saved in. Rarer encodings would only be wrong guesses for a short file.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1252", "cp1250", "cp1254", "cp1257", "iso8859-2", "iso8859-15", "cp850", "mac-roman"),
    *("cp1251", "koi8-r", "cp866", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_GARBLED = re.compile("Ã[\xa0-\xbfŸ]|â€|\ufffd|\udcff")


class TextStream:
    """A text file in blocks that end at a line end, unless the line is very long. Line ends become \\n."""

    def __init__(self, data: ByteStream, reading: Reading) -> None:
        self._reading = reading
        self.encoding = "UTF-8"  # as the description names it
        self._blocks = self._warning_if_garbled(_blocks(self._decoded(data.chunks())))
        self.head = ""  # the start, to guess from
        for block in self._blocks:
            self.head = (self.head + block).lstrip("\ufeff")
            if reading.streaming or len(self.head) >= CHUNK // 2:
                break
        if _FENCE.match(self.head.lstrip()):  # a list that was copied out of Markdown
            self.head = _FENCE.sub("", self.head)
            self._blocks = (_FENCE.sub("", block) for block in self._blocks)

    def blocks(self) -> Iterator[str]:
        return chain([self.head], self._blocks)

    def lines(self) -> Iterator[str]:
        """Each line without its end; `OVERSIZED` for one that is too long."""
        return chain.from_iterable(_line_lists(self.blocks()))

    def _decoded(self, chunks: Iterator[bytes]) -> Iterator[str]:
        """Plain ASCII reads the same in every encoding, so the first lines that are more than that decide."""
        rest = b""
        for chunk in chunks:
            rest += chunk
            end = len(rest) if len(rest) >= 2 * CHUNK else max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1
            if self._reading.encoding or b"\0" in rest or not rest[:end].isascii():
                break
            yield rest[:end].decode()
            rest = rest[end:]
        if rest:
            yield from codecs.iterdecode(chain([rest], chunks), self._choose(rest), _MARK)

    def _choose(self, sample: bytes) -> str:
        """The user's encoding, unless a byte-order mark or the order of bytes has to be read."""
        reading, named, marked = self._reading, self._reading.encoding, sample.startswith(_BOMS)
        if named and not marked and named not in ("utf-16", "utf-32"):
            codec = named
        elif sample.isascii() and b"\0" not in sample:
            codec = "utf-8"
        else:
            lines = filterfalse(bytes.isascii, sample.splitlines(keepends=True))
            codec = self._detect(sample if marked or b"\0" in sample else b"".join(lines))
            if named and named[:6] != codec[:6]:
                reading.warn("mark", f"is marked as {codec}, so --encoding {named} was not used.")
            elif not (named or marked or codec == "utf-8"):
                words = sample.decode(codec, "replace").split()
                telling = [word for word in words if not word.isascii()] or words
                gives = f"read as {codec}, which gives {shown(' '.join(dict.fromkeys(telling)))}"
                reading.warn("encoding", f"is not UTF-8; {gives}. If that is wrong, use --encoding.")
        name = codec.upper() if codec.startswith("utf") else codec
        if name in ("UTF-16", "UTF-32"):
            name += "-LE" if sample.startswith(codecs.BOM_LE) else "-BE"
        reading.notes[:] = [name if note == self.encoding else note for note in reading.notes]
        self.encoding = name
        return codec

    def _detect(self, sample: bytes) -> str:
        import chardet

        found = chardet.detect(sample, include_encodings=_ENCODINGS, prefer_superset=True)
        if found["encoding"] is None:
            raise self._reading.error(
                "holds binary data, not a query list. Give text, CSV, JSON, Parquet or a spreadsheet; "
                "if it is text, name its encoding with --encoding."
            )
        return codecs.lookup(found["encoding"]).name.removesuffix("-sig")

    def _warning_if_garbled(self, blocks: Iterator[str]) -> Iterator[str]:
        """Point out the first garbled text, with its line if that is near the start."""
        for n, block in enumerate(blocks):
            if any(start in block for start in "Ãâ\ufffd\udcff") and (found := _GARBLED.search(block)):
                around = shown(block[max(0, found.start() - 20) : found.end() + 20])
                message = f"{around} looks garbled, by an earlier export or by a mix of encodings."
                self._reading.warn("garbled", message, 0 if n else block.count("\n", 0, found.start()) + 1)
                yield from chain([block], blocks)
                return
            yield block


def _blocks(texts: Iterable[str]) -> Iterator[str]:
    rest, after_return = "", False
    for text in filter(None, texts):
        # A pipe cannot wait to see whether \n follows \r.
        text, after_return = text.removeprefix("\n") if after_return else text, text.endswith("\r")
        if "\r" in text:
            text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
        text = rest + text
        end = text.rfind("\n") + 1 or (len(text) if len(text) >= CHUNK // 8 else 0)
        rest = text[end:]
        if end:
            yield text[:end]
    if rest := rest.rstrip("\x1a"):  # DOS ends a file with Ctrl-Z
        yield rest


def _line_lists(blocks: Iterable[str]) -> Iterator[list[str]]:
    rest = ""
    for block in blocks:
        lines = block.split("\n")
        lines[0] = OVERSIZED if rest is OVERSIZED or len(rest) + len(lines[0]) > MAX_ROW else rest + lines[0]
        rest = lines.pop()
        yield lines
    if rest:
        yield [rest]
