"""The folder's readers and its journal, without a pipeline."""

import os
import threading

import duckdb
import pyarrow as pa
import pytest
import trio
from support.folders import attempt, known_run, row, select, write_run

from querymill.sinks.folder import database, parts, writer
from querymill.sinks.folder.schema import SCHEMAS, TIME


def widen(monkeypatch):
    """The schemas of a later release."""
    monkeypatch.setitem(SCHEMAS, "queries", SCHEMAS["queries"].append(pa.field("later_at", TIME)))
    monkeypatch.setitem(SCHEMAS, "later", pa.schema({"words": pa.list_(pa.string())}))


@pytest.mark.parametrize("form", ["parts", "journal", "file"])
@pytest.mark.parametrize("catalog", ["memory", "other"])
def test_what_an_older_folder_lacks_is_empty_or_null(tmp_path, monkeypatch, form, catalog):
    old = write_run(tmp_path / "old", [row("1", "ash", "x.org/1")], ended=form != "journal")
    old = old / "results.duckdb" if form == "file" else old
    widen(monkeypatch)
    with database.connect(old) as db:
        if catalog == "other":
            database.add_tables(db, old, "other")
        found = db.sql(f"SELECT query, later_at IS NULL, typeof(later_at) FROM {catalog}.queries").fetchall()
        assert found == [("ash", True, "TIMESTAMP WITH TIME ZONE")]
        later = db.sql(f"FROM {catalog}.later")
        assert (later.fetchall(), list(map(str, later.types))) == ([], ["VARCHAR[]"])


def test_parts_of_mixed_schemas_read_together(tmp_path, monkeypatch):
    write_run(tmp_path, [row("1", "ash", "x.org/1")])
    widen(monkeypatch)
    write_run(tmp_path, [row("2", "elm", "x.org/2")], run_id="second")
    newer = parts.part_path(tmp_path, "queries", 2)
    rows = parts.read_part(newer).drop_columns("later_at")
    rows = rows.append_column("later_at", rows["finished_at"])
    parts.write_parts(tmp_path, [(parts.part_name("queries", 2), rows)])
    with writer.open_folder(tmp_path):
        database.build(tmp_path)
    for path in (tmp_path, tmp_path / "results.duckdb"):
        assert select(path, "SELECT query, year(later_at) FROM queries") == [("ash", None), ("elm", 2027)]
    assert [each["later_at"].null_count for each in parts.scan(tmp_path, "queries", ["later_at"])] == [1, 0]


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
                journal.sent(attempt(0, "a"))
                journal.rows([row("b", "elm", "b.org/1")], 0)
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
            journal.sent(attempt(at, "a", "interrupted"))
        journal.landed(attempt(1, "a"), None)
        journal.roll()
        journal.close()
    last = tmp_path / "journal" / "00000002.jsonl"
    os.truncate(last, int(last.stat().st_size * kept))
    with writer.open_folder(tmp_path):
        found = select(tmp_path, "SELECT attempt_id, outcome FROM attempts ORDER BY 1")
    assert found == [("a-0", "interrupted"), ("a-1", "ok"), ("a-2", "interrupted")]
