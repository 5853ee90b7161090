"""How often `export --pick website` is right, beside the first hit.

python benchmarks/pick.py FILE [--fit]

FILE has a JSON object a line: `list`, `name`, `city`, `country`, `hits` (`url`, `title`, `snippet`) and
`gold`, the right hosts, which is empty where no hit is the organisation's. A blank is right for such a row.

Each source's lists are picked with weights that were fitted on the other sources only. A source is the first
word of `list`. `--fit` also prints the weights fitted on all the rows, for stages/pick/website.py.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from querymill.stages.pick.records import Evidence, Found
from querymill.stages.pick.website import FITTED, UNFITTED, WEIGHTS, pick_website, recurrence, sites
from querymill.stages.urls import canonical

RIDGE = 1.0  # how strongly the weights are pulled to 0


def load(path):
    lists = defaultdict(list)
    for line in path.read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        row["found"] = [
            Found(*canonical(hit["url"]), hit["title"] or "", hit["snippet"] or "")
            for hit in row["hits"]
            if canonical(hit["url"])
        ]
        lists[row["list"]].append(row)
    for rows in lists.values():
        seen = Counter(domain for row in rows for domain in {hit.domain for hit in row["found"]})
        recurring = {domain: recurrence(count - 1, len(rows)) for domain, count in seen.items()}
        for row in rows:
            details = [cell for cell in (row["city"], row["country"]) if cell]
            row["evidence"] = Evidence(row["name"], row["found"], details, recurrence=recurring)
            row["source"] = row["list"].split()[0]
            yield row


def fit(rows):
    """Maximum likelihood for the softmax over each row's sites and "none", by gradient ascent.

    Each source counts as much as another, whatever its size.
    """
    cases = [(row, found) for row in rows if (found := sites(row["evidence"]))]
    names, sizes = list(FITTED), Counter(row["source"] for row, _ in cases)
    share = np.array([1 / sizes[row["source"]] / len(sizes) for row, _ in cases])
    signals = np.zeros((len(cases), 1 + max(len(found) for _, found in cases), len(names)))
    offset, right = np.full(signals.shape[:2], -np.inf), np.zeros(signals.shape[:2])
    for n, (row, found) in enumerate(cases):
        offset[n, 0] = 0
        for at, site in enumerate(found, 1):
            signals[n, at] = [site.signals[name] for name in names]
            offset[n, at] = sum(weight * site.signals[name] for name, weight in UNFITTED.items())
            right[n, at] = site.domain in row["gold"]
        right[n, 0] = not right[n].any()
    weights = np.zeros(len(names))
    for _ in range(3000):
        odds = np.exp(signals @ weights + offset)
        error = odds * right / (odds * right).sum(1, keepdims=True) - odds / odds.sum(1, keepdims=True)
        weights += np.einsum("r,rs,rsw->w", share, error, signals) - RIDGE * weights / len(cases)
    return {name: round(float(weight), 2) for name, weight in zip(names, weights, strict=True)}


def is_right(domain, row):
    return domain in row["gold"] if domain else not row["gold"]


def line(name, picks):
    def share(flags):
        return f"{np.mean(flags):.0%}" if flags else ""

    first = [is_right(row["found"][0].domain if row["found"] else None, row) for row, _ in picks]
    high = [is_right(pick.domain, row) for row, pick in picks if pick.confidence == "high"]
    right = [is_right(pick.domain, row) for row, pick in picks]
    cells = [name, len(picks), share(first), share(right), f"{len(high) / len(picks):.0%}", share(high)]
    print("|", " | ".join(map(str, cells)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    rows, picks = list(load(options.file)), []
    print("| Lists | Rows | First hit right | Pick right | `high` | `high` right |\n" + "|---" * 6 + "|")
    for source in dict.fromkeys(row["source"] for row in rows):
        weights = fit([row for row in rows if row["source"] != source]) | UNFITTED
        held_out = [(row, pick_website(row["evidence"], weights)) for row in rows if row["source"] == source]
        line(source, held_out)
        picks += held_out
    line("All, held out", picks)
    if options.fit:
        print("\nFITTED =", fit(rows))
    else:
        line("All, with the shipped weights", [(row, pick_website(row["evidence"], WEIGHTS)) for row in rows])
    outcomes = Counter((pick.confidence or "blank", is_right(pick.domain, row)) for row, pick in picks)
    for confidence in ("high", "medium", "low", "blank"):
        right, wrong = outcomes[confidence, True], outcomes[confidence, False]
        print(f"Held out, {confidence}: {right} of {right + wrong} right")


if __name__ == "__main__":
    main()
