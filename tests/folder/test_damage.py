"""A damaged folder is named, in both formats, and a repair leaves it sound."""

import errno
import os
import shutil
import sqlite3
from functools import partial
from pathlib import Path

import pytest
from support.folders import attempt, row, select, write_run

from querymill.runs.repair import repair
from querymill.sinks.folder import catalog, database, files, parts
from querymill.sinks.folder.schema import SCHEMAS
from querymill.sinks.folder.writer import open_folder, view_folder
from querymill.stages.errors import StorageError, write_error
from querymill.stages.records import Failure, Feature

RELEASED = Path(__file__).parents[1] / "released" / "format-1.zip"
STATE = """
SELECT (SELECT string_agg(query_id, '' ORDER BY query_id) FROM queries),
       (SELECT round(sum(cost_usd), 9) FROM attempts),
       (SELECT count(*) FROM results) = (SELECT coalesce(sum(result_count), 0) FROM queries)
       AND (SELECT count(*) FROM errors) = (SELECT count(*) FROM queries WHERE status = 'failed')
"""


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """`new` has rows a to c in its first parts, d in its second, and e and f in the journal."""
    place = tmp_path_factory.mktemp("samples")
    shutil.unpack_archive(RELEASED, place)
    rows = [row("a", "ash", "x.org/1 x.org/2"), row("b", "box", ""), row("c", "cob", Failure("server", ""))]
    rows[0].result.features = [Feature("related_search", 1, "ashes")]
    new = write_run(place / "new", rows, [attempt(0, "a", cost=1), attempt(1, "b", provider="b", cost=2)])
    write_run(new, [row("d", "elm", "y.org/1")], [attempt(2, "d", cost=4)], run_id="second")
    rows = [row("e", "fir", "z.org/1"), row("f", "oak", "z.org/2")]
    write_run(new, rows, [attempt(3, "e f", cost=8)], run_id="third", ended=False)
    return place


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def flip(path):
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 8] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def copy_in(path):
    shutil.copy(path.with_name("00000001.parquet"), path)


def spoil_a_line(path):
    path.write_bytes(path.read_bytes().replace(b'"query":"fir"', b"\0\0\0"))


def reword_a_line(path):
    path.write_bytes(path.read_bytes().replace(b'"query":"fir"', b'"query":"fur"'))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.stat().st_size}


def mended(folder, opener=open_folder):
    notes = []
    with opener(folder, mend=partial(repair, notify=notes.append)) as held:
        return select(held.path, STATE)[0], " ".join(notes)


def assert_refused(folder, name):
    before = contents(folder)
    for look in (database.connect, lambda path: open_folder(path).__enter__()):
        with pytest.raises(StorageError, match=f"(?s){name} .*--repair"):
            look(folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("name", "harm", "left", "spent"),
    [
        ("results/00000001.parquet", cut, "bcdef", 15),
        ("results/00000002.parquet", copy_in, "abcef", 15),
        ("queries/00000001.parquet", flip, "def", 15),
        ("features/00000001.parquet", Path.unlink, "cdef", 15),
        ("errors/00000001.parquet", Path.unlink, "abdef", 15),
        ("attempts/00000001.parquet", Path.unlink, "abcdef", 15),
        ("results/00000000.parquet", cut, "abcdef", 15),
        ("results/00000001 copy.parquet", copy_in, "abcdef", 15),
        ("journal/00000003.jsonl", spoil_a_line, "abcdf", 15),
        ("journal/00000003.jsonl", reword_a_line, "abcdf", 15),
        ("journal/00000003.jsonl", Path.unlink, "abcd", 7),
        ("querymill.json", cut, "abcdef", 15),
        ("querymill.json", Path.unlink, "abcdef", 15),
        ("parts.json", cut, "abcdef", 15),
    ],
)
def test_damage_is_named_and_only_its_rows_are_given_up(samples, tmp_path, name, harm, left, spent):
    folder = shutil.copytree(samples / "new", tmp_path / "out")
    harm(folder / name)
    assert_refused(folder, name)
    evidence = (folder / name).read_bytes() if (folder / name).exists() else None
    state, notes = mended(folder)
    assert state == (left, spent, True) and name in notes
    assert evidence is None or evidence in contents(folder / "damaged").values()


def test_a_view_of_a_repair_changes_nothing(samples, tmp_path):
    folder = shutil.copytree(samples / "new", tmp_path / "out")
    cut(folder / "results/00000001.parquet")
    before = contents(folder)
    assert mended(folder, view_folder)[0] == ("bcdef", 15, True)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("results/00000001.parquet", cut),
        ("queries/00000001 copy.parquet", copy_in),
        ("querymill.json", Path.unlink),
    ],
)
def test_in_format_1_each_part_must_open(samples, tmp_path, name, harm):
    folder = shutil.copytree(samples / "finished", tmp_path / "out")
    harm(folder / name)
    assert_refused(folder, name)
    assert mended(folder)[0][1:] == (0.25, True)


def crashing(monkeypatch, work):
    """Call `work` with a crash at its first sync, then with one at its third, and so on until it ends."""
    for steps in range(0, 1000, 2):
        left = iter(range(steps))

        def sync(path, left=left):
            if next(left, None) is None:
                raise SystemExit

        with monkeypatch.context() as patch:
            for module in (parts, files):
                patch.setattr(module, "sync_directory", sync)
            try:
                return work()
            except SystemExit:
                yield


def test_a_migration_survives_crashes_and_readers_do_not_start_one(samples, tmp_path, monkeypatch):
    def migrate():
        with open_folder(folder):
            pass

    folder = shutil.copytree(samples / "killed", tmp_path / "out")
    before, expected = contents(folder), select(folder, STATE)
    with view_folder(folder) as view:
        assert select(view.path, STATE) == expected
    assert contents(folder) == before
    for _ in crashing(monkeypatch, migrate):
        assert select(folder, STATE) == expected
    assert select(folder, STATE) == expected and not catalog.read_catalog(folder).migrating
    for table, schema in SCHEMAS.items():
        assert {tuple(parts.read_part(path).column_names) for path in parts.parts(folder, table)} == {
            tuple(schema.names)
        }


def test_a_repair_survives_crashes(samples, tmp_path, monkeypatch):
    folder = shutil.copytree(samples / "new", tmp_path / "out")
    for name in ("results/00000001.parquet", "attempts/00000002.parquet", "queries/00000002.parquet"):
        cut(folder / name)
    assert len(list(crashing(monkeypatch, partial(mended, folder)))) > 2
    assert select(folder, STATE) == [("bcef", 15, True)]


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (OSError(errno.EMFILE, os.strerror(errno.EMFILE)), "ulimit -n"),
        (OSError(errno.EACCES, os.strerror(errno.EACCES)), "permissions"),
        (OSError('IO Error: Could not write file "x": No space left on device'), "disk space"),
        (sqlite3.OperationalError("database or disk is full"), "disk space"),
        (sqlite3.DatabaseError("database disk image is malformed"), "damaged"),
    ],
)
def test_advice_follows_the_cause(error, advice):
    message = str(write_error("out", error))
    assert advice in message and ("disk space" in message) == (advice == "disk space")
