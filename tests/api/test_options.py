"""A search option is declared once, and a keyword that means nothing is refused."""

import json
import os
import subprocess
import sys
from datetime import date

import pytest

import querymill
from querymill.stages.identity import search_key
from querymill.stages.options import Options, checked_options

# Loads stages/options.py with one more field, changes nothing else, and uses the new option in every way.
WITH_A_NEW_OPTION = r'''
import importlib.util, json, sys
from pathlib import Path

spec = importlib.util.find_spec("querymill.stages.options")
field = """
    safe_search: Annotated[str, Option("Hide adult hits.", _text("on|off"), "on or off")] = ""
"""
source = Path(spec.origin).read_text("utf-8").replace("\n\nOPTIONS:", field + "\n\nOPTIONS:")
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
exec(source, vars(module))

import inspect
import querymill
from querymill.api.mcp import Tools, _with_search_options
from support.command import querymill as command
from support.sandbox import sandbox

Path("list.csv").write_text("query,Safe\noak,off\n")
with sandbox(canned=True, latency=0) as served:
    Path("c.toml").write_text(f'[providers.sandbox]\nbase_url = "{served.url}"\nrate = "100/s"\n')
    Path("key.toml").write_text(Path("c.toml").read_text() + '[search]\nsafe_search = "on"\n')
    run = ("run", "list.csv", "-c", "c.toml", "-o")
    found = {
        "help": command("run", "--help").out,
        "warning": command(*run, "flag", "--safe-search", "on").err,
        "refusal": command(*run, "bad", "--safe-search", "maybe").err,
        "mcp": list(inspect.signature(_with_search_options(Tools(None, 1).search)).parameters),
    }
    command(*run, "column", "--column", "safe_search=Safe")
    querymill.run("list.csv", "keyword", config="c.toml", safe_search="on")
    querymill.run("list.csv", "key", config="key.toml")
for folder in ("flag", "column", "keyword", "key"):
    found[folder] = querymill.sql(folder, "SELECT safe_search FROM queries")["safe_search"].to_pylist()
print(json.dumps(found))
'''


def test_an_option_added_in_one_place_is_everywhere(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", WITH_A_NEW_OPTION]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert "--safe-search TEXT" in found["help"] and "Hide adult hits." in found["help"]
    assert "sandbox has no safe_search option; it is ignored" in found["warning"]
    assert 'safe_search must be on or off, not "maybe"' in found["refusal"]
    assert "safe_search" in found["mcp"]
    assert [found[way] for way in ("flag", "keyword", "key", "column")] == [["on"], ["on"], ["on"], ["off"]]


def test_search_keys_are_those_that_are_stored():
    given = {
        "stop_at": "c.org",
        "device": "Mobile",
        "location": "Leeds",
        "end_date": "2026-02-01",
        "start_date": "2026/1/1",
        "exclude_domains": ["b.org"],
        "include_domains": "a.org",
        "language": "en_GB",
        "country": "uk",
        "type": "news",
        "num_results": "20",
    }
    assert search_key("oak", Options()) == "2485b7c9046a6adf6858035f1890a541"
    assert search_key("oak", checked_options(given, date.today())) == "04c9a65f07def9d7493d45e49375bae5"


@pytest.mark.parametrize(("age", "day"), [("7d", date(2026, 2, 22)), (" 2W", date(2026, 2, 15))])
def test_a_date_may_be_an_age(age, day):
    assert checked_options({"start_date": age}, date(2026, 3, 1)).start_date == day


@pytest.mark.parametrize("text", ["?", "---", "N/A", "DE/AT"])
def test_what_names_no_country_is_not_taken_for_one(text):
    with pytest.raises(ValueError, match="country must be"):
        checked_options({"country": text}, date.today())


async def test_a_keyword_that_would_do_nothing_is_refused(tmp_path):
    with pytest.raises(querymill.UsageError, match=r'no keyword "contry" \(did you mean "country"'):
        querymill.run(["oak"], tmp_path / "out", providers="sandbox", contry=None)
    with pytest.raises(querymill.UsageError, match='Client has no keyword "pages"'):
        querymill.Client("sandbox", pages=1)
    with pytest.raises(querymill.UsageError, match='stream has no keyword "repair"'):
        async with querymill.stream(["oak"], providers="sandbox", repair=True):
            pass
    async with querymill.Client(config={"state": "memory"}) as client:
        with pytest.raises(querymill.UsageError, match='no keyword "budget"'):
            await client.search("oak", budget=None)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("given", [{"each": ["country=DE"]}, {"columns": "Topic"}, {"cache": "no"}])
def test_a_keyword_of_the_wrong_type_is_named(given, tmp_path):
    with pytest.raises(querymill.UsageError, match=f"^{next(iter(given))} must be"):
        querymill.run(["oak"], tmp_path / "out", providers="sandbox", **given)


def test_a_run_with_no_folder_says_so():
    with pytest.raises(querymill.UsageError, match=r'needs a folder .* querymill.run\(queries, "out"\)'):
        querymill.run(["oak"], providers="sandbox")
