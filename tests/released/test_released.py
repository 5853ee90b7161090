"""What the release of format 1 offered still exists, and what it stored still opens."""

import json
import shutil
import sqlite3
import time
import tomllib
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from released.surface import surface
from support.command import parquet, querymill

from querymill.config.file import load_config
from querymill.config.setup import make_setup

ARCHIVE = Path(__file__).with_name("format-1.zip")
FACTS = json.loads(zipfile.Path(ARCHIVE, "facts.json").read_text())


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path)  # its home/ is this test's QUERYMILL_HOME
    monkeypatch.chdir(tmp_path)


def run(folder, *more):
    return querymill(*FACTS["run"], "-o", folder, *more)


def missing_rows(folder, stored):
    """The stored rows that the folder no longer gives. It may have gained columns and rows."""
    missing = []
    for table, rows in stored.items():
        found = querymill("sql", folder, table, "--format", "json").json
        missing += [row for row in rows if not any(row.items() <= each.items() for each in found)]
    return missing


def test_names_parameters_and_flags_still_exist():
    assert sorted(set(FACTS["surface"]) - surface()) == []


def test_configs_still_load():
    for text in FACTS["configs"]:
        table = tomllib.loads(text)
        table.pop("project", None)  # a plugin's own packaging
        assert load_config(table)


def test_json_keeps_its_fields():
    assert FACTS["plan"].keys() <= run("new", "--dry-run").json.keys()
    assert FACTS["summary"].keys() <= run("finished").json.keys()
    assert FACTS["cache"].keys() <= querymill("cache", "stats", "--json").json.keys()
    providers = {each["kind"]: each for each in querymill("providers", "--json").json}
    for each in FACTS["providers"]:
        assert each.keys() <= providers[each["kind"]].keys()


def test_each_provider_finds_its_cached_answers_and_its_ledger():
    for config, scopes in FACTS["scopes"]:
        assert make_setup(config).chain[0].cache_scopes == scopes


@pytest.mark.parametrize(
    ("path", "folder"),
    [("finished", "finished"), ("finished/results.duckdb", "finished"), ("killed", "killed")],
)
def test_a_folder_opens_whole(path, folder):
    assert missing_rows(path, FACTS[folder]) == []
    assert querymill("report", path).code == 0


def test_the_analyses_run_on_it():
    needs = {"rank_changes": ["--other", "killed"], "domain_rank": ["--set", "domain=sandbox.invalid"]}
    for name in FACTS["analyses"]:
        ran = querymill("sql", "finished", name, *needs.get(name, []))
        assert ran.code == 0, ran.err


def test_a_finished_folder_buys_nothing_again():
    ran = run("finished", "--pages", 1, "--no-cache")
    counts = ("queries_total", "queries_failed", "total_results", "requests", "cost_usd", "pages_ok")
    assert {name: ran.json[name] for name in counts} == {name: FACTS["summary"][name] for name in counts}
    assert ran.code == 3
    assert missing_rows("finished/results.duckdb", FACTS["finished"]) == []


def test_a_killed_folder_resumes_and_buys_only_the_rest(tmp_path):
    ran = run("killed", "--no-cache")
    assert (ran.code, ran.json["queries_attempted"], ran.json["queries_pending"]) == (3, 27, 0)
    assert missing_rows("killed", FACTS["killed"]) == []
    bought = "SELECT count(*), count(DISTINCT query_ids) FROM {attempts} WHERE outcome = 'ok'"
    assert parquet(tmp_path / "killed", bought) == [(25, 25)]


def test_plain_readers_see_every_column_of_a_resumed_folder(tmp_path):
    run("killed")
    for table in ("queries", "results", "attempts", "errors"):
        [stored, *_] = querymill("sql", "killed", table, "--format", "json").json
        for part in (tmp_path / "killed" / table).glob("*.parquet"):
            assert [row[0] for row in parquet(tmp_path / "killed", f"DESCRIBE FROM '{part}'")] == list(stored)


def test_the_cache_still_answers(home):
    with closing(sqlite3.connect(home / "cache.sqlite")) as db, db:
        age = time.time() - FACTS["made_at"]
        db.execute("UPDATE entries SET stored_at = stored_at + ?, expires_at = expires_at + ?", (age, age))
    summary = run("new", "--pages", 1).json
    assert (summary["requests"], summary["cache_hits"]) == (0, 25)
    assert summary["total_results"] == FACTS["summary"]["total_results"]
    sources = querymill("sql", "new", "SELECT DISTINCT source FROM pages", "--format", "json").json
    assert sources == [{"source": "cache"}]


def test_the_ledger_keeps_its_counts_and_takes_more(monkeypatch):
    clock, age = time.time, time.time() - FACTS["made_at"]
    monkeypatch.setattr(time, "time", lambda: clock() - age)
    [account] = querymill("quota", "--json").json["accounts"]
    assert FACTS["quota"]["accounts"][0].items() <= account.items()
    run("new", "--no-cache")
    [account] = querymill("quota", "--json").json["accounts"]
    assert (account["used"], account["cost_usd"]) == (50, 0.5)
