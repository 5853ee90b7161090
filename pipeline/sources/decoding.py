"""From bytes to text. Bytes that fit no encoding become lone surrogates, so that only their row fails."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from querymill.config.options import shown
from querymill.sources.reading import MAX_ROW, OVERSIZED, Reading
from querymill.sources.streams import CHUNK, Bytes

_MARK = "querymill.mark"
codecs.register_error(_MARK, lambda error: ("\udcff", getattr(error, "end", 0)))

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_WESTERN = "cp1252"
_LATIN = ("cp1252", "cp1250", "cp1254", "cp1257", "iso8859-2", "iso8859-15", "cp850", "mac-roman")
_OTHER_SCRIPTS = (
    *("cp1251", "koi8-r", "cp866", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
_SIGNS = "‘’“”„«»–—…¿¡·\xa0"
_ODD_LINES = 500  # that a guess looks at
_ESCAPED = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[^\x00-\x7f\udc80-\udcff]")
_BINARY = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_MOJIBAKE = re.compile("Ã[\xa0-\xbfŸ]|â€|\ufffd")
# What other code pages look like when read as Windows-1252: runs of accents, and signs inside words.
_NOT_WESTERN = re.compile(
    "[À-ÿ]{4}|[a-z][À-ÞŠŽŸ]|[A-Za-zÀ-ÿ][ƒ†‡ˆ‰˜¡-¦¨¬¯±³¶¸¹¼-¿×÷\u201a][A-Za-zÀ-ÿ]|[ƒ†‡ˆ˜¤¦¨¬¯¸][^\0-\x7f]"  # noqa: RUF001
)


class Text:
    """A text file in blocks that end at a line end, unless the line is very long. Line ends become \\n."""

    def __init__(self, data: Bytes, reading: Reading) -> None:
        self._reading = reading
        self._second: str | None = None  # for the lines of a UTF-8 file that are not UTF-8
        self._mixed = False
        known = _declared(reading, data.head) or _wide(data.head)
        if not reading.encoding:
            self._refuse_binary(data.head[:8192].decode(known or "latin-1", "replace"))
        codec = known or self._survey([data.head] if reading.streaming else data.chunks())
        self._mixed = not known and codec == "utf-8" and (reading.streaming or self._second is not None)
        self.encoding = codec.upper() if codec.startswith("utf") else codec
        if self._second:
            self.encoding += f" mixed with {self._second}"
        blocks = _blocks(data.chunks(), codec)
        self._blocks = map(self._repaired, blocks) if self._mixed else blocks
        self.head = ""  # the start, to guess from
        for block in self._blocks:
            self.head = (self.head + block).lstrip("\ufeff")
            if reading.streaming or len(self.head) >= CHUNK // 2:
                break
        if _FENCE.match(self.head.lstrip()):  # a list that was copied out of Markdown
            self.head = _FENCE.sub("", self.head)
            self._blocks = (_FENCE.sub("", block) for block in self._blocks)
        if found := _MOJIBAKE.search(self.head):
            around = self.head[max(0, found.start() - 20) : found.end() + 20]
            line = self.head.count("\n", 0, found.start()) + 1
            reading.warn("garbled", f"{shown(around)} looks garbled by an earlier export.", line)

    def blocks(self) -> Iterator[str]:
        return chain([self.head], self._blocks)

    def lines(self) -> Iterator[str]:
        """Each line without its end; `OVERSIZED` for one that is too long."""
        return chain.from_iterable(self._line_lists())

    def _line_lists(self) -> Iterator[list[str]]:
        rest = ""
        for block in self.blocks():
            lines = block.split("\n")
            lines[0] = (
                OVERSIZED if rest is OVERSIZED or len(rest) + len(lines[0]) > MAX_ROW else rest + lines[0]
            )
            rest = lines.pop()
            yield lines
        if rest:
            yield [rest]

    def _refuse_binary(self, start: str) -> None:
        if len(_BINARY.findall(start)) > 2 + len(start) // 50:
            raise self._reading.error(
                "holds binary data, not a query list. Give text, CSV, JSON, Parquet or a spreadsheet; "
                "if it is text, name its encoding with --encoding."
            )

    def _survey(self, chunks: Iterable[bytes]) -> str:
        """Look through everything for lines that are not UTF-8, and return the encoding of the rest."""
        odd: list[str] = []
        sound = 0  # lines that are UTF-8, and not merely ASCII
        for block in _blocks(chunks, "utf-8", final=not self._reading.streaming):
            if block.isascii() or (sound > _ODD_LINES and _is_sound(block)):
                continue
            for line in block.split("\n"):
                if _ESCAPED.search(line):
                    odd.append(line)
                elif not line.isascii():
                    sound += 1
            if len(odd) >= _ODD_LINES:
                break
        if not odd:
            return "utf-8"
        # A few lines of any East Asian or Cyrillic list are valid UTF-8 by chance.
        mixed = sound * 10 > len(odd)
        codec, choices = _guess([line for line in odd if not (mixed and _is_damaged(line))])
        if mixed or (sound and codec == _WESTERN):
            self._second = codec
            return "utf-8"
        if codec is None:
            raise self._reading.error(
                f"is not UTF-8, and its encoding is not clear{choices}. Name it with --encoding."
            )
        example = _excerpt(odd[0], codec)
        self._reading.warn(
            "encoding",
            f"is not UTF-8; read as {codec}, which gives {example}. If that is wrong, use --encoding.",
        )
        return codec

    def _repaired(self, block: str) -> str:
        if _is_sound(block):
            return block
        lines = block.split("\n")
        odd = [n for n, line in enumerate(lines) if _ESCAPED.search(line) and not _is_damaged(line)]
        self._second = self._second or _guess([lines[n] for n in odd])[0]
        if codec := self._second:
            for n in odd:
                example = _excerpt(lines[n], codec)
                self._reading.warn("mixed", f"a line is not UTF-8; read as {codec}, which gives {example}.")
                lines[n] = _raw(lines[n]).decode(codec, _MARK)
        return "\n".join(lines)


def _declared(reading: Reading, head: bytes) -> str | None:
    """The encoding that a byte-order mark or the user names. A mark is the surer of the two."""
    marked = next((codec for bom, codec in _BOMS.items() if head.startswith(bom)), None)
    if not reading.encoding:
        return marked
    try:
        b" ".decode(reading.encoding, _MARK)
        codec = codecs.lookup(reading.encoding).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise reading.error(
            f"--encoding {shown(reading.encoding)} is not known. Try utf-8, utf-16, cp1252 or shift_jis."
        ) from None
    if marked := marked or ("utf-8" if head.startswith(codecs.BOM_UTF8) else None):
        if not marked.startswith(codec):
            reading.warn("mark", f"starts with the mark of {marked}, so --encoding {codec} was not used.")
        return marked
    if codec in ("utf-16", "utf-32"):
        return _wide(head) or f"{codec}-le"
    return _WESTERN if codec == "iso8859-1" else codec  # what is called Latin-1 has Windows' quotes in it


def _wide(head: bytes) -> str | None:
    """Recognise UTF-16 and UTF-32 without a mark, by where their zero bytes fall."""
    if b"\0" not in head:
        return None
    start = head[:8192]
    best, most = None, 0
    for codec in _BOMS.values():
        text = codecs.getincrementaldecoder(codec)(_MARK).decode(start)
        plain = len(text.encode("ascii", "ignore"))
        sound = text.count("\udcff") + len(_BINARY.findall(text)) <= len(text) // 500
        # One stray zero in an ordinary file leaves that file's line ends without theirs.
        ends = text.count("\n") * 2 >= start.count(b"\n") and ("\n" in text or plain * 4 > len(text))
        if sound and (ends or text.count("\n") > 3) and plain > most:
            best, most = codec, plain
    return best


def _blocks(chunks: Iterable[bytes], codec: str, *, final: bool = True) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(codec)("surrogateescape" if codec == "utf-8" else _MARK)
    rest, after_return = "", False
    for chunk in chunks:
        if not (text := decoder.decode(chunk)):
            continue
        # A pipe cannot wait to see whether \n follows \r.
        text, after_return = text.removeprefix("\n") if after_return else text, text.endswith("\r")
        if "\r" in text:
            text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
        text = rest + text
        end = text.rfind("\n") + 1 or (len(text) if len(text) >= CHUNK // 8 else 0)
        rest = text[end:]
        if end:
            yield text[:end]
    if rest := (rest + decoder.decode(b"", final)).rstrip("\x1a"):  # DOS ends a file with Ctrl-Z
        yield rest


def _is_sound(block: str) -> bool:
    try:
        block.encode()
    except UnicodeEncodeError:
        return False
    return True


def _is_damaged(line: str) -> bool:
    """Whether a line that is not UTF-8 is broken UTF-8, rather than something else."""
    return len(_DECODED.findall(line)) * 2 >= len(_ESCAPED.findall(line)) or bool(
        re.search("[\udcc3\udce2]$|\udce2\udc80", line)
    )


def _raw(line: str) -> bytes:
    return line.encode("utf-8", "surrogateescape")


def _excerpt(line: str, codec: str) -> str:
    text = _raw(line).decode(codec, "replace")
    first = next((n for n, char in enumerate(text) if not char.isascii()), 0)
    return shown(text[max(0, first - 20) :])


def _misspellings(text: str) -> int:
    """Count the capitals, signs, controls and foreign letters that stand inside words of small letters."""
    return sum(
        "\x80" <= char <= "\x9f"
        or (char.isupper() and left.islower())
        or (right.islower() and not char.isalpha() and char not in _SIGNS)
        or ("\u0370" <= char <= "\u06ff" and "a" <= right <= "z")
        for left, char, right in zip(" " + text, text, text[1:], strict=False)
        if not char.isascii()
    )


def _guess(lines: list[str]) -> tuple[str | None, str]:
    """Return the encoding of these lines, or else None and the likeliest readings for a message."""
    if not lines:
        return None, ""
    import chardet

    # Only the words around the odd bytes say anything: the rest may be numbers and English headers.
    cells = (cell for line in lines[:_ODD_LINES] for cell in re.split("[\t,;]", line) if not cell.isascii())
    sample = b"\n".join(_raw(cell) for cell in dict.fromkeys(cells))[:50_000] + b"\n"
    tolerated = sample.count(b"\n") // 20
    western = sample.decode(_WESTERN, "replace")
    flawed = len(_NOT_WESTERN.findall(western)) + western.count("\ufffd") > tolerated
    # Other scripts come in runs of high bytes. A lone one among ASCII letters is an accent or a sign.
    latin = not flawed and not re.search(rb"[\x80-\xff]{2}", sample)
    if latin and not re.search(r"[^\W\d][^\0-\x7f][^\W\d]", western):
        return _WESTERN, ""  # signs and word ends alone tell no language
    readings: dict[str, tuple[str, float]] = {}  # encodings that give the same text count as one
    candidates = _LATIN if latin else _LATIN + _OTHER_SCRIPTS
    for found in chardet.detect_all(sample, ignore_threshold=True, include_encodings=candidates):
        codec = codecs.lookup(found["encoding"] or _WESTERN).name
        readings.setdefault(sample.decode(codec, "replace"), (codec, found["confidence"]))
    score = readings.pop(western, ("", 0))[1]
    best = max((confidence for _, confidence in readings.values()), default=0)
    ranked = [choice for text, choice in readings.items() if _misspellings(text) <= tolerated]
    if not flawed and (not ranked or score >= ranked[0][1] * 0.75):
        return _WESTERN, ""
    if ranked and ranked[0][1] == best and (len(ranked) == 1 or best > ranked[1][1] * 1.25):
        return ranked[0][0], ""
    likely = [*(codec for codec, _ in ranked[:3]), _WESTERN]
    return None, f" ({'; '.join(f'{codec} gives {_excerpt(lines[0], codec)}' for codec in likely)})"
