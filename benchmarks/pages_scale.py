"""What bounds page reading at scale: CPU a page for each part of a Dask cluster, and the backlog's size.

python benchmarks/pages_scale.py FOLDER [--copies 15] [--urls 5000000]

FOLDER is as for pages.py. Each run is made at two sizes, and the difference leaves start-up out.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from querymill.stages.pages.backlog import Backlog
from querymill.stages.records import PageRequest

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def own_cpu(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def costs(pages: dict[str, bytes], copies: int, clustered: bool) -> Counter[str]:
    """The CPU seconds of each part, for one run."""
    from pages import pages_of, serving, start_run
    from support.dask_cluster import dask_cluster

    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        origins = [stack.enter_context(serving(pages)) for _ in range(8)]
        urls = [f"{origins[n % 8]}/{n}/{name}" for n, name in enumerate(list(pages) * copies)]
        parts, flags = [], []
        if clustered:
            dask = stack.enter_context(dask_cluster(work, 2))
            parts = [("Scheduler", dask.scheduler), *(("Dask workers", worker) for worker in dask.workers)]
            flags = ["--cluster", dask.address]
        run = start_run(work, urls, *flags)
        latest = {}
        while run.poll() is None:
            for part, started in [("Coordinator", run), *parts]:
                with suppress(psutil.Error):
                    process = psutil.Process(started.pid)
                    latest[part, process.pid] = own_cpu(process)
                    for child in process.children():
                        latest["Extraction processes", child.pid] = own_cpu(child)
            time.sleep(0.1)
        assert len(pages_of(work, run)) == len(urls)
    total: Counter[str] = Counter()
    for (part, _), seconds in latest.items():
        total[part] += seconds
    return total


def backlog_table(count: int) -> None:
    """One URL in ten is on one host, and the others are ten to a host."""
    print("| URLs queued | Peak memory | File | CPU to add one | CPU to take one |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, closing(Backlog(path := Path(scratch, "b"))) as backlog:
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
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, default=15, help="0 leaves the cluster out")
    parser.add_argument("--urls", type=int, default=5_000_000, help="0 leaves the backlog out")
    options = parser.parse_args()
    if options.urls:
        backlog_table(options.urls)  # first, before other imports add to the peak
    if not options.copies:
        return
    from pages import load

    pages, _ = load(options.folder)
    local, cluster = (
        costs(pages, options.copies + 1, clustered) - costs(pages, 1, clustered)
        for clustered in (False, True)
    )
    scale = 1000 / (options.copies * len(pages))
    print("\n| CPU a page | One machine | Cluster |\n|---|---|---|")
    for part in ("Coordinator", "Scheduler", "Dask workers", "Extraction processes"):
        cells = (f"{run[part] * scale:.1f} ms" if run[part] else "" for run in (local, cluster))
        print(f"| {part} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
