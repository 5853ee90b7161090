"""What counts as right for each query of a benchmark: gold answers, gold URLs and TREC judgements."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from querymill.bench.gold import gold_answers, gold_urls, page_key
from querymill.stages.errors import InputError
from querymill.stages.records import Row


class Gold(NamedTuple):
    item: int  # the query's place in the benchmark
    kind: str  # "answer", "url" or "qrel"
    name: str  # as it is matched: folded words, a `page_key` or a hit's id
    grade: int = 1
    written: str = ""  # as the qrels spell it


def from_cells(rows: Sequence[Row], kind: str, column: str) -> list[Gold]:
    read: Callable[[object], list[str]] = gold_answers if kind == "answer" else gold_urls
    found = [
        Gold(item, kind, name)
        for item, row in enumerate(rows)
        for name in read(json.loads(row.cells or "{}").get(column))
    ]
    if not found:
        raise InputError(
            f'The column "{column}" holds no {"answer" if kind == "answer" else "URL"} for any of the '
            "benchmark's queries. Nothing was sent. Name another column."
        )
    return found


def from_qrels(rows: Sequence[Row], path: Path) -> list[Gold]:
    relevant: dict[str | None, dict[str, tuple[int, str]]] = defaultdict(dict)
    for topic, document, grade in _judgements(path, {row.id for row in rows}):
        relevant[topic][page_key(document) or document] = grade, document
    if not relevant:
        raise InputError(
            f"{path}: judges none of the benchmark's queries. Nothing was sent. "
            "Its first column must hold the ids of the query list."
        )
    return [
        Gold(item, "qrel", name, *judged)
        for item, row in enumerate(rows)
        for name, judged in relevant[row.id].items()
    ]


def _judgements(path: Path, topics: Collection[str | None]) -> Iterator[tuple[str, str, int]]:
    """Lines are `query 0 document grade`, or BEIR's `query document grade`. A document is a hit id or URL."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                fields = line.split()
                if len(fields) in (3, 4) and fields[-1].removeprefix("-").isdecimal() and len(fields[-1]) < 9:
                    if fields[0] in topics and int(fields[-1]) > 0:
                        yield fields[0], fields[-2], int(fields[-1])
                elif fields and number > 1:
                    raise InputError(
                        f"{path}:{number}: found {line.strip()[:60]!r}, not `query 0 document grade`. "
                        "Nothing was sent. Give a TREC qrels file."
                    )
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Nothing was sent.") from None
