"""The guides to jobs that come back, against a stand-in for SerpApi."""

import csv
import json
import re
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import openpyxl
import pytest
from support.guides import blocks, follow
from support.site import reply, site


@pytest.fixture
def pages(tmp_path, monkeypatch):
    """Maps a query to its results page."""

    class Routes(dict):
        def get(self, path, default):
            page = self[parse_qs(urlsplit(path).query)["q"][0]]
            return reply(
                json.dumps({"search_metadata": {"status": "Success"}} | page), type="application/json"
            )

    with site() as server:
        server.routes = Routes()
        monkeypatch.chdir(tmp_path)
        Path("config.toml").write_text(
            f'[providers.serpapi]\nbase_url = "{server.origin}"\nrate = "unlimited"\n'
        )
        monkeypatch.setenv("QUERYMILL_CONFIG", "config.toml")
        monkeypatch.setenv("SERPAPI_KEY", "secret-key-0123456789")
        yield server.routes


def hits(*addresses):
    return [{"position": n, "link": f"https://{each}", "title": each} for n, each in enumerate(addresses, 1)]


def ranked(position, **more):
    addresses = ("own.example/p" if n == position else f"site{n}.example/" for n in range(1, 11))
    return {"organic_results": hits(*addresses), **more}


def put_back(folder, name):
    """Make today's snapshot that of an earlier day."""
    Path(folder, f"{datetime.now(UTC):%F}").rename(Path(folder, name))


def rows(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_track_ranks(pages):
    [keywords] = blocks("track-ranks.md", "csv")
    run, hand_over, closer = blocks("track-ranks.md", "sh")
    Path("keywords.csv").write_text(keywords + "elm stool,50\n")
    pages |= {"oak table": ranked(2), "pine shelf": ranked(10), "elm stool": ranked(7)}
    follow(run)
    put_back("weeks", "2020-01-06")
    Path("keywords.csv").write_text(keywords + "own brand,90000\n")
    box = {"link": "https://own.example/p", "snippet": "Oak is best."}
    asked = [{"question": "Is pine soft?"}]
    pages |= {"oak table": ranked(0, answer_box=box), "pine shelf": ranked(9, related_questions=asked)}
    pages["own brand"] = ranked(1)
    follow(run)
    follow(hand_over + closer)

    text = " ".join(re.sub("(?s)<style.*?</style>|<.*?>", " ", Path("weeks/report.html").read_text()).split())
    assert "Mean position 5.0 ▲ from 6.0" in text and "Searches in the top 10 2 no change" in text
    assert text.index("featured snippet 2 → 1") < text.index("1 added, 1 dropped")
    assert not re.search(r"serpapi|provider|429|\$|spent|querymill", text, re.IGNORECASE)
    head, *sheet = openpyxl.load_workbook("ranks.xlsx").active.values
    assert head[4] == "2020-01-06"
    assert [(row[0], *row[4:8]) for row in sheet] == [
        ("elm stool", 7, None, None, "dropped"),
        ("oak table", 2, 1, 1, "up"),
        ("own brand", None, 1, None, "first"),
        ("pine shelf", 10, 9, 1, "up"),
    ]
    assert [each["featured"] for each in rows("history.csv") if each["query"] == "oak table"] == [
        "false",
        "true",
    ]
    assert [each["query"] for each in rows("more-keywords.csv")] == ["Is pine soft?"]


def test_monitor(pages):
    [names] = blocks("monitor.md", "text")
    daily, finish = blocks("monitor.md", "sh")
    Path("names.txt").write_text(names)
    told = []
    for day, stories in enumerate([["a.example/1"], ["b.example/2"], ["c.example/3", "a.example/1"]]):
        if day:
            put_back("days", f"2020-01-0{day}")
        recall, lawsuit = names.splitlines()
        pages |= {recall: {"news_results": hits(*stories)}, lawsuit: {"news_results": hits("d.example/4")}}
        follow(daily)
        told.append([each["title"] for each in rows("today.csv")])
    assert told == [["d.example/4", "a.example/1"], ["b.example/2"], ["c.example/3"]]
    pages.clear()
    follow(finish)
