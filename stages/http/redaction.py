"""Hiding a key that a server echoes, however it is written."""

import re
from base64 import b64encode
from functools import lru_cache
from html.entities import html5

_WORD = re.compile(r"[\w.-]+")
_DISTINCT = 8  # a text of this length that is no word does not occur by chance


def redact(text: str, secret: str | None, shortest: int = 4) -> str:
    """Hide a key. One shorter than `shortest` is too likely to be an ordinary word to be replaced."""
    if not secret or not _may_hold(text.encode(errors="replace"), secret, shortest):
        return text
    return _pattern(secret, shortest).sub("[key]", text)


def redact_body(body: bytes, secret: str | None, shortest: int) -> bytes:
    if not secret or not _may_hold(body, secret, shortest):
        return body
    return redact(body.decode(errors="surrogateescape"), secret, shortest).encode(errors="surrogateescape")


def _may_hold(data: bytes, secret: str, shortest: int) -> bool:
    """Most replies hold no trace of the key, which is a hundred times quicker to see than to search them."""
    for first, traces in _traces(secret, shortest).items():
        if first in data and any(map(data.__contains__, traces)):  # one byte is found quickest of all
            return True
    return False


def _forms(secret: str, shortest: int) -> list[str]:
    """The key, the password of a `login:password`, and the key in Basic authentication."""
    forms = [secret, secret.partition(":")[2]]
    if len(secret) >= min(shortest, _DISTINCT):
        raw = secret.encode(errors="replace")
        forms += [b64encode(raw + end).decode() for end in (b":", b"")]
        # Behind a user's name, the key may start at any of the three bytes of a base64 group.
        forms += [b64encode(raw[skip : len(raw) - (len(raw) - skip) % 3]).decode() for skip in range(3)]
    return [
        form
        for form in forms
        if len(form) >= shortest or (len(form) >= _DISTINCT and not _WORD.fullmatch(form))
    ]


@lru_cache(maxsize=1024)
def _pattern(secret: str, shortest: int) -> re.Pattern[str]:
    return re.compile("|".join("".join(map(_spellings, form)) for form in _forms(secret, shortest)))


@lru_cache(maxsize=256)
def _spellings(char: str) -> str:
    """One character in JSON, a URL or HTML, each perhaps escaped again."""
    code = ord(char)
    entities = [f"#0*{code};", f"#x0*{code:x};", *(name for name in html5 if html5[name] == char)]
    escapes = [
        rf"\\{{1,8}}u{code:04x}",
        "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="replace")),
        rf"(?:&|\\u0026)(?:amp;)?(?:{'|'.join(sorted(entities, key=len, reverse=True))})",
    ]
    plain = "[+ ]" if char in "+ " else re.escape(char)
    if char in "/\"'\\":
        plain = r"\\{0,8}" + plain
    return f"(?:(?i:{'|'.join(escapes)})|{plain})"


@lru_cache(maxsize=1024)
def _traces(secret: str, shortest: int) -> dict[bytes, set[bytes]]:
    """Escaping leaves letters and digits alone, or else changes them all. They are by their first byte."""
    runs = [max(re.split("[^A-Za-z0-9]", form), key=len)[:16] for form in _forms(secret, shortest)]
    styles = ("\\u{:04x}", "\\u{:04X}", "%{:02x}", "%{:02X}", "&#{};", "&#x{:x};", "&#x{:X};")
    escaped = ["".join(style.format(ord(char)) for char in run) for run in runs[:1] for style in styles]
    found: dict[bytes, set[bytes]] = {}
    for trace in runs + escaped:
        found.setdefault(trace[:1].encode(), set()).add(trace.encode())
    return found
