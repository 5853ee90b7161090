"""Extraction from pages of all kinds, through the whole pipeline, beside plain trafilatura.

python benchmarks/pages_kinds.py FOLDER

FOLDER is laid out as for pages.py, and each entry of its ground-truth.json also has a `kind`. A third of the
pages, chosen by a hash of their names, is held out: tune on the others only.
"""

import argparse
import json
import re
import tempfile
import zlib
from collections import Counter
from pathlib import Path
from statistics import mean, stdev

import trafilatura
from pages import load, pages_of, serving, start_run, without_syntax


def f1(text: str, true_text: str) -> float:
    """Over lower-case words."""
    found, wanted = (Counter(re.findall(r"\w+", each.lower())) for each in (text, true_text))
    return 2 * (found & wanted).total() / (found.total() + wanted.total()) if found or wanted else 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    pages, truth = load(folder)
    entries = json.loads((folder / "ground-truth.json").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as scratch, serving(pages) as origin:
        rows = pages_of(Path(scratch), start_run(Path(scratch), [f"{origin}/{name}" for name in pages]))
    texts = {url.rpartition("/")[2]: without_syntax(text or "") for url, text, _ in rows}
    ours = {name: f1(texts[name], truth[name]) for name in pages}
    theirs = {name: f1(trafilatura.extract(html) or "", truth[name]) for name, html in pages.items()}

    def cells(names: list[str]) -> str:
        leads = [ours[name] - theirs[name] for name in names]
        error = stdev(leads) / len(leads) ** 0.5
        scores = " | ".join(f"{mean(side[name] for name in names):.3f}" for side in (ours, theirs))
        return f"{len(names)} | {scores} | {mean(leads):+.3f} ± {error:.3f}"

    print("| Kind | Held out | querymill | trafilatura | Lead | All | querymill | trafilatura | Lead |")
    print("|---" * 9 + "|")
    for kind in [*sorted({entry["kind"] for entry in entries.values()}), None]:
        names = [name for name in pages if kind in (None, entries[name]["kind"])]
        held_out = [name for name in names if zlib.crc32(name.encode()) % 3 == 0]
        print(f"| {kind or 'All'} | {cells(held_out)} | {cells(names)} |")
    print(f"\nNot stored: {Counter(error for _, _, error in rows if error)}")


if __name__ == "__main__":
    main()
