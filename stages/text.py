"""Text for people: users' and providers' words made safe to store and show, and how figures are written."""

import difflib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import msgspec
from rich.cells import cell_len, set_cell_size

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTROL_BUT_LAYOUT = re.compile(f"(?![\n\t]){_CONTROL.pattern}")
_MEASURED = 2048  # rows that set the widths of a table
_GAP = "  "
_NARROWEST = 12  # a column of text is not cut below this
_WIDEST_PADDING = 80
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


def shown(value: object) -> str:
    """Quote the start of a user's value for a message."""
    text = printable(str(value)[:61])
    return f'"{text[:60]}…"' if len(text) > 60 else f'"{text}"'


def suggestion(found: str, known: Collection[str]) -> str:
    """What follows an unknown name in a message: the nearest known one, or else all of them."""
    if close := difflib.get_close_matches(found, known, 1):
        return f' (did you mean "{close[0]}"?)'
    return f" (there are: {', '.join(known)})" if known else ""


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "1,200 searches"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('ch', 's')) else 's'}"


def money(usd: float | None) -> str:
    """Dollars and cents. Under a dollar, up to four decimals where they say more."""
    if usd is None:
        return "unknown"
    return f"${usd:,.2f}" if usd >= 1 or round(usd, 2) == round(usd, 4) else f"${usd:.4f}".rstrip("0")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.{0 if seconds >= 10 else 1 if seconds >= 1 else 2}f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min"


def percent(share: float) -> str:
    """A share of 1, never rounded to nothing or to everything."""
    if share in (0, 1):
        return f"{share:.0%}"
    if 0 < share < 0.01:
        return "<0.01%" if share < 0.0001 else f"{share:.2%}"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def table_lines(
    names: list[str], numeric: list[bool], rows: Iterable[Iterable[str]], width: int | None
) -> Iterator[str]:
    """A table for a terminal. With a `width`, text is cut to fit it; the `numeric` columns never are.

    Columns are sized by the first rows. One row that is too wide is turned on its side.
    """
    names = [printable(name) for name in names]
    cells = (list(map(printable, row)) for row in rows)
    first = list(islice(cells, _MEASURED))
    widths = [max(map(cell_len, column)) for column in zip(names, *first, strict=True)]
    if width is None:
        widths = [min(size, _WIDEST_PADDING) for size in widths]
    elif (excess := sum(widths) + len(_GAP) * (len(widths) - 1) - width) > 0:
        if len(first) == 1:
            side = max(map(cell_len, names))
            for name, cell in zip(names, first[0], strict=True):
                yield f"{set_cell_size(name, side)}{_GAP}{cell}".rstrip() + "\n"
            return
        widths = _narrowed(widths, numeric, excess)

    def line(row: list[str]) -> str:
        fitted = []
        for cell, size, right in zip(row, widths, numeric, strict=True):
            spare = size - cell_len(cell)
            if spare < 0 and width and not right:
                fitted.append(set_cell_size(cell, size - 1) + "…")
            else:
                fitted.append(" " * spare + cell if right else cell + " " * spare)
        return _GAP.join(fitted).rstrip() + "\n"

    if width and len(first) == _MEASURED:  # later rows may be longer than any seen so far
        widths = [
            size if right else max(size, _NARROWEST) for size, right in zip(widths, numeric, strict=True)
        ]
    yield line(names) + line(["-" * size for size in widths])
    yield from map(line, chain(first, cells))


def _narrowed(widths: list[int], numeric: list[bool], excess: int) -> list[int]:
    """Cut the widest columns of text to one common width that saves `excess`, or as much as it can."""
    texts = [size for size, right in zip(widths, numeric, strict=True) if not right]
    cap = _NARROWEST
    while sum(max(0, size - cap - 1) for size in texts) >= excess:
        cap += 1
    return [size if right else min(size, cap) for size, right in zip(widths, numeric, strict=True)]
