"""The one place where a row of cells becomes checked searches, and the JSON that a run folder keeps of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import msgspec
from msgspec.structs import replace

from querymill.sources.reading import (
    MAX_DEPTH,
    MAX_QUERY,
    NO_STORED_VALUE,
    OVERSIZED,
    TOO_DEEP,
    TOO_LONG,
    Reading,
    SheetCell,
    Table,
    Unreadable,
    is_missing,
    is_uncalculated,
    number_text,
)
from querymill.sources.templates import Field, QueryTemplate, RowSearches
from querymill.stages.errors import InputError
from querymill.stages.options import check_option
from querymill.stages.records import Row, check_priority
from querymill.stages.text import shown, storable
from querymill.stages.urls import bare_domain

_ENOUGH_ROWS = 10  # to tell that a guess is wrong from the share of them that fails
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060\x1a\0"
# What a spreadsheet leaves of a failed formula, or of a query that began with "+", "-" or "=".
_SHEET_ERRORS = frozenset({"#NAME?", "#REF!", "#VALUE!", "#N/A", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!"})


def to_rows(reading: Reading, table: Table, searches: RowSearches) -> Iterator[Row]:
    """One `Row` for each search: in the list's order, then by combination, then by template.

    The cells with a role fill the row's fields, and the others are carried. An empty row is no row.
    """
    known, number, failed, example = None, 0, 0, ""
    several = bool(searches.templates or searches.each)
    whole = text_json(table.names) if table.textual else None
    for line, names, cells in table.rows:
        if type(cells) is Unreadable:
            number += 1
            row = _unreadable(reading, line, number, cells)
            if not (reading.format or reading.delimiter):
                failed, example = failed + 1, example or f"{row.problem}: {shown(row.query)}"
            labelled = [replace(row, label=template.label) for template in searches.templates]
            yield from _crossed(labelled or [row], searches)
            continue
        if names is not known:
            known = names
            obeyed = {role: names.index(name) for role, name in table.roles.items() if name in names}
            carried = [(name, n) for n, name in enumerate(names) if n not in obeyed.values()]
            at, id_at = obeyed.pop("query", None), obeyed.pop("id", None)
            opening = as_json({names[0]: ""})[:-2] if len(names) == 1 and not several else None
            others: dict[Any, object] = {}
            quick = whole if names is table.names else None
        query = None if at is None else cells[at]
        text = query.strip() if type(query) is str else ""
        usual = text and len(text) <= MAX_QUERY and text.isprintable() and text[0] != "#"
        if opening and usual and text is query and '"' not in text and "\\" not in text:
            number += 1  # a line of a plain list, whose JSON needs no encoder
            yield Row(text, line, number=number, cells=f'{opening}{text}"}}')
            continue
        row = Row(text, line)
        if not usual and all(is_missing(_trimmed(cell) if type(cell) is str else cell) for cell in cells):
            continue
        if not (usual or searches.templates):
            _set_query(reading, row, query)
            if at is None:
                row.problem = reading.at(line, f'the row has no "{table.roles["query"]}"')
            if row.problem and reading.guessed:
                failed, example = failed + 1, example or row.problem
        row.number = number = number + 1
        if id_at is not None:
            if type(id := cells[id_at]) is str and len(id) < 200 and id.isascii():
                row.id = id.strip() or None
            else:
                _obey(reading, row, "id", id)
        if obeyed:
            for role, n in obeyed.items():
                _obey(reading, row, role, cells[n])
        try:
            if carried:
                for name, n in carried:
                    others[name] = cells[n]
                row.extra = as_json(others)
            row.cells, row.cell_types = (quick(*cells), None) if quick else typed_json(names, cells)
        except ValueError as error:
            row.cells, row.problem = "{}", reading.at(line, str(error))
        if several:
            values = {key: cells[names.index(name)] for key, name in table.needed.items() if name in names}
            filled = [_filled(reading, row, template, values) for template in searches.templates]
            yield from _crossed(filled or [row], searches)
        else:
            yield row
    if failed * 2 > number >= _ENOUGH_ROWS and not reading.streaming:
        raise InputError(
            f"{example}. {failed:,} of {number:,} rows fail when read as {', '.join(reading.notes)}. "
            "Correct the file, or say how to read it with --format, --delimiter or --column query=NAME."
        )


def _unreadable(reading: Reading, line: int, number: int, cells: Unreadable) -> Row:
    """The row's start stands in for the query, so that it can be found."""
    text, cause = ("", TOO_LONG) if cells.text == OVERSIZED else (cells.text, cells.cause)
    return Row(storable(text[:500].strip()), line, problem=reading.at(line, cause), number=number, cells="{}")


def _filled(reading: Reading, row: Row, template: QueryTemplate, values: Mapping[str, object]) -> Row:
    """The search that a template makes of a row. A cell that cannot go in fails this search alone."""
    search = replace(row, label=template.label)
    if template.options:
        search.options = {**(row.options or {}), **template.options}
    texts = []
    for field in template.fields:
        try:
            texts.append(field_text(field, values.get(field.column)))
        except ValueError as error:
            texts.append(f"{{{field.column}}}")
            problem = reading.at(row.line, f"the cell {shown(field.column)} {error}")
            search.problem = search.problem or problem
    _set_query(reading, search, template.fill(texts))
    return search


def field_text(field: Field, value: object) -> str:
    text = _cell_text(value)
    if not (text or field.optional):
        raise ValueError("is empty")
    if not (text and field.domain):
        return text
    for url in (text, getattr(value, "link", None) or ""):  # a sheet's cell may say "Open"
        if "." in (domain := bare_domain(url) or ""):
            return domain
    raise ValueError(f"is not a URL or a domain: {shown(text)}")


def _cell_text(value: object) -> str:
    if is_uncalculated(value):
        raise ValueError(NO_STORED_VALUE)
    if isinstance(value, Mapping | list | tuple):
        raise ValueError(f"holds a {type(value).__name__}, not text")
    if isinstance(value, SheetCell) and value.formatted:
        return value.formatted
    if isinstance(value, datetime) and not is_missing(value) and value.time() == time():
        value = value.date()
    text = " ".join(_trimmed(_as_text("cell", value)).split())
    if text in _SHEET_ERRORS:
        raise ValueError(f"is a spreadsheet's error value, {shown(text)}")
    return text


def _crossed(rows: list[Row], searches: RowSearches) -> Iterator[Row]:
    for options, each in searches.combinations:
        for row in rows:
            yield replace(row, options=(row.options or {}) | options, each=each) if each else row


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
    if is_uncalculated(value) and role != "id":
        row.problem = row.problem or reading.at(row.line, f"the {role} {NO_STORED_VALUE}")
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


def _as_text(role: str, value: object) -> str:
    if is_uncalculated(value):
        raise ValueError(f"the {role} {NO_STORED_VALUE}")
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
