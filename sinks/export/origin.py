"""What a run folder keeps of its list besides the cells, so that an export can take the list's own shape.

It is the directory `origin`, and always belongs to the folder's present `inputs` table: it is removed before
that table is replaced, and written after. A folder without it is still whole.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from querymill.sinks.folder.files import replace_file

DIRECTORY = "origin"
_RECORD, _WORKBOOK, _INDEX = "origin.json", "workbook.xlsx", "index.parquet"


class SheetPlace(msgspec.Struct):
    """Where the list stands in its workbook. Rows and columns count from 1."""

    name: str
    header_row: int | None
    columns: dict[str, int]  # by their names in `inputs.cells`
    last_read: int  # the rightmost column that searches are made of
    rows: list[int]  # the sheet's row for each input row


@dataclass
class Origin:
    templates: dict[str, list[str]] = field(default_factory=dict)  # the columns of each; "" has no name
    sheet: SheetPlace | None = None
    workbook: bytes | None = None  # the xlsx file, as it was read
    index: pa.Table | None = None  # a frame's index, with a row for each input row

    def fits(self, rows: int, columns: Iterable[str]) -> bool:
        """Whether it can belong to such a list. A run may have replaced the list since it was read."""
        if self.sheet:
            return 0 < rows <= len(self.sheet.rows) and self.sheet.columns.keys() >= set(columns)
        return self.index is None or 0 < rows <= len(self.index)


class _Record(msgspec.Struct):
    templates: dict[str, list[str]]
    sheet: SheetPlace | None


def forget_origin(folder: Path) -> None:
    for name in (_RECORD, _WORKBOOK, _INDEX):
        (folder / DIRECTORY / name).unlink(missing_ok=True)


def keep_origin(folder: Path, origin: Origin) -> None:
    """The record is written last, so that the other files count only once they are whole."""
    (directory := folder / DIRECTORY).mkdir(exist_ok=True)
    if origin.workbook:
        replace_file(directory / _WORKBOOK, origin.workbook, directory)
    if origin.index is not None:
        pq.write_table(origin.index, index := io.BytesIO())
        replace_file(directory / _INDEX, index.getvalue(), directory)
    replace_file(directory / _RECORD, msgspec.json.encode(_Record(origin.templates, origin.sheet)), directory)


def read_origin(folder: Path) -> Origin:
    """An empty one if the folder has none that can be read."""
    directory = folder / DIRECTORY
    try:
        record = msgspec.json.decode((directory / _RECORD).read_bytes(), type=_Record)
        origin = Origin(record.templates, record.sheet)
        if record.sheet:
            origin.workbook = (directory / _WORKBOOK).read_bytes()
        if (directory / _INDEX).exists():
            origin.index = pq.ParquetFile(pa.BufferReader((directory / _INDEX).read_bytes())).read()
    except (OSError, msgspec.MsgspecError, pa.ArrowException):
        return Origin()
    return origin
