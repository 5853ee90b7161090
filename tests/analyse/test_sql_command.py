import csv
import io
import json
import shutil
import signal
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import duckdb
import openpyxl
import pyarrow.parquet as pq
import pytest
from rich.cells import cell_len
from support.command import querymill
from support.folders import row, write_run
from typer.testing import CliRunner

from querymill.cli import app
from querymill.sinks.export.statement import as_text
from querymill.sinks.sql import analyses, prepared, select
from querymill.stages.errors import QuerymillError, UsageError

FORMULAS = ["=1+1", "+A1", "-1+A1", "@SUM(A1)", "\t1", "\r1", "  =1", "\uff1d1"]
CONTROLS = "red\x1b[31m\x9b\nline\u202e"


def sql(*arguments):
    result = CliRunner().invoke(app, ["sql", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout_bytes.decode()


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    rows = [row(f"{n:02}", text, "") for n, text in enumerate([*FORMULAS, CONTROLS, 'a, "b" = é'])]
    return write_run(tmp_path_factory.mktemp("hostile"), rows, ended=False)


def test_every_analysis_is_listed_and_documented(known):
    listing, manual = sql(known), (Path(__file__).parents[2] / "docs/sql.md").read_text()
    assert listing == sql()
    assert "--set domain=" in listing
    for name, analysis in analyses().items():
        assert f"{name}  " in listing and analysis.description in listing
        assert f"`{name}`" in manual


def test_a_table(known):
    assert sql(known, "top-domains", "--set", "limit=2").splitlines() == [
        "domain  queries  share_pct  hits  first_places  mean_best_rank",
        "------  -------  ---------  ----  ------------  --------------",
        "y.org         3       60.0     3             2            1.67",
        "x.org         2       40.0     2             1             1.5",
    ]


def test_a_table_fits_a_terminal(known):
    def shown(text):
        with select(known, text) as rows:
            return "".join(as_text(rows, "table", 40)).splitlines()

    lines = shown("SELECT repeat('語', 50) AS wide, 123456789012345 AS n FROM range(2)")
    assert [cell_len(line) for line in lines] == [40] * 4
    assert lines[-1].endswith("…  123456789012345")
    assert shown("summary")[:2] == ["queries       7", "ok            5"]


def test_a_table_holds_nothing_that_a_terminal_obeys(hostile):
    text = sql(hostile, f'SELECT query AS "{CONTROLS}", [query] FROM queries')
    assert len(text.splitlines()) == 12
    assert not set(text) & set("\x1b\x9b\u202e\r\t")


def test_csv_holds_no_formula_and_numbers_stay_numbers(hostile):
    text = sql(hostile, 'SELECT query AS "=x", -1.5, NULL FROM queries ORDER BY id', "--format", "csv")
    head, *rows = csv.reader(io.StringIO(text, newline=""))
    assert head[0] == "'=x"
    assert rows == [[cell, "-1.5", ""] for cell in [*(f"'{f}" for f in FORMULAS), CONTROLS, 'a, "b" = é']]


def test_json_is_exact_and_valid(hostile):
    text = "SELECT query, 1.50 AS n, 'nan'::DOUBLE AS n, finished_at, warnings FROM queries WHERE id = '08'"
    assert json.loads(sql(hostile, text, "--format", "json")) == [
        {"query": CONTROLS, "n": 1.5, "n_": None, "finished_at": "2027-01-15T08:00:00Z", "warnings": []}
    ]
    assert json.loads(sql(hostile, "results", "--format", "json")) == []


def test_files_take_their_format_from_the_suffix_and_hold_every_row(known, tmp_path):
    for suffix in ("csv", "json", "parquet", "txt"):
        assert (
            sql(
                known,
                "SELECT range AS n /* é語 */ FROM range(5000); -- all",
                "-o",
                tmp_path / f"out.{suffix}",
            )
            == ""
        )
    expected = [{"n": n} for n in range(5000)]
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == expected
    assert json.loads((tmp_path / "out.json").read_text()) == expected
    assert (tmp_path / "out.csv").read_text().split() == ["n", *map(str, range(5000))]
    assert (tmp_path / "out.txt").read_text().split()[2:] == list(map(str, range(5000)))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_query_that_fails_midway_leaves_the_old_file(known, tmp_path, suffix):
    (old := tmp_path / f"old.{suffix}").write_text("kept")
    with pytest.raises(UsageError, match="late"):
        sql(known, "SELECT if(range < 300000, 1, error('late')) FROM range(300001)", "-o", old)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(old, "kept")]


def test_a_moved_database_a_sql_file_and_a_second_folder(known, tmp_path):
    moved = shutil.copy(known / "results.duckdb", tmp_path / "moved.duckdb")
    (file := tmp_path / "my query.sql").write_text(
        "CREATE TEMP TABLE t AS FROM other.queries WHERE query = getvariable('q');\n"
        "SELECT id FROM t JOIN queries USING (id); -- done"
    )
    assert sql(moved, file, "--other", known, "--set", "q=elm", "--format", "csv").split() == ["id", "3"]
    assert "change" in sql(moved, "rank_changes", "--other", moved)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["/* nothing */"], "no statement"),
        (["SELEC 1"], "syntax error"),
        (["SELECT nope FROM queries"], "nope"),
        (["DELETE FROM queries"], "the SQL failed"),
        (["sumary"], 'Did you mean "summary"'),
        (["missing.sql"], "missing.sql: cannot be read"),
        (["summary", "--set", "domain=a"], 'no parameter "domain"'),
        (["domain_rank", "--set", "a.org"], "write NAME=VALUE"),
        (["SELECT 1", "--set", 'a"b=1'], "not a parameter's name"),
        (["throughput", "--set", "seconds=0"], "at least 0.001"),
        (["rank_changes"], "--other DIR"),
        (["rank_changes", "--other", "nowhere"], "nowhere: not a run folder"),
        (["summary", "--format", "parquet"], "Give -o FILE"),
        (["summary", "-o", "nowhere/out.csv"], "cannot write"),
        (["summary", "-o", "{}/results.duckdb"], "the run's own record"),
        (["summary", "-o", "{}/results/mine.parquet"], "the run's own record"),
    ],
)
def test_mistakes_are_named(known, arguments, message):
    with pytest.raises(QuerymillError, match=message):
        sql(known, *(argument.format(known) for argument in arguments))


def test_rows_come_before_the_query_ends_and_a_closed_pipe_is_no_error(known):
    text = "SELECT if(range < 5000000, range, error('read to the end')) AS n FROM range(5000001)"
    command = [sys.executable, "-m", "querymill", "sql", known, text, "--format", "csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert [process.stdout.readline() for _ in range(2)] == [b"n\r\n", b"0\r\n"]
            process.stdout.close()
            assert (process.wait(60), process.stderr.read()) == (0, b"")
        finally:
            process.kill()


def test_ctrl_c_stops_a_long_query(known, tmp_path):
    started = tmp_path / "started.csv"
    text = f"COPY (SELECT 1) TO '{started}'; SELECT sum(hash(range)) FROM range(1000000000000)"
    with subprocess.Popen([sys.executable, "-m", "querymill", "sql", known, text]) as process:
        try:
            while not started.exists():
                assert process.poll() is None
                time.sleep(0.02)
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()


def test_a_jsonl_suffix_gives_json_lines(known, tmp_path):
    sql(known, "SELECT range AS n FROM range(2)", "-o", tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == '{"n":0}\n{"n":1}\n'


def test_an_unknown_suffix_needs_a_format(known, tmp_path):
    with pytest.raises(UsageError, match="give --format"):
        sql(known, "SELECT 1 AS n", "-o", tmp_path / "out.dat")
    sql(known, "SELECT 1 AS n", "-o", tmp_path / "out.dat", "--format", "csv")
    assert (tmp_path / "out.dat").read_text().split() == ["n", "1"]


def test_a_parameter_set_twice_is_refused(known):
    with pytest.raises(UsageError, match="twice"):
        sql(known, "domain_rank", "--set", "domain=a.org", "--set", "domain=b.org")


def test_output_spares_the_record_of_every_folder_of_a_glob(known):
    with pytest.raises(UsageError, match="own record"):
        sql(known.parent / "*", "SELECT 1", "-o", known / "parts.json")


def test_a_sheet_has_the_types_of_the_rows(known, tmp_path):
    text = (
        "SELECT '=1+1', '007', 1.50, 0.12345678901234567890, 'inf'::DOUBLE, DATE '2026-03-05', finished_at, "
        "[1, 2], NULL, true FROM queries LIMIT 1"
    )
    sql(known, text, "-o", tmp_path / "out.xlsx")
    _, cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.value for cell in cells] == [
        *("=1+1", "007", 1.5, "0.12345678901234567890", "inf"),
        *(datetime(2026, 3, 5), datetime(2027, 1, 15, 8), "[1,2]", None, True),
    ]
    assert cells[0].data_type == "s"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sql weeks/1 weeks/2 summary", 'querymill sql "weeks/*" SQL|NAME'),
        ("sql weeks/1 weeks/2", 'querymill sql "weeks/*" SQL|NAME'),
        ("report weeks/1 weeks/2", 'querymill report "weeks/*"'),
        ("status weeks/1 weeks/2", "takes one run folder"),
        ("sql weeks/1 SELECT weeks FROM queries", "Put the SQL in quotes"),
    ],
)
def test_a_glob_or_sql_without_quotes(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name in ("weeks/1", "weeks/2"):
        Path(name).mkdir(parents=True)
    ran = querymill(*arguments.split())
    assert ran.code == 2 and message in ran.err


def test_a_name_is_no_glob_beside_a_folder_of_that_name(known, monkeypatch):
    monkeypatch.chdir(known)
    assert "x.org" in sql(".", "results")


def test_no_extension_is_installed_unasked(known):
    text = "SELECT current_setting('autoinstall_known_extensions') AS installs"
    assert json.loads(sql(known, text, "--format", "json")) == [{"installs": False}]


def test_an_error_that_duckdb_reports_as_an_interrupt_is_no_ctrl_c(known):
    with pytest.raises(UsageError, match="late"), prepared(known, "SELECT error('late') FROM range(2)"):
        raise duckdb.InterruptException
