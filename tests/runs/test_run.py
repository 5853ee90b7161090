"""`querymill run`, over real sockets."""

import json
import os
import pty
import shutil
import sqlite3
import subprocess
import sys

import duckdb
import pyarrow.parquet as pq
import pytest
from support.command import querymill, spawned, until
from support.nginx import limit_req
from support.sandbox import sandbox
from support.site import article, site

from querymill.sinks.folder.schema import FORMAT_VERSION, SCHEMAS


def test_the_main_job_on_the_embedded_sandbox(job, tmp_path):
    job.list.write_text(
        "id,query,team\n007,parse a JSON document,red\n8,Parse a JSON document?,blue\n9,zzzqqq,red\n"
    )
    ran = querymill("run", job.list, "-o", job.out, "-p", "sandbox", "--json")
    expected = {
        "status": "success",
        "queries_total": 3,
        "queries_succeeded": 3,
        "total_results": 16,
        "requests": 2,
    }
    assert ran.code == 0 and ran.json.items() >= expected.items()
    assert "simulated" in ran.err
    assert job.sql("SELECT id, status, source, extra->>'team', cost_usd FROM {queries} ORDER BY id") == [
        ("007", "ok", "provider", "red", 0),
        ("8", "ok", "duplicate", "blue", 0),
        ("9", "empty", "provider", "red", 0),
    ]
    assert "json" in job.sql("SELECT url FROM {results} WHERE rank = 1")[0][0]
    for table, schema in SCHEMAS.items():
        stored = pq.read_table(job.out / table).schema
        assert stored.equals(schema) and stored.metadata == {b"querymill_format": b"%d" % FORMAT_VERSION}
    moved = shutil.move(job.out / "results.duckdb", tmp_path / "moved.duckdb")
    shutil.rmtree(job.out)
    with duckdb.connect(moved) as db:
        assert db.sql("SELECT count(*), (SELECT format_version FROM querymill) FROM results").fetchall() == [
            (16, FORMAT_VERSION)
        ]


def test_resuming_with_rows_added_reordered_and_removed(job, provider):
    job.provider(provider.url).queries(["oak", "elm", "elm", "ash"]).run("--no-cache")
    before = job.sql("SELECT query_id, query FROM {queries}")
    ran = job.queries(["yew", "elm", "OAK!", "elm", "elm", "oak"]).run("--no-cache")
    assert (ran.code, ran.json["queries_total"], ran.json["requests"]) == (0, 7, 4)
    assert set(before) < set(job.sql("SELECT query_id, query FROM {queries}"))
    hits = "SELECT rank, url, title, snippet, published_at FROM {results} JOIN {queries} USING (query_id)"
    assert (
        job.sql(f"{hits} WHERE query = 'OAK!' ORDER BY 1")
        == job.sql(f"{hits} WHERE query = 'oak' ORDER BY 1")
        != []
    )


def test_changed_options_are_named(job, provider):
    job.provider(provider.url).queries(2).run()
    ran = job.run("-n", "3", "--type", "deep")
    assert ran.code == 2 and "num_results was 8 and is now 3" in ran.err and "type was" in ran.err
    assert querymill("run", job.list, "-o", job.out, "-p", "sandbox").code == 2


def test_retry_failed_redoes_only_failures(job, provider):
    job.queries(["short", "a much longer query", "another long query"])
    first = job.provider(provider.url, max_query_length=10).run()
    assert (first.code, first.json["status"], first.json["queries_failed"]) == (3, "partial", 2)
    assert first.json["errors"][0].keys() == {"query", "error", "attempts"}
    assert job.provider(provider.url).run().code == 3
    again = job.run("--retry-failed", "--no-cache")
    assert (again.code, again.json["requests"], again.json["queries_total"]) == (0, 3, 3)
    assert job.sql("SELECT (SELECT count(*) FROM {errors}), count(*) FROM {queries}") == [(0, 3)]


def test_a_slow_host_among_url_rows_holds_up_no_other_row(job, provider):
    with site({"/a": article()}) as quick, site({}) as slow:
        rows = [f"{slow.origin}/{n}" for n in range(2500)] + [
            f"{quick.origin}/a",
            f"{quick.origin}/a#again",
            "oak",
        ]
        job.provider(provider.url, "[pages]\nallow_private = true\nhost_delay = 2").queries(rows)
        with spawned(*job.arguments()) as process:
            sql = (
                "sql",
                job.out,
                "SELECT source FROM queries WHERE status = 'ok' ORDER BY 1",
                "--format",
                "csv",
            )
            until(lambda: querymill(*sql).out.split() == ["source", "duplicate", "provider", "provider"])
            process.terminate()
            assert json.loads(process.communicate(timeout=60)[0])["queries_pending"] > 2400


def test_a_budget_covers_the_folder_across_resumes(job, provider):
    job.provider(provider.url, cost=0.01).queries(30)
    for budget, code, requests in (("0.1", 4, 10), ("0.1", 4, 10), ("0.25", 4, 25), ("1", 0, 30)):
        ran = job.run("--budget", budget)
        assert (ran.code, ran.json["requests"], ran.json["queries_pending"]) == (
            code,
            requests,
            30 - requests,
        )
    assert ran.json["cost_usd"] == pytest.approx(0.3)


def test_402_halfway_exits_4_and_the_same_command_finishes_later(job, provider):
    with sandbox(canned=True, quota=10) as spent:
        ran = job.provider(spent.url, concurrency=2).queries(25).run()
    assert (ran.code, ran.json["queries_pending"], ran.json["queries_failed"]) == (4, 15, 0)
    assert "out of quota" in ran.err
    assert job.provider(provider.url).run().json["queries_succeeded"] == 25


def test_the_ledger_outlives_runs(job, provider, tmp_path):
    job.provider(provider.url, '[tenants.acme]\nquota = "100/month"', quota="10/month")
    job.list.write_text("query,who\n" + "".join(f"q {n},acme\n" for n in range(6)))
    assert job.run("--column", "tenant=who").code == 0
    job.out = tmp_path / "second"
    assert job.queries(6).run().json["queries_pending"] == 2
    report = querymill("quota", "--json").json
    assert [(use["name"], use["used"], use["left"]) for use in report["accounts"] + report["tenants"]] == [
        ("main", 10, 0),
        ("acme", 6, 94),
    ]
    assert report["days"][0]["cache_hit_rate"] == 0
    assert "spent" in querymill("quota").out


def test_urgent_rows_go_first_wherever_they_stand(job, provider):
    tiers = ["background"] * 2500 + ["batch", "interactive"]
    job.list.write_text("query,tier\n" + "".join(f"q {n},{tier}\n" for n, tier in enumerate(tiers)))
    job.provider(provider.url, cost=0.01).run("--column", "priority=tier", "--budget", "0.03")
    assert job.sql("SELECT query FROM {queries} ORDER BY finished_at")[0] == ("q 2501",)
    assert sorted(job.sql("SELECT priority FROM {queries}")) == [("bulk",), ("interactive",), ("normal",)]


def test_a_dry_run_shows_the_plan_and_leaves_nothing(job):
    job.provider("http://127.0.0.1:9", rate="10/s").queries([f"q {n % 90}" for n in range(100)])
    plan = job.run("--dry-run").json
    assert (plan["rows"], plan["distinct"]) == (100, 90)
    assert (plan["cost_usd"], plan["duration_s"]) == pytest.approx((0.63, 10))
    assert not job.out.exists()


@pytest.mark.parametrize(("answer", "code", "billed"), [("n", 4, 0), ("y", 0, 3)])
def test_in_a_terminal_a_paid_run_asks_first(job, answer, code, billed):
    ours, theirs = pty.openpty()
    with sandbox(canned=True) as served:
        job.provider(served.url).queries(3)
        with spawned(*job.arguments(), stdin=theirs, stderr=theirs) as process:
            shown = b""
            while b"Go ahead?" not in shown:
                shown += os.read(ours, 4096)
            assert b"$0.021" in shown and served.stats()["requests"] == 0
            os.write(ours, f"{answer}\n".encode())
            assert (process.wait(60), served.stats()["billed"]) == (code, billed)
    os.close(ours)
    os.close(theirs)


def test_stdin_streams_and_sql_works_meanwhile(job, provider):
    job.provider(provider.url).list = "-"
    with spawned(*job.arguments(), stdin=subprocess.PIPE) as process:
        process.stdin.write("oak floors\nelm tables\n")
        process.stdin.flush()
        count = ("sql", job.out, "SELECT count(*) AS n FROM queries", "--format", "json")
        until(lambda: (ran := querymill(*count)).code == 0 and ran.json == [{"n": 2}])
        second = querymill("run", job.config, "--format", "text", "-o", job.out, "-c", job.config)
        assert second.code == 2 and "another querymill is writing" in second.err
        out, _ = process.communicate("ash chairs\n", 60)
    assert (process.returncode, json.loads(out)["queries_succeeded"]) == (0, 3)


def test_one_bad_row_fails_alone_and_names_its_line(job, provider):
    ran = job.provider(provider.url).queries(["oak", "x" * 20_000, "elm"]).run()
    [(kind, message)] = job.sql("SELECT kind, message FROM {errors}")
    assert (ran.code, ran.json["queries_succeeded"], kind) == (3, 2, "bad_input")
    assert ":2" in message or "line 2" in message


@pytest.mark.parametrize(
    ("top", "table", "flags", "words"),
    [
        ("windw = 1", {}, (), 'unknown key "windw" (did you mean "window"?)'),
        ("[retry]\nmax_retrys = 1", {}, (), 'retry: unknown key "max_retrys" (did you mean "max_retries"?)'),
        ("", {"rat": "1/s"}, (), 'providers.main: unknown key "rat"'),
        ("", {"rate": "fast"}, (), '"fast" is not a rate'),
        ("", {"quota": "lots"}, (), '"lots" is not a quota'),
        ("", {"concurrency": 0}, (), "concurrency is 0"),
        ("", {"base_url": "localhost:9"}, (), "base_url is"),
        ("", {"api_key_env": "NO_SUCH_KEY"}, (), "NO_SUCH_KEY is not set"),
        ("", {"api_key_env": "sk-secret-key-0123456789"}, (), "not the key"),
        ("chain = []", {}, (), "No provider is set"),
        ("window = ", {}, (), "not valid TOML"),
        ("x = " + "[" * 5000, {}, (), "not valid TOML"),
        ("", {}, ("-p", "bing"), 'no provider of kind "bing"'),
        ("", {}, ("--budget", "nan"), "budget"),
        ("", {}, ("-n", "-1"), "num_results"),
        ("", {}, ("--column", "keyword"), "ROLE=NAME"),
        ("", {}, ("--type", "unheard-of", "--budget", "1"), "price of main is not known"),
    ],
)
def test_bad_usage_exits_2_and_says_why(job, top, table, flags, words):
    ran = job.provider("http://127.0.0.1:9", top, **table).queries(1).run(*flags)
    assert (ran.code, ran.out) == (2, "")
    assert words in ran.err and "secret-key" not in ran.err


def test_someone_elses_folder_is_left_alone(job, provider):
    (job.out / "scratch").mkdir(parents=True)
    (job.out / "scratch" / "mine.txt").write_text("keep")
    assert job.provider(provider.url).queries(1).run().code == 2
    assert (job.out / "scratch" / "mine.txt").exists()


@pytest.mark.parametrize("store", ["folder", "cache.sqlite", "ledger.sqlite"])
def test_a_newer_format_is_refused(job, provider, home, store):
    job.provider(provider.url).queries(1).run()
    if store == "folder":
        (job.out / "querymill.json").write_text('{"format": 99}')
        assert querymill("sql", job.out, "SELECT 1").code == 2
    else:
        db = sqlite3.connect(home / store)
        db.execute("PRAGMA user_version = 99")
        db.close()
    ran = job.run()
    assert ran.code == 2 and "written in format 99" in ran.err
    assert (job.out / "results.duckdb").exists()


def test_a_damaged_ledger_is_named_and_nothing_is_sent(job, provider, home):
    home.mkdir(exist_ok=True)
    (home / "ledger.sqlite").write_bytes(b"not a database" * 500)
    ran = job.provider(provider.url).queries(1).run()
    assert ran.code == 2 and "ledger.sqlite" in ran.err and "damaged" in ran.err and "disk" not in ran.err
    assert job.sql("FROM {attempts}") == []


def test_no_key_reaches_a_file(job, provider, home):
    ran = job.provider(provider.url).queries(3).run("--keep-raw")
    assert len(job.sql("FROM {replies} JOIN {attempts} USING (attempt_id)")) == 3
    stored = [str(job.sql(f"FROM {{{table}}}")).encode() for table in SCHEMAS]
    stored += [path.read_bytes() for path in (*home.iterdir(), job.out / "querymill.json")]
    assert not any(b"secret-key" in data for data in (*stored, ran.err.encode(), ran.out.encode()))


def test_no_refusal_behind_a_real_nginx(job, provider):
    with limit_req(provider.url, 20) as url:
        ran = job.provider(url, rate="20/s").queries(50).run()
    assert ran.code == 0
    assert job.sql("SELECT http_status, count(*) FROM {attempts} GROUP BY 1") == [(200, 50)]


def test_help_imports_neither_pyarrow_nor_duckdb():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "querymill", "--help"], capture_output=True, text=True
    )
    assert "run" in ran.stdout and "typer" in ran.stderr
    assert "pyarrow" not in ran.stderr and "duckdb" not in ran.stderr
