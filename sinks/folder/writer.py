"""A run folder, held by its one writer."""

import math
import shutil
import sqlite3
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import filelock
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import trio

from querymill.sinks.folder import database, manifest
from querymill.sinks.folder.journal import Journal
from querymill.sinks.folder.parts import (
    convert,
    convert_all,
    create_tables,
    part_path,
    parts,
    read_part,
    write_part,
)
from querymill.sinks.folder.schema import SCHEMAS
from querymill.sinks.folder.segment import read_segment
from querymill.stages.errors import StorageError, UsageError, write_error

SEGMENT_BYTES = 8 * 2**20
SYNC_EVERY_S = 0.1
_SHORTEST_SEGMENT_S, _LONGEST_SEGMENT_S = 2, 300
_KEYS = {"queries": "query_id", "errors": "query_id", "pages": "canonical_url"}

Offload: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]  # runs what blocks, as on a thread


@contextmanager
def open_folder(path: Path, offload: Offload = trio.to_thread.run_sync) -> Iterator["Folder"]:
    """Lock the folder and finish what a killed run left undone."""
    if path.exists() and not path.is_dir():
        raise UsageError(f"{path}: is a file. Give -o a folder.")
    if manifest.read_manifest(path) is None and not (path / ".querymill.lock").exists():
        for name in ("journal", "scratch", database.NAME, *SCHEMAS):
            if (path / name).exists():
                raise UsageError(f'{path}: holds "{name}" but is not a run folder. Give -o a new folder.')
    try:
        path.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path / ".querymill.lock", blocking=False, thread_local=False):
            try:
                yield Folder(path, offload)
            finally:
                shutil.rmtree(path / "scratch", ignore_errors=True)
    except filelock.Timeout:
        raise StorageError(
            f"{path}: another querymill is writing to this folder. Nothing was sent. "
            "Wait for it to end, or give -o another folder."
        ) from None
    except (OSError, sqlite3.OperationalError) as error:
        raise write_error(path, error) from None


class Folder:
    def __init__(self, path: Path, offload: Offload) -> None:
        self.path = path
        self.offload = offload
        self.scratch = path / "scratch"  # indexes that are rebuilt from the parts at every start
        self._forgotten = path / "journal" / "forgotten.parquet"
        (path / "journal").mkdir(exist_ok=True)
        self.manifest = manifest.read_manifest(path) or {}
        if not self.manifest:
            self.describe({"id": uuid.uuid4().hex})
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()
        create_tables(path)
        self._drop_forgotten()
        convert_all(path)
        self._number = 1 + max(int(part.stem) for table in SCHEMAS for part in parts(path, table))

    def describe(self, facts: dict[str, Any]) -> None:
        self.manifest |= facts
        manifest.write_manifest(self.path, self.manifest)

    def forget(self, keys: Iterable[str]) -> None:
        """Remove the failed rows and pages with these ids and URLs, so that new ones can take their place."""
        write_part(self._forgotten, pa.table({"key": pa.array(keys, pa.string())}))
        self._drop_forgotten()

    def record_run(self, run_id: str, row: dict[str, Any]) -> None:
        """Write this invocation's row, or replace it."""
        line = msgspec.json.encode({"run_id": run_id, "run": row})
        write_part(part_path(self.path, "runs", self._number), read_segment(line, last=False)["runs"])

    def open_journal(self, run_id: str) -> Journal:
        return Journal(self.path / "journal", self._number, run_id)

    async def keep(self, journal: Journal) -> None:
        """Sync the journal and roll it into parts until cancelled: often at first, then in larger parts."""
        (self.path / database.NAME).unlink(missing_ok=True)  # it is about to fall behind the parts
        started = trio.current_time()
        due = started + _SHORTEST_SEGMENT_S
        try:
            while journal.trouble is None:
                with trio.move_on_at(due if journal.size else math.inf):
                    await journal.written.wait()
                await trio.sleep(SYNC_EVERY_S if journal.size < SEGMENT_BYTES else 0)
                journal.written = trio.Event()
                await self.offload(journal.sync)
                now = trio.current_time()
                if not journal.trouble and (journal.size > SEGMENT_BYTES or (journal.size and now >= due)):
                    due = now + min(max(_SHORTEST_SEGMENT_S, (now - started) / 4), _LONGEST_SEGMENT_S)
                    finished = journal.roll()
                    await self.offload(journal.sync)  # the requests in flight, before their first record goes
                    await self.offload(partial(convert, self.path, finished, last=False))
        except OSError as error:
            journal.give_up_reserve(error)

    async def caught_up(self, journal: Journal) -> None:
        """Wait while answers arrive faster than they become parts: a segment is converted in memory."""
        while journal.size > 2 * SEGMENT_BYTES and not journal.trouble:
            await trio.sleep(0.01)

    def _drop_forgotten(self) -> None:
        if not self._forgotten.exists():
            return
        keys = read_part(self._forgotten)["key"].combine_chunks()
        for table, column in _KEYS.items():
            for path in parts(self.path, table):
                doomed = pc.is_in(read_part(path, [column])[column], keys)
                if pc.any(doomed).as_py():
                    write_part(path, read_part(path).filter(pc.invert(doomed)))
        self._forgotten.unlink()
