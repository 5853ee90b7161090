"""Whole runs into a folder, on a clock that jumps."""

import trio
from support.folders import select, virtual_run
from support.virtual import Providers, error, hits, numbered

from querymill.sinks.folder.parts import parts


def test_an_hour_of_outage_fails_no_row_and_starts_no_thread(tmp_path, monkeypatch):
    monkeypatch.delattr(trio.to_thread, "run_sync")
    providers = Providers(a=lambda query: error(503) if 1 < trio.current_time() < 3600 else hits(query))
    summary = virtual_run(tmp_path, numbered(30), providers, a={"rate": "10/s"}, retry={"ceiling": 7200})
    assert (summary.exit_code, summary.queries_succeeded) == (0, 30)
    assert max(providers.times()) > 3600
    assert select(tmp_path, "SELECT count(*) FROM attempts") == [(len(providers.calls),)]
    assert len(parts(tmp_path, "queries")) > 2  # what was answered before the outage did not wait for its end


def test_an_outage_past_the_ceiling_leaves_rows_pending_for_the_next_run(tmp_path):
    down = Providers(a=lambda query: error(503) if trio.current_time() > 1 else hits(query))
    first = virtual_run(tmp_path, numbered(60), down, a={"rate": "10/s"})
    assert (first.exit_code, first.queries_failed, first.status) == (4, 0, "partial")
    assert virtual_run(tmp_path, numbered(60), up := Providers()).exit_code == 0
    assert len(up.calls) == first.queries_pending


def test_a_stop_lets_requests_land_and_the_resume_buys_only_the_rest(tmp_path):
    rows, providers = [*numbered(20), "Query 0"], Providers(latency=5)
    first = virtual_run(tmp_path, rows, providers, a={"rate": "1/min"}, window_size=1, stop_at=303)
    assert first.exit_code == 130 and 0 < first.queries_pending < 20
    assert first.requests == len(providers.calls) == first.queries_succeeded - first.duplicates
    second = virtual_run(tmp_path, [*rows, "QUERY 1"], providers)
    assert (second.exit_code, second.queries_succeeded, second.duplicates) == (0, 22, 2)
    assert sorted(providers.queries()) == sorted(numbered(20))


def test_a_rejected_row_exits_3_until_it_is_retried(tmp_path):
    picky = Providers(a=lambda query: error(400) if query == "query 7" else hits(query))
    first = virtual_run(tmp_path, numbered(10), picky)
    assert (first.exit_code, first.errors_by_kind, first.answered_by) == (3, {"rejected": 1}, {"a": 9})
    assert virtual_run(tmp_path, numbered(10), up := Providers()).exit_code == 3 and not up.calls
    assert virtual_run(tmp_path, numbered(10), up, keywords={"retry_failed": True}).exit_code == 0
    assert up.queries() == ["query 7"]
