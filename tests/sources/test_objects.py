"""Spreadsheets, Parquet and Python's own values."""

import gzip
import io
import json
import zipfile
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.workbooks import workbook

from querymill.sources import open_source, search_reader
from querymill.stages.errors import InputError


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def test_cells_are_read_as_they_are_shown(read):
    rows = [
        [],
        [],
        [None, "Spring campaign"],
        [None, "ID", "Keyword", "Added"],
        [None, "007", "oak", date(2026, 1, 5)],
        [None, 8, 94110, datetime(2026, 1, 5, 9, 30)],
        [None, 9, 0.1 + 0.2, None],
        [None, 10, date(2026, 3, 4), None],
    ]
    got = read(workbook(Plan=rows), "list.xlsx")
    assert got.queries == ["oak", "94110", "0.3", None]
    assert got.ids == ["007", "8", "9", "10"]
    assert json.loads(got.rows[0].extra) == {"Added": "2026-01-05"}
    assert "list.xlsx, row 8: the query is stored as a date" in got.rows[3].problem


def test_error_values_and_old_dates_are_not_lost(read):
    rows = [["Keyword", "Founded"], ["oak", date(1889, 1, 2)], ["#NAME?", -3], ["elm", "#N/A"], ["#REF!"]]
    got = read(workbook(Plan=rows), "list.xlsx")
    assert got.queries == ["oak", None, "elm", None] and "error value" in got.rows[1].problem
    assert [json.loads(row.cells)["Founded"] for row in got.rows] == ["1889-01-02", -3, "#N/A", ""]


def test_zeros_that_only_a_format_shows_are_kept(read):
    def pad(book):
        book["Plan"]["B3"].number_format = "000"
        book["Plan"]["C4"].number_format = "00000"

    rows = [[], [None, "id", "query"], [None, 7, "oak"], [None, 8, 2134]]
    got = read(workbook(pad, Blank=[], Plan=rows))
    assert (got.ids, got.queries) == (["007", "8"], ["oak", "02134"])


def test_the_one_sheet_with_queries_is_chosen(read):
    got = read(workbook(Notes=[["Read this first"]], Blank=[], Plan=[["Keyword"], ["oak"]]))
    assert got.queries == ["oak"]
    assert 'not "Notes"' in got.warnings


def test_several_sheets_need_a_choice(read):
    content = workbook(Spring=[["query"], ["oak"]], Autumn=[["query"], ["ash"]])
    with pytest.raises(InputError, match=r'"Spring", "Autumn".*--sheet'):
        read(content)
    assert read(content, sheet="autumn").queries == read(content, sheet="2").queries == ["ash"]
    with pytest.raises(InputError, match='no sheet "Winter"'):
        read(content, sheet="Winter")


def test_a_stray_cell_far_away_is_refused_before_it_is_loaded(read):
    def stray(book):
        book["Plan"]["XFD1048576"] = "x"

    with pytest.raises(InputError, match="stray cell"):
        read(workbook(stray, Plan=[["query"], ["oak"]]))


def test_a_zip_of_other_files_is_named(read):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("Queries.csv", "query\noak\n")
    with pytest.raises(InputError, match="zip archive"):
        read(file.getvalue())


def test_gzip_of_the_binary_formats(read):
    assert read(gzip.compress(workbook(Plan=[["query"], ["oak"]]))).queries == ["oak"]
    assert read(gzip.compress(parquet(pa.table({"query": ["oak"]})))).queries == ["oak"]


def test_parquet_keeps_the_types_of_other_columns(read):
    table = pa.table(
        {
            "id": [1.0, None, 3.0],
            "query": pa.array(["oak", None, None]).dictionary_encode(),
            "tags": [["a"], None, None],
            "price": [Decimal("1.50"), None, None],
            "seen": pa.array([1, None, None], pa.timestamp("ns")),
        }
    )
    got = read(parquet(table))
    assert (got.queries, got.ids) == (["oak", None], ["1", "3"])
    assert "row 3: the query is empty" in got.rows[1].problem
    assert json.loads(got.rows[0].extra) == {
        "tags": ["a"],
        "price": "1.50",
        "seen": "1970-01-01T00:00:00.000000001",
    }


@pytest.mark.parametrize(
    "make",
    [
        lambda: ["oak", " ", None, " ash "],
        lambda: (query for query in ("oak", "ash")),
        lambda: [{"Keyword": "oak", "n": 1}, {"Keyword": "ash", "when": object()}],
        lambda: iter([{"query": "oak"}, "ash"]),
        lambda: pa.table({"topic": ["oak", "ash"], "n": [1, 2]}),
        lambda: pa.table({"query": [b"oak", b"ash"]}).to_reader(),
        lambda: pa.chunked_array([["oak"], ["ash"]]),
        lambda: pa.array(["oak", "ash"]),
        lambda: pd.DataFrame({"query": ["oak", "ash"]}, index=[5, 9]),
        lambda: pd.DataFrame({"query": ["oak", "ash"], "mixed": [1, "x"]}),
        lambda: pd.DataFrame(["oak", "ash"]),
        lambda: pd.Series(["oak", None, "ash"]),
    ],
)
def test_python_values(read, make):
    assert read(make()).queries == ["oak", "ash"]


def test_an_iterator_is_not_read_ahead():
    taken = []
    rows = iter(open_source(taken.append(n) or {"query": f"oak {n}"} for n in range(100)))
    assert (next(rows).query, next(rows).query, taken) == ("oak 0", "oak 1", [0, 1])


def test_keys_are_obeyed_when_named_even_if_the_first_row_lacks_them(read):
    items = iter([{"query": "oak"}, {"query": "ash", "sites": ["a.org"]}])
    got = read(items, columns={"include_domains": "sites"})
    assert [row.options for row in got.rows] == [None, {"include_domains": ("a.org",)}]


def test_a_value_that_contains_itself_fails_alone(read):
    loop = {"query": "oak"}
    loop["again"] = loop
    assert read([loop, {"query": "ash"}]).queries == [None, "ash"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (5, "not a query list"),
        ({"query": "oak"}, "not a query list"),
        ([], "no queries"),
        (pa.table({"a": ["oak"], "b": ["ash"]}), "--column query=NAME"),
    ],
)
def test_other_values_are_refused(read, source, message):
    with pytest.raises(InputError, match=message):
        read(source)


def test_items_read_one_at_a_time_each_give_one_row():
    bad = ["", None, {}, {"query": ""}, {"a": "oak", "b": "ash"}, ["oak"]]
    items = ["oak", *bad, {"query": "ash"}, {"query": "elm", "id": 7, "n": 1}]
    rows = [row for (row,) in map(search_reader(), items)]
    assert [row.line for row in rows] == list(range(1, 10))
    assert [None if row.problem else row.query for row in rows] == ["oak", *[None] * 6, "ash", "elm"]
    assert (rows[-1].id, rows[-1].extra) == ("7", '{"n":1}')


def test_a_table_keeps_the_order_and_types_of_its_cells(tmp_path):
    rows = [["Added", "Keyword", "ID", "Volume"], [date(2026, 1, 5), "oak", "007", 1.5]]
    (path := tmp_path / "list.xlsx").write_bytes(workbook(Plan=rows))
    with open_source(path) as source:
        ((line, names, cells),) = source.table.rows
    assert (line, source.table.roles) == (2, {"query": "Keyword", "id": "ID"})
    assert source.table.names == names == rows[0]
    assert [getattr(cell, "value", cell) for cell in cells] == rows[1]
