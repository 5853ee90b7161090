"""Record what a release offers and stores, for later releases to be tested against.

Run it with that release's Python, and the arguments CHECKOUT ARCHIVE.zip. Commit d707ad7 made format-2.zip,
and commit 2fe08bd made format-1.zip, which has no templates, cells or queue.
The hits and pages in them are the sandbox's: doc strings of Python's standard library (PSF licence).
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

sys.path.insert(0, str(Path(__file__).parents[1]))

from released.surface import PINNED, documented
from support.queues import DataForSeoQueue, served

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
TEMPLATES = ["--query", "plain={query}", "--query", "how=how to {query}", "--pages", "1", "--budget", "5"]
QUEUE = """
[providers.dataforseo]
base_url = "{url}"
api_key_env = "TEST_KEY"
mode = "queue"
rate = "500/s"
batch_size = 4
concurrency = 1
"""
QUEUED = ["run", "keywords.txt", "-c", "queue.toml", "-o", "queued", "--json"]


def querymill(*arguments):
    return json.loads(subprocess.run([*COMMAND, *arguments], stdout=subprocess.PIPE, check=False).stdout)


def tables(folder):
    names = ("queries", "results", "attempts", "errors", "pages", "replies", "runs", "inputs", "features")
    return {name: querymill("sql", folder, name, "--format", "json") for name in names}


def cache_scopes(kinds):
    """What each built-in provider's answers and ledger are kept under."""
    from querymill.config.setup import make_setup

    more = {"meilisearch": {"index": "i"}, "elasticsearch": {"index": "i"}, "opensearch": {"index": "i"}}
    more |= {"wikipedia": {"contact": "a@example.org"}, "custom": {"query": {"q": "{query}"}}}
    for kind in kinds:
        table = {"base_url": "http://127.0.0.1:9", "api_key_env": "TEST_KEY"} | more.get(kind, {})
        config = {"providers": {kind: table}}
        yield config, make_setup(config).chain[0].cache_scopes


def kill_a_run():
    environment = os.environ | {"QUERYMILL_HOME": tempfile.mkdtemp()}
    with subprocess.Popen([*COMMAND, *RUN, "-o", "killed"], env=environment) as process:
        while (
            sum(path.read_text().count('"search_key":') for path in Path("killed").glob("journal/*.jsonl"))
            < 6
        ):
            assert process.poll() is None, "the run ended before it could be killed"
            time.sleep(0.005)
        process.kill()
    Path("killed/journal/reserve").unlink()  # 16 MB of zeros


def kill_a_queued_run():
    """Twelve tasks are paid for, and the run dies while it collects them. Returns the provider's tasks."""
    Path("keywords.txt").write_text("".join(f"{word}\n" for word in WORDS))
    queue = DataForSeoQueue(0.2)

    def kill(call):
        if len(queue.times("task_get")) == 5:
            process.kill()

    with served(queue, kill) as url:
        Path("queue.toml").write_text(QUEUE.format(url=url))
        environment = os.environ | {"QUERYMILL_HOME": tempfile.mkdtemp()}
        with subprocess.Popen([*COMMAND, *QUEUED], env=environment) as process:
            assert process.wait() == -9
    Path("queued/journal/reserve").unlink()
    return queue.tasks


def main(checkout, archive):
    os.chdir(tempfile.mkdtemp())
    os.environ |= {"QUERYMILL_HOME": "home", "TEST_KEY": "secret-key-0123456789"}
    Path("list.csv").write_text(LIST)
    Path("config.toml").write_text(CONFIG)
    docs = "".join(path.read_text() for path in (checkout / "README.md", *sorted(checkout.glob("docs/*.md"))))
    PINNED.write_text("".join(f"{fact}\n" for fact in sorted(documented(docs))))
    facts = {
        "run": RUN,
        "templates": TEMPLATES,
        "queued_run": QUEUED,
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
    facts["tasks"] = kill_a_queued_run()
    os.environ["QUERYMILL_HOME"] = tempfile.mkdtemp()
    facts["templated_summary"] = querymill(*RUN, *TEMPLATES, "-o", "templated")
    facts |= {folder: tables(folder) for folder in ("finished", "killed", "templated", "queued")}
    Path("facts.json").write_text(json.dumps(facts))
    shutil.make_archive(str(archive.with_suffix("")), "zip")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
