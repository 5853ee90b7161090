"""`querymill ask` over sockets, judged by the model's own log."""

import csv
import random
import re
import shlex
import time
from collections import Counter
from datetime import date
from pathlib import Path

import openpyxl
import pytest
from support.command import parquet, querymill, spawned, until
from support.models import FOUNDED, STAFF, World, completion, sentence, truth

import querymill as api

ANSWERS = "SELECT status, value FROM {answers} ORDER BY row_number, position"


@pytest.fixture
def world():
    with World().served() as world:
        yield world


def ask(out, *more, fields=(FOUNDED,)):
    flags = [word for field in fields for word in ("--field", field)]
    return querymill("ask", out, "--model", "local", *flags, "--json", *more)


def exported(out):
    assert querymill("export", out, "-o", out.parent / "back.csv").code == 0
    with (out.parent / "back.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_nothing_is_asked_twice(world, tmp_path):
    out = world.search(tmp_path, [1, 2, 1, 0, 3])
    plan = ask(out, "--dry-run").json
    assert (plan["requests"], world.log) == (3, [])
    assert 0 < plan["cost_usd"] < plan["most_usd"]

    trial = ask(out, "--limit", 1)
    assert (trial.code, trial.json["answers"]) == (0, {"founded": {"ok": 2, "pending": 2, "not_found": 1}})
    assert ask(out).json["cost_usd"] == pytest.approx(0.001)
    assert ask(out, fields=[FOUNDED, STAFF]).code == 0
    assert sorted(world.log) == [(n, [field]) for n in (1, 2, 3) for field in ("founded", "staff")]
    for table in ("{answers}", "{attempts} WHERE purpose = 'ask'"):
        assert parquet(out, f"SELECT sum(cost_usd) FROM {table}") == [(pytest.approx(0.003),)]
    assert api.status(out).answers["staff"] == {"ok": 4, "not_found": 1}

    # Another folder has the replies from the cache, and its request would have held both fields.
    other = world.search(tmp_path, [3, 4], "other")
    assert api.ask(other, [FOUNDED, STAFF], model="local").answers["staff"] == {"ok": 2}
    assert world.log[6:] == [(4, ["founded", "staff"])]

    # An answer follows its row when the list changes.
    world.search(tmp_path, [9, 3, 1])
    assert [(row["founded"], row["staff_status"]) for row in exported(out)] == [
        ("", "pending"),
        ("1903", "ok"),
        ("1901", "ok"),
    ]
    assert parquet(out, ANSWERS)[2:4] == [("ok", "1903"), ("ok", "1003")]


def test_a_model_that_lies_or_fails_gets_nothing_into_a_cell(world, tmp_path):
    def says(value, quote):
        return completion({"founded": {"value": value, "quote": quote}})

    def error(status, **body):
        return status, {"error": body}

    script = [
        ("ok", completion(f"```json\n{str(truth(1, ['founded'])).replace(chr(39), chr(34))}\n```")),
        ("unsupported", says(1850, "Firm 2 was founded in 1850.")),  # an invented quote
        ("unsupported", says(1850, sentence(3))),  # a true quote that does not say so
        ("unsupported", says(1901, sentence(1))),  # another row's text
        ("unsupported", says(190, "Firm 5 was founded in 190")),  # part of a number
        ("unsupported", says(1906, "")),
        ("unsupported", says("long ago", sentence(7))),
        ("not_found", says(None, "")),
        ("failed", completion('{"founded": {"value": 1909, "quo', "length")),
        ("failed", completion(None, refusal="I cannot help with that.")),
        ("failed", completion("It was founded in 1911.")),
        ("failed", completion({"year": 1912})),
        ("failed", error(400, code="context_length_exceeded", message="Too many tokens")),
    ]
    out = world.search(tmp_path, range(1, len(script) + 1))
    world.reply = lambda n, fields: script[n - 1][1]
    ran = ask(out)
    assert (ran.code, ran.json["cost_usd"]) == (3, pytest.approx(0.0005 * 12))
    assert [(row["founded_status"], row["founded"], row["founded_source"]) for row in exported(out)] == [
        ("ok", "1901", "https://firm1.test/about"),
        *((status, "", "") for status, _ in script[1:]),
    ]
    assert (ask(out).code, len(world.log)) == (3, 13)

    world.reply = lambda n, fields: completion(truth(n, fields))
    assert querymill("resume", out, "--retry-failed").code == 0
    assert sorted(n for n, _ in world.log[13:]) == [9, 10, 11, 12, 13]


def test_a_budget_holds_and_a_spent_quota_fails_no_row(world, tmp_path):
    out = world.search(tmp_path, range(1, 21))
    unpriced = ask(out, "-c", world.config(tmp_path / "unpriced.toml", price=None), "--budget", 1)
    assert (unpriced.code, "price" in unpriced.err, world.log) == (2, True, [])

    stopped = ask(out, "--budget", 0.008)
    assert (stopped.code, ask(out).code) == (4, 4)
    assert 5 <= (bought := len(world.log)) <= 16

    world.reply = lambda n, fields: (429, {"error": {"type": "insufficient_quota", "message": "Pay up"}})
    spent = ask(out, "--budget", "none")
    assert (spent.code, spent.json["answers"]["founded"]) == (4, {"ok": bought, "pending": 20 - bought})
    assert "Pay up" in spent.json["pending_reasons"][0]
    assert api.status(out).state == "stopped"

    world.reply = lambda n, fields: completion(truth(n, fields))
    summary, _ = api.resume(out)
    assert (summary.exit_code, summary.answers) == (0, {"founded": {"ok": 20}})
    assert summary.this_run.requests == 20 - bought


def test_resume_finishes_each_stopped_ask_and_does_not_turn_a_trial_into_the_whole_job(world, tmp_path):
    out = world.search(tmp_path, range(1, 6), "out", "--limit", 3)
    (tmp_path / "firms.csv").rename(tmp_path / "away.csv")
    stopped = querymill("ask", out, "--model", "local", "--field", FOUNDED, "--limit", 2, "--budget", 0)
    command = f"querymill resume {out} --budget USD"
    assert (stopped.code, command in stopped.out, command in querymill("status", out).out) == (4, True, True)
    assert ask(out, "--limit", 1, fields=[STAFF]).code == 4
    resumed = querymill("resume", out, "--budget", 1, "--json")
    assert (resumed.code, resumed.json["queries_succeeded"]) == (0, 3)
    assert sorted(world.log) == [(1, ["founded"]), (1, ["staff"]), (2, ["founded"])]

    # One that waits for searches has them made first. The finished trial of the other field stays a trial.
    (tmp_path / "away.csv").rename(tmp_path / "firms.csv")
    assert ask(out).code == 4
    resumed = querymill("resume", out, "--json")
    assert (resumed.code, len(world.log)) == (0, 6)
    assert resumed.json["answers"] == {"founded": {"ok": 5}, "staff": {"pending": 4, "ok": 1}}


def test_a_model_that_is_added_to_the_config_after_the_run_is_found(world, tmp_path):
    out = world.search(tmp_path, [1])
    with (tmp_path / "config.toml").open("a") as config:
        config.write(f'[models.later]\nbase_url = "{world.url}/v1"\nmodel = "other"\n')
    assert api.ask(out, FOUNDED, model="later").answers == {"founded": {"ok": 1}}


def test_a_model_that_never_follows_the_schema_is_not_paid_for_the_whole_list(world, tmp_path):
    out = world.search(tmp_path, range(1, 61))
    world.reply = lambda n, fields: completion("Sure! Here is what I found.")
    ran = ask(out, "-c", world.config(tmp_path / "narrow.toml", concurrency=4))
    assert ran.code == 4
    assert 25 <= len(world.log) < 30


def test_killed_at_random_moments_it_repeats_only_what_was_in_flight(world, tmp_path):
    out, chance = world.search(tmp_path, range(1, 61)), random.Random(22)
    world.reply = lambda n, fields: time.sleep(0.02) or completion(truth(n, fields))
    flags = ("-c", world.config(tmp_path / "narrow.toml", concurrency=3), "--no-cache")
    for _ in range(2):
        before, moment = len(world.log), len(world.log) + chance.randint(5, 20)
        with spawned("ask", out, "--model", "local", "--field", FOUNDED, *flags):
            until(lambda moment=moment: len(world.log) >= moment)
        assert api.status(out).answers["founded"]["ok"] >= (before and before - 3) + moment - before - 3
    assert querymill("resume", out).code == 0
    assert parquet(out, ANSWERS) == [("ok", str(1900 + n)) for n in range(1, 61)]
    assert len(world.log) <= 60 + 2 * 3
    assert max(Counter(n for n, _ in world.log).values()) <= 3


def test_a_blank_is_asked_again_when_the_model_may_see_more(world, tmp_path):
    world.text = lambda n: sentence(n) + " Its vans are red and its roof is flat." * 60 * (n > 1)
    out = world.search(tmp_path, [1, 2, 3])
    world.reply = lambda n, fields: completion(truth(n, fields) if n == 3 else {"founded": {"value": None}})
    for tokens in (200, 400, 300):
        ask(out, "-c", world.config(tmp_path / "sized.toml", evidence_tokens=tokens))
    assert Counter(n for n, _ in world.log) == {1: 1, 2: 2, 3: 1}


def test_each_type_comes_back_as_itself(world, tmp_path):
    text = "Firm 1 sells to businesses since 19 May 2004, and makes $1.2 million a year in Leeds."
    world.text, url = lambda n: text, "https://firm1.test/about"
    values = {
        "text": "Leeds",
        "number": 1.2e6,
        "date": "2004-05-19",
        "boolean": False,
        "url": url,
        "a|b2b": "b2b",
    }
    given = {f"f{n}": {"value": value, "quote": text} for n, value in enumerate(values.values())}
    out, world.reply = world.search(tmp_path, [1]), lambda n, fields: completion(given)
    api.ask(out, {f"f{n}:{kind}": f"What is the {kind}?" for n, kind in enumerate(values)}, model="local")
    [row] = api.export(out).to_pylist()
    assert [row[name] for name in given] == ["Leeds", 1.2e6, date(2004, 5, 19), False, url, "b2b"]
    assert querymill("report", out).code == 0
    assert "f5" in (out / "report.html").read_text(encoding="utf-8")


def test_a_row_waits_for_its_pages(world, tmp_path):
    # The guard refuses this hit's page without a request, which counts as having tried it.
    world.url_of = lambda n: f"{world.url}/{n}"
    out = world.search(tmp_path, [3, 4], "paged")
    world.search(tmp_path, [3, 4], "paged", "--pages", 1, "--limit", 1)
    ran = ask(out)
    assert (ran.code, ran.json["answers"], world.log) == (
        4,
        {"founded": {"ok": 1, "pending": 1}},
        [(3, ["founded"])],
    )


def test_with_no_model_each_query_is_answered_by_quotation(world, tmp_path):
    out = world.search(tmp_path, [7, 0])
    assert querymill("ask", out).code == 0
    columns = ("answer", "answer_status", "answer_source", "answer_confidence")
    assert [[row[name] for name in columns] for row in exported(out)] == [
        [sentence(7), "ok", "https://firm7.test/about", "low"],
        ["", "not_found", "", ""],
    ]
    assert world.log == []


def test_mistakes_are_named_before_anything_is_sent(world, tmp_path, monkeypatch):
    out = world.search(tmp_path, [1])
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", world.url)
    for arguments, words in [
        ([out, "--field", FOUNDED], "--model"),
        ([out, "--model", "locale"], 'did you mean "local"'),
        ([out, "--model", "openai/some-model"], "OPENAI_API_KEY"),
        ([out, "--model", "local", "--field", "a=Who owns {Firm}?"], 'no column "Firm"'),
        ([out, "--model", "local", "--field", "a=Who?", "--field", "a_quote=What?"], "a_quote"),
        ([tmp_path / "nowhere"], "not a run folder"),
    ]:
        ran = querymill("ask", *arguments)
        assert (ran.code, words in ran.err) == (2, True), ran.err
    assert (world.log, (tmp_path / "nowhere").exists()) == ([], False)


def test_the_guide(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs/guides/ask-the-results.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    book = openpyxl.Workbook()
    for line in re.findall(r"^\| (\S+) \| (\S+) \|$", guide, re.MULTILINE):
        book.active.append(line)
    book.save("functions.xlsx")
    commands = re.search("```sh\n(.*?)```", guide, re.DOTALL)[1].replace("\\\n", "").splitlines()
    assert [querymill(*shlex.split(command)[1:]).code for command in commands] == [0, 0, 0]
    header, *rows = openpyxl.load_workbook("answered.xlsx").active.values
    row = dict(zip(header, rows[0], strict=True))
    assert (row["default"], row["default_status"]) == (70, "ok")
    assert "70" in row["default_quote"] and "textwrap" in row["default_source"]
