"""One journal segment as Arrow tables. Arrow does the work, so a thread can do it beside the event loop."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from querymill.sinks.folder.arrays import array
from querymill.sinks.folder.journal import is_altered, whole_lines
from querymill.sinks.folder.schema import SCHEMAS, TIME, columns_of

_BLOCK_BYTES = 2**20
_LONGEST_LINE = 900_000  # pyarrow 27 refuses one of 1 MB, whatever the size of its blocks
_LINE_START = b'{"run_id":'
_EPOCH_SECONDS = {"started_at", "finished_at", "ended_at", "reset_at", "fetched_at"}
_MILLION = array([1e6], pa.float64())[0]


def _entry(table: str, *more: "pa.Field[Any]") -> pa.StructType:
    fields = [f.with_type(pa.float64()) if f.name in _EPOCH_SECONDS else f for f in SCHEMAS[table]]
    return pa.struct([*(f for f in fields if f.name != "run_id"), *more])


_ROW = _entry(
    "queries",
    pa.field("kind", pa.string()),
    pa.field("message", pa.string()),
    pa.field("hits", pa.list_(_entry("results"))),
    pa.field("features", pa.list_(_entry("features"))),
)
_LINE: dict[str, pa.DataType] = {
    "run_id": pa.string(),
    "sent": _entry("attempts"),
    "attempt": _entry("attempts"),
    "reply": _entry("replies"),
    "row": _ROW,
    "page": _entry("pages"),
    "run": _entry("runs"),
}


def read_segment(data: bytes, *, last: bool) -> dict[str, pa.Table]:
    """Return the tables that have rows here, each before any that says its rows are finished.

    In the last segment of a stopped run, a request that never landed becomes an "interrupted" attempt.
    """
    lines = _lines(data)
    every = _opened(lines.select(["row", "run_id"]))  # not filtered, which would copy the hits
    rows = every.drop_columns(["hits", "features"]).filter(lines["row"].is_valid())
    attempts = _entries(lines, "attempt")
    if last:
        sent = _entries(lines, "sent")
        landed = pc.is_in(sent["attempt_id"], attempts["attempt_id"])
        attempts = pa.concat_tables([attempts, sent.filter(pc.invert(landed))])

    tables = {
        "attempts": attempts,
        "replies": _entries(lines, "reply"),
        "pages": _entries(lines, "page"),
        "runs": _entries(lines, "run"),
        "results": _listed(every, "hits"),
        "features": _listed(every, "features"),
        "errors": rows.filter(rows["kind"].is_valid()),
        "queries": rows,
    }
    return {name: _shaped(table, name) for name, table in tables.items() if len(table)}


def is_sound(data: bytes) -> bool:
    """Whether a segment has no more wrong with it than a crash can do, which is to spoil its end."""
    if any(map(is_altered, data.split(b"\n"))):
        return False
    with suppress(pa.ArrowInvalid):
        parsed = _parsed(data)
        parsed.validate(full=True)
        if not parsed["run_id"].null_count:
            return True
    spoilt, whole = False, 0
    for line in filter(bytes.strip, data.split(b"\n")):
        entries = dict(whole_lines(line)).get(line)
        if entries and spoilt and "sent" not in entries:  # requests in flight are carried over after a crash
            return False
        spoilt |= not entries
        whole += bool(entries)
    try:
        _lines(data).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return bool(whole) or _LINE_START.startswith(data.strip(b"\0\n")[: len(_LINE_START)])


def _lines(data: bytes) -> pa.Table:
    try:
        return _parsed(data)
    except pa.ArrowInvalid:  # a line is too long, or a write was cut short
        runs = groupby((line for line, _ in whole_lines(data)), lambda line: len(line) > _LONGEST_LINE)
        tables = [_decoded(lines) if long else _parsed(b"\n".join(lines)) for long, lines in runs]
        return pa.concat_tables(tables or [_parsed(b"")])


def _parsed(data: bytes) -> pa.Table:
    data = data if data and not data.isspace() else b"{}"
    return pyarrow.json.read_json(
        pa.BufferReader(data),  # type: ignore[arg-type]
        pyarrow.json.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema(_LINE), unexpected_field_behavior="ignore"),
    )


def _decoded(lines: Iterable[bytes]) -> pa.Table:
    try:
        entries = list(map(msgspec.json.decode, lines))
        columns = [array([entry.get(name) for entry in entries], kind) for name, kind in _LINE.items()]
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise pa.ArrowInvalid(str(error)) from None
    return pa.Table.from_arrays(columns, schema=pa.schema(_LINE))


def _entries(lines: pa.Table, name: str) -> pa.Table:
    return _opened(lines.select([name, "run_id"]).filter(lines[name].is_valid()))


def _listed(rows: pa.Table, name: str) -> pa.Table:
    """The items of a list column, each with the id and the provider of its row."""
    items = _opened(pa.Table.from_arrays([pc.list_flatten(rows[name])], ["item"]))
    owners = rows.select(["query_id", "provider"]).take(pc.list_parent_indices(rows[name]))
    for column in owners.column_names:
        items = items.drop_columns(column).append_column(column, owners[column])
    return items


def _opened(table: pa.Table) -> pa.Table:
    """Each field of a struct column as a column of its own."""
    flat = table.flatten()
    return flat.rename_columns([column.rpartition(".")[2] for column in flat.column_names])


def _shaped(rows: pa.Table, table: str) -> pa.Table:
    schema = SCHEMAS[table]
    columns: list[Any] = columns_of(rows, table, schema.names).columns
    for position, name in enumerate(schema.names):
        if name in _EPOCH_SECONDS and name in rows.column_names:
            microseconds = pc.multiply(columns[position], _MILLION)
            columns[position] = microseconds.cast(pa.int64(), safe=False).cast(TIME)
    return pa.Table.from_arrays(columns, schema=schema)
