"""Hits whose address Google hides behind a /goto link, from the reply to the analyses of rank."""

import pytest
from support.chains import Runs, mock, table
from support.folders import analysis, columns
from support.wires import read

from querymill.runs.report import write_report
from querymill.stages.records import Options
from querymill.stages.validate import hidden_hits, validate

GOTO = "https://www.google.com/goto?url=abc"
SHOWN = {
    "named": {"link": GOTO, "displayed_link": "https://www.own.example \u203a blog"},
    "unnamed": {"link": GOTO, "displayed_link": "10.5M+ followers"},
    "gone": {"link": GOTO, "displayed_link": "https://rival.example"},
    "plain": {"link": "https://own.example/blog/a"},
}


def page(second):
    return {"organic_results": [{"link": "https://a.example/"}, second, {"link": "https://b.example/"}]}


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """own.example is second in the first week. In the next, each query's second hit is as in SHOWN."""
    root = tmp_path_factory.mktemp("weeks")
    for week in "week1", "week2":

        def answer(_, asked, week=week):
            return page(SHOWN[asked["q"] if week == "week2" else "plain"])

        with mock(answer) as (url, _):
            home = {"QUERYMILL_HOME": str(root / f"home of {week}")}
            Runs(root)(list(SHOWN), table("serpapi", url), out=week, **home)
    return root


@pytest.mark.parametrize(("domain", "named"), [("own.example", "same"), ("own.example/blog", "unknown")])
def test_a_site_is_lost_only_if_no_hidden_hit_can_be_its_page(weeks, domain, named):
    history = analysis(weeks / "week*", "rank_history", domain=domain)
    moves = {row["query"]: row["movement"] for row in history if row["snapshot"] == "week2"}
    assert moves == {"named": named, "unnamed": "unknown", "gone": "lost", "plain": "same"}


def test_trends_and_changes_leave_out_what_cannot_be_told(weeks):
    shares = analysis(weeks / "week*", "share_of_voice", domain="own.example")
    assert columns(shares, "searches answered left_out") == [(3, 3, 1), (2, 3, 1)]
    changes = analysis(weeks / "week2", "rank_changes", weeks / "week1")
    assert columns(changes, "query change") == [("gone", "gone")]
    report = write_report(weeks / "week*", parameters={"domain": "own.example"})
    assert "in week2: 1 where a hidden link" in report.read_text()


@pytest.mark.parametrize(
    ("shown", "options", "kept"),
    [
        ({"domain": "www.own.example"}, {}, [(2, "own.example")]),
        ({"domain": "www.google.com"}, {}, [(2, None)]),
        ({"displayed_link": "1.2K views"}, {}, [(2, None)]),
        ({"domain": "own.example"}, {"num_results": 1}, []),
        ({"domain": "own.example"}, {"exclude_domains": ("own.example",)}, []),
    ],
)
def test_a_hidden_hit_keeps_its_place_and_the_site_that_is_shown(shown, options, kept):
    raw, options = read("searchapi", page({"link": GOTO} | shown)).hits, Options(**options)
    features = hidden_hits(raw, validate(raw, options)[0], options)
    assert [(each.position, each.domain) for each in features] == kept
