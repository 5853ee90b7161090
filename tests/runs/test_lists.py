"""The list of a run: `inputs`, trials, lists that change, and what the summary says of them."""

import json
import tracemalloc

import pytest
from support.command import querymill

import querymill as api
from querymill.stages.batch import WINDOW_BYTES, in_windows
from querymill.stages.records import Options, Query

COMPANIES = "Company,City\nAcme,Bonn\nBolt,Graz\nAcme,Bonn\n"
TEMPLATES = ("--query", "site={Company} {City}", "--query", "news={Company} news")


def test_a_trial_lists_every_row_and_the_full_run_reuses_it(job, provider):
    job.provider(provider.url).list.write_text(COMPANIES)
    flags = (*TEMPLATES, "--each", "device=mobile,desktop", "--no-cache")
    plan = job.run(*flags, "--dry-run").json
    assert (plan["input_rows"], plan["rows"], plan["searches"]) == (3, 12, 8)
    assert plan["first_queries"][1] == {
        "query": "Acme news",
        "label": "news",
        "options": {"device": "mobile"},
    }
    assert any("device" in warning for warning in plan["warnings"]) and not job.out.exists()

    trial = job.run(*flags, "--limit", 1)
    assert (trial.code, trial.json["requests"], trial.json["queries_beyond_limit"]) == (0, 4, 8)
    assert list(trial.json["warnings_by_kind"].values()) == [4] and "4 searches: " in trial.err
    pending = "SELECT row_number FROM {inputs} ANTI JOIN {queries} USING (query_id) ORDER BY 1"
    assert job.sql(pending) == [(2,)] * 4 + [(3,)] * 4
    status = querymill("status", job.out, "--json").json
    assert (status["state"], status["queries_pending"]) == ("stopped", 8)
    assert "--limit" in status["pending_reasons"][0]

    full = job.run(*flags)
    assert (full.code, full.json["requests"], full.json["queries_succeeded"]) == (0, 8, 12)
    status = querymill("status", job.out, "--json").json
    assert status["state"] == "finished" and full.json.items() <= status.items()
    bought = "SELECT count(DISTINCT (search_key, fetched_at)), count(fetched_at) FROM {queries}"
    assert job.sql(bought) == [(8, 12)]


def test_a_corrected_row_no_longer_fails_the_run(job, provider):
    job.provider(provider.url).list.write_text("Company,City\nAcme,Bonn\nBolt,\n")
    assert job.run(*TEMPLATES).code == 3
    job.list.write_text("Company,City\nBolt,Graz\n")
    ran = job.run(*TEMPLATES)
    assert (ran.code, ran.json["errors"], ran.json["unlisted"]) == (0, [], {"ok": 2, "failed": 1})
    assert "2 of 2 answered" in ran.err
    assert [json.loads(cells) for (cells,) in job.sql("SELECT DISTINCT cells FROM {inputs}")] == [
        {"Company": "Bolt", "City": "Graz"}
    ]


def test_an_option_that_is_newer_than_the_folder_is_noticed(job, provider):
    job.provider(provider.url).queries(1).run()
    path = job.out / "querymill.json"
    manifest = json.loads(path.read_text())
    del manifest["options"]["location"]
    path.write_text(json.dumps(manifest))
    ran = job.run("--location", "Graz")
    assert ran.code == 2 and 'location was "" and is now "Graz"' in ran.err


def test_flags_without_effect_are_noted(job, provider, tmp_path):
    job.provider(provider.url).queries(2).run()
    assert "not sent to other" in with_other_provider(job).json["notes"][0]
    job.provider(provider.url).out = tmp_path / "second"
    assert "2 searches that came from the cache" in job.run("--keep-raw").json["notes"][0]
    job.out = tmp_path / "third"
    assert job.run("--max-age", "0s").json["cache_hits"] == 0


def with_other_provider(job):
    job.config.write_text(job.config.read_text().replace("providers.main", "providers.other"))
    return job.run()


def test_empty_answers_are_bought_again_on_request(tmp_path):
    def run(queries, **keywords):
        return api.run(queries, tmp_path / "out", providers="sandbox", **keywords)

    queries = ["Acme", "parse a JSON string", "acme"]
    first = run(queries).summary
    assert (first.requests, first.queries_empty) == (2, 2)
    assert run(queries, retry_empty=True, dry_run=True).searches == 1
    again = run(queries, retry_empty=True).summary
    assert (again.requests, again.queries_total, again.cache_hits) == (3, 3, 0)
    assert api.status(tmp_path / "out").state == "finished"
    with pytest.raises(api.UsageError, match="limit"):
        run(queries, limit=0)


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_a_stream_takes_templates_and_a_limit(job, provider, kind):
    async def items():
        for row in rows:
            yield row

    rows = [{"Company": name} for name in ("Acme", "Bolt", "Cog")]
    job.provider(provider.url, '[queries.site]\ntemplate = "{Company} site"')
    asked = {"config": job.config, "each": {"country": ["DE", "AT"]}, "limit": 2}
    async with api.stream(rows if kind == "plain" else items(), **asked) as results:
        found = [result async for result in results]
    assert {(each.label, each.query, each.country) for each in found} == {
        ("site", f"{name} site", country) for name in ("Acme", "Bolt") for country in ("DE", "AT")
    }
    assert all(each.fetched_at for each in found)


def test_windows_are_bounded_in_bytes():
    rows = [Query("", "q", Options(), extra="x" * (WINDOW_BYTES // 2))] * 5
    assert [len(window) for window in in_windows(rows, 256)] == [2, 2, 1]


def test_wide_rows_are_planned_in_little_memory(tmp_path):
    rows = ({"query": f"query {n}", "notes": "x" * 100_000} for n in range(1000))
    tracemalloc.start()
    try:
        plan = api.run(rows, tmp_path / "out", providers="sandbox", dry_run=True)
        assert plan.rows == 1000 and tracemalloc.get_traced_memory()[1] < 150 * 2**20
    finally:
        tracemalloc.stop()
