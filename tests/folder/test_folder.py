"""The folder's readers and its journal, without a pipeline."""

import os
import shutil
import subprocess
import sys
import threading
from datetime import date
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
import trio
from support.command import parquet
from support.folders import attempt, known_run, row, search, select, write_run

from querymill.sinks.folder import database, parts, writer
from querymill.sinks.folder.schema import SCHEMAS, TIME
from querymill.stages.records import Options


def widen(monkeypatch):
    """The schemas of a later release."""
    monkeypatch.setitem(SCHEMAS, "queries", SCHEMAS["queries"].append(pa.field("later_at", TIME)))
    monkeypatch.setitem(SCHEMAS, "later", pa.schema({"words": pa.list_(pa.string())}))


@pytest.mark.parametrize("form", ["parts", "file"])
@pytest.mark.parametrize("catalog", ["memory", "other"])
def test_what_an_older_folder_lacks_is_empty_or_null(tmp_path, monkeypatch, form, catalog):
    old = write_run(tmp_path / "old", [row("1", "ash", "x.org/1")])
    old = old / "results.duckdb" if form == "file" else old
    widen(monkeypatch)
    with database.connect(old) as db:
        if catalog == "other":
            database.add_tables(db, old, "other")
        found = db.sql(f"SELECT query, later_at IS NULL, typeof(later_at) FROM {catalog}.queries").fetchall()
        assert found == [("ash", True, "TIMESTAMP WITH TIME ZONE")]
        later = db.sql(f"FROM {catalog}.later")
        assert (later.fetchall(), list(map(str, later.types))) == ([], ["VARCHAR[]"])


def test_a_field_added_to_a_row_is_a_column_everywhere(tmp_path):
    """In a copy of the source, `Hit` gains one line. It writes into a folder that has no such column."""
    root, package = Path(__file__).parents[2], tmp_path / "querymill"
    shutil.copytree(root / "pipeline", package)
    for name in ("stages", "sinks", "queries"):
        shutil.copytree(root / name, package / name)
    records = package / "stages" / "records.py"
    records.write_text(
        records.read_text().replace("    snippet:", "    stars: int | None = 5\n    snippet:", 1)
    )
    out = write_run(tmp_path / "out", [row("1", "ash", "x.org/1")])
    script = """if True:
        from pathlib import Path
        from support.folders import row, search, select, write_run
        found = row("2", "elm", "x.org/2")
        found.result.hits[0].stars = 4
        print(select(write_run(Path("out"), [found], ended=False), "SELECT stars FROM results"))
        write_run(Path("out"))
    """
    environment = os.environ | {"PYTHONPATH": str(root / "tests")}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert printed.strip() == "[(None,), (4,)]"
    assert parquet(out, "SELECT stars FROM {results}") == [(None,), (4,)]
    with duckdb.connect(out / "results.duckdb", read_only=True) as plain:
        assert plain.sql("SELECT stars FROM results").fetchall() == [(None,), (4,)]


def test_each_option_is_a_column(tmp_path):
    options = {
        "country": "DE",
        "include_domains": ("a.org",),
        "start_date": date(2026, 3, 4),
        "num_results": 3,
    }
    write_run(tmp_path, [search("ash", "a.org/1", **options), search("elm", "a.org/1")])
    found = select(tmp_path, f"SELECT {', '.join(options)} FROM queries")
    assert found == [("DE", ["a.org"], date(2026, 3, 4), 3), (None, None, None, 8)]
    assert set(Options.__struct_fields__) < set(SCHEMAS["queries"].names)


def test_the_database_is_in_the_oldest_storage_format_and_nothing_is_downloaded(tmp_path):
    known_run(tmp_path)
    assert int.from_bytes((tmp_path / "results.duckdb").read_bytes()[12:20], "little") == 64
    assert select(tmp_path, "SELECT current_setting('autoinstall_known_extensions')") == [(False,)]
    with duckdb.connect(tmp_path / "results.duckdb", read_only=True) as plain:
        for table in SCHEMAS:
            assert (
                plain.sql(f"FROM {table}").types == plain.read_parquet(f"{tmp_path}/{table}/*.parquet").types
            )


async def test_the_journal_rolls_without_a_sync_on_the_event_loop(tmp_path, monkeypatch):
    threads = set()
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 1)
    with writer.open_folder(tmp_path) as folder:
        journal = folder.open_journal("run")
        monkeypatch.setattr(os, "fsync", lambda _: threads.add(threading.current_thread()))
        with trio.fail_after(60):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(folder.keep, journal)
                journal.write("sent", [attempt(0, "a")])
                journal.write_outcomes([row("b", "elm", "b.org/1")], 0)
                while not parts.part_path(tmp_path, "queries", 2).exists():
                    await trio.sleep(0.01)
                nursery.cancel_scope.cancel()
        journal.close()
    assert threads and threading.current_thread() not in threads


@pytest.mark.parametrize("kept", [0, 0.25, 0.5, 0.75, 1])
def test_a_power_cut_just_after_a_roll_forgets_no_request(tmp_path, kept):
    with writer.open_folder(tmp_path) as folder:
        journal = folder.open_journal("run")
        for at in range(3):
            journal.write("sent", [attempt(at, "a", "interrupted")])
        journal.write("attempts", [attempt(1, "a")])
        journal.roll()
        journal.close()
    last = tmp_path / "journal" / "00000002.jsonl"
    os.truncate(last, int(last.stat().st_size * kept))
    with writer.open_folder(tmp_path):
        found = select(tmp_path, "SELECT attempt_id, outcome FROM attempts ORDER BY 1")
    assert found == [("a-0", "interrupted"), ("a-1", "ok"), ("a-2", "interrupted")]
