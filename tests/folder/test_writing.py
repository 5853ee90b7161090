"""Replaced tables, the growing `results.duckdb`, and the bounds in bytes."""

import errno
from datetime import UTC, datetime
from types import SimpleNamespace

import duckdb
import pytest
from support.folders import attempt, row, select, write_run

from querymill.sinks.folder import duckdb_file, parts, segment, writer
from querymill.sinks.folder.catalog import DATABASE
from querymill.sinks.folder.duckdb_file import build_database
from querymill.sinks.folder.journal import Journal, segments
from querymill.sinks.folder.schema import InputRow
from querymill.stages.records import Failure, Feature, Page, RawReply, ReaderTry


def inputs(count):
    return [InputRow(number, "", None, f"query {number}") for number in range(1, count + 1)]


def replace_inputs(folder, rows):
    table = folder.draft("inputs")
    for start in range(0, len(rows), 64):
        table.add(rows[start : start + 64])
    table.commit()


def test_a_table_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_GROUP_BYTES", 500)
    monkeypatch.setattr(duckdb_file, "_LOAD_BYTES", 1500)
    numbers = "SELECT row_number FROM inputs"
    with writer.open_folder(tmp_path) as folder:
        for count in (200, 100):
            replace_inputs(folder, inputs(count))
            assert not (tmp_path / DATABASE).exists()
            build_database(tmp_path)
        folder.draft("inputs").add(inputs(300))
    for path in (tmp_path, tmp_path / DATABASE):
        assert select(path, numbers) == [(number,) for number in range(1, 101)]


def test_the_database_follows_a_list_that_grows_changes_and_is_reordered(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_GROUP_BYTES", 500)
    monkeypatch.setattr(duckdb_file, "_LOAD_BYTES", 1500)
    rows = inputs(210)
    changed = [InputRow(1, "", "new", "query 1"), *rows[1:]]
    with writer.open_folder(tmp_path) as folder:
        for listed in (rows[:3], rows[:5], rows[:200], rows, changed, changed[::-1]):
            replace_inputs(folder, listed)
            build_database(tmp_path)
            stored = select(tmp_path / DATABASE, "SELECT row_number, label FROM inputs")
            assert stored == [(each.row_number, each.label) for each in listed]


def test_the_database_takes_only_new_parts_unless_it_or_an_old_part_has_changed(tmp_path, monkeypatch):
    loaded, stored = [], tmp_path / DATABASE

    def loads(paths, skip, real=duckdb_file._loads):
        loaded.extend(int(path.stem) for path in paths if path.parent.name == "queries")
        return real(paths, skip)

    def add(number):
        loaded.clear()
        write_run(tmp_path, [row(str(number), "oak", "x.org/1")], run_id=str(number))
        return "".join(each for (each,) in select(stored, "SELECT query_id FROM queries")), loaded

    empty = row("e", "ash", "")
    empty.result.features = [Feature("related_search", 1, "ashes")]
    write_run(tmp_path, [empty, row("f", "elm", Failure("server", "down"))])
    monkeypatch.setattr(duckdb_file, "_loads", loads)
    with duckdb.connect(stored, read_only=True) as reader:
        with writer.open_folder(tmp_path):
            build_database(tmp_path)
        assert reader.sql("SELECT count(*) FROM queries").fetchall() == [(2,)]
    assert add(2) == ("ef2", [2])
    with duckdb.connect(stored) as meddler:
        meddler.execute("DELETE FROM queries")
    assert add(3) == ("ef23", [0, 1, 2, 3])
    with writer.open_folder(tmp_path) as folder:
        folder.forget(["e", "f"])
    assert not stored.exists()
    assert add(4)[0] == "234"
    assert select(stored, "SELECT query_id FROM features UNION SELECT query_id FROM errors") == []


def test_a_failed_build_leaves_no_database_under_its_name(tmp_path, monkeypatch):
    def full(*_):
        raise duckdb.IOException("No space left on device")

    write_run(tmp_path, [row("1", "ash", "x.org/1")])
    with monkeypatch.context() as patch, pytest.raises(Exception, match="Free some disk space"):
        patch.setattr(duckdb_file, "_loads", full)
        write_run(tmp_path, [row("2", "elm", "x.org/1")], run_id="second")
    assert not (tmp_path / DATABASE).exists()


def test_no_segment_grows_with_the_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 2**20)
    write_run(tmp_path, [row(str(number), "x" * 50_000, "") for number in range(60)], ended=False)
    assert max(path.stat().st_size for path in segments(tmp_path / "journal")) < 2.5 * 2**20
    assert select(tmp_path, "SELECT count(DISTINCT query_id) FROM queries") == [(60,)]


def test_a_line_of_megabytes_is_read_as_a_short_one_is(tmp_path, monkeypatch):
    def written(name, text):
        (place := tmp_path / name).mkdir()
        journal, when = Journal(place, 1, "run", 2**30, print), datetime(2026, 3, 4, 5, 6, 7, 890, UTC)
        journal.write("sent", [request := attempt(1.5, "a")])
        journal.write("attempts", [request])
        journal.write("replies", [RawReply("1", text)])
        found = row("a", "größe", "a.org/1 b.org/2")
        found.result.hits[0].text, found.result.hits[1].published_at = text, when
        found.result.features.append(Feature("ad", 1, ""))
        journal.write_outcomes([row("b", "none", ""), found, row("c", "bad", Failure("invalid", "no"))], 2.0)
        journal.write(
            "pages", [Page("u", "u", "ok", text=text, published_at=when, tried=[ReaderTry("a", "b")])]
        )
        journal.close()
        data = segments(place)[0].read_bytes()
        assert segment.is_sound(data)
        return {table: rows.to_pylist() for table, rows in segment.read_segment(data, last=True).items()}

    monkeypatch.setattr("time.time", lambda: 3.0)
    short, long = written("short", "é!"), written("long", "é!" * 500_000)
    assert repr(long).replace("é!" * 500_000, "é!") == repr(short)
    monkeypatch.setattr(segment, "_LONGEST_LINE", 0)
    assert written("every line", "é!" * 500_000) == long


def test_a_disk_that_stays_full_takes_no_request_and_keeps_answers_for_later(tmp_path):
    def write(data):
        if not room[0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        room[0] -= (size := min(room[0], len(data)))
        return file.write(data[:size])

    room, stops = [600], []
    with writer.open_folder(tmp_path) as folder:
        journal = folder.open_journal("run", lambda: stops.append(True))
        file = journal._file
        journal._file = SimpleNamespace(write=write, fileno=file.fileno, close=file.close)
        taken = [journal.write("sent", [attempt(at, "a", "interrupted", cost=1)]) for at in range(3)]
        assert (taken, stops) == ([True, False, False], [True])
        journal.write("attempts", [attempt(0, "a", cost=1)])
        journal.write_outcomes([row("a", "ash", "x.org/1")], 0)
        room[0] = 10_000
        journal.close()
    assert select(tmp_path, "SELECT outcome, query FROM attempts, queries") == [("ok", "ash")]
