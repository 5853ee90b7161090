"""A run folder's list with its hits, as a file or an Arrow table."""

import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import overload

import duckdb
import pyarrow as pa
from msgspec import UNSET

from querymill.runs.picking import Picks, pick_columns, pickers
from querymill.sinks.export import arrow, check_output, replacing, text, xlsx
from querymill.sinks.export.layout import Layout, NestedLayout, WideLayout
from querymill.sinks.export.listing import AddedColumns, ExportedHit, ListedRow, Listing
from querymill.sinks.folder.database import connect
from querymill.sinks.folder.snapshots import snapshots
from querymill.sinks.sql import stopping_at_ctrl_c
from querymill.stages.errors import StorageError, UsageError, cause_of, read_error

SUFFIXES = (".xlsx", ".csv", ".jsonl", ".parquet")

_MOST = {"top": 10_000, "passages": 100}
_MEMORY_MB = (256, 512, 4096)  # for DuckDB, at each try
# Each part is read once. DuckDB 1.5 does not count text toward its buffer, so that is kept to one chunk.
_FRUGAL = "SET enable_external_file_cache = false; SET streaming_buffer_size = '1KB'"


@overload
def export(
    out: str | os.PathLike[str],
    file: None = None,
    *,
    top: int | None = None,
    passages: int | None = None,
    pick: Picks = None,
) -> pa.Table: ...
@overload
def export(
    out: str | os.PathLike[str],
    file: str | os.PathLike[str],
    *,
    top: int | None = None,
    passages: int | None = None,
    pick: Picks = None,
) -> None: ...
def export(
    out: str | os.PathLike[str],
    file: str | os.PathLike[str] | None = None,
    *,
    top: int | None = None,
    passages: int | None = None,
    pick: Picks = None,
) -> pa.Table | None:
    """The list of the run folder `out` in its own order, with each search's status and `top` hits.

    Returns an Arrow table, or else streams the rows into `file`: .xlsx, .csv, .jsonl or .parquet.
    With `passages`, each hit has that many passages of its page, those that best match the query.
    `pick` is a rule such as "website", or rules by template: `{"site": "website"}`.
    """
    job, table = Export(Path(out), top, passages, pick), None
    if file is None:
        table = job.table()
    else:
        job.write(Path(file))
    for note in job.notes:
        logging.getLogger("querymill").warning("%s", note)
    return table


@dataclass
class Export:
    """The counts and `notes` are known once it is done."""

    folder: Path
    top: int | None = None
    passages: int | None = None
    pick: Picks = None
    rows: int = 0
    statuses: Counter[str] = field(default_factory=Counter)  # of the searches
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, most in _MOST.items():
            value = getattr(self, name)
            whole = isinstance(value, Integral) and not isinstance(value, bool)
            if value is not None and not (whole and 1 <= value <= most):
                raise UsageError(f"{name} is {value!r}; it must be a whole number from 1 to {most:,}.")
        if snapshots(self.folder):
            raise UsageError(
                f"{self.folder}: an export is of one folder. For several, use `querymill sql` with -o FILE."
            )
        self._hits = self._textless = 0
        self.pickers = pickers(self.pick)

    def table(self) -> pa.Table:
        with self._listing(None) as listing:
            layout = self._flat(listing)
            return arrow.as_table(layout.columns, (row.values for row in layout.shape(self._rows(listing))))

    def write(self, file: Path) -> None:
        """The file is replaced only if this succeeds."""
        check_output(file, self.folder)
        if (suffix := file.suffix.lower()) not in SUFFIXES:
            raise UsageError(f"{file}: its ending chooses the format. Use one of {', '.join(SUFFIXES)}.")
        with replacing(file) as draft, self._listing(suffix) as listing:
            if suffix == ".jsonl":
                self._note_names(nested := NestedLayout(listing, self.top))
                text.write_text(draft, text.json_lines(nested.shape(self._rows(listing, nested=True))))
                return
            layout = self._flat(listing)
            names, rows = list(layout.columns), (row.values for row in layout.shape(self._rows(listing)))
            if suffix == ".xlsx":
                self.notes += xlsx.write_xlsx(draft, names, rows)
            elif suffix == ".csv":
                numerals = {at for at, kind in enumerate(layout.columns.values()) if kind == "numeral"}
                text.write_text(draft, text.csv_lines(names, rows, numerals))
            else:
                arrow.write_parquet(draft, layout.columns, rows)

    @contextmanager
    def _listing(self, suffix: str | None) -> Iterator[Listing]:
        try:
            with closing(self._read(suffix)) as listing:
                yield listing
        except sqlite3.Error as error:
            reason, remedy = cause_of(error)
            raise StorageError(
                f"The export's temporary file cannot be written ({reason}). {remedy}, or set TMPDIR."
            ) from None
        self.rows, self.statuses = listing.count, listing.statuses
        self.notes += self._gaps(listing)

    def _read(self, suffix: str | None) -> Listing:
        nested = suffix == ".jsonl"
        # A run that starts meanwhile replaces files, and a database's long texts can need more memory.
        for megabytes in _MEMORY_MB:
            listing = None
            try:
                with connect(self.folder, small=True) as db, stopping_at_ctrl_c(db):
                    db.execute(f"{_FRUGAL}; SET memory_limit = '{megabytes}MB'")
                    listing = Listing(db)
                    if suffix == ".xlsx":
                        xlsx.check_size(listing.count, 0)
                    top = self.top or (None if nested else 1)
                    listing.load(top, with_text=nested or bool(self.passages), added=self._added(db, listing))
                    return listing
            except BaseException as error:
                if listing:
                    listing.close()
                if not isinstance(error, duckdb.Error):
                    raise
                trouble = error
        raise read_error(self.folder, trouble)

    def _added(self, db: duckdb.DuckDBPyConnection, listing: Listing) -> list[AddedColumns]:
        """The columns that are made of a row's searches. `db` is closed before they are filled."""
        return pick_columns(self.pickers, db, listing)

    def _flat(self, listing: Listing) -> WideLayout:
        top = self.top or (0 if self.pickers and not self.passages else 1)
        self._note_names(layout := WideLayout(listing, top, self.passages or 0))
        return layout

    def _rows(self, listing: Listing, *, nested: bool = False) -> Iterator[ListedRow]:
        for row in listing.rows():
            for search in row.searches if self.passages else ():
                for hit in search.hits[: self.top or (None if nested else 1)]:
                    self._cut(search.query, hit)
            yield row

    def _cut(self, query: str, hit: ExportedHit) -> None:
        """Put passages in the place of the hit's text."""
        from querymill.stages.research.passages import best_passages

        page, hit.text, hit.passages = hit.text, UNSET, []
        if page and self.passages:
            markdown = hit.content_type in ("text/html", "text/markdown", None)
            hit.passages = best_passages(query, page, hit.title, self.passages, markdown=markdown)
        self._hits += 1
        self._textless += not page

    def _note_names(self, layout: Layout) -> None:
        if renamed := [f'"{name}" is "{free}"' for name, free in layout.renamed.items()]:
            shown = ", ".join(renamed[:5]) + ", and so on" * (len(renamed) > 5)
            self.notes.append(f"Your columns keep their names, so the export's {shown}.")

    def _gaps(self, listing: Listing) -> Iterator[str]:
        """What a reader of the rows could not tell from them."""
        if not listing.recorded:
            yield (
                "The folder has no record of its list, so these are its finished rows only, by id and then "
                "as they finished. It is recorded by the next `querymill run`, or when a pipe ends."
            )
        if listing.left_out:
            yield (
                f"Finished searches that are not in the folder's latest list were left out: "
                f"{listing.left_out:,}. They are in the table `queries`."
            )
        if self._textless:
            yield (
                f"Hits with no passages, as their pages were not read: {self._textless:,} of {self._hits:,}. "
                "`querymill run --pages N` reads the top N pages, and --top N exports only those."
            )
