"""The commands of docs/recipes.md, as they stand there, through a shell and the installed command."""

import json
import os
import re
import subprocess
import sysconfig
from datetime import datetime
from pathlib import Path

import openpyxl
from support.workbooks import workbook

MANUAL = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
COMPANIES, QUESTIONS, RANKINGS = map(str.splitlines, re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL))


def shell(line):
    path = {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}
    ran = subprocess.run(
        line, shell=True, env=os.environ | path, stdin=subprocess.DEVNULL, capture_output=True, timeout=120
    )
    assert ran.returncode == 0, ran.stderr.decode()


def sheet(name):
    names, *rows = openpyxl.load_workbook(name).active.values
    return [dict(zip(names, row, strict=True)) for row in rows]


def test_companies(web):
    names = ("No", "Company", "City", "Revenue", "Founded")
    rows = [(f"{n:03}", f"Firm {9 - n}", "Köln", n + 0.5, datetime(2001, 3, n)) for n in range(1, 9)]
    Path("companies.xlsx").write_bytes(workbook(Leads=[["Our leads"], [], names, *rows]))
    trial, full, export = COMPANIES
    shell(trial)
    assert len(web.asked) == 10
    shell(full)
    assert len(web.asked) == len(set(web.asked)) == 16
    shell(export)
    found = sheet("companies-found.xlsx")
    assert [tuple(row.values())[:5] for row in found] == rows
    assert [(row["site_title_1"], row["linkedin_title_1"], row["site_status"]) for row in found] == [
        (f"{row[1]} Köln official site 1", f"{row[1]} LinkedIn 1", "ok") for row in rows
    ]


def test_questions(web):
    Path("questions.csv").write_text("question\nWhen did the bridge open?\nHow much is the toll?\n")
    for line in QUESTIONS:
        shell(line)
    lines = list(map(json.loads, Path("passages.jsonl").read_text().splitlines()))
    for line, heading, words in zip(lines, ("Opening", "Tolls"), ("in 1932", "four dollars"), strict=True):
        [search] = line["searches"]
        assert search["query"] == line["question"] and len(search["hits"]) == 3
        for hit in search["hits"]:
            best, other = hit["passages"]
            assert best["heading"] == heading and words in best["text"] and best["match"] > other["match"]
            assert hit["text_source"] == "page" and "text" not in hit


def test_rankings(web):
    Path("keywords.txt").write_text("plumber\nroof repair\n")
    first, second, movements = RANKINGS
    web.ranking = ["example.com", "example.org", "other.example", "example.net"]
    shell(first)
    web.ranking = ["example.org", "other.example", "example.com", "example.net"]
    shell(second)
    shell(movements)
    rows = sheet("movements.xlsx")
    assert len(web.asked) == 16 and len(rows) == 48
    assert {row["location"] for row in rows} == {"Austin, Texas", "Denver, Colorado"}
    assert {(row["device"], row["domain"], row["change"]) for row in rows if row["snapshot"] == "02"} == {
        (device, domain, sign * change)
        for device, sign in (("desktop", 1), ("mobile", -1))
        for domain, change in (("example.com", -2), ("example.org", 1), ("example.net", 0))
    }
