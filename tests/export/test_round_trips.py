"""An export is put to use: run again as a list, assigned to a frame, or loaded for retrieval."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import querymill as command

import querymill
from querymill.sinks.export import replacing
from querymill.sinks.export.text import csv_lines, write_text
from querymill.sources import open_source

CASES = Path(__file__).parent.parent / "cases" / "inputs"


def test_handles_and_phone_numbers_come_back_unchanged(web):
    querymill.run(CASES / "handles.csv", "out", providers="exa", templates="{Handle}")
    querymill.export("out", "found.csv")
    assert (
        Path("found.csv").read_text().splitlines()[1].startswith("Acme Tools,@acmetools,+44 113 496 0000,ok")
    )
    with open_source("found.csv", templates="{Handle} {snippet_1}") as source:
        assert next(iter(source)).query == "@acmetools =snippet 1"


@pytest.mark.parametrize(
    ("texts", "guard"),
    [
        (["-", "--", "-73.98", "-1e-3", "-€5", "+1 (555) 010-0000 x12", "@a_b.c", "@a@b.org", "'tis"], ""),
        (["=1", "-1+1", "+A1", "-cmd|' /C x'!A0", "@SUM(1)", "@A1", " =1", "\t1", "-1\n=2", "'=1"], "'"),
    ],
)
def test_only_what_could_run_is_guarded(texts, guard):
    assert list(csv.reader(csv_lines(texts, []))) == [[guard + text for text in texts]]


@given(st.lists(st.text("'=+-@ a1,\t", max_size=5), min_size=1, max_size=4))
def test_reading_takes_the_guard_off_again(tmp_path_factory, texts):
    file = tmp_path_factory.getbasetemp() / "guarded.csv"
    write_text(file, csv_lines(["query", "=note"], [["oak", text] for text in texts]))
    with open_source(file) as source:
        assert [json.loads(row.cells)["=note"] for row in source] == texts


FRAME = pd.DataFrame({"query": ["oak", "ash", None, "elm", "yew"], "n": [5, 3, None, 9, 1]})


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME[FRAME.n > 2].sort_values("n"),
        FRAME.iloc[3:]["query"],
        FRAME.dropna().set_index("n"),
        FRAME.dropna().set_index("n", drop=False),
        FRAME.set_axis(
            pd.MultiIndex.from_arrays([list("aabbc"), pd.date_range("2026", periods=5, tz="UTC")])
        ),
    ],
    ids=range(6),
)
def test_a_frames_index_comes_back(web, frame):
    querymill.run(frame, "out", providers="exa")
    querymill.export("out", "found.parquet")
    frame = pd.DataFrame(frame).dropna()
    for found in (querymill.export("out").to_pandas(), pd.read_parquet("found.parquet")):
        assert list(frame.assign(title=found["title_1"])["title"]) == [f"{each} 1" for each in frame["query"]]
        assert list(found.columns) == [*frame.columns, "status", "error", "url_1", "title_1", "snippet_1"]


@pytest.mark.parametrize("rows", [[4, 0, 1], slice(3, None)])
def test_so_does_the_index_in_a_parquet_list(web, rows):
    FRAME.iloc[rows].to_parquet("list.parquet")
    querymill.run("list.parquet", "out", providers="exa")
    assert querymill.export("out").to_pandas()["query"].to_dict() == FRAME.iloc[rows]["query"].to_dict()


def test_the_next_export_removes_a_killed_ones_draft_but_not_a_live_one(tmp_path):
    script = "import os, sys, pathlib; from querymill.sinks.export import replacing\n"
    script += "with replacing(pathlib.Path(sys.argv[1])): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a.csv"]).returncode == 9
    [left] = tmp_path.iterdir()
    with replacing(tmp_path / "b.csv") as live:
        live.write_text("b")
        with replacing(tmp_path / "c.csv"):
            assert not left.exists()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b.csv": "b", "c.csv": ""}


def test_rows_of_passages(web):
    questions = [
        {"query": "When did the harbour bridge open?", "text": 1},
        {"query": "toll for a car", "text": 2},
    ]
    querymill.run(questions, "out", providers="exa", pages=4)
    rows = querymill.export("out", rows="passages").to_pylist()
    assert list(rows[0]) == [
        "query",
        "text",
        "passage_id",
        "url",
        "title",
        "heading",
        "text_",
        "start",
        "end",
        "match",
    ]
    pages = {page["url"]: page["text"] for page in querymill.sql("out", "FROM pages").to_pylist()}
    assert len(rows) == 2 * 3 * 3 and len({row["passage_id"] for row in rows}) == 3 * 3
    assert all(pages[row["url"]][row["start"] : row["end"]] == row["text_"] for row in rows)
    ran = command("export", "out", "-o", "a.jsonl", "--rows", "passages", "--min-match", "0.5")
    kept = list(map(json.loads, Path("a.jsonl").read_text().splitlines()))
    assert kept == [row for row in rows if row["match"] >= 0.5]
    assert {(row["text"], row["heading"]) for row in kept} == {(1, "Opening"), (2, "Tolls")}
    assert "6 passages of 2 rows" in ran.err
    assert "could not be read: 2 of 8" in ran.err and "404" in ran.err and "--pages" not in ran.err
    wide = querymill.export("out", passages=2, min_match=0.5).to_pylist()
    assert [(row["heading_1_1"], row["passage_1_2"]) for row in wide] == [("Opening", None), ("Tolls", None)]


def test_the_plan_counts_the_rows_that_will_search_unfiltered(web):
    Path("list.csv").write_text("Company,Site\nAcme,acme.example\nBorg,\nCato,\n")
    job = ["list.csv", "-o", "out", "-p", "exa", "--query", "{Company}", "--query", "{Company} jobs"]
    job += ["--column", "include_domains=Site", "--dry-run"]
    assert '2 rows will search unfiltered, as the cell "Site" is empty' in command("run", *job).err
    assert "unfiltered" not in command("run", *job, "--include-domains", "a.org").err


def test_a_providers_extra_fields_stand_beside_their_hits(web):
    found = [{"url": "https://a.org/", "cost": 2, "by": ["Ng", "Oh"]}, {"url": "https://b.org/", "cost": 2.5}]
    web.hits = lambda query: found
    own = {"kind": "custom", "base_url": web.origin, "method": "POST", "body": {"query": "{query}"}}
    own |= {"results": "results", "rate": "unlimited", "extra_fields": {"price": "cost", "title": "by"}}
    querymill.run(["oak"], "out", config={"providers": {"own": own}})
    [row] = querymill.export("out", top=2).to_pylist()
    assert [row[name] for name in ("price_1", "title_1_", "price_2", "title_2_")] == [2, "Ng; Oh", 2.5, None]
    querymill.export("out", "a.jsonl")
    [search] = json.loads(Path("a.jsonl").read_text())["searches"]
    assert search["hits"][0]["extra"] == {"price": 2, "title": ["Ng", "Oh"]}
