"""The analyses that group keywords and find new ones."""

import random
from itertools import combinations
from pathlib import Path
from zipfile import ZipFile

import pytest
from support.folders import analysis, columns, search, write_snapshot
from typer.testing import CliRunner

from querymill.cli import app
from querymill.sources import open_source
from querymill.stages.errors import UsageError
from querymill.stages.records import Failure


def pages(names):
    return " ".join(f"x.org/{name}" for name in names)


def test_clusters_on_known_answers(tmp_path):
    rows = [
        search("ash tree", pages("Wabc")),
        search("ash", pages("cbadef")),
        search("Ash", pages("cbadef"), source="duplicate"),
        search("ash wood", pages("defW")),
        search("ash tree", pages("Wabc"), location="Austin"),
        search("elm", pages("Wa")),
        search("deep", "- " * 8 + pages("abc")),
        search("oak", ""),
        search("yew", Failure("server", "down")),
    ]
    write_snapshot(tmp_path / "week9", 0, rows)
    write_snapshot(tmp_path / "week10", 7, rows[:1])
    assert columns(analysis(tmp_path / "*", "keyword_clusters"), "snapshot cluster size query location") == [
        ("week9", "ash", 3, "ash", None),
        ("week9", "ash", 3, "ash tree", None),
        ("week9", "ash", 3, "ash wood", None),
        ("week9", "elm", 1, "elm", None),
        ("week9", "oak", 1, "oak", None),
        ("week9", "deep", 1, "deep", None),
        ("week9", "ash tree", 1, "ash tree", "Austin"),
        ("week10", "ash tree", 1, "ash tree", None),
    ]
    for bad in ("0", "11", "2.5"):
        with pytest.raises(UsageError, match="from 1 to 10"):
            analysis(tmp_path / "week9", "keyword_clusters", shared=bad)


def test_clusters_equal_those_of_all_pairs(tmp_path):
    chance = random.Random(1)
    tops = {f"k{n}": ["wiki", *chance.sample(range(n * 2, n * 2 + 16), 9)] for n in range(200)}
    write_snapshot(tmp_path, 0, [search(keyword, pages(top)) for keyword, top in tops.items()])
    for shared in (3, 5, 6):
        clusters = {keyword: frozenset([keyword]) for keyword in tops}
        for a, b in combinations(tops, 2):
            if len({*tops[a]} & {*tops[b]}) >= shared:
                clusters |= dict.fromkeys(merged := clusters[a] | clusters[b], merged)
        rows = analysis(tmp_path, "keyword_clusters", shared=str(shared))
        assert {each["query"]: each["cluster"] for each in rows} == {
            keyword: min(cluster, key=lambda name: (len(name), name)) for keyword, cluster in clusters.items()
        }


def test_questions_are_new_and_run_reads_them(tmp_path):
    def asked(*titles):
        return [("people_also_ask" if "?" in title else "related_search", title, None) for title in titles]

    rows = [
        search("ash", "", features=asked("Is ash a  hardwood?", "ELM", "What’s oak?", "c++", 'ash, "white"')),
        search("ash", "", features=asked("Is ash a hardwood?"), location="Austin"),
        search("elm", "", features=[*asked("is ash a hardwood"), ("ad", "Buy elm", None)]),
        search("what's oak", None),
        search("c", ""),
    ]
    for name in "12":
        write_snapshot(tmp_path / "weeks" / name, 0, rows)
    weeks, output = tmp_path / "weeks/*", tmp_path / "next.csv"
    expected = [
        ("Is ash a hardwood?", "people_also_ask", 2, "ash"),
        ('ash, "white"', "related_search", 1, "ash"),
        ("c++", "related_search", 1, "ash"),
    ]
    assert columns(analysis(weeks, "questions"), "query kind seen_for seen_with") == expected
    assert columns(analysis(weeks, "questions", kind="people_also_ask"), "seen_for") == [(1,)]
    with pytest.raises(UsageError, match="kind must be"):
        analysis(weeks, "questions", kind="ad")
    CliRunner().invoke(app, ["sql", str(weeks), "questions", "-o", str(output)], catch_exceptions=False)
    with open_source(output) as source:
        assert [each.query for each in source] == [each[0] for each in expected]


def test_on_released_folders(tmp_path):
    with ZipFile(Path(__file__).parents[1] / "released/format-1.zip") as archive:
        archive.extractall(tmp_path)
    both = tmp_path / "[fk]i*"
    history = analysis(both, "rank_history", domain="sandbox.invalid")
    assert {each["snapshot"] for each in history} == {"finished", "killed"}
    assert {each["position"] for each in history if each["url"]} == {1}
    assert columns(analysis(both, "share_of_voice"), "domain share_pct") == [("sandbox.invalid", 100)] * 2
    assert len(analysis(both, "keyword_clusters")) == sum(each["movement"] != "failed" for each in history)
    assert analysis(both, "questions") == analysis(both, "citations") == []
