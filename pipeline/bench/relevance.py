"""nDCG and recall against TREC relevance judgements, as trec_eval defines them."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from statistics import fmean
from typing import TypeAlias

from duckdb import DuckDBPyConnection

from querymill.stages.errors import InputError
from querymill.stages.urls import as_url

Qrels: TypeAlias = dict[str, dict[str, int]]  # the grade of each relevant document, by query id

_RANKINGS = """
SELECT id, list([provider_id, canonical_url] ORDER BY rank) FROM queries q JOIN results USING (query_id)
WHERE q.provider = $1 GROUP BY id, query_id
"""


def read_qrels(path: Path, query_ids: Collection[str | None]) -> Qrels:
    """Lines are `query 0 document grade`, or BEIR's `query document grade`. A document is a hit id or URL."""
    qrels: Qrels = defaultdict(dict)
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                fields = line.split()
                if len(fields) in (3, 4) and fields[-1].removeprefix("-").isdecimal() and len(fields[-1]) < 9:
                    if fields[0] in query_ids and int(fields[-1]) > 0:
                        qrels[fields[0]][as_url(fields[-2]) or fields[-2]] = int(fields[-1])
                elif fields and number > 1:
                    raise InputError(
                        f"{path}:{number}: found {line.strip()[:60]!r}, not `query 0 document grade`. "
                        "Nothing was sent. Give a TREC qrels file."
                    )
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Nothing was sent.") from None
    if not qrels:
        raise InputError(
            f"{path}: judges none of the benchmark's queries. Nothing was sent. "
            "Its first column must hold the ids of the query list."
        )
    return dict(qrels)


def judge(db: DuckDBPyConnection, provider: str, qrels: Qrels, depth: int) -> tuple[float, float]:
    """The mean nDCG and recall at `depth`. A judged query that has no answer scores 0."""
    rankings = dict(db.execute(_RANKINGS, [provider]).fetchall())
    ndcg, recall = [], []
    for query_id, grades in qrels.items():
        unfound = dict(grades)
        gains = [
            unfound.pop(next((name for name in names if name in unfound), ""), 0)
            for names in rankings.get(query_id, [])[:depth]
        ]
        ndcg.append(_dcg(gains) / _dcg(sorted(grades.values(), reverse=True)[:depth]))
        recall.append(1 - len(unfound) / len(grades))
    return fmean(ndcg), fmean(recall)


def _dcg(gains: Iterable[int]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
