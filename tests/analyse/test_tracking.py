"""The analyses of rank, over several snapshots."""

from datetime import UTC, date, datetime

import pytest
from support.folders import DAY, START, analysis, columns, row, search, write_run, write_snapshot

from querymill.stages.errors import UsageError
from querymill.stages.records import Failure

DOWN = Failure("server", "down")
AUSTIN, BOSTON = {"location": "Austin", "device": "mobile"}, {"location": "Boston", "device": "mobile"}


def at(x, depth=5):
    """Hits with x.org at that position, or with none of it."""
    return " ".join("x.org/page" if n == x else f"other{n}.org/" for n in range(1, depth + 1))


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    root = tmp_path_factory.mktemp("weeks")
    stories = {
        "cached": [
            search("cached", at(2)),
            search("cached", at(2), source="cache"),
            search("cached", at(1), 14),
        ],
        "failed": [search("failed", at(2)), search("failed", DOWN), search("failed", at(3), 14)],
        "pending": [
            search("pending", result, day, **AUSTIN) for result, day in [(at(2), 0), (None, 7), (at(2), 14)]
        ],
        "lost": [search("lost", at(2)), search("lost", at(0), 7), search("lost", at(4), 14)],
        "empty": [search("empty", at(2)), search("empty", "", 7), search("empty", at(0), 14)],
        "short": [search("short", at(5)), search("short", at(0, 3), 7), search("short", at(4), 14)],
        "fallback": [
            search("fallback", at(2)),
            search("fallback", at(5), 7, provider="b"),
            search("fallback", at(1), 14),
        ],
        "fresh cache": [search("fresh cache", at(2)), search("fresh cache", at(1), 6.9, source="cache")],
        "deeper": [search("deeper", at(2)), search("deeper", at(3), 7, num_results=20)],
        "austin": [search("city", at(1), **AUSTIN), search("city", at(4), 7, **AUSTIN)],
        "boston": [search("city", at(3), **BOSTON), search("city", at(2), 7, **BOSTON)],
        "spelled": [search("city?", at(3), source="duplicate", **BOSTON)],
        "web": [search("typed", at(1)), search("typed", at(2), 7)],
        "news": [search("typed", at(5), type="news"), search("typed", at(3), 7, type="news")],
        "dropped": [search("dropped", "- - x.org/a"), search("dropped", "notx.org/ docs.x.org/b x.org/a", 7)],
    }
    for n, name in enumerate(["week9", "week10", "week11"]):
        write_snapshot(root / name, 7 * n, [story[n] for story in stories.values() if n < len(story)])
    return root


@pytest.fixture(scope="module")
def history(weeks):
    return analysis(weeks / "*", "rank_history", domain="x.org")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("cached", [(2, None, "first"), (2, None, "cached"), (1, 1, "up")]),
        ("failed", [(2, None, "first"), (None, None, "failed"), (3, -1, "down")]),
        ("pending", [(2, None, "first"), (None, None, "pending"), (2, 0, "same")]),
        ("lost", [(2, None, "first"), (None, None, "lost"), (4, None, "new")]),
        ("empty", [(2, None, "first"), (None, None, "lost"), (None, None, "absent")]),
        ("short", [(5, None, "first"), (None, None, "unknown"), (4, None, "unknown")]),
        ("fallback", [(2, None, "first"), (5, None, "first"), (1, 1, "up")]),
        ("fresh cache", [(2, None, "first"), (1, 1, "up")]),
        ("deeper", [(2, None, "first"), (3, -1, "down")]),
        ("city", [(1, None, "first"), (3, None, "first"), (4, -3, "down"), (2, 1, "up")]),
        ("dropped", [(3, None, "first"), (2, 1, "up")]),
    ],
)
def test_movements(history, query, expected):
    assert (
        columns([each for each in history if each["query"] == query], "position change movement") == expected
    )


def test_a_row_of_history(history):
    assert list(dict.fromkeys(columns(history, "snapshot"))) == [("week9",), ("week10",), ("week11",)]
    assert len(history) == 14 + 14 + 7
    _, pending, last = (each for each in history if each["query"] == "pending")
    assert columns([pending], "location device fetched_at") == [("Austin", "mobile", None)]
    fetched = datetime.fromtimestamp(START + 14 * DAY, UTC)
    assert list(last.values())[:12] == [
        *("week11", "pending", "Austin", "mobile", "x.org", 2, "https://x.org/page", 0, fetched),
        *("same", 2, "week9"),
    ]


def test_searches_that_differ_in_another_option_are_kept_apart(history):
    moved = [each for each in history if each["query"] == "typed" and each["snapshot"] == "week10"]
    assert sorted(columns(moved, "position change")) == [(2, -1), (3, 2)]


def test_domains_are_a_list_and_a_bad_one_is_refused(weeks):
    rows = analysis(weeks / "week9", "rank_history", domain=" https://WWW.x.org/, none.org,x.org")
    assert columns(rows[:2], "snapshot domain position") == [(None, "none.org", None), (None, "x.org", 2)]
    assert len(analysis(weeks / "week9", "rank_history")) == 14 * 5
    for bad in ("x.org y.org", "", "x.org,", "x.org/*/a"):
        with pytest.raises(UsageError, match="is not a domain"):
            analysis(weeks / "week9", "rank_history", domain=bad)


def test_snapshots_go_by_time_and_then_by_number(tmp_path):
    for name, day in [("march", 0), ("april", 30), ("w9", 60), ("w10", 60)]:
        write_snapshot(tmp_path / name, day, [search("ash", at(1), day)])
    rows = analysis(tmp_path / "*", "rank_history", domain="x.org")
    assert [each["snapshot"] for each in rows] == ["march", "april", "w9", "w10"]


def test_a_snapshot_that_was_finished_late_from_the_next_ones_answer(tmp_path):
    write_snapshot(tmp_path / "1", 0, [search("ash", at(1), 7, source="cache")])
    write_snapshot(tmp_path / "2", 7, [search("ash", at(1), 7)])
    rows = analysis(tmp_path / "*", "rank_history", domain="x.org")
    assert columns(rows, "change movement") == [(None, "first"), (None, "cached")]


def test_rows_with_no_position_or_time_of_fetching(tmp_path):
    write_run(tmp_path / "1", [row("1", "ash", at(2)), row("2", "elm", at(2))])
    write_run(tmp_path / "2", [row("1", "ash", at(1)), row("2", "elm", at(2), source="cache")], at=DAY)
    rows = analysis(tmp_path / "*", "rank_history", domain="x.org")
    assert columns(rows[2:], "position change movement") == [(1, 1, "up"), (2, None, "cached")]


def test_rank_changes_keeps_places_apart_and_names_a_cached_answer(weeks):
    rows = analysis(weeks / "week10", "rank_changes", weeks / "week9", domain="none.org,x.org")
    moved = columns(
        [each for each in rows if each["query"] in ("cached", "city", "dropped", "failed", "pending")],
        "query location change rank_before rank_now",
    )
    assert moved == [
        ("cached", None, "cached", None, None),
        ("city", "Austin", "down", 1, 4),
        ("city", "Boston", "up", 3, 2),
        ("dropped", None, "new", None, 2),
    ]


def test_domain_rank_and_top_domains_go_by_position(weeks):
    rows = analysis(weeks / "*", "domain_rank", domain="x.org")
    assert columns(
        [each for each in rows if each["query"] in ("city", "dropped")], "snapshot location rank"
    ) == [
        ("week9", "Austin", 1),
        ("week10", "Boston", 2),
        ("week10", None, 2),
        ("week9", "Boston", 3),
        ("week9", None, 3),
        ("week10", "Austin", 4),
    ]


def test_overlap_compares_like_with_like(tmp_path):
    for name, provider in (("1", "a"), ("2", "b")):
        rows = [
            search("ash", "x.org/1", provider=provider, **AUSTIN),
            search("ash", f"y.org/{name}", provider=provider, **BOSTON),
        ]
        write_snapshot(tmp_path / name, 0, rows)
    assert analysis(tmp_path / "*", "overlap") == []
    assert columns(analysis(tmp_path / "1", "overlap", tmp_path / "2"), "queries url_overlap_pct") == [
        (2, 50)
    ]


def test_share_of_voice(tmp_path):
    first = [
        search("ash", "x.org/1 y.org/1 - docs.x.org/1", **AUSTIN),
        search("Ash", "x.org/1 y.org/1 - docs.x.org/1", source="duplicate", **AUSTIN),
        search("ash", "- - - y.org/1", **BOSTON),
        search("elm", DOWN),
    ]
    write_snapshot(tmp_path / "week9", 0, first)
    write_snapshot(
        tmp_path / "week10", 7, [search("ash", "y.org/1", source="cache", **AUSTIN), search("elm", "")]
    )
    whole = analysis(tmp_path / "*", "share_of_voice", domain="x.org,y.org", like_for_like="false")
    assert [tuple(each.values())[:10] for each in whole] == [
        ("week9", "x.org", 62.5, 1, 1, None, 1, 2, 0, 8),
        ("week9", "y.org", 37.5, 2, 1, None, 3, 2, 0, 8),
        ("week10", "y.org", 100, 1, 1, None, 1, 2, 1, 8),
        ("week10", "x.org", 0, 0, 0, None, None, 2, 1, 8),
    ]
    leaders = analysis(tmp_path / "week9", "share_of_voice", limit="2")
    assert columns(leaders, "domain share_pct") == [("x.org", 50), ("y.org", 37.5)]
    in_boston = analysis(tmp_path / "*", "share_of_voice", location="boston", device="mobile")
    assert columns(in_boston, "snapshot domain share_pct") == [("week9", "y.org", 100)]


def test_citations(tmp_path):
    overview = [
        ("ai_overview", "Text", None),
        *(("ai_overview_source", "", url) for url in ("x.org/1", "x.org/2", "y.org/1")),
    ]
    rows = [
        search("ash", "x.org/9", features=[("answer_box", "", "x.org/3"), *overview]),
        search("Ash", "x.org/9", features=overview, source="duplicate"),
        search("elm", "y.org/9", features=[("answer_box", "", "x.org/4"), ("ad", "", "z.org/1")]),
        search("oak", "", features=overview[:1]),
        search("yew", "x.org/9", features=[("ai_overview", None, None)]),
    ]
    write_snapshot(tmp_path / "week9", 0, rows)
    write_snapshot(tmp_path / "week10", 7, [search("ash", "", features=overview[3:], source="cache")])
    assert [
        tuple(each.values())[:10] for each in analysis(tmp_path / "*", "citations", like_for_like=False)
    ] == [
        ("week9", "x.org", 2, 66.7, 2, 1, 1, 0, "ash", "https://x.org/1"),
        ("week9", "y.org", 1, 33.3, 0, 1, 0, 0, "ash", "https://y.org/1"),
        ("week10", "y.org", 1, 100, 0, 1, 0, 1, "ash", "https://y.org/1"),
    ]


def test_a_featured_snippet_is_position_1(tmp_path):
    box = [("answer_box", "", "www.x.org/page#:~:text=ash")]
    for day, (hits, features) in enumerate(
        [(at(2), []), (at(0), box), ("a.org/ www.x.org/page", box), (at(3), [])]
    ):
        write_snapshot(tmp_path / str(day), day, [search("ash", hits, day, features=features)])
    assert columns(
        analysis(tmp_path / "*", "rank_history", domain="x.org"), "position featured movement best_position"
    ) == [
        (2, False, "first", 2),
        (1, True, "up", 1),
        (1, True, "same", 1),
        (3, False, "down", 1),
    ]
    assert columns(analysis(tmp_path / "2", "share_of_voice", domain="x.org"), "share_pct") == [(50,)]
    assert columns(analysis(tmp_path / "1", "domain_rank", domain="x.org"), "rank") == [(1,)]


def test_what_can_be_tracked(tmp_path):
    hits = "x.org/blogger x.org/blog/ash/more www.x.org/blog/ash/"
    hits += " bäckerei.example/Brötchen shop.例え.jp/ x.org/v?id=2"
    expected = {
        "x.org/blog": 2,
        "https://x.org/blog/ash": 3,
        "x.org/BLOG": None,
        "bäckerei.example": 4,
        "xn--bckerei-5wa.example/Br%C3%B6tchen": 4,
        "例え.jp": 5,
        "x.org/v?id=2": 6,
        "x.org/v?id=3": None,
    }
    rows = analysis(write_snapshot(tmp_path, 0, [search("ash", hits)]), "rank_history", domain=list(expected))
    assert dict(columns(rows, "domain position")) == expected
    rows = analysis(
        tmp_path, "domain_rank", domain="https://WWW.Bäckerei.example/Brötchen/, https://x.org/blog/"
    )
    assert columns(rows, "domain rank") == [("x.org/blog", 2), ("bäckerei.example/Brötchen", 4)]


def test_a_table_with_the_snapshots_across(weeks):
    rows = {each["query"]: each for each in analysis(weeks / "*", "rank_table", domain="x.org")}
    assert list(rows["lost"])[:8] == [
        "query",
        "location",
        "device",
        "domain",
        "week9",
        "week10",
        "week11",
        "change",
    ]
    assert columns(
        [rows[name] for name in ("lost", "cached", "deeper")], "week9 week10 week11 movement not_checked"
    ) == [
        (2, None, 4, "new", None),
        (2, None, 1, "up", "week10"),
        (2, 3, None, "dropped", "week11"),
    ]


def test_a_hit_is_new_only_once(tmp_path):
    days = ["a.org/story", "b.org/", "www.a.org/story/?utm_source=x c.org/"]
    for day, hits in enumerate(days):
        rows = [search("acme", hits, day, start_date=date(2027, 1, 1 + day)), search("zed", "c.org/", day)]
        write_snapshot(tmp_path / f"day{day}", day, rows)
    assert columns(analysis(tmp_path / "*", "new_hits"), "snapshot query url") == [
        ("day0", "acme", "https://a.org/story"),
        ("day0", "zed", "https://c.org/"),
        ("day1", "acme", "https://b.org/"),
        ("day2", "acme", "https://c.org/"),
    ]
    [latest] = analysis(tmp_path / "*", "new_hits", snapshot="latest")
    assert (
        list(latest) == ["snapshot", "query", "url", "title", "published_at"] and latest["snapshot"] == "day2"
    )
    with pytest.raises(UsageError, match='none called "day9"'):
        analysis(tmp_path / "*", "new_hits", snapshot="day9")


def test_a_users_own_sql_can_read_a_view_or_use_its_name(weeks):
    assert analysis(weeks / "week11", "SELECT count(*) AS n FROM views.searches") == [{"n": 7}]
    assert analysis(weeks / "week11", "CREATE TABLE searches AS SELECT 1 AS n; FROM searches") == [{"n": 1}]
