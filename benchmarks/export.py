"""Exports beside a join written in plain DuckDB. Usage: export.py [--keep DIR] [million] [large] [workbook]

Every figure is for a whole process. --keep leaves the run folders in DIR, and uses those that are there.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
from pathlib import Path

import xlsxwriter
from speed import measure, mill
from speed_server import BATCH, instant, query

# What a user would write for the same rows. DuckDB has its default settings.
PEER = """
import sys, duckdb
folder, top, file = sys.argv[1:]
duckdb.sql(f'''
    FROM '{folder}/inputs/*.parquet' LEFT JOIN (SELECT query_id, status FROM '{folder}/queries/*.parquet')
    USING (query_id) LEFT JOIN (
        SELECT query_id, list((url, title, snippet, text) ORDER BY rank) AS hits
        FROM '{folder}/results/*.parquet' WHERE rank <= {top} GROUP BY query_id
    ) USING (query_id) ORDER BY row_number
''').write_csv(file)
"""


def million(work: Path, url: str) -> None:
    mill(work, url, 1_000_000, batched=True, more="[search]\nnum_results = 8")


def large(work: Path, url: str) -> None:
    """6,000 rows, each with a cell of 100 kB and 300 kB of page text."""
    with (work / "list.csv").open("w") as file:
        file.write("query,note\n")
        file.writelines(f"{query(n)},{os.urandom(50_000).hex()}\n" for n in range(6000))
    run(work, "list.csv", f'kind = "exa"\nbase_url = "{url}/long"')


def workbook(work: Path, url: str) -> None:
    """An xlsx list of 100,000 rows and ten columns, as an Excel table with formats and formulas."""
    writer = multiprocessing.Process(target=_write_list, args=[work])  # or its peak would count in ours
    writer.start()
    writer.join()
    run(work, "list.xlsx", f'kind = "serper"\nbase_url = "{url}/batch"\nbatch_size = {BATCH}')


def _write_list(work: Path) -> None:
    with xlsxwriter.Workbook(work / "list.xlsx") as book:
        sheet, money = book.add_worksheet(), book.add_format({"num_format": "#,##0.00"})
        names = ["query", *(f"note {n}" for n in range(4)), *(f"sum {n}" for n in range(5))]
        sheet.add_table(0, 0, 100_000, 9, {"columns": [{"header": name} for name in names]})
        for n in range(1, 100_001):
            sheet.write_row(n, 0, [query(n), *(f"note {k} on row {n}" for k in range(4))])
            sheet.write_row(n, 5, [n / k for k in (1, 2, 3, 4)], money)
            sheet.write_formula(n, 9, f"=2*F{n + 1}", money, 2 * n)


def run(work: Path, name: str, provider: str) -> None:
    (config := work / "config.toml").write_text(
        f'[search]\nnum_results = 8\n[providers.p]\n{provider}\nrate = "unlimited"\napi_key_env = "KEY"\n'
    )
    command = ["-m", "querymill", "run", work / name, "-o", work / "out", "-c", config, "-n", 8, "--no-cache"]
    measure([sys.executable, *map(str, command)], KEY="benchmark-key", QUERYMILL_HOME=str(work / "home"))


def show(name: str, *arguments: object) -> None:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, measured = cpu(), measure([sys.executable, *map(str, arguments)])
    print(f"| {name} | {cpu() - before:,.0f} | {measured.peak_mb:,.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", metavar="DIR")
    parser.add_argument("parts", nargs="*", default=["million", "large", "workbook"])
    arguments = parser.parse_args()
    print("| | CPU seconds | Peak MB |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for part in arguments.parts:
            work = Path(arguments.keep or scratch, part)
            if not (work / "out/results.duckdb").exists():
                work.mkdir(parents=True, exist_ok=True)
                with instant() as url:
                    {"million": million, "large": large, "workbook": workbook}[part](work, url)
            for suffix in ("csv", "parquet", "jsonl", "xlsx"):
                file = Path(scratch, f"export.{suffix}")
                show(f"{part}, {suffix}", "-m", "querymill", "export", work / "out", "-o", file)
                file.unlink()
            for flags in (["--pick", "website"], ["--plain"]) if part == "workbook" else ():
                file = Path(scratch, "export.xlsx")
                show(
                    f"{part}, xlsx {flags[0]}", "-m", "querymill", "export", work / "out", "-o", file, *flags
                )
            for top in (1, 8):
                show(f"{part}, DuckDB, top {top}", "-c", PEER, work / "out", top, Path(scratch, "peer.csv"))
