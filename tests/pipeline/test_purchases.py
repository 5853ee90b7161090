"""One folder through budgets, outages, stops and kills, judged by what the providers themselves logged."""

import math
import random
import shutil

import pytest
import trio
from support.folders import select, virtual_run
from support.paged import PRICE, Paged, between, deep
from support.virtual import SEEDS, Providers, numbered

import querymill

WANTED = 40


class Job:
    """A list whose searches have from no hits to more than are wanted, and a fallback for the empty ones."""

    def __init__(self, chance, root):
        self.chance, self.root, self.out, self.budget = chance, root, root / "0", 0
        self.rows = numbered(60)
        first = {query: chance.choice([0, 7, 20, 25, 99, 99, 99, 99]) for query in self.rows}
        second = {query: chance.choice([0, 13, 99]) for query in self.rows}
        self.on_offer = {"a": first, "b": second}
        self.hosts = {
            name: Paged(lambda query, hits=hits: hits.get(query, 99)) for name, hits in self.on_offer.items()
        }
        self.each = {"batch_size": chance.choice([1, 4]), "rate": chance.choice(["10/s", "30/s"])}
        self.rows += chance.sample(self.rows, 5)

    def run(self, ending, trouble):
        """`trouble` strikes one provider: for good from some moment, or now and then."""
        chance, after_kill = self.chance, []
        start, struck = chance.uniform(0, 3), chance.choice("aab")
        end_at = math.inf if ending == "none" else chance.uniform(0, 4) + (start + 5) * (trouble == "empty")

        def fault(query, page):
            if trouble == "brownout":
                return chance.choice([500, 429, None, None, None, None])
            return trouble if trio.current_time() >= start else None

        def kill():
            """What a killed process leaves: the folder as it is now, and requests that get no reply."""
            copy = shutil.copytree(self.out, self.root / str(int(self.out.name) + 1))
            after_kill.extend([copy, [(each.billed[:], each.delivered[:]) for each in self.hosts.values()]])

        for name, host in self.hosts.items():
            host.fault = fault if name == struck else lambda query, page: None
        summary = virtual_run(
            self.out,
            self.rows,
            Providers(**self.hosts),
            stop_at=end_at,
            before_stop=kill if ending == "kill" else None,
            budget=self.budget,
            retry={"ceiling": 10},
            **deep(WANTED, **self.each),
        )
        if after_kill:
            self.out, logs = after_kill
            for host, log in zip(self.hosts.values(), logs, strict=True):
                host.billed, host.delivered = log
        return summary

    def check(self):
        assert sum(host.bill for host in self.hosts.values()) <= self.budget + 1e-9
        canaries = dict(
            select(self.out, "SELECT provider, count(*) FROM attempts WHERE purpose = 'probe' GROUP BY 1")
        )
        for name, host in self.hosts.items():
            assert host.repeats() <= canaries.get(name, 0)
        for query, status, provider, count in select(
            self.out, "SELECT query, status, provider, result_count FROM queries"
        ):
            if status == "ok":
                assert count == min(self.on_offer[provider][query], WANTED), query
            else:
                assert status == "empty", query
                assert all(
                    (query, 1) in {each[:2] for each in host.delivered} for host in self.hosts.values()
                )


@pytest.mark.parametrize("seed", range(25, 25 + SEEDS))
def test_no_page_is_bought_twice_no_budget_is_passed_and_no_row_is_cut_short(tmp_path, seed):
    job = Job(chance := random.Random(seed), tmp_path)
    for ending in chance.sample(["stop", "kill", "kill", "none"], 4):
        job.budget += chance.randrange(20, 80) * PRICE
        job.run(ending, chance.choice([None, None, "empty", 500, 401, "brownout"]))
        job.check()
    job.budget += 1
    assert job.run("none", None).exit_code == 0
    job.check()
    assert select(job.out, "SELECT count(*) FROM queries") == [(len(job.rows),)]


def test_a_deep_job_costs_its_list_price_however_it_is_stopped(tmp_path):
    serper, rows = Paged(), numbered(50)
    config = deep(100, rate="100/s")
    assert virtual_run(tmp_path, rows, Providers(a=serper), budget=0.25, **config).queries_succeeded == 25
    assert (
        virtual_run(tmp_path, rows, Providers(a=serper), budget=9, stop_at=1, **config).queries_succeeded < 50
    )
    plan = virtual_run(tmp_path, rows, Providers(a=serper), keywords={"dry_run": True}, **config)
    assert plan.begun and plan.cost_usd == pytest.approx(0.5 - serper.bill)
    summary = virtual_run(tmp_path, rows, Providers(a=serper), **config)
    assert (summary.queries_succeeded, summary.cost_usd, serper.bill) == (50, pytest.approx(0.5), 0.5)
    assert select(tmp_path, "SELECT DISTINCT result_count, round(cost_usd, 6) FROM queries") == [(100, 0.01)]
    assert not select(tmp_path, "FROM search_pages")


def test_status_tells_of_begun_searches_and_a_repair_buys_only_their_lost_pages(tmp_path):
    serper, rows = Paged(), numbered(8)
    config = deep(50, rate="10/s", batch_size=1, concurrency=1)
    virtual_run(tmp_path, rows, Providers(a=serper), stop_at=1.5, **config)
    assert "The pages bought so far are kept, for 1 search." in querymill.status(tmp_path).pending_reasons
    begun = len(serper.billed) % 5
    max((tmp_path / "search_pages").iterdir()).write_bytes(b"spoilt")
    assert (
        virtual_run(tmp_path, rows, Providers(a=serper), keywords={"repair": True}, **config).exit_code == 0
    )
    assert serper.repeats() == begun > 0


def test_a_row_whose_second_page_failed_is_retried_from_that_page(tmp_path):
    serper = Paged(fault=lambda query, page: 500 if (query, page) == ("query 3", 2) else None)
    assert virtual_run(tmp_path, numbered(30), Providers(a=serper), **deep(30)).queries_failed == 1
    serper.fault, serper.billed = lambda query, page: None, []
    summary = virtual_run(
        tmp_path, numbered(30), Providers(a=serper), keywords={"retry_failed": True}, **deep(30)
    )
    assert (summary.queries_succeeded, [each[:2] for each in serper.billed]) == (
        30,
        [("query 3", 2), ("query 3", 3)],
    )


def test_a_fallback_that_had_to_wait_is_asked_later_and_nothing_is_bought_twice(tmp_path):
    first, second = Paged(lambda query: 10 * (query == "information")), Paged(fault=lambda query, page: 401)
    rows, config = numbered(12), deep(10)
    assert virtual_run(tmp_path, rows, Providers(a=first, b=second), **config).exit_code == 4
    second.fault = lambda query, page: None
    assert virtual_run(tmp_path, rows, Providers(a=first, b=second), **config).queries_succeeded == 12
    assert sorted(each.query for each in first.billed) == sorted([*rows, "information"])
    assert second.bill == 0.012


def test_a_later_outage_casts_no_doubt_on_the_empty_answers_of_long_before(tmp_path):
    first = Paged(lambda query: 10 * (query != "rare"), between(400, math.inf, "empty"))
    second, rows = Paged(fault=lambda query, page: 401), ["oak", "rare", *numbered(20)]
    config = deep(10, rate="2/min", batch_size=1)
    assert virtual_run(tmp_path, rows, Providers(a=first, b=second), **config).exit_code == 4
    first.fault = second.fault = lambda query, page: None
    summary = virtual_run(tmp_path, rows, Providers(a=first, b=second), **config)
    assert summary.answered_by == {"a": 21, "b": 1}
    assert [each.query for each in first.billed].count("rare") == 1


@pytest.mark.parametrize("outage", [True, False])
def test_empty_answers_that_the_budget_left_in_doubt_are_tested_by_the_next_run(tmp_path, outage):
    rows, config = numbered(30), deep(10, rate="unlimited")
    serper = Paged(fault=lambda query, page: "empty" if query in rows[20:] else None)
    assert virtual_run(tmp_path, rows, Providers(a=serper), budget=0.03, **config).queries_pending == 10
    if outage:
        serper.fault = lambda query, page: None
    summary = virtual_run(tmp_path, rows, Providers(a=serper), budget=1, **config)
    assert (summary.exit_code, summary.queries_empty) == (0, 0 if outage else 10)
    assert len(serper.billed) == (42 if outage else 32)  # a canary, and one of them again
