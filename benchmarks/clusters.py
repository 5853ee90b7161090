"""Time `querymill sql DIR keyword_clusters` on made-up results, and check the clusters that were planted.

python benchmarks/clusters.py [KEYWORDS] [SHARED]
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from querymill.sinks.folder.database import union
from querymill.sinks.folder.schema import FORMAT_VERSION

# The URL in slot n (0 to 11) of keyword k, and how many clusters that makes. A keyword has ten slots.
_TOPIC = "k // 20 || '/' || n"
SHAPES = {
    "topics of 20": (_TOPIC, lambda keywords: keywords // 20),
    "topics, two URLs nearly everywhere": (
        f"if(n < 2, 'wikipedia/' || n, {_TOPIC})",
        lambda keywords: keywords // 20,
    ),
    "one topic": ("n", lambda keywords: 1),
    "one chain": ("k + n", lambda keywords: 1),
}


def write(path: Path, keywords: int, url: str) -> None:
    queries = f"""(SELECT k::VARCHAR AS query_id, md5(query_id) AS query, query AS search_key, 'ok' AS status,
        'provider' AS source, now() AS finished_at FROM range({keywords}) keywords(k))"""
    results = f"""(SELECT k::VARCHAR AS query_id, 'https://example.org/' || ({url}) AS canonical_url,
        row_number() OVER (PARTITION BY k ORDER BY hash(k * 12 + n)) AS rank
        FROM range({keywords}) keywords(k), range(12) slots(n) QUALIFY rank <= 10)"""
    with duckdb.connect(path) as db:
        db.execute(f"CREATE TABLE querymill AS SELECT {FORMAT_VERSION} AS format_version")
        for table, rows in (("queries", queries), ("results", results)):
            db.execute(f"CREATE TABLE {table} AS {union(table, [rows])}")


def main(keywords: int = 100_000, shared: int = 3) -> None:
    for shape, (url, planted) in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            write(database := Path(scratch, "made.duckdb"), keywords, url)
            output, started = Path(scratch, "clusters.csv"), time.monotonic()
            command = [Path(sys.executable).with_name("querymill"), "sql", database, "keyword_clusters"]
            child = subprocess.Popen([*command, "--set", f"shared={shared}", "-o", output])
            _, _, usage = os.wait4(child.pid, 0)
            seconds = time.monotonic() - started
            with output.open(encoding="utf-8-sig") as rows:
                found = len({row["cluster"] for row in csv.DictReader(rows)})
        print(
            f"{shape:36} {seconds:5.1f} s, {usage.ru_utime + usage.ru_stime:5.1f} s of CPU, "
            f"{usage.ru_maxrss / 1024:5.0f} MB, {found:,} clusters of {planted(keywords):,} planted",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
