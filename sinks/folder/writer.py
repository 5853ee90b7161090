"""A run folder, held by its one writer."""

import math
import shutil
import sqlite3
import tempfile
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import duckdb
import pyarrow as pa
import trio

from querymill.sinks.folder.catalog import (
    CATALOG,
    DATABASE,
    Catalog,
    editing,
    read_catalog,
    read_manifest,
    withdraw_database,
    write_catalog,
    write_manifest,
)
from querymill.sinks.folder.files import LOCK, locked, sync_directory
from querymill.sinks.folder.integrity import Survey, is_run_folder, survey
from querymill.sinks.folder.journal import Journal, segment_path, segments
from querymill.sinks.folder.parts import (
    TableDraft,
    convert,
    convert_all,
    create_tables,
    open_part,
    part_name,
    read_part,
    remove_pages,
    remove_rows,
    split_name,
    write_parquet,
    write_parts,
)
from querymill.sinks.folder.schema import FINGERPRINT, FORMAT_VERSION, SCHEMAS, RunRow
from querymill.sinks.folder.segment import as_arrow
from querymill.stages.errors import UsageError, write_error

SEGMENT_BYTES = 8 * 2**20
SYNC_EVERY_S = 0.1
_SHORTEST_SEGMENT_S, _LONGEST_SEGMENT_S = 2, 300
_MIGRATED_AT_ONCE = 32  # parts that are on the disk twice
_STORAGE_ERRORS = (OSError, sqlite3.OperationalError, duckdb.IOException)

Offload: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]  # runs what blocks, as on a thread
Mend: TypeAlias = Callable[[Survey], None]  # puts a damaged folder right


@contextmanager
def open_folder(
    path: Path, offload: Offload = trio.to_thread.run_sync, mend: Mend | None = None
) -> Iterator["Folder"]:
    """Lock the folder, check it, and finish what a killed run left undone."""
    try:
        _check_place(path)
        path.mkdir(parents=True, exist_ok=True)
        with locked(path):
            found = survey(path, for_writing=True) if is_run_folder(path) else _new(path)
            if not mend:
                found.require_sound()
            with _held(found, offload, mend) as folder:
                yield folder
    except _STORAGE_ERRORS as error:
        raise write_error(path, error) from None


@contextmanager
def view_folder(
    path: Path, offload: Offload = trio.to_thread.run_sync, mend: Mend | None = None
) -> Iterator["Folder"]:
    """A throw-away likeness of the folder as it is now. The folder may be in use, and is not touched."""
    try:
        _check_place(path)
        found = survey(path) if is_run_folder(path) else _new(path)
        if not mend:
            found.require_sound()
        with tempfile.TemporaryDirectory(prefix="querymill-") as temporary:
            _mirror(found, Path(temporary))
            with _held(found, offload, mend) as folder:
                yield folder
    except _STORAGE_ERRORS as error:
        raise write_error(tempfile.gettempdir(), error) from None


def _check_place(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise UsageError(f"{path}: is a file. Give -o a folder.")
    if not is_run_folder(path) and not (path / LOCK).exists():
        for name in ("journal", "scratch", CATALOG, DATABASE, *SCHEMAS):
            if (path / name).exists():
                raise UsageError(f'{path}: holds "{name}" but is not a run folder. Give -o a new folder.')


def _new(path: Path) -> Survey:
    return Survey(path, Catalog({"id": uuid.uuid4().hex}, {}), inferred=True)


def _mirror(found: Survey, place: Path) -> None:
    """Move a survey to links to its parts and copies of its journal."""
    for name in ("journal", *SCHEMAS):
        (place / name).mkdir()
    for name in found.catalog.parts.keys() - {each.name for each in found.damage}:
        try:
            (place / name).symlink_to(found.folder.absolute() / name)
        except OSError:
            shutil.copyfile(found.folder / name, place / name)
    for number, data in found.journal.items():
        segment_path(place / "journal", number).write_bytes(data)
        found.journal[number] = b""
    found.folder, found.inferred, found.catalog.borrowed = place, True, True


@contextmanager
def _held(found: Survey, offload: Offload, mend: Mend | None) -> Iterator["Folder"]:
    path, journal = found.folder, found.folder / "journal"
    journal.mkdir(exist_ok=True)
    for draft in journal.glob("*.draft"):
        draft.unlink()
    if mend and found.damage:
        mend(found)
    else:
        settle(found)
    for segment in segments(journal):
        if int(segment.stem) not in found.journal:  # it is parts already, or was never written to
            segment.unlink()
    folder = None
    try:
        yield (folder := Folder(path, offload))
    finally:
        if folder:
            folder.close()
        shutil.rmtree(path / "scratch", ignore_errors=True)


def settle(found: Survey) -> None:
    """Save what a survey worked out. The manifest comes second, as it says that there is a catalog."""
    catalog = found.catalog
    if catalog.columns != FINGERPRINT:
        catalog.columns, catalog.migrating, catalog.built = FINGERPRINT, True, None
    write_catalog(found.folder, catalog)
    older = catalog.manifest.get("format") != FORMAT_VERSION
    if older or found.inferred or any(each.kind == "manifest" for each in found.damage):
        write_manifest(found.folder, catalog.manifest)


class Folder:
    def __init__(self, path: Path, offload: Offload) -> None:
        self.path = path
        self.offload = offload
        self.scratch = path / "scratch"  # indexes that are rebuilt from the parts at every start
        self.manifest = read_manifest(path) or {}
        self._forgotten = path / "journal" / "forgotten.parquet"
        self._journal: Journal | None = None
        self._drafts: list[TableDraft] = []
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()
        self._migrate()
        create_tables(path)
        self._drop_forgotten()
        convert_all(path)
        catalog = read_catalog(path)
        self._number = 1 + max(catalog.converted, *(split_name(name)[1] for name in catalog.parts))

    def describe(self, facts: dict[str, Any]) -> None:
        self.manifest |= facts
        with editing(self.path) as catalog:
            catalog.manifest = self.manifest
            write_manifest(self.path, self.manifest)

    def draft(self, table: str) -> TableDraft:
        """Start the next version of a table that is replaced whole, such as `inputs`."""
        self._drafts.append(draft := TableDraft(self.path, table))
        return draft

    def forget(self, keys: Iterable[str]) -> None:
        """Remove the rows and pages with these ids and URLs, so that new ones can take their place."""
        draft = self._forgotten.with_suffix(".draft")
        write_parquet(draft, pa.table({"key": pa.array(keys, pa.string())}))
        sync_directory(draft.replace(self._forgotten).parent)
        self._drop_forgotten()

    def record_run(self, row: RunRow) -> None:
        """Write this invocation's row, or replace it."""
        write_parts(self.path, [(part_name("runs", self._number), as_arrow("runs", [row]))])

    def open_journal(self, run_id: str, on_trouble: Callable[[], None] = lambda: None) -> Journal:
        withdraw_database(self.path)
        segment_path(self.path / "journal", self._number).touch()
        sync_directory(self.path / "journal")
        with editing(self.path) as catalog:
            catalog.open_segment = self._number
        self._journal = Journal(self.path / "journal", self._number, run_id, SEGMENT_BYTES, on_trouble)
        return self._journal

    async def keep(self, journal: Journal) -> None:
        """Sync the journal and turn it into parts until cancelled: often at first, then in larger parts."""
        started = trio.current_time()
        due = started + _SHORTEST_SEGMENT_S
        try:
            while journal.trouble is None:
                if not journal.finished:
                    with trio.move_on_at(due if journal.size else math.inf):
                        await journal.written.wait()
                    await trio.sleep(SYNC_EVERY_S)
                journal.written = trio.Event()
                if not journal.trouble and journal.size and (now := trio.current_time()) >= due:
                    due = now + min(max(_SHORTEST_SEGMENT_S, (now - started) / 4), _LONGEST_SEGMENT_S)
                    journal.roll()
                ready = bool(journal.finished)
                await self.offload(journal.sync)  # the requests in flight too, before their first copy goes
                if ready and not journal.trouble:
                    await self.offload(partial(convert, self.path, journal.finished[0], last=False))
                    journal.finished.popleft()
        except OSError as error:
            journal.give_up_reserve(error)

    async def caught_up(self) -> None:
        """Wait while answers arrive faster than they become parts: readers hold the journal in memory."""
        while self._journal and len(self._journal.finished) > 1 and not self._journal.trouble:
            await trio.sleep(0.01)

    def close(self) -> None:
        for draft in self._drafts:
            with suppress(OSError):
                draft.close()

    def _migrate(self) -> None:
        """Give every part today's columns. The folder is sound at each step, so a crash only delays it."""
        catalog = read_catalog(self.path)
        if not catalog.migrating or catalog.borrowed:
            return
        old = (name for name in sorted(catalog.parts) if not _is_current(self.path / name))
        while names := list(islice(old, _MIGRATED_AT_ONCE)):
            write_parts(self.path, ((name, _widened(self.path / name)) for name in names))
        with editing(self.path) as catalog:
            catalog.migrating = False

    def _drop_forgotten(self) -> None:
        if self._forgotten.exists():
            keys = read_part(self._forgotten)["key"].combine_chunks()
            remove_rows(self.path, keys)
            remove_pages(self.path, keys)
            self._forgotten.unlink()


def _is_current(part: Path) -> bool:
    schema = SCHEMAS[part.parent.name]
    with open_part(part) as file:
        return (file.schema_arrow.names, file.schema_arrow.metadata) == (schema.names, schema.metadata)


def _widened(part: Path) -> pa.Table:
    schema = SCHEMAS[part.parent.name]
    return pa.Table.from_arrays(read_part(part, schema.names).columns, schema=schema)
