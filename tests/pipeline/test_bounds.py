"""A run says what holds it back."""

import time
from collections import Counter

import pytest
import trio
from support.folders import select
from support.queues import DataForSeoQueue, Line
from support.virtual import Providers, error, hits, numbered, settings
from trio.testing import MockClock

from querymill.cli.wording import progress_line, status_lines
from querymill.config.settings import make_settings
from querymill.runs import progress
from querymill.runs.progress import Watcher
from querymill.runs.run import Run
from querymill.runs.status import status
from querymill.sources import open_source
from querymill.stages.fetch.bottleneck import Workload


class Onlooker(Watcher):
    """Reads the live line each second, and `status` once."""

    def __init__(self, folder):
        self.folder, self.bounds, self.lines, self.status = folder, Counter(), [], None

    def progress(self, tally):
        self.bounds[tally.bound] += 1
        self.lines.append(progress_line(tally, 1))
        if len(self.lines) == 6:
            self.status = status(self.folder)


def pausing(query):
    return error(429, retry_after=30) if 0.5 < trio.current_time() < 20 else hits(query)


@pytest.mark.parametrize(
    ("bound", "words", "providers", "table"),
    [
        ("stated rate", "the stated rate (a, 1.8/s)", Providers, {"rate": "2/s"}),
        ("concurrency", "concurrency (a, 2 at once)", lambda: Providers(1), {"concurrency": 2}),
        ("pause", "a pause (a, until ", lambda: Providers(a=pausing), {"rate": "10/s"}),
        (
            "provider's queue",
            "the provider's queue (a, 30 tasks)",
            lambda: Line(DataForSeoQueue(30)),
            {"kind": "dataforseo", "mode": "queue"},
        ),
    ],
)
def test_the_live_line_status_and_attempts_name_the_bound(
    tmp_path, monkeypatch, bound, words, providers, table
):
    monkeypatch.setattr(progress, "_POST_EVERY_S", 0)
    transport, seen = providers(), Onlooker(tmp_path)
    with open_source(numbered(30)) as source:
        setup, clock = make_settings(settings(transport, a=table)), MockClock(autojump_threshold=0)
        assert Run(setup, source, tmp_path, seen, transport=transport, clock=clock).execute().exit_code == 0
    assert seen.bounds.most_common(1)[0][0] == seen.status.bound == bound
    assert f"waiting for {words}" in seen.lines[5] and words in "".join(status_lines(seen.status, tmp_path))
    if "queue" not in bound:
        [(usual, named)] = select(tmp_path, "SELECT mode(bound), list(bound) FROM attempts")
        assert bound in named if bound == "pause" else bound == usual  # little is sent in a pause


def test_a_loop_that_never_rests_is_told_from_one_that_waits(monkeypatch):
    clock = iter(range(99))
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    workload = Workload()
    assert not workload.saturated(0)
    workload.after_io_wait(0)
    workload.before_io_wait(0)
    assert workload.saturated(1.1)
    workload.after_io_wait(0)
    workload.before_io_wait(0)
    assert not workload.saturated(5)
