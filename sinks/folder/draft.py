"""The next version of a table that is replaced whole, such as `inputs`."""

import os
import uuid
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from querymill.sinks.folder.arrays import array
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
            self.add_columns(**{name: [row.get(name) for row in some] for name in SCHEMAS[self._table].names})

    def add_columns(self, **columns: list[Any]) -> None:
        schema = SCHEMAS[self._table]
        arrays = [array(columns[field.name], field.type) for field in schema]
        self._group.append(rows := pa.Table.from_arrays(arrays, schema=schema))
        self._group_bytes += rows.get_total_buffer_size()
        if self._group_bytes > _GROUP_BYTES:
            self._flush()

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

    def _flush(self) -> None:
        if self._group_bytes:
            self._writer.write_table(pa.concat_tables(self._group))
        self._group, self._group_bytes = [], 0
