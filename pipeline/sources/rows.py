"""From the values of one row to a checked `Row`."""

import math
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import msgspec

from querymill.config.options import check_option, check_priority, shown
from querymill.sources.reading import MAX_DEPTH, MAX_QUERY, OVERSIZED, TOO_LONG, Reading
from querymill.stages.records import Row
from querymill.stages.text import storable

_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060\x1a\0"
# What a spreadsheet leaves of a failed formula, or of a query that began with "+", "-" or "=".
SHEET_ERRORS = frozenset({"#NAME?", "#REF!", "#VALUE!", "#N/A", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!"})
_encode = msgspec.json.Encoder().encode


def make_row(reading: Reading, line: int, query: object, id: object = None, extra: str | None = None) -> Row:
    """Trim and check the query and the id."""
    if type(query) is str and (id is None or (type(id) is str and len(id) < 200 and id.isascii())):
        text = query.strip()
        if 0 < len(text) <= MAX_QUERY and text.isprintable() and text[0] != "#":
            return Row(text, line, (id and id.strip()) or None, extra)
    row = Row("", line, extra=extra)
    try:
        row.id = _label("id", id)
        row.query = _trimmed(_as_text("query", query))
        _check_query(row.query)
        if "\t" in row.query:
            reading.warn(
                "tab", "the query has a tab in it. If tabs separate columns, use --delimiter tab.", line
            )
        if "\x1b[" in row.query:
            reading.warn("colour", "the query has a terminal's colour codes in it.", line)
    except ValueError as error:
        row.problem = reading.at(line, str(error))
        row.query = storable((row.query or (query if isinstance(query, str) else "").strip())[:500])
    return row


def bad_row(reading: Reading, line: int, text: str, cause: str) -> Row:
    """A row that could not be taken apart. Its start stands in for the query, so that it can be found."""
    if text == OVERSIZED:
        text, cause = "", TOO_LONG
    return Row(storable(text[:500].strip()), line, problem=reading.at(line, cause))


def obey(reading: Reading, row: Row, values: Mapping[str, object]) -> None:
    """Set the priority, tenant and options that the row's columns give. An empty cell sets nothing."""
    for role, value in values.items():
        if is_missing(value):
            continue
        try:
            if role == "priority":
                row.priority = check_priority(value)
            elif role == "tenant":
                row.tenant = _label(role, value)
            else:
                row.options = (row.options or {}) | {role: check_option(role, value)}
        except ValueError as error:
            row.problem = row.problem or reading.at(row.line, str(error))


def as_json(values: Mapping[Any, object]) -> str:
    """The text for `Row.extra`. What JSON has no type for becomes a string. Raises ValueError if too deep."""
    try:
        data = _encode(values)
        if len(data) < MAX_DEPTH or data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
            return data.decode()
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
        pass
    return _encode(_plain(values, MAX_DEPTH)).decode()


def is_missing(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas


def number_text(number: object) -> str:
    """A number as a person would write it: 94110 for 94110.0."""
    if isinstance(number, float) and number.is_integer() and abs(number) < 1e16:
        return str(int(number))
    return str(number)


def _plain(value: object, depth: int) -> object:
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        if not depth:
            raise ValueError(f"the row is nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, Mapping):
            return {storable(str(key)): _plain(item, depth - 1) for key, item in value.items()}
        return [_plain(item, depth - 1) for item in value]
    if value is None or type(value) in (bool, int, float):
        return value
    if not isinstance(value, str) and is_missing(value):
        return None
    if hasattr(value, "tolist"):  # NumPy
        return _plain(value.tolist(), depth)
    return storable(value.isoformat() if hasattr(value, "isoformat") else str(value))


def _as_text(role: str, value: object) -> str:
    if is_missing(value):
        return ""
    if isinstance(value, DateCell) and role == "query":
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


class DateCell(str):
    """A spreadsheet's date as ISO text. What was typed to get it ("3/4", "march 8") is lost."""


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
    if query in SHEET_ERRORS:
        raise ValueError(f"the query is a spreadsheet's error value, {shown(query)}")
