"""Rows as an Arrow table, or as a Parquet file that is written in pieces of a bounded size."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from querymill.sinks.export.layout import FlatRow
from querymill.sinks.export.listing import ColumnType
from querymill.sinks.export.text import as_string

_BATCH_BYTES = 16 * 2**20  # as Python objects
_CELL_BYTES = 64
_TYPES: dict[ColumnType, pa.DataType] = {
    "text": pa.string(),
    "url": pa.string(),
    "integer": pa.int64(),
    "real": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "instant": pa.timestamp("us", "UTC"),
    "time": pa.time64("us"),
}


def as_table(columns: Mapping[str, ColumnType], rows: Iterable[FlatRow], index: pa.Table | None) -> pa.Table:
    return pa.concat_tables(_pieces(columns, rows, index))


def write_parquet(
    path: Path, columns: Mapping[str, ColumnType], rows: Iterable[FlatRow], index: pa.Table | None
) -> None:
    pieces = _pieces(columns, rows, index)
    first = next(pieces)
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        for piece in chain([first], pieces):
            writer.write_table(piece)


def _pieces(
    columns: Mapping[str, ColumnType], rows: Iterable[FlatRow], index: pa.Table | None
) -> Iterator[pa.Table]:
    """At least one. With the `index` of the user's frame, `to_pandas` gives each row its label back."""
    for group in _groups(rows):
        arrays: dict[str, Any] = {
            name: _array([row.values[n] for row in group], kind)
            for n, (name, kind) in enumerate(columns.items())
        }
        if index is None:
            yield pa.table(arrays)
        else:
            labels = index.take(pa.array([row.number - 1 for row in group], pa.int64()))
            arrays |= zip(labels.column_names, labels.columns, strict=True)
            yield pa.table(arrays, metadata=index.schema.metadata)


def _groups(rows: Iterable[FlatRow]) -> Iterator[list[FlatRow]]:
    group: list[FlatRow] = []
    size = 0
    for row in rows:
        if size > _BATCH_BYTES:
            yield group
            group, size = [], 0
        group.append(row)
        size += _CELL_BYTES * len(row.values)
        for value in row.values:
            if type(value) is str:
                size += len(value) if value.isascii() else 4 * len(value)
            elif type(value) in (list, dict):
                size += 4 * len(as_string(value))
    yield group


def _array(values: list[Any], kind: ColumnType) -> Any:
    if _TYPES[kind] == pa.string():
        values = [each if each is None or type(each) is str else as_string(each) for each in values]
    elif kind == "datetime":  # a sheet's midnight is stored as a date
        values = [datetime.combine(each, time()) if type(each) is date else each for each in values]
    return pa.array(values, _TYPES[kind])
