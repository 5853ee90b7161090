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
from itertools import chain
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
_SAMPLE_BYTES = 1 << 16
# A few accents fit several code pages. These words tip a short list toward the commonest, Windows-1252,
# and weigh nothing in a long one.
_WESTERN = b" der the e les "
_LONG_ASCII = re.compile(rb"([\0-\x7f]{30})[\0-\x7f]+([\0-\x7f]{30})")
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_GARBLED = re.compile("Ã[\xa0-\xbfŸ]|â€|\ufffd|\udcff")
_ADVICE = "Save the whole file as UTF-8, or name its --encoding."


class TextStream:
    """A text file in blocks that end at a line end, unless the line is very long. Line ends become \\n."""

    def __init__(self, data: ByteStream, reading: Reading) -> None:
        self._reading = reading
        self._codec = self._choose(data)  # None while there has been nothing but ASCII
        self.encoding = re.sub("^utf.*", lambda name: name[0].upper(), self._codec or "utf-8")
        if self.encoding in ("UTF-16", "UTF-32"):
            self.encoding += "-LE" if data.head.startswith(codecs.BOM_LE) else "-BE"
        self._blocks = self._watched(_blocks(self._decoded(data.chunks())))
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

    def _choose(self, data: ByteStream) -> str | None:
        """Take the user's encoding, unless the file has a byte-order mark, or else ask chardet."""
        reading, named = self._reading, self._reading.encoding
        marked = data.head.startswith(_BOMS)
        if named and not marked and named not in ("utf-16", "utf-32"):
            return named
        if marked or b"\0" in data.head:  # marks, UTF-16 and binary data show in the bytes as they lie
            codec = self._detect(data.head * (3 if len(data.head) < 10 else 1))  # chardet wants ten bytes
        else:
            codec = None if reading.streaming else self._detect(_sample(data.chunks()))
        if named and codec and named[:6] != codec[:6]:
            reading.warn("mark", f"is marked as {codec}, so --encoding {named} was not used.")
        return codec

    def _detect(self, sample: bytes) -> str | None:
        if not sample:
            return None
        import chardet

        found = chardet.detect(
            sample, max_bytes=len(sample), include_encodings=_ENCODINGS, prefer_superset=True
        )["encoding"]
        if found is None:
            raise self._reading.error(
                "holds binary data, not a query list. Give text, CSV, JSON, Parquet or a spreadsheet; "
                "if it is text, name its encoding with --encoding."
            )
        codec = codecs.lookup(found).name.removesuffix("-sig")
        if not codec.startswith("utf") and not sample.isascii():
            self._doubt(codec, [word for word in sample.split(b",") if not word.isascii()])
        elif sample.count(b"\n") > 1 and "\n" not in sample.decode(codec, "replace"):  # a stray zero byte
            self._reading.warn("mixed", f"loses its lines and looks garbled when read as {codec}. {_ADVICE}")
        return None if sample.isascii() and not codec.startswith("utf") else codec

    def _doubt(self, codec: str, words: list[bytes]) -> None:
        """Show what a guessed code page gives, and what it does to any words that are UTF-8."""
        example = shown(b" ".join(dict.fromkeys(words)).decode(codec, "replace"))
        message = f"is not UTF-8; read as {codec}, which gives {example}. If that is wrong, use --encoding."
        self._reading.warn("encoding", message)
        utf8 = [word for word in words if "\ufffd" not in word.decode(errors="replace")]
        if len(utf8) * 10 > len(words):  # a few words of any East Asian list are valid UTF-8 by chance
            message = f"mixes encodings, so {shown(utf8[0].decode())} is garbled when read as {codec}."
            self._reading.warn("mixed", f"{message} {_ADVICE}")

    def _decoded(self, chunks: Iterator[bytes]) -> Iterator[str]:
        """A pipe cannot be looked through, so its encoding is judged from the first lines that tell."""
        rest = b""  # the start of a line, which is too little to judge from
        while not self._codec and (chunk := next(chunks, None)) is not None:
            rest += chunk
            end = len(rest) if len(rest) >= CHUNK else max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1
            if rest[:end].isascii():
                yield rest[:end].decode()
                rest = rest[end:]
            else:
                break
        self._codec = self._codec or self._detect(_sample([rest]))
        yield from codecs.iterdecode(chain([rest], chunks), self._codec or "utf-8", _MARK)

    def _watched(self, blocks: Iterator[str]) -> Iterator[str]:
        """Point out the first garbled text, with its line if that is near the start."""
        for n, block in enumerate(blocks):
            if any(start in block for start in "Ãâ\ufffd\udcff") and (found := _GARBLED.search(block)):
                around = shown(block[max(0, found.start() - 20) : found.end() + 20])
                message = f"{around} looks garbled, by an earlier export or by a mix of encodings."
                self._reading.warn("garbled", message, 0 if n else block.count("\n", 0, found.start()) + 1)
                yield from chain([block], blocks)
                return
            yield block


def _sample(chunks: Iterable[bytes]) -> bytes:
    """The words around the bytes that are not ASCII, however late those come.

    Commas stand between the words: with spaces, chardet takes "è vero" for Russian.
    """
    sample = b""
    for chunk in chunks:
        if not chunk.isascii():
            sample += _LONG_ASCII.sub(rb"\1\2", chunk)
            if len(sample) > _SAMPLE_BYTES:
                break
    return sample and _WESTERN + re.sub(rb"[\0- ]+", b",", b" " + sample)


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
