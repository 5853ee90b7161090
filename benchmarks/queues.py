"""A long list through a simulated DataForSEO queue, and a run that is killed again and again.

python benchmarks/queues.py rate [ROWS]       in virtual time, as a share of what 2,000 calls a minute allow
python benchmarks/queues.py kills [ROUNDS]    the command, over loopback
"""

import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.command import Job, spawned
from support.folders import virtual_run
from support.queues import DataForSeoQueue, Line, served
from support.virtual import numbered

QUEUED = {"kind": "dataforseo", "mode": "queue", "rate": "2000/min"}


def rate(folder: Path, rows: int = 200_000) -> None:
    queue = DataForSeoQueue(takes_s=300)
    summary = virtual_run(folder / "out", numbered(rows), Line(queue), a=QUEUED)
    assert summary.exit_code == 0 and queue.paid == Counter(numbered(rows))
    took_s, usage = queue.calls[-1][0], resource.getrusage(resource.RUSAGE_SELF)
    print(f"{rows:,} rows in {took_s / 60:.0f} min: {rows / took_s / (2000 / 60):.0%} of the limit")
    print(f"{len(queue.calls) / rows:.3f} calls a row: {dict(Counter(name for _, name in queue.calls))}")
    print(
        f"with the simulation: {usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss // 1024} MB"
    )


def kills(folder: Path, rounds: int = 20, rows: int = 3000) -> None:
    draw, queue, killed = random.Random(1), DataForSeoQueue(takes_s=2), 0
    with served(queue, lambda call: time.sleep(draw.uniform(0, 0.2) if call == "task_post" else 0)) as url:
        job = Job(folder).queries(rows).provider(url, **QUEUED | {"rate": "100/s", "batch_size": 5})
        while killed < rounds:
            with spawned(*job.arguments(), stderr=subprocess.DEVNULL) as process:
                before = len(queue.calls)
                while len(queue.calls) == before and process.poll() is None:
                    time.sleep(0.005)
                time.sleep(draw.uniform(0, 1.5))
                if process.poll() is not None:
                    break
            killed += 1
        summary = job.run().json
    print(f"{killed} kills; {summary['queries_succeeded']:,} of {rows:,} rows answered")
    print(f"times paid, by the server's count: {dict(Counter(queue.paid.values()))}")
    print(f"${summary['cost_usd']:.4f} recorded, ${queue.paid.total() * 0.0006:.4f} charged")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"QUERYMILL_HOME": f"{scratch}/home", "TEST_KEY": "login:a-password"}
        {"rate": rate, "kills": kills}[sys.argv[1]](Path(scratch), *map(int, sys.argv[2:]))
