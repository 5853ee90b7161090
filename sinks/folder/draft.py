"""The next version of a table that is replaced whole, such as `inputs`."""

import os
import uuid
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import msgspec
import pyarrow.parquet as pq

from querymill.sinks.folder.parts import installing, part_name
from querymill.sinks.folder.schema import SCHEMAS
from querymill.sinks.folder.segment import parse_lines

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
        self._lines = bytearray()

    def add(self, rows: Iterable[object]) -> None:
        """Each row is a dict or a Struct, by column name."""
        encode, lines = msgspec.json.Encoder().encode_into, self._lines
        for row in rows:
            encode(row, lines, -1)
            lines += b"\n"
            if len(lines) > _GROUP_BYTES:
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
        if self._lines:
            self._writer.write_table(parse_lines(bytes(self._lines), SCHEMAS[self._table], len(self._lines)))
            self._lines.clear()
