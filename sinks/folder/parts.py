"""Parquet parts: the record of a run. A part is named after its journal segment and replaced atomically."""

import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from querymill.sinks.folder.journal import carry_over, segments, sync_directory
from querymill.sinks.folder.schema import SCHEMAS, columns_of
from querymill.sinks.folder.segment import read_segment
from querymill.stages.errors import StorageError


def part_path(folder: Path, table: str, number: int) -> Path:
    return folder / table / f"{number:08}.parquet"


def parts(folder: Path, table: str) -> list[Path]:
    return sorted((folder / table).glob("[0-9]" * 8 + ".parquet"))


def write_part(path: Path, rows: pa.Table) -> None:
    draft = path.parents[1] / "journal" / "part"  # not in the table's folder, which a reader may be listing
    try:
        with draft.open("wb") as file:
            pq.write_table(rows, file, compression="zstd")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_directory(path.parent)


def read_part(path: Path, columns: list[str] | None = None) -> pa.Table:
    """The part as it was written, or else these columns of its table."""
    try:
        with pq.ParquetFile(path) as file:
            rows = file.read(columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise StorageError(f"{path}: cannot be read ({error}). Restore it from a copy.") from None
    return columns_of(rows, path.parent.name, columns) if columns else rows


def scan(folder: Path, table: str, columns: list[str]) -> Iterator[pa.Table]:
    """Each part's rows, one at a time."""
    for path in parts(folder, table):
        if len(rows := read_part(path, columns)):
            yield rows


def create_tables(folder: Path) -> None:
    """Give each table an empty first part, so that it can be read before it has rows."""
    for table, schema in SCHEMAS.items():
        (folder / table).mkdir(exist_ok=True)
        if not (path := part_path(folder, table, 0)).exists():
            write_part(path, pa.Table.from_batches([], schema))


def convert(folder: Path, segment: Path, *, last: bool) -> None:
    """Turn a segment into parts, then remove it. After a crash, doing it again gives the same parts."""
    for table, rows in read_segment(segment.read_bytes(), last=last).items():
        write_part(part_path(folder, table, int(segment.stem)), rows)
    segment.unlink()
    sync_directory(segment.parent)


def convert_all(folder: Path) -> None:
    waiting = segments(folder / "journal")
    carry_over(waiting)
    for segment in waiting:
        convert(folder, segment, last=segment == waiting[-1])
