"""Pages through the `querymill` command, over real sockets."""

import html
import json
import re
import subprocess
import sys
import threading
from contextlib import ExitStack

import httpx
import pyarrow.parquet as pq
import pytest
from support.dask_cluster import dask_cluster
from support.sandbox import sandbox
from support.site import article, prose, reply, site


@pytest.fixture
def querymill(tmp_path):
    def command(*arguments, config="", exits=0):
        (tmp_path / "config.toml").write_text(config)
        line = [sys.executable, "-m", "querymill", *arguments, "-c", "config.toml", "--json", "--no-cache"]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=150)
        assert done.returncode == exits, done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout)

    return command


def table(folder, name, *columns):
    return sorted(pq.read_table(folder / name, columns=list(columns)).to_pylist(), key=str)


def test_pages_from_the_embedded_sandbox(querymill, tmp_path):
    (tmp_path / "q.txt").write_text("parse json\njson parse\n")
    summary = querymill("run", "q.txt", "-o", "out", "-p", "sandbox", "--pages", "3", "--yes")
    hits = table(tmp_path / "out", "results", "canonical_url", "rank")
    pages = table(tmp_path / "out", "pages", "canonical_url", "status", "service")
    wanted = sorted({hit["canonical_url"] for hit in hits if hit["rank"] <= 3})
    assert pages == [{"canonical_url": url, "status": "ok", "service": "direct"} for url in wanted]
    assert summary["pages_ok"] == len(wanted) < 6


def test_pages_are_added_to_a_finished_folder_by_hit_id(querymill, tmp_path, monkeypatch):
    (tmp_path / "q.txt").write_text("tides\nrivers\n")
    monkeypatch.setenv("EXA_API_KEY", "test-key")
    with sandbox(canned=True, page_price=0.001) as served:
        config = (
            f'[providers.exa]\nbase_url = "{served.url}"\n'
            '[pages]\nreaders = ["exa"]\nallow_private = true\nmin_length = 20\n'
        )
        run = ["run", "q.txt", "-o", "out", "--yes"]
        before = querymill(*run, config=config)
        after = querymill(*run, "--pages", "2", config=config)
        stats = served.stats()
    pages = table(tmp_path / "out", "pages", "status", "service")
    assert pages == [{"status": "ok", "service": "exa"}] * 4
    assert (stats["billed"], stats["pages"]) == (2, 4)
    assert after["cost_usd"] - before["cost_usd"] == pytest.approx(0.004)


def test_url_rows_give_the_same_pages_on_a_cluster_that_loses_a_worker(querymill, tmp_path):
    armed, killed = threading.Event(), threading.Event()

    def fatal(handler):
        """Kill the worker that is asking, before it has its answer."""
        if armed.is_set() and not killed.is_set():
            killed.set()
            dask.worker_at(handler.client_address).kill()
        reply(article("the end"))(handler)

    wall = article(body=f"<p>Verify you are human. {prose('safety', 3)}</p>")
    with ExitStack() as stack:
        servers = [stack.enter_context(site({f"/{n}": article(f"{s} {n}") for n in range(6)})) for s in "abc"]
        servers[0].routes |= {"/3": fatal, "/4": wall, "/5": reply(status=404)}
        servers[1].routes["/5"] = reply(status=302, location=f"{servers[2].origin}/0")
        urls = [f"{server.origin}/{n}" for n in range(6) for server in servers]
        (tmp_path / "urls.txt").write_text("\n".join([*urls, f"{urls[0]}#again"]))
        config = "[pages]\nallow_private = true\nhost_delay = 0.1\nworkers = 1\n"
        querymill("run", "urls.txt", "-o", "local", "--yes", config=config, exits=3)
        assert servers[0].paths.count("/0") == 1

        dask = stack.enter_context(dask_cluster(tmp_path, 2))
        armed.set()
        querymill("run", "urls.txt", "-o", "far", "--yes", "--cluster", dask.address, config=config, exits=3)
        assert [worker.poll() is None for worker in dask.workers].count(True) == 1

    columns = ("canonical_url", "status", "service", "title", "text", "length_tokens", "error", "tried")
    local, far = (table(tmp_path / folder, "pages", *columns) for folder in ("local", "far"))
    assert far == local
    assert [page["canonical_url"] for page in far] == sorted(urls)
    failed = [(page["error"], page["text"]) for page in far if page["status"] == "failed"]
    assert failed == [("direct: a captcha or bot check", None), ("direct: HTTP 404", None)]


def test_every_sentence_of_an_answer_stands_in_the_page_that_it_cites(querymill):
    def words(text):
        return " ".join(re.findall(r"\w+", re.sub(r":\w+:(?=`)", "", text)))

    with sandbox() as served:
        config = f'[providers.sandbox]\nbase_url = "{served.url}"\n'
        found = querymill("search", "how to create a temporary directory", config=config)
        pages = {source["id"]: httpx.get(source["url"], trust_env=False).text for source in found["sources"]}
    quotes = re.findall(r"(.+?) \[(\d+)\](?: |$)", found["summary"])
    assert "temporary directory" in quotes[0][0]
    for sentence, number in quotes:
        assert words(sentence) in words(html.unescape(re.sub("<[^>]*>", " ", pages[int(number)])))
    assert (found["method"], found["status"]) == ("extractive", "success")
    assert found["details"]
