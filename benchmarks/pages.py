"""Page reading through the whole pipeline: F1, pages taken for walls, and speed against a plain loop.

python benchmarks/pages.py FOLDER [--copies 30]

FOLDER holds NAME.html.gz files and a ground-truth.json that maps each NAME to its `articleBody`, as in
scrapinghub/article-extraction-benchmark.
"""

import argparse
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import mean

import duckdb
import trafilatura
from markdown_it import MarkdownIt

# One loopback host stands in for the whole web, so it is not paced.
CONFIG = "[pages]\nallow_private = true\nhost_delay = 0\nhost_concurrency = 8\n"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def load(folder: Path) -> tuple[dict[str, bytes], dict[str, str]]:
    """The pages and their true texts, by name."""
    truth = json.loads((folder / "ground-truth.json").read_text(encoding="utf-8"))
    pages = {name: gzip.decompress((folder / f"{name}.html.gz").read_bytes()) for name in truth}
    return pages, {name: entry["articleBody"] for name, entry in truth.items()}


@contextmanager
def serving(pages: dict[str, bytes]) -> Iterator[str]:
    """Serve each page at /ANYTHING/NAME, and yield the origin."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            body = pages.get(self.path.rpartition("/")[2], b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def start_run(work: Path, urls: list[str], *flags: str) -> subprocess.Popen[bytes]:
    """Start `querymill run` on the URLs, with a fresh work/out as its folder."""
    shutil.rmtree(work / "out", ignore_errors=True)
    (work / "urls.txt").write_text("\n".join(urls))
    (work / "config.toml").write_text(CONFIG)
    arguments = ["run", "urls.txt", "-o", "out", "-c", "config.toml", "--yes", "--no-cache", *flags]
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(work / "bytecode")}
    with (work / "log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "querymill", *arguments],
            cwd=work,
            env=os.environ | {"QUERYMILL_HOME": str(work / "home")} | bytecode,
            stdout=log,
            stderr=log,
        )


def pages_of(work: Path, run: subprocess.Popen[bytes]) -> list[tuple[str, str | None, str | None]]:
    """The URL, text and error of each page of a finished run."""
    if run.wait() not in (0, 3):
        sys.exit((work / "log").read_text())
    with duckdb.connect(work / "out" / "results.duckdb", read_only=True) as db:
        return db.sql("SELECT url, text, error FROM pages").fetchall()


def without_syntax(markdown: str) -> str:
    parts = []
    for token in MARKDOWN.parse(markdown):
        if token.children is None:
            parts.append(token.content)
        for child in token.children or ():
            if child.type in ("text", "code_inline", "softbreak", "hardbreak"):
                parts.append(child.content or " ")
        parts.append("\n")
    return "".join(parts)


def shingles(text: str) -> Counter[tuple[str, ...]]:
    words = re.findall(r"\w+", text)
    return Counter(tuple(words[at : at + 4]) for at in range(max(1, len(words) - 3)) if words)


def score(texts: dict[str, str], truth: dict[str, str]) -> tuple[float, float, float]:
    """F1, precision and recall over 4-word shingles. A page with no text has a recall of 0."""
    precisions, recalls = [], []
    for name, true_text in truth.items():
        found, wanted = shingles(texts[name]), shingles(true_text)
        right = (found & wanted).total()
        recalls.append(right / wanted.total())
        if found:
            precisions.append(right / found.total())
    precision, recall = mean(precisions), mean(recalls)
    return 2 * precision * recall / (precision + recall), precision, recall


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, default=30, help="how often each page is read, for the speed")
    options = parser.parse_args()
    pages, truth = load(options.folder)
    count = options.copies * len(pages)

    # The loop has its pages in memory and its imports done. The command starts, fetches and stores too.
    plain = {name: trafilatura.extract(html) or "" for name, html in pages.items()}
    started, cpu = time.perf_counter(), cpu_seconds()
    for html in list(pages.values()) * options.copies:
        trafilatura.extract(html)
    loop_wall, loop_cpu = time.perf_counter() - started, cpu_seconds() - cpu

    with tempfile.TemporaryDirectory() as scratch, serving(pages) as origin:
        urls = [f"{origin}/{copy}/{name}" for copy in range(options.copies) for name in pages]
        start_run(Path(scratch), urls[:2]).wait()  # compiles the bytecode, as installing with pip does
        started, cpu = time.perf_counter(), cpu_seconds()
        run = start_run(Path(scratch), urls)
        run.wait()
        wall, cpu = time.perf_counter() - started, cpu_seconds() - cpu
        rows = pages_of(Path(scratch), run)
    assert sorted(url for url, _, _ in rows) == sorted(urls)
    texts = {url.rpartition("/")[2]: text or "" for url, text, _ in rows}
    errors = {url.rpartition("/")[2]: error for url, _, error in rows if error}

    ours = score({name: without_syntax(text) for name, text in texts.items()}, truth)
    theirs = score(plain, truth)
    print("| | querymill | Plain trafilatura loop |\n|---|---|---|")
    for label, mine, peer in zip(("F1", "Precision", "Recall"), ours, theirs, strict=True):
        print(f"| {label} | {mine:.3f} | {peer:.3f} |")
    print(f"| Pages not stored, of {len(pages)} | {len(errors)} | |")
    print(f"| Pages a second, over {count:,} | {count / wall:.0f} | {count / loop_wall:.0f} |")
    print(f"| Speed against the loop, on {os.cpu_count()} cores | {loop_wall / wall:.2f} | 1 |")
    print(
        f"| CPU a page, the server's too | {1000 * cpu / count:.1f} ms | {1000 * loop_cpu / count:.1f} ms |"
    )
    for name, error in errors.items():
        print(f"\nNot stored: {name[:12]}, {error}")


if __name__ == "__main__":
    main()
