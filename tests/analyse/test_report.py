import random
import shutil

import pytest
from playwright.sync_api import sync_playwright
from support.folders import attempt, row, search, write_run, write_snapshot
from support.servers import program
from typer.testing import CliRunner

from querymill.cli import app
from querymill.runs.diagnosis import diagnose_account
from querymill.runs.report import write_report
from querymill.sandbox.limits import ENFORCERS
from querymill.sinks.folder.database import connect
from querymill.sinks.report.data import ReportData
from querymill.stages.errors import UsageError
from querymill.stages.records import Failure

HOSTILE = """"'><img src=x onerror=alert(1)><script>document.title='run'</script>$\\frac{$ &amp;"""
FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS.split())


@pytest.fixture
def show(browser):
    """Opens a report offline, and checks that it asked for nothing else and logged no error."""
    page, requests, messages = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))

    def show(path):
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert (len(requests), messages) == (1, [])


def cells(page, within):
    return [each.locator("td").all_inner_texts() for each in page.locator(f"{within} tbody tr").all()]


def throttled_attempts(enforcer, count=1500, start=0, **more):
    limit, chance, now, attempts = ENFORCERS[enforcer](20, 1), random.Random(1), start, []
    for n in range(count):
        now += chance.expovariate(30)
        attempts.append(attempt(now, str(n), "ok" if limit.admit(now).allowed else "rate_limited", **more))
    return attempts


def test_a_known_run_in_a_browser(known, tmp_path, show):
    folder = shutil.copytree(known, tmp_path / "run")
    result = CliRunner().invoke(app, ["report", str(folder)], catch_exceptions=False)
    assert result.stdout == f"{folder / 'report.html'}\n"
    page = show(folder / "report.html")
    assert page.locator(".tiles dt + dd").all_inner_texts() == ["6", "10", "2.4 s", "11.1%", "$0.091"]
    assert page.locator("#outcomes li").all_inner_texts() == [
        "5 with hits (62.5%)",
        "1 with no hits (12.5%)",
        "1 failed (12.5%)",
        "1 pending (12.5%)",
    ]
    errors = page.locator("#errors tbody tr").first.locator("td").all_inner_texts()
    assert errors == ["server", "a", "1", "3", "box", "HTTP 500: down"]
    assert "Not enough evidence" in page.locator(".diagnosis").first.inner_text()
    assert page.locator(".badge, #positions, #warnings, .bounds").count() == 0
    assert [each.split("\n")[0] for each in page.locator("#results h3").all_inner_texts()] == [
        "ash",
        "elm",
        "fir",
        "yew",
        "With no hits",
        "Failed",
    ]
    assert page.locator("#results a").first.get_attribute("href") == "https://x.org/1"
    assert cells(page, "#results") == [["oak", "a"], ["box", "server", "HTTP 500: down"]]
    for section in ("rate", "latency", "spend"):
        assert page.locator(f"#{section} svg").first.bounding_box()["height"] > 100
    assert page.locator('#rate path[style*="--bad"]').evaluate("e => getComputedStyle(e).fill") == (
        "rgb(217, 58, 73)"
    )
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_hostile_text_stays_text(tmp_path, show):
    rows = [row("1", HOSTILE, Failure("server", HOSTILE + "x" * 100_000), provider=HOSTILE, tenant=HOSTILE)]
    attempts = [attempt(n, "1", provider=HOSTILE, cost=1, key_label=HOSTILE) for n in range(2)]
    report = write_report(write_run(tmp_path / "<img src=x>", rows, [*attempts, attempt(3, "2")]))
    page = show(report)
    assert page.locator("img, script").count() == 0
    assert page.title() == "<img src=x> · querymill report"
    for section in ("rate", "latency", "errors", "retries", "spend"):
        assert HOSTILE in page.locator(f"#{section}").inner_text()
    assert report.stat().st_size < 60_000


def test_a_long_run_is_summed_into_few_steps_and_diagnosed(tmp_path):
    attempts = throttled_attempts("fixed-window", 6000, provider="sandbox")
    folder = write_run(tmp_path, attempts=attempts)
    with connect(folder) as connection:
        data = ReportData(connection, diagnose=str)
        [account] = data.rows("report/accounts")
        where = {name: account[name] for name in ("account", "provider", "first", "step_s", "steps")}
        steps = data.rows("report/rate_steps", **where)
    refused = sum(each.outcome != "ok" for each in attempts)
    assert len(steps) == 150
    assert sum(step["throttled"] for step in steps) == refused
    assert sum(step["accepted"] * account["step_s"] for step in steps) == pytest.approx(6000 - refused)
    html = write_report(folder).read_text()
    assert "A fixed window of about 20/s" in html and "simulated provider" in html
    assert len(html) < 60_000


def test_a_resumed_folder_is_laid_end_to_end_and_judged_by_its_latest_evidence(tmp_path):
    write_run(tmp_path, attempts=throttled_attempts("fixed-window"))
    write_run(tmp_path, attempts=throttled_attempts("token-bucket", start=9000), run_id="second", at=9000)
    write_run(tmp_path, attempts=[attempt(20000, "last")], run_id="third", at=20000)
    with connect(tmp_path) as connection:
        totals = ReportData(connection, diagnose=str).totals
        assert diagnose_account(connection, "account of a").family == "token bucket"
    assert totals["resumed_at"] == pytest.approx([50, 100], rel=0.1)


def test_a_long_table_is_cut_and_says_where_the_rest_is(tmp_path):
    rows = [row(str(n), "a", f"site{n}.org/") for n in range(13)]
    html = write_report(write_run(tmp_path, rows)).read_text()
    assert html.count(".org</td>") == 12
    assert "The first 12. <code>querymill sql DIR top_domains</code> has more." in html


def test_folders_with_little_in_them(tmp_path):
    assert "No request was sent" in write_report(write_run(tmp_path / "empty")).read_text()
    killed = write_run(tmp_path / "killed", [row("1", "a", "x.org/")], [attempt(0, "1", cost=1)], ended=False)
    assert "still going, or was killed" in write_report(killed).read_text()
    with pytest.raises(UsageError, match="not a run folder"):
        write_report(tmp_path)


def test_a_moved_database_gets_its_report_beside_it(known, tmp_path):
    moved = shutil.copy(known / "results.duckdb", tmp_path / "moved.duckdb")
    assert write_report(moved) == tmp_path / "moved.html"
    assert "HTTP 500: down" in (tmp_path / "moved.html").read_text()


def test_positions_over_snapshots(tmp_path, show):
    down, odd = Failure("server", "down"), {"location": HOSTILE, "device": "mobile"}
    weeks = {
        "week9": [
            search("ash", "y.org/ z.org/ x.org/"),
            search("ash", "x.org/ z.org/", **odd),
            search("elm", "x.org/"),
            search("oak", "x.org/"),
            search("yew", "x.org/"),
        ],
        "week10": [
            search(
                "ash",
                "x.org/ y.org/ z.org/",
                7,
                features=[("answer_box", "", "x.org/"), ("related_search", HOSTILE, None)],
            ),
            search("ash", "z.org/ z.org/2", 7, **odd),
            search("elm", "x.org/", source="cache"),
            search("oak", down),
            search("yew", None),
        ],
    }
    hostile = weeks["week10"][1].result
    hostile.warnings, hostile.hits[0].title = ["a has no device option"], HOSTILE
    for n, (name, rows) in enumerate(weeks.items()):
        write_snapshot(tmp_path / "weeks" / name, 7 * n, rows)
    command = ["report", str(tmp_path / "weeks/*"), "--set", "domain=y.org,x.org"]
    report = tmp_path / "weeks/report.html"
    assert CliRunner().invoke(app, command, catch_exceptions=False).stdout == f"{report}\n"
    page = show(report)
    assert page.locator("main > .callout").inner_text() == "9 of 10 rows are finished."
    assert page.locator("#positions li").all_inner_texts() == ["y.org", "x.org"]
    assert {"week9", "week10"} < set(page.locator("#positions svg text").all_text_contents())
    assert "in week10: 1 cached, 1 failed, 1 pending." in page.locator("#positions").inner_text()
    assert cells(page, "#positions") == [
        ["y.org", "2.0", "1", "1", "15.00%", "0", "1", "0", "0"],
        ["x.org", "1.0", "1", "1", "30.00%", "1", "0", "0", "1"],
    ]
    assert [each[1:] for each in cells(page, "#gains")] == [
        ["3 → 1", "▲ 2"],
        ["1 → –", "lost"],
        ["1 → 2", "▼ 1"],
    ]
    assert [each[2:9] for each in cells(page, "#snapshots")] == [list("5001112"), list("5000002")]
    assert cells(page, "#warnings") == [["a has no device option", "1"]]
    assert "no device option" in page.locator("#places .callout").inner_text()
    assert cells(page, "#cited") == [["x.org", "1", "100.0%", "1", "0", "ash"]]
    assert page.locator("img, script").count() == 0
    for section in ("gains", "places", "results", "questions"):
        assert HOSTILE in page.locator(f"#{section}").inner_text()
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_many_small_snapshots_give_the_same_figures(known, tmp_path):
    for n in range(20):
        shutil.copytree(known, tmp_path / str(n), ignore=shutil.ignore_patterns("*.duckdb"))
    with connect(tmp_path / "*") as connection:
        data = ReportData(connection, str, {"domain": "x.org"})
        assert (data.totals["queries"], data.totals["requests"], data.totals["latest"]) == (140, 180, "19")
        assert [each["mean_position"] for each in data.trend("x.org")] == [1.5] * 20


def test_a_glob_with_no_domain_named_and_nothing_fresh(tmp_path):
    write_snapshot(tmp_path / "<b>週", 0, [search("ash", "x.org/")])
    write_snapshot(tmp_path / "2", 1, [search("ash", "x.org/", source="cache")])
    html = write_report(tmp_path / "*").read_text()
    assert "the domains with the most hits" in html and "run --snapshot" in html
    assert "No position moved" not in html and "<b>週" not in html


@pytest.mark.parametrize(
    ("given", "said"), [({"domain": "a.org b"}, "is not a domain"), ({"x": "1"}, "no parameter")]
)
def test_bad_parameters(known, given, said):
    with pytest.raises(UsageError, match=said):
        write_report(known, parameters=given)


def test_what_held_the_run_back_goes_by_time(tmp_path):
    attempts = [*(attempt(n, "1", bound="stated rate") for n in range(11)), attempt(40, "1", bound="pause")]
    assert (
        "pause (75%), stated rate (25%)" in write_report(write_run(tmp_path, attempts=attempts)).read_text()
    )
