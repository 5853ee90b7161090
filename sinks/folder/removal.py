"""Taking rows out of parts. After a crash, doing it again finishes the job."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from querymill.sinks.folder.parts import part_name, parts, read_part, write_parts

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
