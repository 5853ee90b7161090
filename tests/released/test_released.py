"""What the latest release showed still exists, and what each release stored still opens."""

import json
import re
import shutil
import sqlite3
import time
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from released.surface import PINNED, surface
from support.command import parquet, querymill
from support.queues import DataForSeoQueue, link, served

from querymill.config.file import load_config
from querymill.config.settings import make_settings
from querymill.sinks.folder.schema import SCHEMAS

COUNTS = ("queries_total", "queries_failed", "total_results", "requests", "cost_usd", "pages_ok")
LATEST = pytest.mark.parametrize("facts", [2], indirect=True)


@pytest.fixture(params=[1, 2], ids="format {}".format)
def facts(request, tmp_path, monkeypatch):
    """Unpacks what a release stored. Its home/ is this test's QUERYMILL_HOME."""
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("facts.json").read_text())


@pytest.fixture
def run(facts):
    return lambda folder, *more: querymill(*facts["run"], "-o", folder, *more)


@pytest.fixture
def back_then(facts, monkeypatch):
    clock, age = time.time, time.time() - facts["made_at"]
    monkeypatch.setattr(time, "time", lambda: clock() - age)


def missing_rows(folder, stored):
    """The stored rows that the folder no longer gives. It may have gained columns and rows."""
    missing = []
    for table, rows in stored.items():
        found = querymill("sql", folder, table, "--format", "json").json if rows else []
        missing += [row for row in rows if not any(row.items() <= each.items() for each in found)]
    return missing


def test_names_parameters_and_flags_still_exist():
    assert sorted(set(PINNED.read_text().splitlines()) - surface()) == []


@LATEST
def test_configs_still_load(facts):
    for text in facts["configs"]:
        table = tomllib.loads(text)
        table.pop("project", None)  # a plugin's own packaging
        assert load_config(table)


@LATEST
def test_json_keeps_its_fields(facts, run):
    assert facts["plan"].keys() <= run("new", "--dry-run").json.keys()
    assert facts["summary"].keys() <= run("finished").json.keys()
    assert facts["cache"].keys() <= querymill("cache", "stats", "--json").json.keys()
    providers = {each["kind"]: each for each in querymill("providers", "--json").json}
    for each in facts["providers"]:
        assert each.keys() <= providers[each["kind"]].keys()


def test_each_provider_finds_its_cached_answers_and_its_ledger(facts):
    for config, scopes in facts["scopes"]:
        assert make_settings(config).chain[0].cache_scopes == scopes


@pytest.mark.parametrize(
    ("path", "folder"),
    [("finished", "finished"), ("finished/results.duckdb", "finished"), ("killed", "killed")],
)
def test_a_folder_opens_whole(facts, path, folder):
    assert missing_rows(path, facts[folder]) == []
    assert querymill("report", path).code == 0


@LATEST
def test_a_folder_with_templates_and_pages_opens_whole_and_buys_nothing_again(facts, run):
    for path in ("templated", "templated/results.duckdb"):
        assert missing_rows(path, facts["templated"]) == []
    ran = run("templated", *facts["templates"], "--no-cache")
    assert [ran.json[name] for name in COUNTS] == [facts["templated_summary"][name] for name in COUNTS]
    assert missing_rows("templated/results.duckdb", facts["templated"]) == []
    assert querymill("export", "templated", "-o", "back.csv").code == 0
    assert "how_url_1" in Path("back.csv").read_text(encoding="utf-8")


@LATEST
def test_open_tickets_are_collected_and_not_bought_again(facts, back_then):
    assert missing_rows("queued", facts["queued"]) == []
    queue, config = DataForSeoQueue(), Path("queue.toml")
    queue.tasks = {name: task | {"ready_at": -1} for name, task in facts["tasks"].items()}
    queue.uncollected = dict(queue.tasks)
    with served(queue) as url:
        config.write_text(re.sub(r"http://[\d.:]+", url, config.read_text()))
        ran = querymill(*facts["queued_run"])
    assert (ran.code, queue.paid, ran.json["cost_usd"]) == (0, {}, pytest.approx(12 * 0.0006))
    found = parquet(Path("queued"), "SELECT query, url FROM {queries} JOIN {results} USING (query_id)")
    assert sorted(found) == sorted((task["keyword"], link(task["keyword"])) for task in queue.tasks.values())


def test_the_analyses_run_on_it(facts):
    needs = {"rank_changes": ["--other", "killed"], "domain_rank": ["--set", "domain=sandbox.invalid"]}
    for name in facts["analyses"]:
        ran = querymill("sql", "finished", name, *needs.get(name, []))
        assert ran.code == 0, ran.err


def test_a_finished_folder_buys_nothing_again(facts, run):
    ran = run("finished", "--pages", 1, "--no-cache")
    assert {name: ran.json[name] for name in COUNTS} == {name: facts["summary"][name] for name in COUNTS}
    assert ran.code == 3
    assert missing_rows("finished/results.duckdb", facts["finished"]) == []


def test_a_killed_folder_resumes_and_buys_only_the_rest(facts, run, tmp_path):
    ran = run("killed", "--no-cache")
    assert (ran.code, ran.json["queries_attempted"], ran.json["queries_pending"]) == (3, 27, 0)
    assert missing_rows("killed", facts["killed"]) == []
    bought = "SELECT count(*), count(DISTINCT query_ids) FROM {attempts} WHERE outcome = 'ok'"
    assert parquet(tmp_path / "killed", bought) == [(25, 25)]


def test_plain_readers_see_every_column_of_a_resumed_folder(run, tmp_path):
    run("killed")
    for table in ("queries", "results", "attempts", "errors"):
        [stored, *_] = querymill("sql", "killed", table, "--format", "json").json
        for part in (tmp_path / "killed" / table).glob("*.parquet"):
            assert [row[0] for row in parquet(tmp_path / "killed", f"DESCRIBE FROM '{part}'")] == list(stored)


def test_each_column_keeps_its_place(facts):
    for table, rows in facts["finished"].items():
        for stored in rows[:1]:
            assert SCHEMAS[table].names[: len(stored)] == list(stored)


def test_the_cache_still_answers(facts, run, home):
    with closing(sqlite3.connect(home / "cache.sqlite")) as db, db:
        age = time.time() - facts["made_at"]
        db.execute("UPDATE entries SET stored_at = stored_at + ?, expires_at = expires_at + ?", (age, age))
    summary = run("new", "--pages", 1).json
    assert (summary["requests"], summary["cache_hits"]) == (0, 25)
    assert summary["total_results"] == facts["summary"]["total_results"]
    sources = querymill("sql", "new", "SELECT DISTINCT source FROM pages", "--format", "json").json
    assert sources == [{"source": "cache"}]


def test_the_ledger_keeps_its_counts_and_takes_more(facts, run, back_then):
    [account] = querymill("quota", "--json").json["accounts"]
    assert facts["quota"]["accounts"][0].items() <= account.items()
    run("new", "--no-cache")
    [account] = querymill("quota", "--json").json["accounts"]
    assert (account["used"], account["cost_usd"]) == (50, 0.5)
