"""A row's cells as JSON, which is how a run folder keeps them."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from querymill.sources.reading import MAX_DEPTH, TOO_DEEP, SheetCell, is_missing
from querymill.stages.text import storable

_JSON_TYPES = frozenset({str, int, float, bool, type(None), list, dict})
_encode = msgspec.json.Encoder(enc_hook=str.__str__).encode  # the hook takes a `SheetCell`, and no other type


def text_json(names: Sequence[str]) -> Callable[..., str]:
    """A function that gives the JSON of text cells with these names, in half the time of a dict."""
    fields = {f"_{n}": name for n, name in enumerate(names)}

    def quick(*cells: str) -> str:
        try:
            return _encode(shape(*cells)).decode()
        except UnicodeError:
            return general(*cells)

    def general(*cells: str) -> str:
        return as_json(dict(zip(names, cells, strict=True)))

    try:
        shape = msgspec.defstruct("Cells", list(fields), rename=fields, gc=False)
    except ValueError:  # a name that JSON has to escape
        return general
    return quick


def typed_json(names: Sequence[Any], cells: Sequence[object]) -> tuple[str, str | None]:
    """The cells with their types, and which of them are dates or times. Raises ValueError if too deep."""
    values = dict(zip(names, cells, strict=False))
    if _JSON_TYPES.issuperset(map(type, cells)):
        return as_json(values), None
    types = {}
    for name, value in values.items():
        if type(value) is SheetCell and not isinstance(value.value, timedelta):
            value = values[name] = value.value
        if isinstance(value, date | time) and not is_missing(value):
            types[name] = (
                "datetime" if isinstance(value, datetime) else "date" if isinstance(value, date) else "time"
            )
        elif isinstance(value, Decimal):
            values[name] = (
                float(value) if value.is_finite() and Decimal(str(float(value))) == value else value
            )
        elif isinstance(value, bytes):
            values[name] = value.decode(errors="replace")
    return as_json(values), as_json(types) if types else None


def as_json(cells: Mapping[Any, object]) -> str:
    """What JSON has no type for becomes a string. Raises ValueError if too deep."""
    try:
        data = _encode(cells)
        if len(data) < MAX_DEPTH or data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
            return data.decode()
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
        pass
    return _encode(_plain(cells, MAX_DEPTH)).decode()


def _plain(value: object, depth: int) -> object:
    if isinstance(value, str):
        return storable(str(value))
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        if not depth:
            raise ValueError(TOO_DEEP)
        if isinstance(value, Mapping):
            return {storable(str(key)): _plain(item, depth - 1) for key, item in value.items()}
        return [_plain(item, depth - 1) for item in value]
    if type(value) in (bool, int, float):
        return value
    if is_missing(value):
        return None
    if hasattr(value, "tolist"):  # NumPy
        return _plain(value.tolist(), depth)
    return storable(value.isoformat() if hasattr(value, "isoformat") else str(value))
