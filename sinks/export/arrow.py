"""Rows as Arrow batches of a bounded size, and as a Parquet file."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from querymill.sinks.export.columns import ColumnType
from querymill.sinks.export.text import Values, as_string

_BATCH_BYTES = 16 * 2**20  # as Python objects
_CELL_BYTES = 64
_TYPES: dict[ColumnType, pa.DataType] = {
    "text": pa.string(),
    "url": pa.string(),
    "numeral": pa.string(),
    "integer": pa.int64(),
    "real": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "instant": pa.timestamp("us", "UTC"),
    "time": pa.time64("us"),
}


def as_table(columns: Mapping[str, ColumnType], rows: Values) -> pa.Table:
    return pa.Table.from_batches(_batches(schema := _schema(columns), rows), schema)


def write_parquet(path: Path, columns: Mapping[str, ColumnType], rows: Values) -> None:
    schema = _schema(columns)
    with path.open("wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in _batches(schema, rows):
            writer.write_batch(batch)


def _schema(columns: Mapping[str, ColumnType]) -> pa.Schema:
    return pa.schema({name: _TYPES[kind] for name, kind in columns.items()})


def _batches(schema: pa.Schema, rows: Values) -> Iterator[pa.RecordBatch]:
    texts = [at for at, field in enumerate(schema) if field.type == pa.string()]
    held: list[Sequence[object]] = []
    size = 0
    for row in rows:
        held.append(values := list(row))
        size += _CELL_BYTES * len(values)
        for at in texts:
            if (value := values[at]) is not None:
                if type(value) is not str:
                    value = values[at] = as_string(value)
                size += len(value) if value.isascii() else 4 * len(value)
        if size > _BATCH_BYTES:
            yield _batch(schema, held)
            held, size = [], 0
    if held:
        yield _batch(schema, held)


def _batch(schema: pa.Schema, rows: list[Sequence[object]]) -> pa.RecordBatch:
    arrays: list[Any] = []
    for field, values in zip(schema, zip(*rows, strict=True), strict=True):
        if field.type == _TYPES["datetime"]:  # a sheet's midnight is stored as a date
            values = tuple(datetime.combine(each, time()) if type(each) is date else each for each in values)
        arrays.append(pa.array(values, field.type))
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
