"""Compare `querymill report` on many snapshots with one folder that has as many rows.

python benchmarks/report.py [SNAPSHOTS] [ROWS] [DIR]

The rankings are made up, ten hits for each search, and the list gains and loses a keyword every day.
Given a DIR, the folders are kept there for the next time.
"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.folders import DAY, attempt, search, write_snapshot

SITES = ["own.org", "rival.org", *(f"site{n}.org" for n in range(200))]


def write(folder: Path, day: int, keywords: range) -> None:
    rows, requests = [], []
    for n in keywords:
        chance = random.Random(n)
        sites = sorted(
            chance.sample(SITES[:8], 4) + chance.sample(SITES[8:], 10), key=lambda _: random.random()
        )
        hits = " ".join(f"{site}/page{n}" for site in sites[:10])
        rows.append(search(f"keyword {n}", hits, day, num_results=10))
        requests.append(attempt(day * DAY + len(rows) / 20, "", cost=0.001, latency=random.uniform(200, 900)))
        requests[-1].query_ids = [rows[-1].query.query_id]
    write_snapshot(folder, day, rows, requests)


def measure(label: str, *arguments: object) -> float:
    child = subprocess.Popen(
        [sys.executable, "-m", "querymill", "report", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{label:36} {seconds:5.1f} s of CPU, {usage.ru_maxrss / 1024:4.0f} MB")
    return seconds


def main(root: Path, snapshots: int, rows: int) -> None:
    if sys.argv[-1] == "write":  # in a process of its own, since a child's peak memory starts at its parent's
        random.seed(1)
        write(root / "one", 0, range(snapshots * rows))
        for day in range(snapshots):
            write(root / "days" / f"day{day:03}", day, range(day, day + rows))
        return
    if not (root / "one").exists():
        subprocess.run([sys.executable, __file__, str(snapshots), str(rows), root, "write"], check=True)
    for flags in ([], ["--set", "domain=own.org,rival.org"]):
        print("report", *flags)
        one = measure(f"  one folder of {snapshots * rows:,} rows", root / "one", *flags)
        many = measure(f"  {snapshots:,} snapshots of {rows:,} rows", root / "days" / "*", *flags)
        print(f"  ratio {many / one:.1f}")


if __name__ == "__main__":
    given = [*sys.argv[1:4], *("365", "100", "")[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(given[2] or scratch), int(given[0]), int(given[1]))
