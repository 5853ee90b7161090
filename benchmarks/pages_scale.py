"""What bounds page reading at scale: each process's CPU on a Dask cluster, memory, and the backlog's size.

python benchmarks/pages_scale.py cpu FOLDER [--text] [--pages 2000] [--against PYTHON]
python benchmarks/pages_scale.py memory [--pages 3000] [--against PYTHON]
python benchmarks/pages_scale.py backlog [--urls 2000000]

FOLDER is as for pages.py. With --text its true texts are served in place of the HTML. They need no
extraction, so that a few cores can drive the coordinator as hard as a large cluster would.
PYTHON has another version of querymill, to measure beside this one.
"""

import argparse
import asyncio
import gzip
import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil

from querymill.stages.pages.backlog import Backlog
from querymill.stages.records import PageRequest
from querymill.stages.sqlite import Scratch

sys.path.append(str(Path(__file__).parents[1] / "tests"))

PARTS = ("Coordinator", "Scheduler", "Dask workers", "Extraction processes")
UNPACED = "[pages]\nallow_private = true\nhost_delay = 0\nhost_concurrency = 8\n"
PACED = "[pages]\nallow_private = true\n"
ROBOTS = b"User-agent: *\n" + b"".join(b"Disallow: /private/%d/*.php\n" % n for n in range(50))


@contextmanager
def serving(hosts: int, body_of: Callable[[str], bytes]) -> Iterator[list[str]]:
    """Yield the origins of so many loopback hosts. /moved/PATH redirects to /PATH."""

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            while True:
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
                if path.startswith("/moved/"):
                    status, body = f"301 Moved\r\nLocation: {path.removeprefix('/moved')}", b""
                else:
                    status, body = "200 OK", ROBOTS if path == "/robots.txt" else body_of(path)
                    status += "\r\nContent-Type: text/" + ("plain" if path.endswith(".txt") else "html")
                writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
                await writer.drain()

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))
    with asyncio.Runner() as runner:
        servers = [runner.run(asyncio.start_server(talk, "127.0.0.1", 0)) for _ in range(hosts)]
        done = asyncio.Event()
        thread = threading.Thread(target=runner.get_loop().run_until_complete, args=(done.wait(),))
        thread.start()
        try:
            yield [f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}" for server in servers]
        finally:
            runner.get_loop().call_soon_threadsafe(done.set)
            thread.join()
            for server in servers:
                server.close()


@contextmanager
def running(
    python: str, work: Path, rows: list[str], pages: int, config: str, *flags: str
) -> Iterator[subprocess.Popen[bytes]]:
    """`querymill run`, which must end having read `pages` pages, nine in ten of them with text."""
    (work / "rows.txt").write_text("\n".join(rows))
    (work / "config.toml").write_text(config)
    out = tempfile.mkdtemp(dir=work)
    command = [
        python,
        "-m",
        "querymill",
        "run",
        "rows.txt",
        "-o",
        out,
        "-c",
        "config.toml",
        "--yes",
        "--json",
    ]
    env = os.environ | {"QUERYMILL_HOME": str(work / "home")}
    with (work / "log").open("wb") as log:
        run = subprocess.Popen([*command, *flags], cwd=work, env=env, stdout=subprocess.PIPE, stderr=log)
    try:
        yield run
        summary = json.loads(run.communicate()[0] or "{}")
    finally:
        run.kill()
    ok = summary.get("pages_ok", 0)
    if ok < 0.9 * pages or ok + summary["pages_failed"] != pages:
        sys.exit(f"{summary}\n{(work / 'log').read_text()}")


def costs(python: str, urls: list[str], config: str, workers: int) -> Counter[str]:
    """The CPU seconds of each part, for one run, and its wall time."""
    from support.dask_cluster import dask_cluster

    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        parts, flags = [], ["--no-cache"]
        if workers:
            dask = stack.enter_context(dask_cluster(work, workers, python))
            parts = [("Scheduler", dask.scheduler), *(("Dask workers", worker) for worker in dask.workers)]
            flags += ["--cluster", dask.address]
        began, latest = time.monotonic(), {}
        run = stack.enter_context(running(python, work, urls, len(urls), config, *flags))
        while run.poll() is None:
            for part, started in [("Coordinator", run), *parts]:
                with suppress(psutil.Error):
                    process = psutil.Process(started.pid)
                    latest[part, process.pid] = sum(process.cpu_times()[:2])
                    for child in process.children():
                        latest["Extraction processes", child.pid] = sum(child.cpu_times()[:2])
            time.sleep(0.05)
        total = Counter({"Wall time": time.monotonic() - began})
    for (part, _), seconds in latest.items():
        total[part] += seconds
    return total


def cpu_table(
    pages: list[bytes], suffix: str, count: int, pythons: dict[str, str], workers: list[int]
) -> None:
    """Each run is made at two sizes, and the difference leaves start-up out."""
    few = len(pages)
    print(f"| Hosts | Version | Workers | {' | '.join(PARTS)} | Wall time |\n{'|---' * 8}|")
    with serving(few + count, lambda path: pages[int(Path(path).stem) % len(pages)]) as origins:
        large = [f"{origins[n % 8]}/{n}{suffix}" for n in range(few + count)]
        small = [f"{origin}{'' if n % 4 else '/moved'}/{n}{suffix}" for n, origin in enumerate(origins)]
        for hosts, urls, config in (("Eight", large, UNPACED), ("One a page", small, PACED)):
            for size in workers:
                for name, python in pythons.items():
                    more = costs(python, urls, config, size) - costs(python, urls[:few], config, size)
                    cells = (
                        f"{1000 * more[p] / count:.2f}" if more[p] else "" for p in (*PARTS, "Wall time")
                    )
                    print(f"| {hosts} | {name} | {size or 'none'} | {' | '.join(cells)} |", flush=True)
    print("\nIn milliseconds a page.")


def memory_table(count: int, pythons: dict[str, str]) -> None:
    """`--pages 3`, where each page is 2 MB of plain text on one of 200 hosts. All of it is stored."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 9))) for _ in range(20_000)]
    text = " ".join(chance.choices(words, k=320_000)).encode()[:2_000_000]

    def body_of(path: str) -> bytes:
        if not (asked := re.search(r"q=tides(\d+)", path)):
            return path.encode() + b" " + text
        numbers = range(3 * int(asked[1]), 3 * int(asked[1]) + 3)
        return json.dumps({"results": [{"url": f"{origins[n % 200]}/{n}.txt"} for n in numbers]}).encode()

    queries = [f"tides{n}" for n in range(count // 3)]
    print("| Version | Read | Peak memory | Time |\n|---|---|---|---|")
    with serving(200, body_of) as origins:
        config = f'{UNPACED}[providers.searxng]\nbase_url = "{origins[0]}"\nrate = "1000/s"\n'
        config += f"[cache]\nmax_mb = {3 * count}\n"
        for name, python in pythons.items():
            with tempfile.TemporaryDirectory() as work:
                for way in ("directly", "from the cache"):
                    began, peak = time.monotonic(), 0
                    with running(
                        python, Path(work), queries, 3 * len(queries), config, "--pages", "3"
                    ) as run:
                        while run.poll() is None:  # Linux keeps the peak; rusage would count children too
                            status = Path(f"/proc/{run.pid}/status").read_text()
                            peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
                            time.sleep(0.05)
                    took = time.monotonic() - began
                    print(f"| {name} | {way} | {peak * 1024 / 1e6:,.0f} MB | {took:.0f} s |", flush=True)


def backlog_table(count: int) -> None:
    """One URL in ten is on one host, and the others are ten to a host."""
    print("| URLs queued | Peak memory | File | CPU to add one | CPU to take one |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, Scratch(path := Path(scratch, "b")) as file:
        backlog = Backlog(file)
        for size in (count // 10, count):
            numbers = range(backlog.added, size)
            urls = (f"https://host{n * 7919 % (count // 10) if n % 10 else 0}.test/a/{n}" for n in numbers)
            started = time.process_time()
            backlog.add(PageRequest(url, url, "exa", url) for url in urls)
            adding, takes = time.process_time(), min(10_000, backlog.waiting)
            for _ in range(takes):
                backlog.take(lambda host: host != "host0.test")
            add_us = 1e6 * (adding - started) / len(numbers)
            take_us = 1e6 * (time.process_time() - adding) / takes
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
                1e6 if sys.platform == "darwin" else 1e3
            )
            disk = path.stat().st_size / 1e6
            print(f"| {size:,} | {peak:.0f} MB | {disk:,.0f} MB | {add_us:.0f} µs | {take_us:.0f} µs |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["cpu", "memory", "backlog"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--text", action="store_true")
    parser.add_argument("--pages", type=int)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 0], help="0 is without a cluster")
    parser.add_argument("--urls", type=int, default=2_000_000)
    parser.add_argument("--against", metavar="PYTHON")
    options = parser.parse_args()
    pythons = {"this": sys.executable} | ({"other": options.against} if options.against else {})
    if options.what == "backlog":
        backlog_table(options.urls)
    elif options.what == "memory":
        memory_table(options.pages or 3000, pythons)
    elif options.folder:
        truth = json.loads((options.folder / "ground-truth.json").read_bytes())
        pages = [
            entry["articleBody"].encode()
            if options.text
            else gzip.decompress((options.folder / f"{name}.html.gz").read_bytes())
            for name, entry in truth.items()
        ]
        cpu_table(pages, ".txt" if options.text else "", options.pages or 2000, pythons, options.workers)
    else:
        parser.error("cpu needs a FOLDER of pages")


if __name__ == "__main__":
    main()
