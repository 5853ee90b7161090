"""Record what a release offers and stores, for later releases to be tested against.

Run it with that release's Python, and the arguments CHECKOUT ARCHIVE.zip. Commit 2fe08bd made format-1.zip.
The hits and pages in it are the sandbox's: doc strings of Python's standard library (PSF licence).
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from surface import surface

COMMAND = [sys.executable, "-m", "querymill"]
WORDS = ["sort", "parse", "copy", "read", "write", "open", "split", "join", "hash", "count", "merge", "zip"]
LIST = "id,query,land,note\n" + "".join(
    f"{number:03},{word} a {thing},{'DE' if number % 5 == 0 else ''},note {number}\n"
    for number, (word, thing) in enumerate((w, t) for t in ("file", "list") for w in WORDS)
)
LIST += "100,Sort a file?,DE,a duplicate\n101,qqqzzz,,finds nothing\n102,,,has no query\n"
CONFIG = """
[sandbox]
rate = "20/s"
price = 0.01
latency = 0.2

[providers.sandbox]
rate = "auto"
quota = "1000/month"
"""
RUN = ["run", "list.csv", "-c", "config.toml", "-n", "2", "--column", "country=land", "--json"]


def querymill(*arguments):
    return json.loads(subprocess.run([*COMMAND, *arguments], stdout=subprocess.PIPE, check=False).stdout)


def tables(folder):
    names = ("queries", "results", "attempts", "errors", "pages", "replies", "runs")
    return {name: querymill("sql", folder, name, "--format", "json") for name in names}


def cache_scopes(kinds):
    """What each built-in provider's answers and ledger are kept under."""
    from querymill.setup import make_setup

    os.environ["TEST_KEY"] = "secret-key-0123456789"
    more = {"meilisearch": {"index": "i"}, "elasticsearch": {"index": "i"}, "opensearch": {"index": "i"}}
    more |= {"wikipedia": {"contact": "a@example.org"}, "custom": {"query": {"q": "{query}"}}}
    for kind in kinds:
        table = {"base_url": "http://127.0.0.1:9", "api_key_env": "TEST_KEY"} | more.get(kind, {})
        config = {"providers": {kind: table}}
        yield config, make_setup(config).chain[0].cache_scopes


def kill_a_run():
    environment = os.environ | {"QUERYMILL_HOME": tempfile.mkdtemp()}
    with subprocess.Popen([*COMMAND, *RUN, "-o", "killed"], env=environment) as process:
        while sum(path.read_text().count('"row":') for path in Path("killed").glob("journal/*.jsonl")) < 6:
            assert process.poll() is None, "the run ended before it could be killed"
            time.sleep(0.005)
        process.kill()
    Path("killed/journal/reserve").unlink()  # 16 MB of zeros


def main(checkout, archive):
    os.chdir(tempfile.mkdtemp())
    os.environ["QUERYMILL_HOME"] = "home"
    Path("list.csv").write_text(LIST)
    Path("config.toml").write_text(CONFIG)
    docs = "".join(path.read_text() for path in sorted(checkout.glob("docs/*.md")))
    facts = {
        "run": RUN,
        "surface": sorted(surface()),
        "configs": re.findall("```toml\n(.*?)```", docs, re.DOTALL),
        "analyses": sorted(path.stem for path in checkout.glob("queries/*.sql")),
        "providers": querymill("providers", "--json"),
        "plan": querymill(*RUN, "-o", "finished", "--dry-run"),
        "summary": querymill(*RUN, "-o", "finished", "--pages", "1", "--keep-raw"),
        "quota": querymill("quota", "--json"),
        "cache": querymill("cache", "stats", "--json"),
        "made_at": time.time(),
    }
    facts["scopes"] = list(cache_scopes(each["kind"] for each in facts["providers"] if each["searches"]))
    kill_a_run()
    facts |= {folder: tables(folder) for folder in ("finished", "killed")}
    Path("facts.json").write_text(json.dumps(facts))
    shutil.make_archive(str(archive.with_suffix("")), "zip")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
