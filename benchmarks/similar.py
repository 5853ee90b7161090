"""Semantic dedup: precision and recall on model-labelled pairs, and look-up cost as the index grows.

python benchmarks/similar.py [--sizes 1000,10000,100000] [--mistakes] [--list FILE]
"""

import argparse
import csv
import random
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np

from querymill.stages.similar.index import Model, SimilarIndex
from querymill.stages.similar.settings import SimilarSettings

PAIRS = Path(__file__).with_name("similar_pairs")
SETTINGS = SimilarSettings()
PROBES = 300


def read_pairs(name: str) -> list[dict[str, str]]:
    with (PAIRS / f"{name}.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def score(pairs: list[dict[str, str]], merged: list[bool]) -> str:
    same = [pair["label"] == "same" for pair in pairs]
    right = sum(a and b for a, b in zip(same, merged, strict=True))
    return (
        f"precision {right}/{sum(merged)} = {right / max(sum(merged), 1):6.1%}   "
        f"recall {right}/{sum(same)} = {right / sum(same):6.1%}"
    )


def quality(scratch: Path, mistakes: bool) -> None:
    model = Model(SETTINGS.model)
    for name in ("tuning", "held-out"):
        pairs = read_pairs(name)
        with closing(SimilarIndex(SETTINGS, scratch)) as index:
            merged = [
                index.match([(pair[side], str(n), side) for side in ("first", "second")])[1] is not None
                for n, pair in enumerate(pairs)
            ]
        print(f"\n{name}: {len(pairs)} pairs\n  querymill            {score(pairs, merged)}")
        cosines = [model.similarity(pair["first"], pair["second"]) for pair in pairs]
        for least in (0.9, 0.95, 0.98):
            print(f"  cosine alone, {least:.2f}   {score(pairs, [cosine >= least for cosine in cosines])}")
        groups = [f"{pair['label']}/{pair['group']}" for pair in pairs]
        hits = Counter(group for group, yes in zip(groups, merged, strict=True) if yes)
        print("  merged:", ", ".join(f"{group} {hits[group]}/{n}" for group, n in Counter(groups).items()))
        for pair, yes in zip(pairs, merged, strict=True):
            if yes != (pair["label"] == "same") and (yes or mistakes):
                print(f"  {'WRONG MERGE' if yes else 'missed'}: {pair['first']} | {pair['second']}")


def cost(scratch: Path, sizes: list[int]) -> None:
    """All queries share one template: the worst case for an index that looks at near neighbours."""
    rng = random.Random(1)
    words = sorted(
        {word for pair in read_pairs("tuning") for word in pair["first"].split() if word.isalpha()}
    )
    words = [word for word in words if len(word) > 5]
    places: list[str] = []

    def new_place() -> str:
        return f"{rng.choice(words)} {rng.choice(words)} {rng.randrange(10**4, 10**9)}"

    def per_query_us(index: SimilarIndex, texts: list[str]) -> tuple[float, int]:
        start = time.process_time()
        found = index.match([(text, "", text) for text in texts])
        return (time.process_time() - start) / len(texts) * 1e6, sum(key is not None for key in found)

    print("\nµs of CPU a query\n     size  remember  new query  reworded (merged)  scan of all vectors")
    with closing(SimilarIndex(SETTINGS, scratch)) as index:
        for size in sizes:
            added = [new_place() for _ in range(size - len(places))]
            start = time.process_time()
            index.remember([(f"hotels in {place}", "", place) for place in added])
            remember_us = (time.process_time() - start) / len(added) * 1e6
            places += added
            new_us, _ = per_query_us(index, [f"hotels in {new_place()}" for _ in range(PROBES)])
            again_us, merged = per_query_us(
                index, [f"{place} hotels" for place in rng.sample(places, PROBES)]
            )
            print(
                f"{size:9,}  {remember_us:8.0f}  {new_us:9.0f}  {again_us:7.0f} ({merged}/{PROBES})  "
                f"{scan_us(size):19.0f}"
            )


def scan_us(size: int) -> float:
    """The usual design: one product with every vector, in memory. Its embedding step is not counted."""
    block = np.ones((min(size, 200_000), 384), np.float32)
    start = time.process_time()
    for _ in range(10 * size // len(block)):
        (block @ block[0]).argmax()
    return (time.process_time() - start) / 10 * 1e6


def preview(scratch: Path, path: Path) -> None:
    lines = list(dict.fromkeys(path.read_text(encoding="utf-8").splitlines()))
    with closing(SimilarIndex(SETTINGS, scratch)) as index:
        found = index.match([(line, "", line) for line in lines])
    for line, earlier in zip(lines, found, strict=True):
        if earlier:
            print(f"{line} | {earlier}")
    print(f"{sum(map(bool, found))} of {len(lines)} distinct lines merged")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", default="1000,10000,100000,1000000", help="rising sizes of the index")
    parser.add_argument("--mistakes", action="store_true", help="also list the pairs that were missed")
    parser.add_argument("--list", type=Path, help="instead, show the merges in a file of one query a line")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.list:
            preview(Path(scratch), args.list)
        else:
            quality(Path(scratch), args.mistakes)
            cost(Path(scratch), [int(size) for size in args.sizes.split(",")])


if __name__ == "__main__":
    main()
