"""`--repair`: set a folder's damage aside, so that the rows it touched are pending again.

The catalog goes on naming a damaged file until all that follows from it is done, so a repair that is
cut short is finished by the next.
"""

import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from querymill.sinks.folder.catalog import Stamp, editing, withdraw_database
from querymill.sinks.folder.files import replace_file
from querymill.sinks.folder.integrity import Damage, Survey
from querymill.sinks.folder.journal import segment_path
from querymill.sinks.folder.parts import (
    ROW_TABLES,
    part_name,
    parts,
    read_part,
    remove_from_segment,
    split_name,
    write_parts,
)
from querymill.sinks.folder.schema import SCHEMAS
from querymill.sinks.folder.segment import is_sound, whole_lines
from querymill.sinks.folder.writer import settle
from querymill.stages.text import printable
from querymill.stages.urls import as_url

ASIDE = "damaged"


def repair(found: Survey, notify: Callable[[str], None]) -> None:
    mending = _Repair(found)
    mending.run()
    if found.catalog.borrowed:
        notify(f"This is the plan after a repair of {len(found.damage):,} damaged files. None was made.")
        return
    for each in found.damage:
        notify(f"Repaired: {printable(each.name)} {each.problem}.")
    for note in mending.notes:
        notify(note)
    if mending.aside.exists():
        notify(f"The damaged files are in {mending.aside}.")


class _Repair:
    def __init__(self, found: Survey) -> None:
        self.aside = found.folder / ASIDE / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        self.notes: list[str] = []
        self._found = found
        self._folder = found.folder
        self._lost = {each.name for each in found.damage if each.kind == "part"}

    def run(self) -> None:
        found = self._found
        withdraw_database(self._folder)
        for each in found.damage:
            self._keep_aside(each.name, remove=each.kind == "foreign")
        settle(found)
        if found.inferred and "options" not in found.catalog.manifest:
            self.notes.append("The folder's search options were lost. This run's are taken as the same.")
        for each in found.damage:
            if each.kind == "segment":
                self._mend_segment(each)
        redone = sum(map(self._release_rows, sorted({split_name(name)[1] for name in self._lost})))
        if any(name.startswith("pages/") for name in self._lost):
            redone += self._release_url_rows()
            self.notes.append("The lost pages are read again by a run with --pages.")
        if redone:
            self.notes.append(f"{redone:,} searches are pending again. The cache answers those that it can.")
        for name in sorted(self._lost):
            self._replace(name)

    def _keep_aside(self, name: str, *, remove: bool) -> None:
        path, place = self._folder / name, self.aside / f"{name}.damaged"  # out of reach of `**/*.parquet`
        if path.exists() or path.is_symlink():
            place.parent.mkdir(parents=True, exist_ok=True)
            if remove or not path.is_file():
                path.replace(place)
            else:
                shutil.copyfile(path, place)

    def _mend_segment(self, damage: Damage) -> None:
        """Keep the lines that can be read. A request whose end is among the others counts as interrupted."""
        journal, number = self._folder / "journal", int(Path(damage.name).stem)
        path, lines = segment_path(journal, number), []
        with suppress(FileNotFoundError):
            lines = [line + b"\n" for line in whole_lines(path.read_bytes())]
        if not is_sound(b"".join(lines)):
            lines = list(filter(is_sound, lines))
        with editing(self._folder) as catalog:
            for name in [name for name in catalog.coming if split_name(name)[1] == number]:
                self._keep_aside(name, remove=True)  # from a conversion that was cut short
                del catalog.coming[name]
        replace_file(path, b"".join(lines), journal)
        self._found.journal[number] = b""
        self.notes.append(
            "Rows that the journal lost are pending again. Any request that it lost altogether is missing "
            "from the folder's cost; `querymill quota` still counts it."
        )

    def _release_rows(self, number: int) -> int:
        """Remove the rows of one segment that have lost something, and count them."""
        lost = {table for table in ROW_TABLES if part_name(table, number) in self._lost}
        queries = part_name("queries", number)
        if not lost or not number:
            return 0
        if "queries" in lost:
            for name in (part_name(table, number) for table in ROW_TABLES):
                if name in self._found.catalog.parts and name not in self._lost:
                    self._keep_aside(name, remove=False)
                    self._drop(name)
            return self._found.catalog.parts[queries].rows
        if not (self._folder / queries).exists():
            return 0
        statuses = {"results": {"ok"}, "features": {"ok", "empty"}, "errors": {"failed"}}
        affected = pa.array(set[str]().union(*(statuses[table] for table in lost)), pa.string())
        rows = read_part(self._folder / queries, ["query_id", "status"])
        ids = rows["query_id"].filter(pc.is_in(rows["status"], affected)).combine_chunks()
        remove_from_segment(self._folder, number, ids, but=self._lost)
        return len(ids)

    def _release_url_rows(self) -> int:
        """A row that named a page is done again if the page is gone."""
        count, held = 0, None
        for path in parts(self._folder, "queries"):
            results = part_name("results", number := int(path.stem))
            if {f"queries/{path.name}", results} & self._lost or not (self._folder / results).exists():
                continue
            rows = read_part(path, ["query_id", "query"]).to_pylist()
            if asked := {row["query_id"] for row in rows if as_url(row["query"])}:
                held = self._sound_pages() if held is None else held
                hits = read_part(self._folder / results, ["query_id", "canonical_url"])
                gone = hits["query_id"].filter(pc.invert(pc.is_in(hits["canonical_url"], held)))
                ids = pa.array(asked.intersection(gone.to_pylist()), pa.string())
                remove_from_segment(self._folder, number, ids, but=self._lost)
                count += len(ids)
        return count

    def _sound_pages(self) -> "pa.Array[pa.StringScalar]":
        sound = (path for path in parts(self._folder, "pages") if f"pages/{path.name}" not in self._lost)
        columns = (read_part(path, ["canonical_url"])["canonical_url"] for path in sound)
        chunks = [chunk for column in columns for chunk in column.chunks]
        return pa.chunked_array(chunks, pa.string()).combine_chunks()

    def _replace(self, name: str) -> None:
        table, stamp = split_name(name)[0], self._found.catalog.parts[name]
        if table == "attempts" and stamp.spent_usd:
            write_parts(self._folder, [(name, _lost_requests(name, stamp))])
            spent = sum(stamp.spent_usd.values())
            self.notes.append(f'The ${spent:g} that {name} recorded stays in `attempts`, as outcome "lost".')
        else:
            self._drop(name)
        if table == "search_pages":
            self.notes.append("Any unfinished search that has lost a page buys it again.")
        if table == "scores":
            self.notes.append("`querymill bench` works the lost scores out again.")

    def _drop(self, name: str) -> None:
        """It is emptied, which is one atomic step, where removing it and its entry would be two."""
        write_parts(self._folder, [(name, pa.Table.from_batches([], SCHEMAS[split_name(name)[0]]))])


def _lost_requests(name: str, stamp: Stamp) -> pa.Table:
    """One row for each provider, with what the requests of a lost part cost, dated as the part was."""
    rows: list[dict[str, object]] = [
        {
            "attempt_id": f"lost-{split_name(name)[1]}-{provider}",
            "query_ids": [],
            "provider": provider or None,
            "purpose": "search",
            "started_at": (stamp.mtime_ns or time.time_ns()) // 1000,
            "outcome": "lost",
            "message": f"stands for the requests of {name}, which was damaged",
            "weight": 0,
            "cost_usd": spent,
            "possibly_billed": False,
        }
        for provider, spent in stamp.spent_usd.items()
    ]
    return pa.Table.from_pylist(rows, SCHEMAS["attempts"])
