"""Reading journal segments: as Arrow tables, line by line after a crash, and to see whether they are sound.

Arrow parses the JSON, so a thread can do it beside the event loop.
"""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from msgspec import Struct

from querymill.sinks.folder.migrations import upgrade_line
from querymill.sinks.folder.schema import (
    FORMAT_VERSION,
    SCHEMAS,
    TABLES,
    TIME,
    Form,
    LineColumns,
    json_fields,
)

SENT = "sent"  # stands in a line like a table, for the rows of `attempts` that are about to be sent
CHECKSUM = b',"crc":'  # a line's last field, of all that comes before it
_LINE_START = b'{"format":%d,' % FORMAT_VERSION
_BLOCK_BYTES = 2**20
_LONGEST_LINE = 900_000  # pyarrow 27 refuses one of 1 MB, whatever the size of its blocks
# Parsed, because `pa.scalar` and `pa.array` first import pandas, which takes a second and 70 MB.
_MILLION = pyarrow.json.read_json(pa.BufferReader(b'{"n":1e6}'))[0][0]  # type: ignore[arg-type]


def read_segment(data: bytes, *, last: bool) -> dict[str, pa.Table]:
    """The tables that have rows here, in the order of `TABLES`.

    In the last segment of a stopped run, a request that never landed becomes an "interrupted" attempt.
    """
    lines = _lines(data)
    tables = {name: _rows(lines, name, name) for name in TABLES if lines[name].null_count < len(lines)}
    if last and len(sent := _rows(lines, SENT, "attempts")):
        landed = tables.get("attempts", sent.slice(0, 0))
        lost = sent.filter(pc.invert(pc.is_in(sent["attempt_id"], landed["attempt_id"])))
        tables["attempts"] = pa.concat_tables([landed, lost])
    return {name: tables[name] for name in TABLES if name in tables and len(tables[name])}


def as_arrow(table: str, rows: Sequence[Struct]) -> pa.Table:
    """Rows that do not pass through the journal, read as if they had."""
    data = msgspec.json.Encoder().encode_lines(rows)
    try:
        parsed = _parsed(data, table)
    except pa.ArrowInvalid:
        parsed = _parsed_apart(data.splitlines(), table)
    return _stored(table, dict(zip(parsed.column_names, parsed.columns, strict=True)))


def whole_lines(data: bytes) -> Iterator[bytes]:
    """Each line that is neither cut short nor altered, in today's format."""
    for line in data.split(b"\n"):
        with suppress(msgspec.DecodeError, ValueError, LookupError, TypeError, RecursionError):
            if "run_id" in (entries := _entries(line)) and not _is_altered(line):
                old = "format" not in entries
                yield msgspec.json.encode(upgrade_line(msgspec.json.decode(line))) if old else line


def carry_over(waiting: list[Path]) -> None:
    """See that the last segment holds every request that never landed: a power cut can undo `roll`'s copy."""
    if len(waiting) < 2:
        return
    missing = {}
    for segment in waiting:
        for line in whole_lines(segment.read_bytes()):
            entries = _entries(line)
            for request in msgspec.json.decode(entries.get(SENT) or entries.get("attempts") or b"[]"):
                missing[request["attempt_id"]] = line if SENT in entries and segment != waiting[-1] else b""
    if lines := b"\n".join(filter(None, missing.values())):
        with waiting[-1].open("ab") as file:
            file.write(b"\n" + lines + b"\n")
            file.flush()
            os.fsync(file.fileno())


def is_sound(data: bytes) -> bool:
    """Whether a segment has no more wrong with it than a crash can do, which is to spoil its end."""
    if any(map(_is_altered, data.split(b"\n"))):
        return False
    with suppress(pa.ArrowInvalid):
        parsed = _parsed_segment(data)
        parsed.validate(full=True)
        if not parsed["run_id"].null_count:
            return True
    spoilt, whole = False, 0
    for line in filter(bytes.strip, data.split(b"\n")):
        read = next(whole_lines(line), None)
        if read and spoilt and SENT not in _entries(read):  # those are carried over after a crash
            return False
        spoilt |= not read
        whole += bool(read)
    try:
        _lines(data).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return bool(whole) or b'{"'.startswith(data.strip(b"\0\n")[:2])


def _is_altered(line: bytes) -> bool:
    """Whether a line has a checksum, and fails it."""
    start, marker, end = line.rpartition(CHECKSUM)
    return bool(marker) and end.endswith(b"}") and end != b"%d}" % zlib.crc32(start)


def _entries(line: bytes) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(line, type=dict[str, msgspec.Raw])


def _lines(data: bytes) -> pa.Table:
    try:
        return _parsed_segment(data)
    except pa.ArrowInvalid:  # a write was cut short, or a line is too long or of an older format
        return _parsed_apart(whole_lines(data), None)


def _parsed_segment(data: bytes) -> pa.Table:
    if not data.startswith(_LINE_START):
        raise pa.ArrowInvalid("not in today's format")
    return _parsed(data, None)


@cache
def _json_schema(table: str | None, form: Form) -> pa.Schema:
    """That of one table's row, or else of a journal line."""
    if table:
        return pa.schema(json_fields(TABLES[table].row, form))
    lists = {name: pa.list_(pa.struct(json_fields(each.row, form))) for name, each in TABLES.items()}
    lists[SENT] = lists["attempts"]
    return pa.schema([*json_fields(LineColumns, form), *(pa.field(*each) for each in lists.items())])


def _parsed(data: bytes, table: str | None) -> pa.Table:
    schema = _json_schema(table, "json")
    return pyarrow.json.read_json(
        pa.BufferReader(data),  # type: ignore[arg-type]
        pyarrow.json.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
    )


def _parsed_apart(lines: Iterable[bytes], table: str | None) -> pa.Table:
    """`_parsed`, with Python reading the lines that are too long for Arrow."""
    schema, pieces = _json_schema(table, "json"), []
    for too_long, some in groupby(lines, lambda line: len(line) > _LONGEST_LINE):
        if not too_long:
            pieces.append(_parsed(b"\n".join(some), table))
            continue
        try:
            values = list(map(msgspec.json.decode, some))
            pieces.append(pa.Table.from_pylist(values, _json_schema(table, "text")).cast(schema))
        except (ValueError, TypeError, OverflowError) as error:
            raise pa.ArrowInvalid(str(error)) from None
    return pa.concat_tables(pieces) if pieces else pa.Table.from_batches([], schema)


def _rows(lines: pa.Table, entry: str, table: str) -> pa.Table:
    """The rows that the lines list under one name, each with the columns that it takes from its line."""
    listed = pc.list_flatten(lines[entry])
    columns = {field.name: column for field, column in zip(listed.type, listed.flatten(), strict=True)}
    if shared := set(LineColumns.__struct_fields__).intersection(SCHEMAS[table].names).difference(columns):
        owners = pc.list_parent_indices(lines[entry])
        columns |= {name: lines[name].take(owners) for name in shared}
    return _stored(table, columns)


def _stored(table: str, columns: dict[str, Any]) -> pa.Table:
    """Columns as JSON gave them, in the table's order and types."""
    for nested in [column for column in columns.values() if pa.types.is_struct(column.type)]:
        columns = {f.name: column for f, column in zip(nested.type, nested.flatten(), strict=True)} | columns
    arrays = []
    for field in SCHEMAS[table]:
        column = columns[field.name]
        if field.type == TIME and pa.types.is_floating(column.type):
            column = pc.multiply(column, _MILLION).cast(pa.int64(), safe=False)
        arrays.append(column if column.type == field.type else column.cast(field.type))
    return pa.Table.from_arrays(arrays, schema=SCHEMAS[table])
