"""Long lists and large rows, beside another installation of querymill.

Usage: scale.py [--against PYTHON] [--longer N] [rate] [connections] [stream] [million] [large]

PYTHON is the interpreter that the other one is installed for. Every figure is for a whole process.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
from speed import ROUNDS, Measured, measure, mill
from speed_server import BATCH, instant, query, slow

Figures = Iterator[tuple[str, float]]


def one_a_request(work: Path, url: str, python: str) -> Figures:
    run = mill(work, url, 20_000, python=python)
    yield "One query a request, queries a second", 20_000 / run.seconds
    yield "The same, queries a second of CPU", 20_000 / run.cpu_s


def connections(work: Path, url: str, python: str) -> Figures:
    with slow() as url:
        run = mill(work, url, 20_000, more="concurrency = 500", python=python)
    yield "500 connections and 200 ms replies, queries a second", 20_000 / run.seconds
    yield "The same with 500 connections, queries a second of CPU", 20_000 / run.cpu_s


def stream(work: Path, url: str, python: str) -> Figures:
    command = [python, str(Path(__file__).with_name("scale_stream.py")), "5000"]
    measured = measure(command, KEY="benchmark-key", QUERYMILL_HOME=str(work))
    yield "`stream`, microseconds of CPU an item", float(measured.output)


def million(work: Path, url: str, python: str) -> Figures:
    def first_request(measured: Measured) -> float:
        starts = f"SELECT epoch(started_at) AS start FROM '{work}/out/attempts/*.parquet'"
        [(start,)] = duckdb.sql(
            f"SELECT min(start) FROM ({starts}) WHERE start > {measured.started}"
        ).fetchall()
        return start - measured.started

    planned = mill(work, url, 1_000_000, batched=True, python=python, dry_run=True)
    yield "A million new rows, seconds of CPU for a dry run", planned.cpu_s
    new = mill(work, url, 1_000_000, batched=True, python=python)
    yield "A million new rows, seconds to the first request", first_request(new)
    yield "The same, seconds to the end", new.seconds
    yield "The same, seconds of CPU", new.cpu_s
    yield "The same, peak MB", new.peak_mb
    more = mill(work, url, 1_000_000 + BATCH, batched=True, python=python)
    yield f"{BATCH} rows more, seconds to the first request", first_request(more)
    yield f"{BATCH} rows more, seconds to the end", more.seconds
    yield f"{BATCH} rows more, seconds of CPU", more.cpu_s
    yield f"{BATCH} rows more, peak MB", more.peak_mb
    if python == sys.executable:  # the other may have no such command
        status = measure([python, "-m", "querymill", "status", str(work / "out")])
        yield "Its status, seconds", status.seconds
        yield "Its status, seconds of CPU", status.cpu_s
    report = measure([python, "-m", "querymill", "report", str(work / "out")])
    yield "Its report, seconds", report.seconds
    yield "Its report, seconds of CPU", report.cpu_s
    yield "Its report, peak MB", report.peak_mb


def large(work: Path, url: str, python: str) -> Figures:
    def peak(file: str, out: str, *more: str) -> float:
        command = [python, "-m", "querymill", "run", work / file, "-o", work / out, "-c", config, *more]
        measured = measure(list(map(str, command)), KEY="benchmark-key", QUERYMILL_HOME=str(work / "home"))
        shutil.rmtree(work / out, ignore_errors=True)
        return measured.peak_mb

    (config := work / "config.toml").write_text(
        f'[cache]\nmax_mb = 100_000\n[providers.p]\nkind = "exa"\nbase_url = "{url}/long"\n'
        'rate = "unlimited"\napi_key_env = "KEY"\n'
    )
    replies, rows = 2000 * arguments.longer, 6000 * arguments.longer
    (work / "list.txt").write_text("".join(f"{query(n)}\n" for n in range(replies)))
    yield f"{replies:,} replies of 300 kB, bought, peak MB", peak("list.txt", "bought")
    yield "The same from the cache, peak MB", peak("list.txt", "cached")
    yield "The same in a dry run, peak MB", peak("list.txt", "dry", "--dry-run")
    shutil.rmtree(work / "home")
    with (work / "wide.csv").open("w") as file:
        file.write("query,note\n")
        file.writelines(f"{query(n)},{os.urandom(50_000).hex()}\n" for n in range(rows))
    yield f"{rows:,} rows with a 100 kB column, planned, peak MB", peak("wide.csv", "wide", "--dry-run")


PARTS = {
    "rate": (one_a_request, ROUNDS),
    "connections": (connections, ROUNDS),
    "stream": (stream, ROUNDS),
    "million": (million, 1),
    "large": (large, 1),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--longer", type=int, default=1, help="multiplies the lists of `large`")
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    arguments = parser.parse_args()
    pythons = [sys.executable, *filter(None, [arguments.against])]
    print("| | This | The other | Ratio |\n|---|--:|--:|--:|")
    with instant() as url:
        for part, rounds in map(PARTS.get, arguments.parts):
            found: dict[str, dict[str, list[float]]] = {}
            for python in pythons * rounds:  # they take turns, so that a noisy spell falls on both
                with tempfile.TemporaryDirectory() as folder:
                    for name, value in part(Path(folder), url, python):
                        found.setdefault(name, {}).setdefault(python, []).append(value)
            for name, values in found.items():
                this, *other = map(statistics.median, values.values())
                beside = f"{other[0]:,.1f} | {this / other[0]:.2f}" if other else " | "
                print(f"| {name} | {this:,.1f} | {beside} |", flush=True)
