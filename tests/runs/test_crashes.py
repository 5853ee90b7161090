"""Signals, kills and full disks."""

import errno
import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
from support.command import querymill, spawned, until
from support.folders import attempt, row
from support.sandbox import sandbox

from querymill.sinks.folder import database, parts
from querymill.sinks.folder.journal import Journal
from querymill.sinks.folder.writer import open_folder

EVERY_ROW = "SELECT count(*), count(DISTINCT query_id), count(DISTINCT query) FROM {queries}"


def test_sigkill_at_random_moments_loses_nothing_and_repeats_only_what_was_in_flight(job):
    chance, rows, connections, kills = random.Random(2), 400, 4, 5
    marker = job.out / "scratch" / "marker"
    with sandbox(canned=True, rate="unlimited", latency=0.01, jitter=0.01, price=0.01) as served:
        job.provider(served.url, concurrency=connections, cost=0.01).queries(rows)
        for kill in range(kills):
            goal = served.stats()["billed"] + chance.randrange(1, 100)
            with spawned(*job.arguments("--no-cache")):
                if kill % 2:  # during recovery, which starts by clearing the scratch folder
                    until(lambda: not marker.exists())
                    time.sleep(chance.random() * 0.02)
                else:
                    until(lambda goal=goal: served.stats()["billed"] >= goal)
            marker.parent.mkdir(exist_ok=True)
            marker.touch()
            assert len(set(job.sql(EVERY_ROW)[0])) == 1
        ran = job.run("--no-cache")
        billed = served.stats()["billed"]
    assert ran.code == 0
    assert job.sql(EVERY_ROW) == [(rows, rows, rows)]
    assert job.sql("SELECT count(*), count(DISTINCT (query_id, rank)) FROM {results}") == [
        (8 * rows, 8 * rows)
    ]
    assert billed - rows <= kills * connections
    assert billed * 0.01 <= ran.json["cost_usd"] + 1e-6 <= (rows + kills * connections) * 0.01 + 2e-6


def test_a_crash_at_each_step_of_recovery_changes_nothing(tmp_path, monkeypatch):
    crashed = tmp_path / "crashed"
    with open_folder(crashed) as folder:
        journal = folder.open_journal("run")
        slow, lost = attempt(0, "a", "interrupted"), attempt(1, "c", "interrupted", cost=0.5)
        slow.attempt_id, lost.attempt_id = "slow", "lost"
        journal.write("sent", [slow])
        journal.write_outcomes([row("b", "elm", "b.org/1")], 0)
        journal.write("sent", [lost])
        journal.roll()
        slow.outcome = "ok"
        journal.write("attempts", [slow])
        journal.write_outcomes([row("a", "oak", "a.org/1 a.org/2")], 0)
        journal.close()
    with (crashed / "journal" / "00000002.jsonl").open("ab") as file:
        file.write(b'{"format":3,"run_id":"run","queries":[{"query_id":"torn')

    def contents(path):
        with database.connect(path) as db:
            return [
                db.execute(f"SELECT {columns} ORDER BY ALL").fetchall()
                for columns in (
                    "query_id FROM queries",
                    "url FROM results",
                    "attempt_id, outcome FROM attempts",
                )
            ]

    expected = contents(crashed)
    assert expected[0] == [("a",), ("b",)] and expected[2] == [("lost", "interrupted"), ("slow", "ok")]
    for steps in range(7):
        copy, left = shutil.copytree(crashed, tmp_path / str(steps)), iter(range(steps))

        def crash_after_a_step(path, left=left):
            if next(left, None) is None:
                raise SystemExit

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(parts, "sync_directory", crash_after_a_step)
            with open_folder(copy):
                pass
        with open_folder(copy):
            assert contents(copy) == expected
        assert not list((copy / "journal").iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_requests_land_and_the_same_command_resumes(job, number):
    with sandbox(canned=True, rate="unlimited", latency=0.2) as served:
        job.provider(served.url, concurrency=8).queries(60)
        with spawned(*job.arguments("--no-cache")) as process:
            until(lambda: served.stats()["requests"] >= 5)
            process.send_signal(number)
            summary = json.loads(process.communicate(timeout=60)[0])
        assert process.returncode == 130
        assert (
            summary["queries_succeeded"] == served.stats()["billed"] == 60 - summary["queries_pending"] < 60
        )
        assert job.provider(served.url).run("--no-cache").code == 0
        assert served.stats()["billed"] == 60


def test_an_empty_answer_is_not_bought_again_when_its_fallback_was_still_due(job):
    with sandbox() as first, sandbox(canned=True, hang_rate=1) as hanging, sandbox(canned=True) as second:
        spare = '[providers.spare]\nkind = "sandbox"\nrate = "100/s"\nbase_url = "{}"\n'
        arguments = job.queries([f"zzzqqq{n}" for n in range(10)]).arguments("-p", "main", "-p", "spare")
        job.provider(first.url, spare.format(hanging.url))
        with spawned(*arguments):
            count = (
                "sql",
                job.out,
                "SELECT count(*) n FROM attempts WHERE outcome = 'ok'",
                "--format",
                "json",
            )
            until(lambda: (ran := querymill(*count)).code == 0 and ran.json == [{"n": 11}])
        job.provider(first.url, spare.format(second.url))
        assert querymill(*arguments).json["answered_by"] == {"spare": 10}
        assert first.stats()["billed"] == 10 + 1  # and one canary


def test_a_second_signal_exits_at_once(job):
    with sandbox(canned=True, hang_rate=1) as served:
        job.provider(served.url, "[retry]\ntimeout = 600").queries(1)
        with spawned(*job.arguments()) as process:
            until(lambda: served.stats()["requests"])
            process.send_signal(signal.SIGINT)
            until(lambda: "Stopping" in process.stderr.readline())
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130 and f"querymill resume {job.out}" in process.stderr.read()
    with database.connect(job.out) as db:
        assert db.sql("SELECT outcome, possibly_billed, cost_usd FROM attempts").fetchall() == [
            ("interrupted", True, 0.007)
        ]


def test_a_full_disk_loses_nothing(job, monkeypatch):
    class Filling:
        """A file on a disk that is full, in the middle of a line, until the reserve is given up."""

        def __init__(self, file):
            self.file, self.room = file, 50_000
            self.fileno, self.close = file.fileno, file.close

        def write(self, data):
            if Path(self.file.name).with_name("reserve").exists():
                if not self.room:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                data = data[: self.room]
                self.room -= len(data)
            return self.file.write(data)

    def open_on_a_small_disk(self, *arguments, opened=Journal.__init__):
        opened(self, *arguments)
        self._file = Filling(self._file)

    with sandbox(canned=True, rate="unlimited") as served:
        job.provider(served.url, concurrency=8).queries(100)
        with monkeypatch.context() as patch:
            patch.setattr(Journal, "__init__", open_on_a_small_disk)
            ran = job.run("--no-cache")
        assert ran.code == 4 and "No space left on device" in ran.err
        assert 0 < ran.json["queries_succeeded"] == served.stats()["billed"] < 100
        assert job.run("--no-cache").code == 0
        assert served.stats()["billed"] == 100
