import shutil
from collections import Counter
from datetime import UTC, datetime

import duckdb
import pytest
from support.folders import START, attempt, row, write_run

from querymill.sinks.sql import analyses, select
from querymill.stages.records import Failure


def answer(folder, name, other=None, **parameters):
    with select(folder, name, parameters, other) as rows:
        return rows.fetchall()


def in_plain_duckdb(folder, name, first="SELECT 1"):
    with duckdb.connect(folder / "results.duckdb", read_only=True) as plain:
        return plain.execute(first).execute(analyses()[name].sql).fetchall()


def benched(*rows):
    """In a benchmark, each provider's search has a key of its own."""
    for each in rows:
        each.query.key += each.provider
    return rows


def at(seconds):
    return datetime.fromtimestamp(START + seconds, UTC)


NOWHERE = (None, None, None)  # location, device and snapshot
EXPECTED = {
    "summary": [(7, 5, 1, 1, 2, 10, 9, 1, 0.091, 0.03)],
    "errors_by_kind": [
        ("server", "a", 1, 3, "box", "HTTP 500: down"),
        ("rate_limited", "a", 0, 1, None, "slow down"),
        ("timeout", "a", 0, 1, None, "no reply"),
    ],
    "throughput": [
        (at(0), "a", 3, 3, 1, 1, 33.33, 5),
        (at(1), "a", 1, 1, 1, 0, 0, 7),
        (at(1), "b", 1, 1, 1, 0, 0, 5),
        (at(2), "a", 3, 3, 0, 0, 0, 5),
    ],
    "latency": [
        ("a", "search", 2, 150, 195, 199, 200, 4),
        ("b", "search", 1, 700, 700, 700, 700, 4),
        ("b", "page", 1, 50, 50, 50, 50, 4),
    ],
    "retries": [("a", "a", 4, 2, 0, 1, 6, 1, 2), ("a", "b", 1, 0, 1, 0, 2, 0, 2)],
    "cost": [
        ("b", "acme", 1, 0.05, 0, 0, 0.05, 0),
        ("a", "(none)", 2, 0.01, 0, 0, 0.01, 0),
        ("a", "(pending)", 1, 0.01, 0, 0.01, 0.01, 0),
        ("a", "acme", 2, 0.01, 0, 0, 0.01, 0),
        ("a", "zed", 1, 0.01, 0, 0, 0.01, 0),
        ("b", "(none)", 0, 0, 0.001, 0, 0.001, 0),
    ],
    "savings": [("provider", 5, 71.4, 0.08, 0), ("cache", 1, 14.3, 0, 0.02), ("duplicate", 1, 14.3, 0, 0.01)],
    "top_domains": [
        ("y.org", 3, 60, 3, 2, 1.67),
        ("x.org", 2, 40, 2, 1, 1.5),
        ("notx.org", 1, 20, 1, 1, 1),
        ("docs.x.org", 1, 20, 1, 0, 2),
    ],
    "domain_rank": [
        ("3", "elm", "b", "y.org", 1, "https://y.org/2", *NOWHERE),
        ("6", "fir", "a", "y.org", 1, "https://y.org/3", *NOWHERE),
        ("2", "Ash", "a", "y.org", 3, "https://y.org/1", *NOWHERE),
        ("1", "ash", "a", "y.org", 3, "https://y.org/1", *NOWHERE),
        ("4", "oak", "a", "y.org", None, None, *NOWHERE),
        ("5", "yew", "a", "y.org", None, None, *NOWHERE),
    ],
    "no_results": [("4", "oak", "a", "provider", 0, [], None, None)],
    "overlap": [],
    "rank_changes": [],
    "warnings": [],
}
TESTED_APART = [
    "rank_history",
    "rank_table",
    "share_of_voice",
    "new_hits",
    "keyword_clusters",
    "questions",
    "citations",
]


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("empty"))


def test_every_analysis_has_known_answers():
    assert {*EXPECTED, *TESTED_APART} == set(analyses())


@pytest.mark.parametrize("name", EXPECTED)
def test_known_answers_here_and_in_plain_duckdb(known, name):
    assert answer(known, name, other=known if name == "rank_changes" else None) == EXPECTED[name]
    assert in_plain_duckdb(known, name) == EXPECTED[name]


@pytest.mark.parametrize("name", TESTED_APART)
def test_the_others_run_in_plain_duckdb_too(known, name):
    assert in_plain_duckdb(known, name) == answer(known, name)


@pytest.mark.parametrize("name", analyses())
def test_an_empty_folder(empty, name):
    expected = [(0,) * 10] if name == "summary" else []
    assert answer(empty, name, other=empty if name == "rank_changes" else None) == expected


def test_a_domain_takes_in_its_subdomains_but_no_lookalike(known):
    ranks = {each[1]: each[4] for each in answer(known, "domain_rank", domain="https://WWW.x.org/")}
    assert ranks == {"ash": 1, "Ash": 1, "elm": 2, "fir": None, "oak": None, "yew": None}
    assert {each[4] for each in answer(known, "domain_rank", domain="x.org/');--")} == {None}


def test_other_parameters(known):
    assert answer(known, "top_domains", limit="1") == EXPECTED["top_domains"][:1]
    assert answer(known, "throughput", seconds="10")[0] == (at(0), "a", 7, 0.7, 0.2, 1, 14.29, 5.29)


def test_a_pause_between_runs_does_not_widen_the_steps(tmp_path):
    write_run(tmp_path, attempts=[attempt(0, "1"), attempt(1, "2")])
    write_run(tmp_path, attempts=[attempt(86400, "3")], run_id="second", at=86400)
    assert [(each[0], each[3]) for each in answer(tmp_path, "throughput")] == [
        (at(0), 1),
        (at(1), 1),
        (at(86400), 1),
    ]


def test_overlap_within_a_benchmark(tmp_path):
    rows = [
        row("a1", "ash", "x.org/1 x.org/2 y.org/1"),
        row("a1 again", "ash", "x.org/1 x.org/2 y.org/1", source="duplicate"),
        row("b1", "ash", "x.org/1 x.org/3", provider="b"),
        row("a2", "elm", "x.org/1"),
        row("b2", "elm", "", provider="b"),
        row("a3", "oak", ""),
        row("b3", "oak", "", provider="b"),
        row("a4", "yew", "x.org/1"),
        row("b4", "yew", Failure("server", "down"), provider="b"),
    ]
    assert answer(write_run(tmp_path, benched(*rows)), "overlap") == [("a", "b", 3, 0.33, 12.5, 25, 33.3)]


@pytest.mark.parametrize("ended", [True, False])
def test_against_an_earlier_folder(known, tmp_path, ended):
    rows = [
        row("p", "ash", "y.org/1 docs.x.org/2 x.org/1 z.org/1"),
        row("q", "yew", ""),
        row("r", "fir", Failure("server", "down")),
        row("s", "only then", "x.org/1"),
    ]
    earlier = write_run(tmp_path, rows, ended=ended)
    assert answer(known, "rank_changes", earlier) == [
        ("ash", "a", "https://x.org/1", "up", 3, 1, 2, *NOWHERE),
        ("ash", "a", "https://y.org/1", "down", 1, 3, -2, *NOWHERE),
        ("ash", "a", "https://z.org/1", "gone", 4, None, None, *NOWHERE),
        ("yew", "a", "https://notx.org/1", "new", None, 1, None, *NOWHERE),
    ]
    assert [each[2] for each in answer(known, "rank_changes", earlier, domain="x.org")] == ["https://x.org/1"]
    assert answer(known, "overlap", earlier) == [("a", "other:a", 2, 1.5, 37.5, 37.5, 0)]


def test_two_benchmarks_are_compared_provider_by_provider(tmp_path):
    earlier = write_run(
        tmp_path / "1", benched(row("1", "ash", "x.org/1"), row("2", "ash", "y.org/1", provider="b"))
    )
    later = write_run(tmp_path / "2", benched(row("3", "ash", "x.org/1"), row("4", "ash", "", provider="b")))
    expected = [("ash", "b", "https://y.org/1", "gone", 1, None, None, *NOWHERE)]
    assert answer(later, "rank_changes", earlier) == expected
    attach = f"ATTACH '{earlier}/results.duckdb' AS old; SET VARIABLE other = 'old'"
    assert in_plain_duckdb(later, "rank_changes", attach) == expected


def test_warnings_are_counted_by_kind(tmp_path):
    rows = [row("1", "ash", "x.org/1"), row("2", "elm", ""), row("3", "oak", "")]
    rows[0].result.warnings = ["fewer hits (1 of 8)", "no device"]
    rows[1].result.warnings = ["fewer hits (0 of 8)"]
    assert answer(write_run(tmp_path / "1", rows), "warnings") == [
        ("fewer hits", 2, "fewer hits (0 of 8)"),
        ("no device", 1, "no device"),
    ]
    write_run(tmp_path / "2", rows[:1])
    assert [each[1] for each in answer(tmp_path / "*", "warnings")] == [3, 2]


def test_a_probe_counts_as_spend_on_searching(tmp_path):
    attempts = [
        attempt(0, "1", cost=0.01),
        attempt(1, "", purpose="probe", cost=0.02),
        attempt(2, "1", purpose="poll"),
    ]
    folder = write_run(tmp_path, [row("1", "ash", "x.org/1")], attempts)
    assert answer(folder, "cost") == [("a", "(none)", 1, 0.03, 0, 0, 0.03, 0)]


def test_a_glob_of_two_equal_runs_doubles_each_count(known, tmp_path):
    for name in "12":
        shutil.copytree(known, tmp_path / name)
    both = tmp_path / "*"
    counts = {"summary": range(10), "cost": range(2, 7), "retries": range(2, 8), "top_domains": (1, 3, 4)}
    for name, doubled in counts.items():
        expected = [
            tuple(2 * x if n in doubled else x for n, x in enumerate(each)) for each in EXPECTED[name]
        ]
        assert answer(both, name) == expected
    assert Counter(answer(both, "domain_rank")) == Counter(
        (*each[:-1], name) for each in EXPECTED["domain_rank"] for name in "12"
    )
    assert sorted(each[-1] for each in answer(both, "no_results")) == ["1", "2"]
    assert answer(both, "overlap") == answer(both, "rank_changes", both) == []
