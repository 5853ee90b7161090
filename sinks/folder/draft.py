"""The next version of a table that is replaced whole, such as `inputs`."""

import os
import uuid
from collections.abc import Iterable
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from querymill.sinks.folder.parts import installing, part_name
from querymill.sinks.folder.schema import SCHEMAS

_ROWS_AT_ONCE = 64
_GROUP_BYTES = 4 * 2**20


class TableDraft:
    """Streams into one file, which becomes the table's only part in one step. Until then nothing changes."""

    def __init__(self, folder: Path, table: str) -> None:
        self._folder = folder
        self._table = table
        self._path = folder / "scratch" / f"{uuid.uuid4().hex}.parquet"
        self._file = self._path.open("wb", buffering=0)
        self._writer = pq.ParquetWriter(
            self._file, SCHEMAS[table], compression="zstd", use_dictionary=False, write_statistics=False
        )
        self._group: list[pa.Table] = []
        self._group_bytes = 0

    def add(self, rows: Iterable[dict[str, Any]]) -> None:
        left = iter(rows)
        while some := list(islice(left, _ROWS_AT_ONCE)):
            self._gather(pa.Table.from_pylist(some, SCHEMAS[self._table]))

    def add_columns(self, **columns: list[Any]) -> None:
        """A quicker way, for a table of text and whole numbers. Only text may be None."""
        schema = SCHEMAS[self._table]
        arrays = [_array(columns[field.name], field.type) for field in schema]
        self._gather(pa.Table.from_arrays(arrays, schema=schema))

    def commit(self) -> None:
        self._flush()
        self._writer.close()
        os.fsync(self._file.fileno())
        self._file.close()
        with installing(self._folder, {part_name(self._table, 0): self._path}):
            pass

    def close(self) -> None:
        with closing(self._file):
            self._writer.close()

    def _gather(self, rows: pa.Table) -> None:
        self._group.append(rows)
        self._group_bytes += rows.get_total_buffer_size()
        if self._group_bytes > _GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._group_bytes:
            self._writer.write_table(pa.concat_tables(self._group))
        self._group, self._group_bytes = [], 0


def _array(values: list[Any], kind: pa.DataType) -> "pa.Array[Any]":
    """As `pa.array`, which would take a second to import pandas."""
    count, present = len(values), None
    if kind == pa.int64():
        return pa.Array.from_buffers(kind, count, [None, pa.py_buffer(np.array(values, np.int64).data)])
    try:
        text = "".join(values)
    except TypeError:
        if values.count(None) == count:
            return pa.nulls(count, pa.string())
        present = pa.py_buffer(np.packbits([value is not None for value in values], bitorder="little").data)
        text = "".join(values := [value or "" for value in values])
    sizes = map(len, values if text.isascii() else map(str.encode, values))
    ends = np.fromiter(chain([0], sizes), np.int32, count + 1).cumsum(dtype=np.int32)
    return pa.Array.from_buffers(kind, count, [present, pa.py_buffer(ends.data), pa.py_buffer(text.encode())])
