"""What a benchmark's folder says of each provider. The figures come from the files of queries/bench/."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from querymill.bench.figures import LABELS, Overlap, Score, Scores
from querymill.bench.gold import Gold, page_key, passage
from querymill.bench.plan import TEXT_CHARS, BenchPlan
from querymill.bench.verdict import QueryScores, Z, compare, mean_interval
from querymill.config.endpoints import Endpoint
from querymill.runs.diagnosis import diagnose_account
from querymill.sinks.export import replacing
from querymill.sinks.folder.database import connect, records
from querymill.sinks.folder.schema import ScoreRow
from querymill.sinks.folder.writer import Folder
from querymill.sinks.views import read_query
from querymill.stages.fetch.providers.queues import queue_of
from querymill.stages.records import Row

FEWEST_REQUESTS, SHORTEST_S = 4, 0.5  # for a rate
ENOUGH_ANSWERED = 0.9  # of the queries, for a verdict: the rest score 0, which is not their quality


class Asked(NamedTuple):
    query_id: str
    provider: str
    item: int  # the query's place in the benchmark


def score(folder: Folder, plan: BenchPlan, asked: Sequence[Asked], causes: Mapping[str, str]) -> Scores:
    """Also writes the `scores` table and the TREC run files. `causes` say why queries are pending."""
    with connect(folder.path) as db:
        _prepare(db, plan, asked)
        scores = Scores(
            [
                _work(db, each, causes.get(each.name), diagnose=plan.options.find_limit)
                for each in plan.settings.chain
            ],
            [Overlap(*row) for row in _run(db, "overlap").fetchall()],
            warnings=list(_warnings(db, plan)),
        )
        if plan.gold:
            _judge(db, scores)
        for each in scores.providers if plan.rows else ():
            _write_trec_run(db, folder.path / "trec", each.provider, _topics(plan.distinct))
        draft, figures = folder.draft("scores"), _run(db, "scores")
        while rows := figures.fetchmany(4096):
            draft.add([ScoreRow(*row) for row in rows])
    draft.commit()
    return scores


def _run(db: DuckDBPyConnection, name: str, **parameters: object) -> DuckDBPyConnection:
    return db.execute(read_query(f"bench/{name}"), parameters)


def _prepare(db: DuckDBPyConnection, plan: BenchPlan, asked: Sequence[Asked]) -> None:
    for name, kind, rows in (("asked", Asked, asked), ("gold", Gold, plan.gold)):
        types = {field: pa.int64() if t is int else pa.string() for field, t in kind.__annotations__.items()}
        db.register(name, pa.Table.from_pylist([row._asdict() for row in rows], pa.schema(types)))
    db.create_function("page_key", page_key)
    db.create_function("passage", passage)
    settings = {"depth": plan.depth, "text_chars": plan.options.text_chars, "items": len(plan.distinct)}
    for name, value in settings.items():
        db.execute(f'SET VARIABLE "{name}" = {int(value)}')
    _run(db, "hits")
    _run(db, "marks")


def _warnings(db: DuckDBPyConnection, plan: BenchPlan) -> Iterator[str]:
    for provider, count, total, warning in _run(db, "warnings").fetchall():
        if not any(warning in told for told in plan.warnings):
            yield f"{provider}, {count:,} of {total:,} queries: {warning}."
    if plan.options.gold_answer and plan.options.text_chars > TEXT_CHARS:
        for provider, longest in _run(db, "snippets_only").fetchall():
            yield (
                f"{provider} gives only titles and snippets, of at most {longest:,} characters, so a higher "
                "--text-chars has no effect. For your own engine, name the full text with `fields.text`."
            )


def _shortfall(found: Score, cause: str | None) -> str | None:
    asked = found.answered + found.failed + found.pending
    if found.answered < ENOUGH_ANSWERED * asked:
        why = f" ({cause.rstrip('.')})" if cause else ""
        return f"{found.provider} answered {found.answered:,} of {asked:,} queries{why}"
    if found.empty == found.answered > 0:
        return f"{found.provider} had no hit for any query"
    return None


def _work(db: DuckDBPyConnection, endpoint: Endpoint, cause: str | None, *, diagnose: bool) -> Score:
    queued = queue_of(endpoint.provider) is not None
    [figures] = records(_run(db, "work", provider=endpoint.name, z=Z, queued=queued))
    account, seconds, replies, paced, error, intervals = map(
        figures.pop, ("account", "seconds", "replies", "paced", "error", "intervals")
    )
    found = Score(**figures, queries_per_second=None)
    found.shortfall = _shortfall(found, cause if found.pending > found.failed else error)
    found.intervals = {figure: tuple(ends) for figure, ends in intervals.items() if None not in ends}
    if replies >= FEWEST_REQUESTS and seconds >= SHORTEST_S:
        found.queries_per_second = paced / seconds
    else:
        found.queries_per_second_reason = (
            f"{replies:,} answered requests in {seconds:.2f} s are too small a sample; "
            f"a rate takes {FEWEST_REQUESTS} and {SHORTEST_S} s. Raise --queries."
        )
    if diagnose and account:
        diagnosis = diagnose_account(db, account)
        found.enforcement, found.rate = diagnosis.describe(), diagnosis.rate
    return found


def _judge(db: DuckDBPyConnection, scores: Scores) -> None:
    found = {(row["system"], row["provider"], row["metric"]): row for row in records(_run(db, "series"))}
    scores.metrics = {name: label for name, label in LABELS.items() if ("fusion", "", name) in found}
    by_query: dict[str, dict[str, QueryScores]] = defaultdict(dict)
    for provider in scores.providers:
        for metric in scores.metrics:
            row = found["provider", provider.provider, metric]
            by_query[metric][provider.provider] = each = QueryScores(
                np.array(row["marks"]), np.array(row["pending"])
            )
            setattr(provider, metric, row["mean"])
            provider.intervals[metric] = mean_interval(each.values)
            scores.judged[metric] = len(each.values)
        _price_correct_answers(provider, by_query["mrr"][provider.provider])
    for provider in scores.providers:  # the reciprocal rank that is called mrr goes by its own name too
        for metric, sibling in (("url_mrr", "url_recall"), ("rr", "ndcg")):
            if sibling in scores.metrics and metric not in scores.metrics:
                setattr(provider, metric, provider.mrr)
                provider.intervals[metric] = provider.intervals["mrr"]
    scores.comparisons = compare(by_query)
    unsound = {each.provider for each in scores.providers if each.shortfall}
    for pair in scores.comparisons:
        if unsound & {pair.a, pair.b}:
            pair.winner = pair.queries_needed = None
    if len(scores.providers) > 1:
        scores.fusion = {name: found["fusion", "", name]["mean"] for name in scores.metrics}
        scores.pooled = {
            name: found["pooled", "", name]["mean"] for name in scores.metrics if "recall" in name
        }


def _price_correct_answers(provider: Score, reciprocal_ranks: QueryScores) -> None:
    """What a query cost, over the share of judged queries that had something right among their hits."""
    correct = (reciprocal_ranks.values > 0)[~reciprocal_ranks.pending].astype(float)
    if correct.any():
        price = provider.cost_usd / (provider.answered + provider.failed)
        provider.cost_per_correct_usd = price / float(correct.mean())
        if (ends := mean_interval(correct))[0]:
            provider.intervals["cost_per_correct_usd"] = (price / ends[1], price / ends[0])


def _topics(rows: Sequence[Row]) -> list[str]:
    """A query's id, or else its row's number. Further searches of one row are numbered."""
    topics, seen = [], Counter[str]()
    for row in rows:
        seen[topic := _one_word(row.id or str(row.number))] += 1
        topics.append(topic if seen[topic] == 1 else f"{topic}.{seen[topic]}")
    return topics


def _write_trec_run(db: DuckDBPyConnection, place: Path, provider: str, topics: Sequence[str]) -> None:
    place.mkdir(exist_ok=True)
    result, tag = _run(db, "trec", provider=provider), _one_word(provider)
    with (
        replacing(place / f"{quote(provider, safe='')}.run") as path,
        path.open("w", encoding="utf-8") as file,
    ):
        while rows := result.fetchmany(4096):
            for item, document, rank in rows:
                file.write(f"{topics[item]} Q0 {_one_word(document)} {rank} {1 / rank:.9f} {tag}\n")


def _one_word(text: str) -> str:
    return re.sub(r"\s", "_", text)
