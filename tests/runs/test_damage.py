"""A damaged folder, as the commands meet it."""

import os
import shutil

from support.command import querymill
from support.sandbox import sandbox

HITS = "SELECT query_id, rank, url FROM {results} ORDER BY ALL"


def test_nothing_is_bought_or_shown_until_a_repair_which_buys_only_what_the_cache_lacks(job, home, tmp_path):
    with sandbox(canned=True, rate="unlimited", latency=0, price=0.01) as served:
        job.provider(served.url, cost=0.01).queries(4).run()
        job.queries(6).run()
        hits = job.sql(HITS)
        os.truncate(job.out / "results" / "00000001.parquet", 100)
        (job.out / "attempts" / "00000001.parquet").unlink()
        for command in (
            job.queries(7).arguments(),
            job.arguments("--dry-run"),
            ["sql", job.out, "summary"],
            ["report", job.out],
            ["status", job.out],
        ):
            ran = querymill(*command)
            assert ran.code == 2 and "results/00000001.parquet is cut short" in ran.err, command

        plan = job.queries(6).run("--repair", "--dry-run").json
        assert (plan["rows_done"], plan["cached"]) == (2, 4)
        ran = job.run("--repair")
        assert (ran.code, ran.json["cost_usd"], served.stats()["billed"]) == (0, 0.06, 6)
        assert "4 searches are pending again" in ran.err and job.sql(HITS) == hits
        for command in (["report", job.out], ["status", job.out], ["sql", job.out, "throughput"]):
            assert querymill(*command).code == 0

        shutil.rmtree(home)
        (job.out / "queries" / "00000002.parquet").unlink()
        ran = job.run("--repair")
        assert (ran.code, ran.json["cost_usd"], served.stats()["billed"]) == (0, 0.08, 8)
        assert job.sql(HITS) == hits
