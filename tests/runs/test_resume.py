"""What a folder keeps from one run for the next: its budget, its depth, a retry under way, its cells."""

import json
import resource
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest
from support.command import querymill, spawned
from support.folders import select, virtual_run
from support.sandbox import sandbox
from support.virtual import Providers, empty, error, hits, numbered, settings

from querymill.config.settings import make_settings
from querymill.mill import open_mill
from querymill.runs.progress import Watcher
from querymill.runs.run import Run
from querymill.runs.session import Session, StopSignal
from querymill.sinks.folder.writer import open_folder
from querymill.sources import open_source
from querymill.stages.errors import UsageError
from querymill.stages.records import Options, Page, Progress, Query, RawReply

CENT = {"cost": 0.01}


def test_a_budget_holds_until_another_is_given(tmp_path):
    providers = Providers()
    for budget, bought in [(0.1, 10), (None, 10), (0.2, 20), (None, 20), ("none", 30)]:
        summary = virtual_run(tmp_path, numbered(30), providers, a=CENT, keywords={"budget": budget})
        assert (len(providers.calls), summary.pending_kinds) == (bought, ["budget"] * (bought < 30))
    assert virtual_run(tmp_path, numbered(40), providers, a=CENT).exit_code == 0


def test_an_older_folder_has_the_budget_of_its_latest_run(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "released" / "format-2.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    facts = json.loads(Path("facts.json").read_text())
    assert facts["templates"][-2:] == ["--budget", "5"]
    plan = querymill(*facts["run"], *facts["templates"][:-2], "-o", "templated", "--dry-run").json
    assert plan["budget_left_usd"] == pytest.approx(4.5)


def test_a_budget_stop_names_the_flag_and_a_resume_tells_its_own_work(job, provider):
    arguments = [
        each for each in job.provider(provider.url, **CENT).queries(5).arguments() if each != "--json"
    ]
    stopped = querymill(*arguments, "--budget", "0.02").out
    assert "--budget USD" in stopped and "this run" not in stopped
    assert "this run  searched for nothing, and spent nothing" in querymill(*arguments).out
    finished = querymill(*arguments, "--budget", "none").out
    assert "this run  3 searches, 3 requests, $0.03\nThe folder holds\n  searches  5 of 5" in finished


def test_rows_are_counted_apart_from_their_searches(job, provider):
    job.provider(provider.url).list.write_text("name,city\nash,Leeds\nelm,\noak,York\n")
    summary = job.run("--format", "csv", "--query", "{name}", "--query", "{name} {city}").json
    assert [summary[name] for name in ("rows_total", "rows_answered", "queries_total")] == [3, 2, 6]
    assert "rows      2 of 3 have all their answers" in querymill("status", job.out).out


@pytest.mark.parametrize(("flag", "reply"), [("retry_empty", empty), ("retry_failed", lambda: error(400))])
def test_a_retry_that_is_stopped_goes_on_with_the_rest(tmp_path, flag, reply):
    def run(bad, **more):
        """Returns the rows that were asked for. A canary is no row's."""
        providers = Providers(a=lambda query: reply() if query in bad else hits(query))
        virtual_run(tmp_path, rows, providers, a={"rate": "1/s"}, **more)
        latest = "SELECT arg_max(run_id, started_at) FROM runs"
        asked = f"SELECT unnest(query_ids) FROM attempts WHERE purpose = 'search' AND run_id = ({latest})"
        return held(f"query_id IN ({asked})")

    def held(where):
        return {query for (query,) in select(tmp_path, f"SELECT query FROM queries WHERE {where}")}

    rows = numbered(30)
    bad, still_bad = set(rows[2::3]), set(rows[2::6])
    run(bad)
    redone = run(still_bad, keywords={flag: True}, stop_at=6)
    assert redone & still_bad and redone < bad
    assert run(still_bad, keywords={flag: True}) == bad - redone
    assert run(still_bad, keywords={flag: True}) == still_bad  # that retry was through, so this is a new one
    assert select(tmp_path, "SELECT count(*), count(DISTINCT query_id) FROM queries") == [(30, 30)]


@pytest.mark.parametrize("given_as", [list, iter])
def test_an_edited_cell_shows_in_extra_and_buys_nothing(tmp_path, given_as):
    providers, stored = Providers(), "SELECT extra FROM queries ORDER BY query"
    for cells in ([{"note": "old"}, {"note": "same"}], [{"note": "néw"}, {"note": "same"}], [{}, {}]):
        rows = [{"query": f"query {n}"} | each for n, each in enumerate(cells)]
        virtual_run(tmp_path, given_as(rows), providers)
        for path in (tmp_path, tmp_path / "results.duckdb"):
            assert [json.loads(extra or "{}") for (extra,) in select(path, stored)] == cells
    assert len(providers.calls) == 2


def test_nothing_is_sent_that_the_journal_has_not_taken(job):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    with sandbox(canned=True, rate="unlimited", latency=0.01, price=0.01) as served:
        job.provider(served.url, 'state = "memory"', concurrency=32, **CENT).queries(400)
        with spawned(*job.arguments("--no-cache", "--budget", 3), preexec_fn=limit_files) as process:
            out, err = process.communicate(timeout=120)
        assert process.returncode == 4 and "Traceback" not in err
        assert 0 < json.loads(out)["queries_succeeded"] == served.stats()["billed"] < 300
        assert sum("cannot write" in reason for reason in json.loads(out)["pending_reasons"]) == 1
        assert job.run("--no-cache").json["queries_succeeded"] == served.stats()["billed"] == 300


def test_a_stage_follows_outcomes_writes_rows_and_shows_its_progress(tmp_path):
    class Echo:
        fetchers = ()

        def __init__(self, write):
            self.write, self.progress = write, Progress("echoes")

        def follow(self, outcomes):
            self.write("replies", [RawReply(each.query.query_id, each.query.text) for each in outcomes])
            self.progress.done += len(outcomes)

        async def run(self): ...
        def close(self): ...

    @asynccontextmanager
    async def open_echo(settings, context, make_lane):
        yield Echo(context.write)

    async def work():
        async with open_mill(chosen, session, stages=[open_echo], transport=providers) as mill:
            await session.drive(mill, lambda send: send([Query("1", "ash", Options(), "key")]))

    chosen = make_settings(settings(providers := Providers()))
    with open_folder(tmp_path) as folder:
        (session := Session(folder, chosen, Watcher(), StopSignal())).send(work)
    assert select(tmp_path, "FROM replies") == [("1", "ash")]
    assert [(each.name, each.done) for each in session.tally.stages] == [("pages", 0), ("echoes", 1)]


def google(query, count=10):
    organic = [{"link": f"https://site{n}.example/", "position": n + 1} for n in range(count)]
    return {"searchParameters": {"q": query}, "organic": organic, "credits": 1}


class TestDepth:
    DEPTHS = "SELECT query, provider, result_count, num_results, len(warnings) FROM queries ORDER BY query"

    @pytest.fixture
    def run(self, tmp_path):
        """`a` is Serper, whose page for "short" has 9 hits. `b` is Exa, which does not bill by the page."""

        def serper(query):
            return httpx.Response(200, json=google(query, {"short": 9, "none": 0}.get(query, 10)))

        def exa(query):
            return httpx.Response(200, json={"results": [{"url": f"https://{n}.example/"} for n in range(9)]})

        def run(name, rows, **keywords):
            providers, table = Providers(a=serper, b=exa), {"kind": "serper", "batch_size": 1}
            config = settings(providers, a=table) | {"cache": {}}
            chosen = make_settings(config, **keywords)
            with open_source(
                rows, columns={"num_results": "n"} if isinstance(rows[0], dict) else {}
            ) as source:
                Run(chosen, source, tmp_path / name, Watcher(), transport=providers).execute()
            return select(tmp_path / name, self.DEPTHS), providers.queries()

        return run

    def test_a_paid_page_is_kept_whole_and_no_second_is_bought(self, run):
        rows = [
            {"query": text, "n": 8 if text == "own" else None} for text in ("full", "none", "own", "short")
        ]
        depths, asked = run("out", rows)
        assert [each[:4] for each in depths] == [
            ("full", "a", 10, 10),
            ("none", "b", 8, 8),
            ("own", "a", 8, 8),
            ("short", "a", 9, 10),
        ]
        assert (asked.count("short"), depths[-1][-1]) == (1, 0)

    def test_a_folder_that_began_with_8_stays_at_8_and_its_answers_are_no_whole_pages(self, run):
        run("old", ["ash"], num_results=8)
        assert run("old", ["ash", "elm"]) == ([("ash", "a", 8, 8, 0), ("elm", "a", 8, 8, 0)], ["elm"])
        assert run("new", ["ash"]) == ([("ash", "a", 10, 10, 0)], ["ash"])
        with pytest.raises(UsageError, match='num_results was "a whole page" and is now 8'):
            run("new", ["ash"], num_results=8)


def test_a_run_whose_pages_mostly_fail_exits_3(tmp_path):
    def exit_code(*statuses):
        with open_folder(out := tmp_path / "".join(statuses)) as folder:
            journal = folder.open_journal("run")
            urls = {f"https://site.example/query-{n}": status for n, status in enumerate(statuses)}
            journal.write("pages", [Page(url, url, status) for url, status in urls.items()])
            journal.close()
        return virtual_run(out, numbered(len(statuses)), Providers(), pages={"top": 1}).exit_code

    assert (exit_code("ok", "failed"), exit_code("ok", "failed", "failed")) == (0, 3)
