import tomllib

import pytest
from support.command import querymill
from support.sandbox import sandbox

from querymill.bench.figures import Score, Scores
from querymill.cli.bench import show_scores


def anything(query):
    return [{"id": 1, "title": query}]


def test_rates_equal_the_servers_own_counts_and_are_measured_side_by_side(arena):
    arena.rows({"query": f"query {n}"} for n in range(100))
    servers = [
        arena.engine("batched", anything, 0.02, batch_size=20),
        arena.engine("single", anything, 0.02, batch_size=1),
    ]
    ran = arena.bench("--json")
    del servers[0].log[:10]  # those were timed alone
    spans = [(min(start for start, _, _ in each.log), max(end for _, end, _ in each.log)) for each in servers]
    for figures, server, (start, end) in zip(ran.json["providers"], servers, spans, strict=True):
        counted = sum(queries for _, _, queries in server.log) / (end - start)
        assert figures["queries_per_second"] == pytest.approx(counted, rel=0.1)
    assert max(start for start, _ in spans) < min(end for _, end in spans)


def test_latency_is_that_of_a_single_query(arena):
    arena.rows({"query": f"query {n}"} for n in range(60))
    server = arena.engine("batched", anything, 0.01)
    [figures] = arena.bench("--json").json["providers"]
    assert [size for _, _, size in server.log] == [1] * 10 + [50]
    began, ended, _ = server.log[-1]
    assert figures["latency_of"] == "query" and figures["p50_ms"] < 1000 * (ended - began)


def test_the_caps_hold_and_a_small_sample_has_no_rate(arena):
    arena.rows({"id": n, "query": f"query {n % 20}"} for n in range(30))
    arena.engine("dear", anything, cost=0.01)
    arena.engine("cheap", anything, cost=0.002)
    ran = arena.bench("--dry-run")
    assert "20 queries to each of dear, cheap, for about $0.24" in ran.err and not arena.out.exists()
    ran = arena.bench("--json", "--budget", "0.1")
    dear, cheap = ran.json["providers"]
    assert (ran.code, dear["answered"], cheap["answered"]) == (0, 8, 8) and "buys 8 of 20" in ran.err
    assert (dear["cost_per_1000_usd"], cheap["cost_per_1000_usd"]) == pytest.approx((10, 2))
    assert dear["queries_per_second"] is None and "too small" in dear["queries_per_second_reason"]
    assert [each["answered"] for each in arena.bench("--json").json["providers"]] == [8, 8]  # the cap holds


def test_the_request_cap_counts_retries(arena):
    arena.rows({"query": f"query {n}"} for n in range(30))
    with sandbox(canned=True, error_rate=0.5, latency=0) as faulty:
        ran = arena.provider(faulty.url, "[retry]\nbase_delay = 0.001").bench("--max-requests", "20")
        assert (ran.code, faulty.stats()["requests"]) == (4, 20)


def test_find_limit_repeats_the_list_until_it_is_throttled(arena):
    with sandbox(canned=True, rate="30/s", burst=5, latency=0) as served:
        arena.config.write_text(f'[providers.main]\nkind = "sandbox"\nbase_url = "{served.url}"\n')
        ran = querymill(
            "bench", "-c", arena.config, "-o", arena.out, "--find-limit", "--queries", "80", "--json"
        )
        [found] = ran.json["providers"]
        assert (ran.code, found["answered"], served.stats()["billed"]) == (0, 80, 80)
    assert found["rate_limited_share"] > 0 and found["enforcement"]


def test_the_lines_to_paste_end_the_output(capsys):
    found = Score("my api", *[0] * 12, enforcement="A fixed window of about 40/s.", rate="40/s")
    show_scores(Scores([found], []))
    printed = capsys.readouterr().out
    assert tomllib.loads(printed[printed.index("# A fixed") :]) == {"providers": {"my api": {"rate": "40/s"}}}


def test_a_load_keeps_its_caps_and_is_charted(arena):
    arena.rows({"query": f"query {n}"} for n in range(5))
    server = arena.engine("only", anything, cost=0.01, batch_size=1)
    ran = arena.bench("--load", "--step-seconds", "0.5", "--budget", "0.12", "--json")
    assert "Up to 12 queries at a rising rate" in ran.err and "24 requests for each" in ran.err
    [curve] = ran.json["load"]
    assert ran.code == 0 and 0 < len(server.log) <= 12
    assert curve["steps"][0]["offered"] == 5 and ran.json["providers"][0]["cost_usd"] <= 0.12 + 1e-9
    assert querymill("report", arena.out).code == 0
    assert "against the offered rate" in (arena.out / "report.html").read_text("utf-8")
