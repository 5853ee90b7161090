import math
import tomllib

import pytest
from support.command import parquet, querymill
from support.folders import attempt, write_run
from support.pacing import Provider, enforcer, simulate
from support.sandbox import sandbox

from querymill.bench.scores import score
from querymill.cli.bench import show_scores
from querymill.stages.limit.rates import Policy


@pytest.fixture
def bench(job, provider):
    with sandbox(canned=True, rate="unlimited", latency=0.05, jitter=0, price=0.002) as slow:
        tables = {"quick": (provider.url, 0.01), "slow": (slow.url, 0.002)}
        job.config.write_text(
            "".join(
                f'[providers.{name}]\nkind = "sandbox"\nbase_url = "{url}"\nrate = "200/s"\ncost = {cost}\n'
                for name, (url, cost) in tables.items()
            )
        )
        job.list.write_text("id,query\n" + "".join(f"{n},query {n % 20}\n" for n in range(30)))
        yield lambda *more: querymill("bench", job.list, "-c", job.config, "-o", job.out, *more)


def test_each_provider_gets_the_same_queries_in_one_ordinary_folder(job, bench):
    ran = bench("--json")
    quick, slow = ran.json["providers"]
    assert ran.code == 0 and "20 queries to each of quick, slow, for about $0.24" in ran.err
    assert [(each["answered"], each["requests"]) for each in (quick, slow)] == [(20, 20)] * 2
    assert (quick["cost_per_1000_usd"], slow["cost_per_1000_usd"]) == pytest.approx((10, 2))
    assert 50 <= slow["p50_ms"] <= slow["p95_ms"] <= slow["p99_ms"]
    assert ran.json["overlap"][0]["queries"] == 20
    assert parquet(job.out, "SELECT DISTINCT source, count(*) FROM {queries} GROUP BY source, query") == [
        ("provider", 2)
    ]
    assert "cost per 1,000" in bench().out


def test_the_caps_hold(job, bench):
    assert "Nothing was sent" in bench("--dry-run").err and not job.out.exists()
    scores = bench("--json", "--budget", "0.1").json["providers"]
    assert [each["requests"] for each in scores] == [8, 8]


def test_the_request_cap_counts_retries(job):
    with sandbox(canned=True, error_rate=0.5, latency=0) as faulty:
        job.provider(faulty.url, "[retry]\nbase_delay = 0.001").queries(30)
        ran = querymill("bench", job.list, "-c", job.config, "-o", job.out, "--max-requests", "20")
        assert (ran.code, faulty.stats()["requests"]) == (4, 20)


def test_ndcg_and_recall(job, bench, tmp_path):
    bench("-p", "quick")
    sql = "SELECT url FROM {results} JOIN {queries} USING (query_id) WHERE id = '0' ORDER BY rank"
    urls = [url for (url,) in parquet(job.out, sql)]
    qrels = tmp_path / "qrels"
    qrels.write_text(f"0 0 {urls[0]} 0\n0 0 {urls[1]} 2\n0 0 unseen 1\n1 0 unseen 1\n99 0 other 1\n")
    [found] = bench("-p", "quick", "--qrels", qrels, "--json").json["providers"]
    assert found["ndcg"] == pytest.approx(2 / math.log2(3) / (2 + 1 / math.log2(3)) / 2)
    assert found["recall"] == 0.25


def test_find_limit_repeats_the_list_until_it_is_throttled(job):
    with sandbox(canned=True, rate="30/s", burst=5, latency=0) as served:
        job.config.write_text(f'[providers.main]\nkind = "sandbox"\nbase_url = "{served.url}"\n')
        ran = querymill("bench", "-c", job.config, "-o", job.out, "--find-limit", "--queries", "80", "--json")
        [found] = ran.json["providers"]
        assert (ran.code, found["answered"], served.stats()["billed"]) == (0, 80, 80)
    assert found["rate_limited_share"] > 0 and found["enforcement"]


def test_find_limit_prints_the_lines_to_paste(tmp_path, capsys):
    trace = simulate(Provider(enforcer("fixed-window", 40)), 1200, Policy(explore=True))
    attempts = [
        attempt(
            at - trace.began, "1", "rate_limited" if refused else "ok", http_status=429 if refused else 200
        )
        for at, _, refused in trace.attempts
    ]
    show_scores(score(write_run(tmp_path / "out", [], attempts), ["a"], None, 8, diagnose=True))
    printed = capsys.readouterr().out
    pasted = tomllib.loads(printed[printed.index("# A fixed window") :])
    assert pasted == {"providers": {"a": {"rate": "40/s"}}}
