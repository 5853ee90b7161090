"""A run that is watched from outside, and that loses its terminal or its pipe."""

import os
import signal
import subprocess

import pytest
from support.command import querymill, spawned, until

import querymill as api


def started(job):
    return (job.out / "scratch" / "progress.json").exists() and api.status(job.out).queries_succeeded


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_lost_pipe_costs_no_answer_and_changes_no_exit_code(job, provider, number):
    job.provider(provider.url, rate="20/s").queries(2000)
    heeding = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)}
    with spawned(*job.arguments(), stderr=subprocess.STDOUT, **heeding) as process:
        until(lambda: started(job))
        process.stdout.close()
        process.send_signal(number)
        assert process.wait(60) == 130
    assert job.sql("SELECT DISTINCT outcome FROM {attempts}") == [("ok",)]
    assert job.sql("SELECT count(*) FROM {attempts}") == job.sql("SELECT count(*) FROM {queries}")


def test_closed_output_changes_no_exit_code(job, provider):
    job.provider(provider.url).queries(3)
    with spawned(*job.arguments(), preexec_fn=lambda: os.closerange(1, 3)) as process:
        assert process.wait(60) == 0
    assert job.sql("SELECT count(*) FROM {queries}") == [(3,)]


def test_status_and_a_dry_run_see_a_live_run_and_then_a_killed_one(job, provider):
    job.provider(provider.url, rate="20/s").queries(2000)
    with spawned(*job.arguments()) as process:
        until(lambda: started(job))
        live = querymill("status", job.out, "--json").json
        assert (live["state"], live["queries_total"]) == ("running", 2000)
        assert live["time_left_s"] > 0 and live["cost_usd"] > 0
        assert job.run("--dry-run").json["rows_done"] >= live["queries_succeeded"]
        process.kill()
        process.wait()
    ran = querymill("status", job.out)
    assert ran.code == 0 and ran.out.startswith("Stopped") and "killed" in ran.out


def test_status_needs_a_run_folder(tmp_path):
    ran = querymill("status", tmp_path)
    assert ran.code == 2 and "not a run folder" in ran.err
