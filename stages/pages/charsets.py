"""Bytes to text, for pages that name their charset rightly, wrongly or not at all."""

import codecs
import re
from contextlib import suppress

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_IN_HEADER = re.compile(r"""charset\s*=\s*["']?([\w-]{1,40})""", re.IGNORECASE)
_IN_MARKUP = re.compile(
    rb"""<(?:meta[^<>]*?charset|\?xml[^<>]*?encoding)\s*=\s*["']?([\w-]{1,40})""", re.IGNORECASE
)
_LABELS = {"windows-874": "cp874", "windows-31j": "cp932", "x-sjis": "cp932", "iso-8859-8-i": "iso8859-8"}
# Browsers read these as their supersets, and pages rely on it.
_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "tis-620": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "big5": "big5hkscs",
}
# Python has codecs that are no charsets, such as "punycode" and "unicode_escape".
_CHARSETS = ("utf-8", "utf-16", "cp", "iso", "koi8", "mac-", "gb", "big5", "euc", "shift_jis")


def decode(body: bytes, content_type: str) -> str:
    """Try the byte order mark, UTF-8, the header, the markup and detection, in that order."""
    for mark, name in _MARKS:
        if body.startswith(mark):
            return body.decode(name, "replace")
    header = _IN_HEADER.search(content_type)
    markup = _IN_MARKUP.search(body, 0, 8192)
    labels = (header and header[1], markup and markup[1].decode())
    named = [codec for label in labels if label and (codec := _codec(label))]
    if b"\0" not in body[:1000]:
        named = [codec for codec in named if not codec.startswith("utf-16")]
    # Other charsets are hardly ever valid UTF-8 by chance, except for those made of ASCII's bytes.
    first = [codec for codec in named if codec.startswith(("utf-16", "iso2022"))]
    # Latin-1 is what servers say when nobody told them, so the page's own word counts for more.
    named.sort(key=lambda codec: codec == "cp1252")
    for codec in (*first, "utf-8"):
        with suppress(UnicodeError):
            return body.decode(codec)
    for codec in ("utf-8", *named):
        text = body.decode(codec, "replace")
        # A few broken bytes do not make the charset the wrong one.
        if text.count("\ufffd") * 4 <= len(text) - len(text.encode("ascii", "ignore")):
            return text
    return body.decode(_detect(body), "replace")


def _codec(label: str) -> str | None:
    try:
        name = codecs.lookup(_LABELS.get(label.lower(), label)).name
    except LookupError:
        return None
    name = _SUPERSETS.get(name, name)
    return name if name.startswith(_CHARSETS) else None


def _detect(body: bytes) -> str:
    from charset_normalizer import from_bytes

    # Markup and scripts would drown the evidence.
    sample = b" ".join(part for part in re.split(rb"[<>\n]", body[:1_000_000]) if not part.isascii())
    guesses = from_bytes(sample[:50_000], preemptive_behaviour=False)
    best = guesses.best()
    if best is None:
        return "cp1252"
    # A few accents fit many Latin charsets equally well, and one of them is by far the commonest.
    western = any("cp1252" in guess.could_be_from_charset and guess.chaos <= best.chaos for guess in guesses)
    return "cp1252" if western and sum(byte > 127 for byte in sample) < len(sample) / 8 else best.encoding
