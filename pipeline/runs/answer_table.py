"""The table `answers`: keeping it up to date, counting it, and adding it to an export.

Only `model_replies` is journaled. `answers` is made of those and of the list whenever an invocation ends.
Counts and exports work it out afresh, so they are also right while `ask` is going, or after it was killed.
"""

from collections.abc import Iterator
from datetime import date
from importlib.resources import files
from typing import Any

import msgspec
from duckdb import DuckDBPyConnection

from querymill.sinks.export.listing import AddedColumns, ColumnType, ListedRow
from querymill.sinks.folder.database import connect
from querymill.sinks.folder.parts import parts, read_part
from querymill.sinks.folder.schema import AnswerRow
from querymill.sinks.folder.writer import Folder

TABLES = ("answers", "inputs", "model_replies")  # those that the current answers are worked out from
_CURRENT = "(\n{}\n)".format(files("querymill.queries").joinpath("ask/current.sql").read_text("utf-8"))
_STATUS = "coalesce(finding.status, 'pending')"
_FIELDS = "SELECT DISTINCT field, type, model IS NULL, position FROM answers ORDER BY position"
# How each type of field is exported; any other is text.
_EXPORTED: dict[str, tuple[ColumnType, Any]] = {
    "integer": ("integer", int),
    "number": ("real", float),
    "date": ("date", date.fromisoformat),
    "boolean": ("boolean", "true".__eq__),
    "url": ("url", str),
}


def current_rows(db: DuckDBPyConnection) -> Iterator[list[AnswerRow]]:
    result = db.execute(f"FROM {_CURRENT} ORDER BY row_number, position")
    names = [column[0] for column in result.description or ()]
    while some := result.fetchmany(2048):
        rows = [dict(zip(names, row, strict=True)) for row in some]
        yield [
            msgspec.convert(row | {"finding": row["finding"] or {"status": "pending"}}, AnswerRow)
            for row in rows
        ]


def refresh_answers(folder: Folder) -> None:
    if any(read_part(path, ["position"]).num_rows for path in parts(folder.path, "answers")):
        draft = folder.draft("answers")
        with connect(folder.path, small=True, tables=TABLES) as db:
            for rows in current_rows(db):
                draft.add(rows)
        draft.commit()


def count_answers(db: DuckDBPyConnection) -> dict[str, dict[str, int]]:
    """How many rows have each status, by field."""
    counts: dict[str, dict[str, int]] = {name: {} for name, *_ in db.execute(_FIELDS).fetchall()}
    by_status = f"SELECT field, {_STATUS}, count(*) FROM {_CURRENT} GROUP BY ALL ORDER BY 3 DESC, 2"
    for name, status, count in db.execute(by_status).fetchall() if counts else ():
        counts[name][status] = count
    return counts


def answer_columns(db: DuckDBPyConnection) -> list[AddedColumns]:
    return [_columns(*field) for field in db.execute(_FIELDS).fetchall()]


def _columns(name: str, kind: str, quoted: bool, position: int) -> AddedColumns:
    from querymill.stages.research.prose import without_markup  # `status` has no time for it

    column, parse = _EXPORTED.get(kind, ("text", str))
    types: dict[str, ColumnType] = {name: column, f"{name}_status": "text", f"{name}_quote": "text"}
    types[f"{name}_source"] = "url"
    if quoted:
        types[f"{name}_confidence"] = "text"

    def fill(row: ListedRow, records: list[tuple[Any, ...]]) -> tuple[list[object], bool]:
        unasked: tuple[Any, ...] = (row.number, "pending", None, None, None, None)
        _, status, value, quote, url, confidence = records[0] if records else unasked
        cells = [value and parse(value), status, quote and without_markup(quote), url, confidence]
        return cells[: len(types)], status in ("unsupported", "failed") or confidence == "low"

    found = "finding.value, finding.quote, finding.url, finding.confidence"
    return AddedColumns(
        types, fill, f"SELECT row_number, {_STATUS}, {found} FROM {_CURRENT} WHERE position = {position}"
    )
