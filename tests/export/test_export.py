import csv
import json
import shutil
import signal
from datetime import UTC, date, datetime, time
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest
from support.command import querymill as command
from support.folders import row, write_run

import querymill
from querymill.runs.export import Export
from querymill.sinks.export import xlsx
from querymill.sinks.export.listing import AddedColumns
from querymill.sinks.folder.schema import InputRow
from querymill.sinks.folder.writer import open_folder
from querymill.sources.rows import typed_json
from querymill.stages.records import Failure


def listed(path, rows, outcomes=(), **more):
    """A folder whose list is `rows`, the cells of each. Their searches have the ids "1", "2" and so on."""
    with open_folder(path) as folder:
        draft = folder.draft("inputs")
        for number, cells in enumerate(rows, 1):
            text, types = typed_json(list(cells), list(cells.values()))
            draft.add([InputRow(number, str(number), None, "tides", cells=text, cell_types=types)])
        draft.commit()
    return write_run(path, outcomes, **more)


def export(folder, file, *more):
    """The rows of the file, and what the command said."""
    ran = command("export", folder, "-o", file, *more)
    assert ran.code == 0, ran.err
    if file.suffix == ".xlsx":
        names, *rows = openpyxl.load_workbook(file).active.values
        return [dict(zip(names, each, strict=True)) for each in rows], ran.err
    if file.suffix == ".parquet":
        return pq.read_table(file).to_pylist(), ran.err
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines) if file.suffix == ".csv" else map(json.loads, lines)), ran.err


CELLS = {
    "id": ["007", "010", "1e5", "4"],
    "count": [1, "", -3, 10**12],
    "price": [1.5, 2, None, -0.25],
    "long": [2**60 + 1, 1, 2, 3],
    "day": [date(2026, 3, 5), "", date(1850, 1, 2), None],
    "moment": [datetime(2026, 3, 5, 14, 30), date(2026, 3, 6), None, None],
    "zoned": [datetime.fromisoformat("2026-03-05T14:30+02:00"), None, None, None],
    "at": [time(9, 15), None, None, None],
    "open": [True, False, None, None],
    "mixed": [1, "n/a", date(2026, 1, 1), ["a", {"b": 1}]],
    "longitude": ["-73.98", "12", "", "-1e-3"],
    "=note": ["=1+1", "-1", "@A1", "<r>bell\x07\n</r>"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A killed run, whose rows finished backwards: pending, failed, empty, and with two hits."""
    rows = [dict(zip(CELLS, values, strict=True)) for values in zip(*CELLS.values(), strict=True)]
    outcomes = [row("4", "d", "x.org/1 y.org/2"), row("3", "c", ""), row("2", "b", Failure("server", "down"))]
    return listed(tmp_path_factory.mktemp("export") / "out", rows, outcomes, ended=False)


def column(rows, name):
    return [each[name] for each in rows]


@pytest.mark.parametrize("suffix", ["xlsx", "csv", "parquet"])
def test_every_row_comes_in_order_with_its_status(folder, tmp_path, suffix):
    rows, said = export(folder, tmp_path / f"a.{suffix}", "--top", 3)
    hits = [f"{part}_{n}" for n in (1, 2, 3) for part in ("url", "title", "snippet")]
    assert [name.lstrip("'") for name in rows[0]] == [*CELLS, "status", "error", *hits]
    assert column(rows, "id") == CELLS["id"]
    assert [[each[name] or None for name in ("status", "error", "url_2", "url_3")] for each in rows] == [
        ["pending", None, None, None],
        ["failed", "server: down", None, None],
        ["empty", None, None, None],
        ["ok", None, "https://y.org/2", None],
    ]
    assert said.endswith("4 rows. Searches: 1 ok, 1 empty, 1 failed, 1 pending.\n")


def test_a_sheet_keeps_types_and_holds_no_formula(folder, tmp_path):
    rows, _ = export(folder, file := tmp_path / "a.xlsx")
    assert column(rows, "count") == [1, None, -3, 10**12]
    assert column(rows, "long") == [str(2**60 + 1), 1, 2, 3]
    assert column(rows, "day") == [datetime(2026, 3, 5), None, "1850-01-02", None]
    first = [rows[0][name] for name in ("price", "moment", "zoned", "at", "open")]
    assert first == [1.5, datetime(2026, 3, 5, 14, 30), datetime(2026, 3, 5, 12, 30), time(9, 15), True]
    assert column(rows, "mixed") == [1, "n/a", datetime(2026, 1, 1), '["a",{"b":1}]']
    assert column(rows, "=note") == ["=1+1", "-1", "@A1", "<r>bell_x0007_\n</r>"]
    sheet = openpyxl.load_workbook(file).active
    assert [cell.coordinate for line in sheet for cell in line if cell.data_type == "f"] == []
    assert sheet.freeze_panes == "A2"
    assert sheet.column_dimensions["A"].width < 10 < 19 < sheet.column_dimensions["F"].width


def test_csv_holds_no_formula_and_leaves_a_column_of_numbers(folder, tmp_path):
    rows, _ = export(folder, tmp_path / "a.csv")
    assert column(rows, "'=note") == ["'=1+1", "-1", "'@A1", CELLS["=note"][3]]
    assert column(rows, "longitude") == CELLS["longitude"]
    assert column(rows, "count") == ["1", "", "-3", str(10**12)]


def test_python_gives_the_table_that_parquet_holds(folder, tmp_path, monkeypatch):
    table = querymill.export(folder)
    monkeypatch.setattr("querymill.sinks.export.arrow._BATCH_BYTES", 1)
    querymill.export(str(folder), tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == table.to_pylist()
    assert table.select(range(len(CELLS))).to_pydict() == CELLS | {
        "count": [1, None, -3, 10**12],
        "day": [date(2026, 3, 5), None, date(1850, 1, 2), None],
        "moment": [datetime(2026, 3, 5, 14, 30), datetime(2026, 3, 6), None, None],
        "zoned": [datetime(2026, 3, 5, 12, 30, tzinfo=UTC), None, None, None],
        "mixed": ["1", "n/a", "2026-01-01", '["a",{"b":1}]'],
    }


def test_json_lines_nest_all_the_hits(folder, tmp_path):
    rows, _ = export(folder, tmp_path / "a.jsonl")
    assert list(rows[0]) == [*CELLS, "searches"]
    assert column(rows, "mixed") == [1, "n/a", "2026-01-01", ["a", {"b": 1}]]
    assert column(rows, "=note") == CELLS["=note"]
    searches = [search for each in rows for search in each["searches"]]
    assert column(searches, "status") == ["pending", "failed", "empty", "ok"]
    assert column(searches[3]["hits"], "url") == ["https://x.org/1", "https://y.org/2"]


def test_templates_each_and_the_users_own_names(web, tmp_path):
    rows = [{"name": name, "a_status": "mine", "device": "d", "searches": 1} for name in ("x", "x", "y")]
    job = {"templates": {"b": "{name} nothing", "a": "{name}"}, "each": {"device": ["mobile", "desktop"]}}
    querymill.run(rows, "out", providers="exa", limit=2, **job)
    found, said = export("out", tmp_path / "a.csv")
    assert list(found[0])[:7] == [*rows[0], "device_", "b_status", "b_error"]
    names = ("name", "a_status", "device_", "b_status", "a_status_", "a_title_1", "a_snippet_1")
    assert [tuple(map(each.get, names)) for each in found] == [
        *[("x", "mine", device, "empty", "ok", "x 1", "'=snippet 1") for device in ("mobile", "desktop")] * 2,
        *[("y", "mine", device, "pending", "pending", "", "") for device in ("mobile", "desktop")],
    ]
    assert '"a_status" is "a_status_"' in said
    [first, *_], _ = export("out", tmp_path / "a.jsonl")
    assert (first["searches"], column(first["searches_"], "label")) == (1, ["b", "a"])


def test_a_folder_in_use_with_searches_of_an_earlier_list(tmp_path):
    outcomes = [row("1", "a", "x.org/1"), row("old", "b", "x.org/2")]
    out = listed(tmp_path / "out", [{"a": 1}, {"b": 2}], outcomes)
    with open_folder(out):
        rows, said = export(out, tmp_path / "a.parquet")
    assert [(each["a"], each["b"], each["status"]) for each in rows] == [
        (1, None, "ok"),
        (None, 2, "pending"),
    ]
    assert "were left out: 1." in said
    assert querymill.export(shutil.copy(out / "results.duckdb", tmp_path)).to_pylist() == rows


def test_a_released_folder(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/format-1.zip", tmp_path)
    with (tmp_path / "list.csv").open() as file:
        expected = [(each["id"], each["query"], each["note"]) for each in csv.DictReader(file)]
    rows, said = export(tmp_path / "finished", tmp_path / "a.csv", "--passages", 1)
    assert [(each["id"], each["query"], each["note"]) for each in rows] == expected
    assert column(rows, "status")[-3:] == ["ok", "empty", "failed"]
    assert all(each["passage_1_1"] and each["heading_1_1"] for each in rows[:-2])
    assert "no record of its list" in said
    rows, _ = export(tmp_path / "killed", tmp_path / "a.jsonl")
    assert 0 < len(rows) < len(expected) and not (tmp_path / "killed/inputs").exists()


def test_hits_without_text_are_counted(folder, tmp_path):
    rows, said = export(folder, tmp_path / "a.jsonl", "--passages", 2)
    assert column(rows[3]["searches"][0]["hits"], "passages") == [[], []]
    assert "not read: 2 of 2" in said


def test_a_long_cell_is_cut_in_a_sheet_only(tmp_path):
    cells = {"fits": "a" * 32_767, "long": "b" * 32_768, "wide": "😀" * 16_384}
    out = listed(tmp_path / "out", [cells])
    [found], said = export(out, tmp_path / "a.xlsx")
    assert found["fits"] == cells["fits"] and "2, the first at B2" in said
    for name in ("long", "wide"):
        assert found[name].endswith(f"{cells[name][0]} … [cut]")
        assert 32_766 <= len(found[name].encode("utf-16-le")) / 2 <= 32_767
    assert querymill.export(out).select(list(cells)).to_pylist() == [cells]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "{}", "-o", "old.xlsx"], "more rows than the 3 that an Excel sheet holds"),
        (["sql", "{}", "FROM range(4)", "-o", "old.xlsx"], "more rows than the 3"),
        (["export", "{}", "-o", "old.xls"], "Use one of .xlsx, .csv"),
        (["export", "{}", "-o", "old.xlsx", "--top", "0"], "top is 0"),
        (["export", "{}", "-o", "nowhere/a.csv"], "cannot write"),
        (["export", "{}", "-o", "{}/results/a.parquet"], "the run's own record"),
        (["export", "nowhere", "-o", "old.xlsx"], "not a run folder"),
        (["export", "{}*", "-o", "old.xlsx"], "of one folder"),
        (["export", "{}", "{}", "-o", "old.xlsx"], "takes one run folder"),
    ],
)
def test_a_refusal_leaves_the_old_file(folder, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(xlsx, "MAX_ROWS", 3)
    monkeypatch.chdir(tmp_path)
    (old := tmp_path / "old.xlsx").write_text("kept")
    ran = command(*(argument.format(folder) for argument in arguments))
    assert (ran.code, message in ran.err) == (2, True), ran.err
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(old, "kept")]


def test_too_many_columns_for_a_sheet(folder, tmp_path):
    ran = command("export", folder, "-o", tmp_path / "a.xlsx", "--top", 5500)
    assert ran.code == 2 and "16,514 columns" in ran.err and not list(tmp_path.iterdir())


def test_a_replaced_file_keeps_its_permissions(folder, tmp_path):
    (file := tmp_path / "a.csv").touch(0o600)
    export(folder, file)
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("suffix", ["xlsx", "csv", "parquet"])
def test_a_full_disk(folder, tmp_path, suffix):
    (file := tmp_path / f"a.{suffix}").symlink_to("/dev/full")
    ran = command("export", folder, "-o", file)
    assert ran.code == 2 and "Free some disk space" in ran.err


def test_a_terminated_export_leaves_only_the_old_file(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx._Sheet, "finish", lambda *_: signal.raise_signal(signal.SIGTERM))
    (old := tmp_path / "old.xlsx").write_text("kept")
    assert command("export", folder, "-o", old).code == 130
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(old, "kept")]


def test_the_list_itself_is_not_overwritten(web, tmp_path):
    (job := tmp_path / "job").mkdir()
    (job / "list.csv").write_text("query\ntides\n")
    querymill.run("job/list.csv", "job/out", providers="exa")
    job.rename("moved")
    for arguments in (["export", "moved/out"], ["sql", "moved/out/results.duckdb", "summary"]):
        ran = command(*arguments, "-o", "moved/list.csv")
        assert ran.code == 2 and "is the list that the run read" in ran.err
    assert Path("moved/list.csv").read_text() == "query\ntides\n"


@pytest.mark.parametrize("suffix", ["xlsx", "csv", "parquet", "jsonl"])
def test_other_code_adds_columns_to_every_format(folder, tmp_path, monkeypatch, suffix):
    def last_hit(row, records):
        hits = row.searches[0].hits
        return [hits[-1].url if hits else None, "".join(domain for _, domain in records)], not hits

    added = [
        AddedColumns({"last": "url", "id": "text"}, last_hit, "SELECT query_id, domain FROM results", hits=9),
        AddedColumns(
            {"twice": "integer"},
            lambda row, records: ([records[0][1]], False),
            "SELECT row_number, 2 * row_number FROM inputs",
        ),
    ]
    monkeypatch.setattr(Export, "_added", lambda *_: added)
    rows, _ = export(folder, tmp_path / f"a.{suffix}")
    assert (rows[3]["last"], rows[3]["id_"], rows[3]["id"]) == ("https://y.org/2", "x.orgy.org", "4")
    assert list(map(int, column(rows, "twice"))) == [2, 4, 6, 8] and "url_2" not in rows[3]
