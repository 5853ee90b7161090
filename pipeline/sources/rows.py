"""The one place where a row of cells becomes a checked `Row`."""

from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import msgspec

from querymill.config.options import check_option, check_priority, shown
from querymill.sources.cells import SheetCell, Table, Unreadable, is_missing, number_text
from querymill.sources.reading import MAX_DEPTH, MAX_QUERY, OVERSIZED, TOO_DEEP, TOO_LONG, Reading
from querymill.stages.records import Row
from querymill.stages.text import storable

_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060\x1a\0"
# What a spreadsheet leaves of a failed formula, or of a query that began with "+", "-" or "=".
_SHEET_ERRORS = frozenset({"#NAME?", "#REF!", "#VALUE!", "#N/A", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!"})
_encode = msgspec.json.Encoder(enc_hook=str.__str__).encode  # the hook takes a `SheetCell`, and no other type


def to_rows(reading: Reading, table: Table) -> Iterator[Row]:
    """The cells with a role fill the row's fields, and the others are carried. An empty row is no row."""
    known = None
    for line, names, cells in table.rows:
        if type(cells) is Unreadable:  # its start stands in for the query, so that it can be found
            text, cause = ("", TOO_LONG) if cells.text == OVERSIZED else (cells.text, cells.cause)
            yield Row(storable(text[:500].strip()), line, problem=reading.at(line, cause))
            continue
        if names is not known:
            known = names
            obeyed = {role: names.index(name) for role, name in table.roles.items() if name in names}
            carried = [(name, n) for n, name in enumerate(names) if n not in obeyed.values()]
            at, id_at = obeyed.pop("query", None), obeyed.pop("id", None)
            others: dict[Any, object] = {}
        query = None if at is None else cells[at]
        text = query.strip() if type(query) is str else ""
        row = Row(text, line)
        if not (text and len(text) <= MAX_QUERY and text.isprintable() and text[0] != "#"):
            if all(is_missing(_trimmed(cell) if type(cell) is str else cell) for cell in cells):
                continue
            _set_query(reading, row, query)
            if at is None:
                row.problem = reading.at(line, f'the row has no "{table.roles["query"]}"')
        if id_at is not None:
            if type(id := cells[id_at]) is str and len(id) < 200 and id.isascii():
                row.id = id.strip() or None
            else:
                _obey(reading, row, "id", id)
        if obeyed:
            for role, n in obeyed.items():
                _obey(reading, row, role, cells[n])
        if carried:
            for name, n in carried:
                others[name] = cells[n]
            try:
                row.extra = _as_json(others)
            except ValueError as error:
                row.problem = reading.at(line, str(error))
        yield row


def _set_query(reading: Reading, row: Row, query: object) -> None:
    try:
        row.query = _trimmed(_as_text("query", query))
        _check_query(row.query)
    except ValueError as error:
        row.query = storable((row.query or (query if isinstance(query, str) else "").strip())[:500])
        row.problem = reading.at(row.line, str(error))
        return
    if "\t" in row.query:
        message = "the query has a tab in it. If tabs separate columns, use --delimiter tab."
        reading.warn("tab", message, row.line)
    if "\x1b[" in row.query:
        reading.warn("colour", "the query has a terminal's colour codes in it.", row.line)


def _obey(reading: Reading, row: Row, role: str, value: object) -> None:
    """Set the row's id, tenant, priority or an option. An empty cell sets nothing."""
    if is_missing(value):
        return
    try:
        if role in ("id", "tenant"):
            setattr(row, role, _label(role, value))
        elif role == "priority":
            row.priority = check_priority(value)
        else:
            row.options = (row.options or {}) | {role: check_option(role, value)}
    except ValueError as error:
        row.problem = row.problem or reading.at(row.line, str(error))


def _as_json(cells: Mapping[Any, object]) -> str:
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


def _as_text(role: str, value: object) -> str:
    if is_missing(value):
        return ""
    # What was typed to get a sheet's date ("3/4", "march 8") is lost.
    if role == "query" and isinstance(value, SheetCell) and isinstance(value.value, date | time | timedelta):
        raise ValueError(f"the query is stored as a date or time ({value}). Format the column as text")
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        return number_text(value)
    if role == "query" or isinstance(value, Mapping | list | tuple):
        raise ValueError(f"the {role} must be text, not of type {type(value).__name__}")
    return str(value)


def _label(role: str, value: object) -> str | None:
    text = _trimmed(_as_text(role, value))
    if len(text) > MAX_QUERY:
        raise ValueError(f"the {role} is longer than {MAX_QUERY:,} characters")
    return storable(text) or None


def _trimmed(text: str) -> str:
    return text.strip().strip(_INVISIBLE).strip()


def _check_query(query: str) -> None:
    if query == OVERSIZED:
        raise ValueError(TOO_LONG)
    if not query:
        raise ValueError("the query is empty")
    if len(query) > MAX_QUERY:
        raise ValueError(f"the query has {len(query):,} characters; the limit is {MAX_QUERY:,}")
    if "\0" in query or storable(query) != query:
        raise ValueError("the query has bytes that are not text. Correct it, or name the file's --encoding")
    if query in _SHEET_ERRORS:
        raise ValueError(f"the query is a spreadsheet's error value, {shown(query)}")
