"""Query lists, read from files, pipes and Python objects."""

import csv
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from querymill.stages.errors import InputError
from querymill.stages.records import Row


class RowSource:
    """The rows of one query list. Iterate once."""

    def __init__(self, rows: Iterator[Row], description: str, streaming: bool) -> None:
        self._rows = rows
        self.description = description
        self.streaming = streaming
        self.warnings: list[str] = []

    def __iter__(self) -> Iterator[Row]:
        return self._rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._rows = iter(())


def open_source(
    source: object,
    *,
    columns: Mapping[str, str] = {},
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
) -> RowSource:
    """Open a query list: a path, "-" for stdin, or an iterable of strings or mappings."""
    items: Any = source
    if source == "-":
        items = sys.stdin
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        try:
            items = path.read_text(encoding or "utf-8-sig").splitlines(keepends=True)
        except (OSError, UnicodeError) as error:
            raise InputError(f"{path}: {error}") from None
        if path.suffix == ".csv":
            items = csv.DictReader(items, delimiter=delimiter or ",")
        elif path.suffix == ".jsonl":
            items = map(json.loads, filter(str.strip, items))
    return RowSource(_rows(items, columns), "one query a row", source == "-")


def _rows(items: Any, columns: Mapping[str, str]) -> Iterator[Row]:
    for line, item in enumerate(items, 1):
        if isinstance(item, str):
            if item.strip():
                yield Row(item.strip(), line)
            continue
        name = columns.get("query", "query")
        if name not in item:
            raise InputError(f'no "{name}" column. Name one with --column query=NAME.')
        query, id = item.pop(name), item.pop(columns.get("id", "id"), None)
        yield Row(query.strip(), line, None if id is None else str(id), json.dumps(item) if item else None)
