"""Parquet parts, the record of a run: reading them, adding them, and taking rows out of them.

A part is named after the journal segment that it came from. Each is written under another name, announced in
the catalog and then renamed, so a reader or a crash never meets half of one.
"""

import os
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import Struct

from querymill.sinks.folder.catalog import Catalog, Stamp, editing, withdraw_database, write_catalog
from querymill.sinks.folder.files import checksum, sync_directory
from querymill.sinks.folder.journal import segments
from querymill.sinks.folder.schema import SCHEMAS, columns_of
from querymill.sinks.folder.segment import as_arrow, carry_over, read_segment
from querymill.stages.errors import DamageError, read_error

# These seldom repeat, so a dictionary would only cost time. Without one, a part's footer also tells how much
# memory its rows take.
_FREE_TEXT = {"title", "snippet", "text", "body", "extra", "cells", "found", "url", "canonical_url", "query"}


def part_name(table: str, number: int) -> str:
    return f"{table}/{number:08}.parquet"


def split_name(name: str) -> tuple[str, int]:
    """The table and the number of a part."""
    table, _, file = name.partition("/")
    return table, int(file[:8])


def part_path(folder: Path, table: str, number: int) -> Path:
    return folder / part_name(table, number)


def parts(folder: Path, table: str) -> list[Path]:
    return sorted((folder / table).glob("[0-9]" * 8 + ".parquet"))


@contextmanager
def open_part(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with path.open("rb") as source, pq.ParquetFile(source) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None) and not isinstance(error, FileNotFoundError):
            raise read_error(path, error) from None
        raise DamageError(
            f"{path}: is damaged ({error}). Restore it from a copy, or add --repair to `querymill run`."
        ) from None


def read_part(path: Path, columns: list[str] | None = None) -> pa.Table:
    """The part as it was written, or else these columns of its table."""
    with open_part(path) as file:
        rows = file.read(columns, use_threads=False)
    return columns_of(rows, path.parent.name, columns) if columns else rows


def scan(folder: Path, table: str, columns: list[str]) -> Iterator[pa.Table]:
    """Each part's rows, one at a time."""
    for path in parts(folder, table):
        if len(rows := read_part(path, columns)):
            yield rows


def write_parquet(path: Path, rows: pa.Table) -> None:
    with path.open("wb") as file:
        repetitive = [name for name in rows.column_names if name not in _FREE_TEXT]
        pq.write_table(rows, file, compression="zstd", use_dictionary=repetitive)  # type: ignore[arg-type]
        file.flush()
        os.fsync(file.fileno())


def stamp_of(path: Path, table: str) -> Stamp:
    spent = defaultdict[str, float](float)
    with open_part(path) as file:
        rows = file.metadata.num_rows
        if table == "attempts":
            columns = file.read(["provider", "cost_usd"], use_threads=False).to_pydict()
            for provider, cost in zip(columns["provider"], columns["cost_usd"], strict=True):
                spent[provider or ""] += cost or 0
    found = path.stat()
    return Stamp(found.st_size, checksum(path), found.st_mtime_ns, rows, dict(spent))


@contextmanager
def installing(folder: Path, drafts: Mapping[str, Path]) -> Iterator[Catalog]:
    """Make synced files the parts of these names, in order. The block adds to the same edit of the catalog.

    They are announced first, so that no reader or crash finds a part that the catalog does not know.
    """
    stamps = {name: stamp_of(draft, split_name(name)[0]) for name, draft in drafts.items()}
    withdraw_database(folder)
    with editing(folder) as catalog:
        catalog.coming |= stamps
        write_catalog(folder, catalog)
        for name, draft in drafts.items():
            (folder / name).parent.mkdir(exist_ok=True)
            sync_directory(draft.replace(folder / name).parent)
            catalog.parts[name] = catalog.coming.pop(name)
        yield catalog


@contextmanager
def _drafted(folder: Path, tables: Iterable[tuple[str, pa.Table]]) -> Iterator[dict[str, Path]]:
    """Drafts are not kept in the tables' folders, which a reader may be listing."""
    drafts = {}
    try:
        for name, rows in tables:
            drafts[name] = folder / "journal" / f"{uuid.uuid4().hex}.draft"
            write_parquet(drafts[name], rows)
        yield drafts
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def write_parts(folder: Path, tables: Iterable[tuple[str, pa.Table]]) -> None:
    """Add or replace the parts of these names."""
    with _drafted(folder, tables) as drafts:
        if drafts:
            with installing(folder, drafts):
                pass


def create_tables(folder: Path) -> None:
    """Give each table an empty first part, so that it can be read before it has rows."""
    empty = {part_name(table, 0): pa.Table.from_batches([], schema) for table, schema in SCHEMAS.items()}
    write_parts(folder, [(name, rows) for name, rows in empty.items() if not (folder / name).exists()])


def convert(folder: Path, segment: Path, *, last: bool) -> None:
    """Turn a segment into parts, then remove it. After a crash, doing it again gives the same parts."""
    number = int(segment.stem)
    tables = read_segment(segment.read_bytes(), last=last)
    named = [(part_name(table, number), rows) for table, rows in tables.items()]
    with _drafted(folder, named) as drafts, installing(folder, drafts) as catalog:
        catalog.converted, catalog.open_segment = number, None if last else number + 1
    segment.unlink()
    sync_directory(segment.parent)


def convert_all(folder: Path) -> None:
    waiting = segments(folder / "journal")
    carry_over(waiting)
    for segment in waiting:
        convert(folder, segment, last=segment == waiting[-1])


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


ROW_TABLES = ("results", "features", "errors", "queries")  # a row is in the parts of one number of these


def remove_rows(folder: Path, ids: "pa.Array[Any]") -> None:
    for path in parts(folder, "queries") if len(ids) else ():
        if _holds(path, "query_id", ids):
            remove_from_segment(folder, int(path.stem), ids)


def remove_from_segment(folder: Path, number: int, ids: "pa.Array[Any]", but: Collection[str] = ()) -> None:
    """`queries` changes last, so it still leads to whatever is left. Parts named in `but` are passed over."""
    names = [name for table in ROW_TABLES if (name := part_name(table, number)) not in but]
    changed = (name for name in names if (folder / name).exists() and _holds(folder / name, "query_id", ids))
    write_parts(folder, ((name, _without(folder / name, "query_id", ids)) for name in changed))


def remove_pages(folder: Path, urls: "pa.Array[Any]") -> None:
    for path in parts(folder, "pages") if len(urls) else ():
        if _holds(path, "canonical_url", urls):
            write_parts(folder, [(f"pages/{path.name}", _without(path, "canonical_url", urls))])


def _holds(path: Path, column: str, keys: "pa.Array[Any]") -> bool:
    return bool(pc.any(pc.is_in(read_part(path, [column])[column], keys)).as_py())


def _without(path: Path, column: str, keys: "pa.Array[Any]") -> pa.Table:
    rows = read_part(path)
    return rows.filter(pc.invert(pc.is_in(rows[column], keys)))
