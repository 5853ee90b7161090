"""Text from users and providers, made safe to store and to show."""

import json
import re
from typing import Any

import msgspec

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTROL_BUT_LAYOUT = re.compile(f"(?![\n\t]){_CONTROL.pattern}")
_decode = msgspec.json.Decoder().decode


def storable(text: str) -> str:
    """Replace lone surrogates, which no UTF-8 file can hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str, *, multiline: bool = False) -> str:
    """Replace the characters that a terminal would obey instead of showing."""
    return (_CONTROL_BUT_LAYOUT if multiline else _CONTROL).sub(" ", text)


def load_json(data: bytes) -> Any:
    """Decode JSON, forgiving bad UTF-8, lone surrogates, NaN and raw control characters.

    Every string in the result can be stored. Raises ValueError for anything else, deep nesting included.
    """
    try:
        try:
            return _decode(data)
        except (msgspec.MsgspecError, UnicodeError):
            value = json.loads(data.decode("utf-8-sig", "replace"), strict=False)
            return json.loads(storable(json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
