"""Recorded replies of real providers, each served on loopback to `querymill run`.

python benchmarks/replay.py FOLDER

FOLDER holds KIND/NAME.json, each an object with the `status`, `headers` and `body` of one reply. What the run
stores is compared with the reply's own list of hits, which is found here without the adapters. The exit code
is 1 if any reply is misread. An error must store no hit, and its line shows what it was taken for.
"""

import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.chains import KEY, mock, toml
from support.command import parquet, querymill
from support.wires import WIRES

from querymill.stages.fetch.jobs import NEUTRAL

ECHOES = ("searchParameters.q", "search_parameters.q", "query.original", "tasks.0.result.0.keyword", "query")
# For each kind, where its hits may be, and the names of a hit's link.
HITS = {
    "brave": ("web.results", "url"),
    "crossref": ("message.items", "URL"),
    "dataforseo": ("tasks.0.result.0.items", "url"),
    "openalex": ("results", "doi id"),
    "searchapi": ("organic_results", "link"),
    "semanticscholar": ("data", "url paperId"),
    "serpapi": ("organic_results news_results", "link"),
    "serper": ("organic", "link"),
}


def at(value, path):
    for step in path.split("."):
        try:
            value = value[int(step) if isinstance(value, list) else step]
        except (LookupError, TypeError, ValueError):
            return None
    return value


def links(kind, body):
    """What each hit's URL must end with, in order and without repeats."""
    paths, names = HITS.get(kind, ("results", "url"))
    items = next(filter(None, (at(body, path) for path in paths.split())), [])
    if kind == "dataforseo":
        items = [item for item in items if at(item, "type") == "organic"]
    if kind == "serpapi":
        items = [
            each for item in items for each in (item, at(item, "highlight"), *(at(item, "stories") or ()))
        ]
    found = (next(filter(None, (at(item, name) for name in names.split())), None) for item in items)
    # Some published samples have their strings cut short.
    return list(
        dict.fromkeys(link for link in found if link and ("/" not in link or urlsplit(link).hostname))
    )


def replay(kind, recorded, canary, folder):
    """Return whether the reply was read rightly, and a line about it."""
    status, body = recorded["status"], recorded["body"]
    query = next((text for path in ECHOES if isinstance(text := at(body, path), str)), "recorded query")
    headers = {name: value for name, value in (recorded["headers"] or {}).items() if name != "content-length"}

    def answer(_, asked):
        return canary if WIRES[kind].words(asked) == NEUTRAL.text else (status, body, headers)

    with mock(answer) as (url, _):
        table = {"base_url": f"{url}/{kind}", "api_key_env": "TEST_KEY", "rate": "1000/s"}
        retry = {"base_delay": 0.01, "ceiling": 1}
        (folder / "config.toml").write_text(f"retry = {toml(retry)}\nproviders = {toml({kind: table})}")
        (folder / "list.txt").write_text(query)
        flags = ["-p", kind, "-c", folder / "config.toml", "-n", 0, "--no-cache", "--yes"]
        ran = querymill("run", folder / "list.txt", "-o", folder / "out", *flags)
    out = folder / "out"
    hits = parquet(out, "SELECT url, title, snippet, published_at IS NOT NULL FROM {results} ORDER BY rank")
    features = Counter(kind for (kind,) in parquet(out, "SELECT kind FROM {features}"))
    outcome, message = parquet(out, "SELECT outcome, message FROM {attempts} ORDER BY started_at")[0]
    expected = links(kind, body) if status == 200 else []
    right = len(hits) == len(expected) and all(
        hit[0].endswith(link) for hit, link in zip(hits, expected, strict=True)
    )
    if outcome != "ok":
        return right, f"exit {ran.code}, {outcome}: {message[:110]}"
    titled, snippets, dated = (sum(bool(hit[column]) for hit in hits) for column in (1, 2, 3))
    said = f"exit {ran.code}, {len(hits)} of {len(expected)} hits"
    said += f" ({titled} titles, {snippets} snippets, {dated} dates)"
    return right and ran.code == 0, ", ".join(
        [said, *(f"{count} {name}" for name, count in sorted(features.items()))]
    )


def main(root):
    verdicts = Counter()
    for path in sorted(root.glob("*/*.json")):
        kind, recorded = path.parent.name, json.loads(path.read_text(encoding="utf-8"))
        endpoint = at(recorded["body"], "tasks.0.path") or []
        if kind not in WIRES or {"task_post", "tasks_ready"}.intersection(endpoint):
            verdict, said = "skipped", "not a reply to a search"
        else:
            canary = WIRES[kind].reply([WIRES[kind].hit("https://weather.example/")])
            with tempfile.TemporaryDirectory() as folder:
                os.environ |= {"QUERYMILL_HOME": f"{folder}/home", "TEST_KEY": KEY}
                right, said = replay(kind, recorded, canary, Path(folder))
            verdict = "right" if right else "WRONG"
        verdicts[verdict] += 1
        print(f"{verdict:8}{path.relative_to(root)!s:42}{said}")
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    return verdicts["WRONG"] > 0 or not verdicts


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
