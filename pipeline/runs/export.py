"""A run folder's list with its hits, as a file or an Arrow table."""

import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TypedDict, Unpack, overload

import duckdb
import pyarrow as pa
from msgspec import UNSET
from msgspec.structs import replace

from querymill.runs.answer_table import answer_columns
from querymill.runs.picking import Picks, pick_columns, pickers
from querymill.sinks.export import arrow, check_output, replacing, text, xlsx
from querymill.sinks.export.layout import FlatRow, Layout, NestedLayout, PassageLayout, WideLayout
from querymill.sinks.export.listing import AddedColumns, ExportedHit, ListedRow, Listing
from querymill.sinks.export.origin import read_origin
from querymill.sinks.folder.catalog import DATABASE
from querymill.sinks.folder.database import connect
from querymill.sinks.folder.snapshots import snapshots
from querymill.sinks.sql import stopping_at_ctrl_c
from querymill.stages.errors import StorageError, UsageError, cause_of, read_error

SUFFIXES = (".xlsx", ".csv", ".jsonl", ".parquet")

_MOST = {"top": 10_000, "passages": 100}
_PASSAGES_AS_ROWS = 3  # of each page, by default
_MEMORY_MB = (256, 512, 4096)  # for DuckDB, at each try
# Each part is read once. DuckDB 1.5 does not count text toward its buffer, so that is kept to one chunk.
_FRUGAL = "SET enable_external_file_cache = false; SET streaming_buffer_size = '1KB'"


class ExportOptions(TypedDict, total=False):
    top: int | None
    passages: int | None
    pick: Picks
    rows: str
    min_match: float | None
    plain: bool


@overload
def export(out: str | os.PathLike[str], file: None = None, **options: Unpack[ExportOptions]) -> pa.Table: ...
@overload
def export(
    out: str | os.PathLike[str], file: str | os.PathLike[str], **options: Unpack[ExportOptions]
) -> None: ...
def export(
    out: str | os.PathLike[str],
    file: str | os.PathLike[str] | None = None,
    *,
    top: int | None = None,
    passages: int | None = None,
    pick: Picks = None,
    rows: str = "inputs",
    min_match: float | None = None,
    plain: bool = False,
) -> pa.Table | None:
    """The list of the run folder `out` in its own order, with each search's status and `top` hits.

    Returns an Arrow table, or else streams the rows into `file`: .xlsx, .csv, .jsonl or .parquet. A list that
    was a workbook comes back in it, unless `plain`. `pick` is a rule such as "website", or rules by template:
    `{"site": "website"}`. With `passages`, each hit has that many passages of its page, those that best
    match the query and reach `min_match`. `rows="passages"` gives each of them a row.
    """
    job, table = Export(Path(out), top, passages, pick, rows, min_match, plain), None
    if file is None:
        table = job.table()
    else:
        job.write(Path(file))
    for note in job.notes:
        logging.getLogger("querymill").warning("%s", note)
    return table


@dataclass
class Export:
    """One export. The counts and `notes` are known once it is done."""

    folder: Path
    top: int | None = None
    passages: int | None = None
    pick: Picks = None
    rows: str = "inputs"
    min_match: float | None = None
    plain: bool = False

    def __post_init__(self) -> None:
        self._by_passage = self.rows == "passages"
        self.pickers = pickers(self.pick)
        self._check()
        self.listed = 0  # rows
        self.statuses = Counter[str]()  # of the searches
        self.notes: list[str] = []
        count = self.passages or (_PASSAGES_AS_ROWS if self._by_passage else 0)
        self.cutter = _Cutter(count, self.min_match or 0, verbatim=self._by_passage)

    def _check(self) -> None:
        for name, most in _MOST.items():
            value = getattr(self, name)
            whole = isinstance(value, Integral) and not isinstance(value, bool)
            if value is not None and not (whole and 1 <= value <= most):
                raise UsageError(f"{name} is {value!r}; it must be a whole number from 1 to {most:,}.")
        if self.rows not in ("inputs", "passages"):
            raise UsageError(f"rows is {self.rows!r}; it must be inputs or passages.")
        if self.min_match is not None:
            if not (isinstance(self.min_match, int | float) and 0 <= self.min_match <= 1):
                raise UsageError(f"min_match is {self.min_match!r}; it must be a number from 0 to 1.")
            if not (self.passages or self._by_passage):
                raise UsageError("--min-match chooses among passages. Add --rows passages or --passages N.")
        if self.pickers and self._by_passage:
            raise UsageError("--pick gives columns for your own rows. Leave it or --rows passages out.")
        if snapshots(self.folder):
            raise UsageError(
                f"{self.folder}: an export is of one folder. For several, use `querymill sql` with -o FILE."
            )

    def table(self) -> pa.Table:
        with self._listing("") as listing:
            layout, rows = self._flat(listing)
            return arrow.as_table(layout.columns, rows, listing.origin.index)

    def write(self, file: Path) -> None:
        """The file is replaced only if this succeeds."""
        check_output(file, self.folder)
        if (suffix := file.suffix.lower()) not in (*SUFFIXES, ".xlsm"):
            raise UsageError(f"{file}: its ending chooses the format. Use one of {', '.join(SUFFIXES)}.")
        with replacing(file) as draft, self._listing(suffix) as listing:
            if suffix == ".jsonl" and not self._by_passage:
                self._note_names(nested := NestedLayout(listing, self.top))
                text.write_text(
                    draft, text.json_lines(nested.shape(self.cutter.cut(listing.rows(), self.top)))
                )
                return
            layout, rows = self._flat(listing)
            names = list(layout.columns)
            if suffix == ".parquet":
                arrow.write_parquet(draft, layout.columns, rows, listing.origin.index)
            elif suffix == ".csv":
                text.write_text(draft, text.csv_lines(names, (row.values for row in rows)))
            elif suffix == ".jsonl":
                objects = (dict(zip(names, row.values, strict=True)) for row in rows)
                text.write_text(draft, text.json_lines(objects))
            else:
                self._write_sheet(draft, suffix, listing, layout, rows)

    def _write_sheet(
        self, draft: Path, suffix: str, listing: Listing, layout: Layout, rows: Iterator[FlatRow]
    ) -> None:
        from querymill.sinks.export.workbook import open_workbook

        names, own = list(layout.columns), len(layout.own)
        cells = (
            (row.number, xlsx.as_cells(layout.columns.values(), row.values, row.to_check)) for row in rows
        )
        book = open_workbook(listing.origin, self.notes)
        as_itself = book and not (self.plain or listing.each or self._by_passage)
        if book and as_itself and book.suffix == suffix:
            self.notes += book.write(draft, names[own:], ((number, row[own:]) for number, row in cells))
            return
        if suffix == ".xlsm":
            raise UsageError("Only a workbook with macros, written as itself, can be .xlsm. Use .xlsx.")
        if as_itself:
            self.notes.append("The workbook has macros, so this is a fresh sheet. To keep them, write .xlsm.")
        fresh = book.with_own_formats(cells, layout.own) if book else (row for _, row in cells)
        self.notes += xlsx.write_xlsx(draft, names, fresh)

    @contextmanager
    def _listing(self, suffix: str) -> Iterator[Listing]:
        try:
            with closing(self._read(suffix)) as listing:
                yield listing
        except sqlite3.Error as error:
            reason, remedy = cause_of(error)
            raise StorageError(
                f"The export's temporary file cannot be written ({reason}). {remedy}, or set TMPDIR."
            ) from None
        self.listed, self.statuses = listing.count, listing.statuses
        self.notes += [*_gaps(listing), *self.cutter.notes()]

    def _read(self, suffix: str) -> Listing:
        every_hit = suffix == ".jsonl" or self._by_passage
        # A run that starts meanwhile replaces files, and a database's long texts can need more memory.
        for megabytes in _MEMORY_MB:
            listing = None
            try:
                origin = read_origin(self.folder.parent if self.folder.name == DATABASE else self.folder)
                with connect(self.folder, small=True) as db, stopping_at_ctrl_c(db):
                    db.execute(f"{_FRUGAL}; SET memory_limit = '{megabytes}MB'")
                    listing = Listing(db, origin)
                    if suffix == ".xlsx" and not self._by_passage:
                        xlsx.check_size(listing.count, 0)
                    listing.load(
                        self.top or (None if every_hit else 1),
                        with_text=every_hit or bool(self.passages),
                        added=[] if self._by_passage else self._added(db, listing),
                    )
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
        return pick_columns(self.pickers, db, listing) + answer_columns(db)

    def _flat(self, listing: Listing) -> tuple[Layout, Iterator[FlatRow]]:
        layout: PassageLayout | WideLayout
        if self._by_passage:
            top, layout = self.top, PassageLayout(listing)
        else:
            top = self.top or (0 if self.pickers and not self.passages else 1)
            layout = WideLayout(listing, top, self.passages or 0)
        self._note_names(layout)
        return layout, layout.shape(self.cutter.cut(listing.rows(), top))

    def _note_names(self, layout: Layout) -> None:
        if renamed := [f'"{name}" is "{free}"' for name, free in layout.renamed.items()]:
            shown = ", ".join(renamed[:5]) + ", and so on" * (len(renamed) > 5)
            self.notes.append(f"Your columns keep their names, so the export's {shown}.")


def _gaps(listing: Listing) -> Iterator[str]:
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


class _Cutter:
    """Puts the best `count` passages in the place of each hit's text, and counts those that have none."""

    def __init__(self, count: int, min_match: float, *, verbatim: bool) -> None:
        self._count, self._min_match, self._verbatim = count, min_match, verbatim
        self.passages = self._hits = self._unread = self._unreadable = self._bare_rows = 0
        self._reason = ""  # why the first page could not be read

    def cut(self, rows: Iterator[ListedRow], top: int | None) -> Iterator[ListedRow]:
        for row in rows:
            before = self.passages
            for search in row.searches if self._count else ():
                for hit in search.hits[:top]:
                    self._cut(search.query, hit)
            self._bare_rows += self.passages == before
            yield row

    def _cut(self, query: str, hit: ExportedHit) -> None:
        from querymill.stages.research.passages import best_passages

        page, hit.text, hit.passages = hit.text, UNSET, []
        self._hits += 1
        if page:
            markdown = hit.content_type in ("text/html", "text/markdown", None)
            for each in best_passages(query, page, hit.title, self._count, markdown=markdown):
                if each.match >= self._min_match:
                    hit.passages.append(
                        replace(each, text=page[each.start : each.end]) if self._verbatim else each
                    )
            self.passages += len(hit.passages)
        elif hit.page_error:
            self._unreadable += 1
            self._reason = self._reason or hit.page_error
        else:
            self._unread += 1

    def notes(self) -> Iterator[str]:
        if self._unreadable:
            yield (
                f"Hits with no passages, as their pages could not be read: {self._unreadable:,} of "
                f"{self._hits:,} (the first: {self._reason[:200]}). The table `pages` has every reason."
            )
        if self._unread:
            yield (
                f"Hits with no passages, as their pages were not read: {self._unread:,} of {self._hits:,}. "
                "`querymill run --pages N` reads the top N pages, and --top N exports only those."
            )
        if self._verbatim and self._bare_rows:
            yield f"Rows of your list that have no passage, and so are left out: {self._bare_rows:,}."
