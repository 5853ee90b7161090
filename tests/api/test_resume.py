"""A folder remembers its job, and a job that comes back runs as snapshots."""

import json
import shlex
import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support.command import COMMAND
from support.command import querymill as command
from support.sandbox import sandbox

import querymill

DAY_S = 86400


@pytest.fixture(scope="module")
def served():
    with sandbox(canned=True, latency=0, jitter=0, rate="5000/s", price=0.01) as served:
        yield served


@pytest.fixture
def bought(served):
    before = served.stats()["billed"]
    return lambda: served.stats()["billed"] - before


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch, served):
    """A list of four rows and a config, in the working directory."""
    (place := tmp_path / "job").mkdir()
    monkeypatch.chdir(place)
    Path("list.csv").write_text("Firm;Land\nOak;DE\nElm;FR\nAsh;DE\nYew;US\n")
    Path("c.toml").write_text(
        f'[providers.sandbox]\nbase_url = "{served.url}"\nrate = "1000/s"\ncost = 0.01\n'
    )


@pytest.fixture(autouse=True)
def within_one_day():
    if (left := -time.time() % DAY_S) < 30:
        time.sleep(left)


@pytest.fixture
def days_later(monkeypatch):
    clock = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: clock() + days * DAY_S)


def run(*more):
    return command("run", "list.csv", "-o", "out", "-c", "c.toml", "--query", "{Firm} news", *more)


def printed(ran):
    """The arguments of the `resume` command that the output gives."""
    [line] = [line for line in ran.out.splitlines() if "querymill resume" in line]
    return shlex.split(line.partition("querymill ")[2])


def searches(folder, columns):
    rows = querymill.sql(folder, f"SELECT DISTINCT {columns} FROM queries ORDER BY ALL").to_pylist()
    return [tuple(map(str, row.values())) for row in rows]


def test_resume_needs_nothing_else_wherever_it_is_run(tmp_path, monkeypatch, bought, days_later):
    flags = ("--column", "country=Land", "--each", "device=mobile,desktop", "-n", 3, "--end-date", "7d")
    stopped = run(*flags, "--no-cache", "--budget", 0.03)
    assert stopped.code == 4 and printed(stopped) == ["resume", "out", "--budget", "USD"]
    assert printed(command("status", "out")) == printed(stopped)
    week_ago = str(datetime.now(UTC).date() - timedelta(7))

    Path("c.toml").unlink()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QUERYMILL_CONFIG", "another-job.toml")
    folder = shutil.move("job", "moved") + "/out"
    days_later(2)
    assert (command("resume", folder).code, bought()) == (4, 3)
    assert (command("resume", folder, "--budget", "none").code, bought()) == (0, 8)
    assert searches(folder, "end_date, num_results") == [(week_ago, "3")]
    assert ("Elm news", "FR", "mobile") in searches(folder, "query, country, device")
    assert "resume" not in command("status", folder).out


def test_ages_keep_their_first_day_when_the_command_is_run_again(bought, days_later):
    with Path("c.toml").open("a") as config:
        config.write('[queries.old]\ntemplate = "{Firm} history"\nstart_date = "999w"\n')
    assert run("--each", "end_date=30d,60d", "--no-cache").code == 0
    days_later(1)
    assert (run("--each", "end_date=30d,60d", "--no-cache").code, bought()) == (0, 16)


def test_a_stopped_trial_resumes_as_a_trial_and_a_finished_one_goes_on(bought):
    assert run("--limit", 2, "--budget", 0.01).code == 4
    trial = command("resume", "out", "--budget", 1)
    assert (trial.code, bought()) == (0, 2)
    assert (command("resume", "out", "--retry-failed").code, bought()) == (0, 2)
    assert (command(*printed(trial)).code, bought()) == (0, 4)


def test_a_list_that_has_changed_or_gone_is_not_guessed_at(bought):
    run("--budget", 0.01)
    Path("list.csv").write_text("Firm;Land\nOak;DE\nFir;DE\n")
    changed = command("resume", "out", "--budget", 1)
    assert changed.code == 2 and "list.csv, has changed" in changed.err
    Path("list.csv").rename("new.csv")
    gone = command("resume", "out", "--budget", 1)
    assert gone.code == 2 and "list.csv, is gone" in gone.err and bought() == 1
    assert (command("resume", "out", "--budget", 1, "--list", "new.csv").code, bought()) == (0, 2)
    assert command("resume", "out").code == 0


def test_a_changed_config_is_used_only_when_it_is_given():
    run("--budget", 0.01)
    Path("c.toml").write_text("budget = 1\n" + Path("c.toml").read_text())
    again = command("resume", "out")
    assert again.code == 4 and "c.toml has changed" in again.err
    assert command("resume", "out", "-c", "c.toml").code == 0
    assert ["has changed" in command("resume", "out").err for _ in range(2)] == [False, False]


def test_no_secret_is_stored_and_resume_takes_them_from_the_config_file(monkeypatch):
    monkeypatch.setenv("MY_KEY", "sesame-of-the-environment")
    secrets = 'params = { accessToken = "sesame-1", hook = "https://me:sesame-2@a.org", '
    secrets += 'note = "sesame-of-the-environment", tags = [{ password = "sesame-3" }] }'
    Path("c.toml").write_text(Path("c.toml").read_text() + f'api_key_env = "MY_KEY"\n{secrets}\n')
    assert run("--budget", 0.01).code == 4
    again = command("resume", "out", "--budget", 0.02)
    assert again.code == 4 and "has changed" not in again.err
    assert b"sesame" not in Path("out/querymill.json").read_bytes()
    assert "sesame" not in str(querymill.sql("out", "runs").to_pylist())
    Path("c.toml").write_text(Path("c.toml").read_text().replace("sesame-1", "sesame-4"))
    other = command("resume", "out")
    assert "other options" in other.err and "sesame" not in other.err
    Path("c.toml").unlink()
    refused = command("resume", "out")
    assert (
        refused.code == 2 and "providers.sandbox.params.accessToken in its config is a secret" in refused.err
    )


def test_python_gives_again_what_a_folder_cannot_keep(bought):
    rows, asked = [{"Firm": "Oak"}, {"Firm": "Elm"}], []
    given = {"config": "c.toml", "templates": {"news": "{Firm} news"}, "max_age": timedelta(hours=1)}
    querymill.run(rows, "out", approve=asked.append, budget=0.01, **given)
    assert "start the same run again" in command("status", "out").out
    with pytest.raises(querymill.UsageError, match=r"resume\(folder, approve="):
        querymill.resume("out", queries=rows)
    with pytest.raises(querymill.InputError, match="was a Python object"):
        querymill.resume("out", approve=asked.append)
    summary, db = querymill.resume("out", queries=rows, approve=asked.append, budget="none")
    assert (summary.status, bought()) == ("success", 2)
    assert db.sql("SELECT DISTINCT label FROM queries").fetchall() == [("news",)]


def test_a_piped_list_is_piped_again():
    piped = {"input": "oak\nelm\n", "capture_output": True, "text": True, "timeout": 60}
    subprocess.run([*COMMAND, "run", "-", "-o", "out", "-c", "c.toml", "--budget", "0.01"], **piped)
    assert printed(command("status", "out")) == ["resume", "out", "--list", "-", "--budget", "USD"]
    assert "Pipe it into `querymill resume out --list -`" in command("resume", "out").err


def test_a_folder_with_no_job_says_how_to_give_it_one():
    assert "not a run folder" in command("resume", "out").err
    run()
    manifest = json.loads(Path("out/querymill.json").read_text())
    del manifest["job"]
    Path("out/querymill.json").write_text(json.dumps(manifest))
    refused = command("resume", "out")
    assert refused.code == 2 and "Give its `querymill run` command once more" in refused.err


def test_a_snapshot_takes_only_what_was_bought_since_it_began(bought):
    today = f"{datetime.fromtimestamp(time.time(), UTC):%F}"
    Path("c.toml").write_text(Path("c.toml").read_text() + "[cache]\nbuilt_in_rules = false\nttl = 1e6\n")
    elsewhere = ("run", "list.csv", "-c", "c.toml", "--query", "{Firm} news", "-o")
    command(*elsewhere, "before")
    stopped = run("--snapshot", "--budget", 0.01)
    assert (stopped.code, bought(), printed(stopped)[1]) == (4, 5, f"out/{today}")
    assert (command("resume", "out", "--budget", 0.02).code, bought()) == (4, 6)
    command(*elsewhere, "meanwhile", "--max-age", 0)
    assert (run("--snapshot", "--budget", 1).code, bought()) == (0, 10)
    assert (run("--snapshot").code, bought()) == (0, 10)


def test_the_next_day_is_another_snapshot(bought, days_later):
    job = {"config": "c.toml", "templates": "{Firm} history", "snapshot": True, "end_date": "1d"}
    querymill.run("list.csv", "out", **job)
    days_later(1)
    querymill.run("list.csv", "out", **job)
    assert 'take all: "out/*"' in command("sql", "out", "queries").err
    assert (len(list(Path("out").iterdir())), len(searches("out/*", "end_date")), bought()) == (2, 2, 8)


def test_a_finished_folder_with_old_answers_is_no_success(bought):
    assert run("--max-age", 0).code == 0
    assert run("--max-age", "1h").code == 0
    stale = run("--max-age", 0, "--no-cache")
    assert (stale.code, bought()) == (2, 4) and "--snapshot" in stale.err
    assert command("resume", "out").code == 0
    assert (run("--max-age", 0, "--snapshot").code, bought()) == (0, 8)
    assert querymill.sql("out", "SELECT count(*) AS n FROM queries")["n"].to_pylist() == [4]
