"""Speed beside peers. Usage: speed.py [--once] [requests] [connections] [shared]

Every figure is for a whole process, from its start to its exit. For querymill that includes the plan, the
journal, the Parquet parts, the cache, the shared ledger and results.duckdb. On cores that others use, only
the figures for CPU time mean much.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from speed_server import BATCH, instant, query, slow

ROUNDS, PAIRS = 1 if "--once" in sys.argv else 3, 11
PEERS = {"scrapy": "Scrapy", "httpx": "httpx + aiolimiter + tenacity", "aiohttp": "bare aiohttp loop"}


class Measured(NamedTuple):
    started: float
    seconds: float
    cpu_s: float
    peak_mb: float
    output: str


class Rate(NamedTuple):
    per_s: float
    per_cpu_s: float

    @classmethod
    def of(cls, count: int, measured: Measured) -> "Rate":
        return cls(count / measured.seconds, count / measured.cpu_s)


def measure(command: list[str], **variables: str) -> Measured:
    started = time.time()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, seconds = status, time.time() - started
        output.seek(0)
        errors.seek(0)
        assert status == 0, errors.read()
        cpu_s = usage.ru_utime + usage.ru_stime
        return Measured(started, seconds, cpu_s, usage.ru_maxrss / 1024, output.read())


def peer(name: str, url: str, count: int, connections: int) -> Rate:
    script = str(Path(__file__).with_name("speed_peers.py"))
    command = [sys.executable, script, name, f"{url}/one/search", str(count), str(connections)]
    return Rate.of(count, measure(command))


def mill(
    work: Path,
    url: str,
    count: int,
    *,
    batched: bool = False,
    more: str = "",
    top: str = "",
    python: str = sys.executable,
    dry_run: bool = False,
) -> Measured:
    """Run, or resume, `count` distinct queries. Only the rate, and the batch size or connections, are set."""
    work.mkdir(exist_ok=True)
    with (work / "list.csv").open("w") as file:
        file.write("id,query\n")
        file.writelines(f"{n},{query(n)}\n" for n in range(count))
    table = (
        f'kind = "serper"\nbase_url = "{url}/batch"\nbatch_size = {BATCH}'
        if batched
        else f'kind = "exa"\nbase_url = "{url}/one"'
    )
    (work / "config.toml").write_text(
        f'{top}\n[providers.p]\n{table}\nrate = "unlimited"\napi_key_env = "KEY"\n{more}'
    )
    command = ["run", work / "list.csv", "-o", work / "out", "-c", work / "config.toml", "-n", 8, "--json"]
    measured = measure(
        [python, "-m", "querymill", *map(str, command), *["--dry-run"] * dry_run],
        KEY="benchmark-key",
        QUERYMILL_HOME=str(work / "home"),
    )
    summary = json.loads(measured.output)
    if dry_run:
        assert summary["distinct"] == count, summary
        return measured
    assert (summary["total_results"], summary["cache_hits"], summary["duplicates"]) == (8 * count, 0, 0), (
        summary
    )
    assert summary["requests"] <= (count / BATCH * 1.1 if batched else count), summary
    return measured


def rate(work: Path, url: str, count: int, **settings: object) -> Rate:
    try:
        return Rate.of(count, mill(work / "run", url, count, **settings))  # type: ignore[arg-type]
    finally:
        shutil.rmtree(work / "run")


def compare(title: str, contenders: dict[str, Callable[[], Rate]]) -> None:
    """The contenders take turns, so that a noisy spell falls on all of them."""
    rates: dict[str, list[Rate]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            rates[name].append(contender())
    medians = {name: Rate(*map(statistics.median, zip(*each, strict=True))) for name, each in rates.items()}
    print(
        f"\n| {title} | Queries a second | Times Scrapy | A second of CPU | Times Scrapy |\n|---{'|--:' * 4}|"
    )
    for name, median in medians.items():
        both = zip(median, medians["Scrapy"], strict=True)
        print(f"| {name} |", *(f"{own:,.0f} | {own / scrapy:.1f} |" for own, scrapy in both), flush=True)


def requests(work: Path) -> None:
    with instant() as url:
        few = "concurrency = 16"
        compare(
            "Instant replies",
            {
                "Scrapy": lambda: peer("scrapy", url, 20_000, 16),
                PEERS["httpx"]: lambda: peer("httpx", url, 10_000, 16),
                "querymill": lambda: rate(work, url, 20_000),
                "querymill, 16 connections": lambda: rate(work, url, 20_000, more=few),
                PEERS["aiohttp"]: lambda: peer("aiohttp", url, 50_000, 16),
                f"querymill, {BATCH} a request": lambda: rate(work, url, 100_000, batched=True),
            },
        )


def connections(work: Path) -> None:
    with slow() as url:
        compare(
            "500 connections, 200 ms replies",
            {
                "Scrapy": lambda: peer("scrapy", url, 6000, 500),
                PEERS["httpx"]: lambda: peer("httpx", url, 1000, 500),
                "querymill": lambda: rate(work, url, 20_000, more="concurrency = 500"),
                PEERS["aiohttp"]: lambda: peer("aiohttp", url, 20_000, 500),
            },
        )


def shared(work: Path) -> None:
    """What sharing the limiter costs one process. Runs are noisy, so there are many pairs."""
    ratios = []
    with instant() as url:
        for pair in range(PAIRS):
            states = ("home", "memory") if pair % 2 else ("memory", "home")
            rates = {state: rate(work, url, 8000, top=f'state = "{state}"').per_s for state in states}
            ratios.append(rates["home"] / rates["memory"])
    print("\n| Speed with the limiter shared, against not | Median | Range |\n|---|--:|--:|")
    print(
        f"| {PAIRS} pairs | {statistics.median(ratios):.2f} | {min(ratios):.2f}-{max(ratios):.2f} |",
        flush=True,
    )


if __name__ == "__main__":
    for part in (requests, connections, shared):
        if part.__name__ in sys.argv or set(sys.argv[1:]) <= {"--once"}:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
