"""The next version of a table that is replaced whole, such as `inputs`."""

import os
import uuid
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from querymill.sinks.folder.parts import installing, part_name
from querymill.sinks.folder.schema import SCHEMAS
from querymill.sinks.folder.segment import as_arrow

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

    def add(self, rows: Sequence[Struct]) -> None:
        if not rows:
            return
        self._group.append(table := as_arrow(self._table, rows))
        self._group_bytes += table.get_total_buffer_size()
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
