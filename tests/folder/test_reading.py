"""Reading folders: several at once, while one is in use, and under odd names."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.folders import row, select, write_run

from querymill.sinks.folder import database, integrity, writer
from querymill.sinks.folder.catalog import editing
from querymill.sinks.folder.files import in_use, locked
from querymill.sinks.folder.parts import convert, parts, read_part, scan, stamp_of, write_parquet
from querymill.sinks.folder.schema import RunRow
from querymill.stages.errors import StorageError, UsageError

NAMES = "SELECT snapshot, query FROM queries ORDER BY ALL"


@pytest.fixture(scope="module")
def ash(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("ash"), [row("1", "ash", "x.org/1")])


def test_a_glob_joins_run_folders_and_tells_what_it_leaves_out(ash, tmp_path, caplog):
    weeks = tmp_path / "odd [1]" / "weeks"
    shutil.copytree(ash, weeks / "w1")
    write_run(weeks / "it's w2", [row("1", "elm", "x.org/2")], ended=False)
    (weeks / "notes").mkdir()
    (weeks / "notes.txt").touch()
    (weeks / "latest").symlink_to("w1")
    assert select(weeks / "*", NAMES) == [("it's w2", "elm"), ("w1", "ash")]
    assert caplog.messages == [f"{weeks / 'notes'}: not a run folder, so it is left out."]
    assert select(weeks / "w*" / "results.duckdb", NAMES) == [("w1", "ash")]
    for pattern, words in (("x*", "nothing matches"), ("n*", "none of its 2 matches")):
        with pytest.raises(UsageError, match=words):
            database.connect(weeks / pattern)
    (weeks / "w1" / "results" / "00000001.parquet").unlink()
    with pytest.raises(StorageError, match="w1: the run folder is damaged"):
        database.connect(weeks / "*")


def test_equal_names_become_paths(ash, tmp_path):
    for client in "ab":
        shutil.copytree(ash, tmp_path / client / "out")
    assert select(tmp_path / "*" / "out", NAMES) == [("a/out", "ash"), ("b/out", "ash")]


@pytest.mark.parametrize("name", ["a?b", "a\\b", "[a]*\\'b\" k=v", os.fsdecode(b"a\xffb")])
def test_a_folder_with_an_odd_name_is_only_itself(ash, tmp_path, name):
    shutil.copytree(ash, tmp_path / "axb")
    write_run(tmp_path / name, [row("1", "elm", "x.org/1")])
    write_run(tmp_path / name, [row("2", "oak", "x.org/2")], run_id="second")
    for path in (tmp_path / name, tmp_path / name / "results.duckdb"):
        assert select(path, "SELECT query FROM queries") == [("elm",), ("oak",)]
    assert sorted(each.name for each in tmp_path.iterdir()) == sorted(["axb", name])


def test_asking_for_a_writer_never_keeps_one_out(tmp_path):
    done = threading.Event()

    def ask():
        while not done.is_set():
            in_use(tmp_path)

    assert not in_use(tmp_path) and not list(tmp_path.iterdir())
    with ThreadPoolExecutor() as threads:
        threads.submit(ask)
        try:
            for _ in range(30):
                with locked(tmp_path):
                    assert in_use(tmp_path)
        finally:
            done.set()
    with locked(tmp_path), pytest.raises(StorageError, match="another querymill"), locked(tmp_path):
        pass


@pytest.mark.parametrize("checks_before", range(3))
def test_a_part_that_is_replaced_while_it_is_checked_is_not_damage(tmp_path, monkeypatch, checks_before):
    """A writer announces a part, renames it over the old one, and only then changes the catalog again."""
    folder = write_run(tmp_path / "out", [row("1", "ash", "x.org/1")])
    part, draft, checks = parts(folder, "runs")[-1], tmp_path / "draft", []
    write_parquet(draft, read_part(part).take([0, 0]))
    with editing(folder) as catalog:
        catalog.coming[f"runs/{part.name}"] = stamp_of(draft, "runs")

    def difference(path, *rest, real=integrity._difference):
        if path == part:
            if len(checks) == checks_before:
                draft.replace(part)
            checks.append(path)
        return real(path, *rest)

    monkeypatch.setattr(integrity, "_difference", difference)
    assert integrity.survey(folder).damage == []


def test_readers_see_whole_moments_while_segments_become_parts(tmp_path):
    def write():
        for number in range(25):
            journal.write_outcomes([row(str(number), "ash", "x.org/1 x.org/2")], 0)
            journal.roll()
            convert(tmp_path, journal.finished.popleft(), last=False)
            folder.record_run(RunRow("run", number))

    counts = "SELECT count(*), max(query_id::INT) + 1, (SELECT count(*) // 2 FROM results) FROM queries"
    with writer.open_folder(tmp_path) as folder, ThreadPoolExecutor() as threads:
        journal = folder.open_journal("run")
        journal.write_outcomes([], 0)
        writing = threads.submit(write)
        while not writing.done():
            [(rows, highest, with_hits)] = select(tmp_path, counts)
            assert rows == (highest or 0) == with_hits
        writing.result()
        journal.write_outcomes([row("25", "elm", "")], 0)
        with writer.view_folder(tmp_path) as view:
            assert sum(map(len, scan(view.path, "queries", ["query"]))) == 26
        journal.close()
