"""A benchmark before anything is sent: its providers, its queries, what is right for each, and the caps."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from importlib.resources import files
from itertools import accumulate, cycle, islice, takewhile
from pathlib import Path
from typing import Any

import msgspec

from querymill.bench.gold import Gold, from_cells, from_qrels
from querymill.config.endpoints import Endpoint
from querymill.config.file import ConfigSource
from querymill.config.settings import Settings, make_settings
from querymill.runs.resume import kept_budget
from querymill.sources import open_source
from querymill.stages.errors import ConfigError, InputError, UsageError
from querymill.stages.identity import search_key
from querymill.stages.records import Options, Row
from querymill.stages.text import money
from querymill.stages.urls import as_url

DEFAULT_BUDGET_USD = 5
QUERIES, QUERIES_FOR_A_LIMIT, QUERIES_UNDER_LOAD = 100, 2000, 5000
TEXT_CHARS = 500
REQUESTS_A_QUERY = 2  # the default cap leaves room for retries and 429s
_UNJUDGED = {"answer": "gold answer", "url": "gold URL", "qrel": "relevant document in the qrels"}


@dataclass(frozen=True, slots=True)
class BenchOptions:
    """The flags of `querymill bench` that `run` does not have."""

    queries: int | None = None
    max_requests: int | None = None
    gold_answer: str | None = None
    gold_urls: str | None = None
    qrels: Path | None = None
    text_chars: int = TEXT_CHARS
    sample: bool = False
    seed: int | None = None
    find_limit: bool = False
    load: bool = False
    step_seconds: float = 2

    def __post_init__(self) -> None:
        if self.load and self.find_limit:
            raise UsageError("--load and --find-limit each set the pace. Choose one. Nothing was sent.")
        for name in ("queries", "max_requests", "text_chars", "step_seconds"):
            if (value := getattr(self, name)) is not None and not 0 < value < 1e9:
                raise UsageError(f"{name} is {value}; it must be above 0. Nothing was sent.")

    @property
    def compares(self) -> bool:
        """Whether each query is put to each provider. Under load, that is only for judging quality."""
        return not self.load or any(
            each is not None for each in (self.gold_answer, self.gold_urls, self.qrels)
        )


def bench_settings(
    config: ConfigSource, keywords: Mapping[str, Any], options: BenchOptions, out: Path | None
) -> Settings:
    """The settings with a budget, and with nothing that would spare a provider a query."""
    stated = make_settings(config, **keywords)
    table, budget = stated.table, stated.config.budget
    if stated.budget is None and out:
        budget = kept_budget(out)
    budget = DEFAULT_BUDGET_USD if budget is None else budget
    if options.find_limit or options.load:  # only a rate that the user has stated is a ceiling
        tables = stated.config.providers
        names = stated.config.chain or tables
        table = table | {"providers": {name: {"rate": "auto"} | tables.get(name, {}) for name in names}}
    changes = {"budget": budget, "cache": False, "similar": False, "pages": 0}
    changes["num_results"] = stated.options.num_results  # the same for all, whatever their pages hold
    settings = make_settings(table, **stated.keywords | changes)
    if not settings.chain:
        raise ConfigError("Name the providers to compare, as in `querymill bench -p exa -p brave`.")
    settings.require_keys()
    return settings


class BenchPlan:
    """Takes distinct queries from a list, as many as the caps allow."""

    def __init__(self, settings: Settings, options: BenchOptions, source: object) -> None:
        self.settings, self.options = settings, options
        self.warnings: list[str] = []
        self._passed_over = 0
        self._ids: set[str] = set()  # of the whole list, if there are qrels to match them
        usual = (
            QUERIES_FOR_A_LIMIT if options.find_limit else QUERIES if options.compares else QUERIES_UNDER_LOAD
        )
        count = min(options.queries or usual, options.max_requests or options.queries or usual)
        named = {"answer": options.gold_answer, "url": options.gold_urls}
        columns = {kind: name for kind, name in named.items() if name is not None}
        source = str(files("querymill.queries") / "sample.txt") if source is None else source
        with open_source(source, **settings.reading, needed=[*columns.values()]) as rows:
            listed = iter(rows)
            distinct = self._choose(listed, count)
            if options.qrels:
                self._ids.update(row.id for row in listed if row.id)
            self.description = rows.description
            self.warnings += rows.warnings
        if not distinct:
            raise InputError("The list has no query to benchmark with. Nothing was sent.")

        wanted = list(islice(cycle(distinct), count)) if options.find_limit else distinct
        self.rows = self._affordable(wanted, 0) if options.compares else []  # each is put to each provider
        self.load_rows: list[Row] = []  # the most that each is offered under load
        if options.load:
            most = min(QUERIES_UNDER_LOAD, options.max_requests or QUERIES_UNDER_LOAD) if self.rows else count
            self.load_rows = self._affordable(list(islice(cycle(distinct), most)), self.cost_usd)
        self.distinct = distinct[: len(self.rows or self.load_rows)]
        pages = max(endpoint.provider.pages(settings.options) for endpoint in settings.chain)
        usual_cap = REQUESTS_A_QUERY * pages * (len(self.rows) + len(self.load_rows))
        self.max_requests = options.max_requests or usual_cap

        self.gold: list[Gold] = []
        if options.qrels:
            self.gold, unshared = from_qrels(self.distinct, options.qrels, self._ids)
            self.warnings += unshared
        for kind, name in columns.items():
            self.gold += from_cells(self.distinct, kind, rows.needed[name])
        self.warnings += self._warnings(len(wanted))

    @property
    def depth(self) -> int:
        return self.settings.options.num_results or 10

    @property
    def cost_usd(self) -> float:
        return sum(map(self.cost_at, self.settings.chain))

    def caps(self) -> str:
        """What is about to be sent, in words."""
        names, cost = ", ".join(endpoint.name for endpoint in self.settings.chain), money(self.cost_usd)
        load = f"up to {len(self.load_rows):,} queries at a rising rate, which may draw 429s,"
        what = f"{len(self.rows):,} queries" if self.rows else load.capitalize()
        if self.rows and self.load_rows:
            what += f" and then {load}"
        return (
            f"{what} to each of {names}, for {'at most' if self.load_rows else 'about'} {cost}. Caps: "
            f"{self.max_requests:,} requests for each, and {money(self.settings.config.budget or 0)} in all."
        )

    def cost_at(self, endpoint: Endpoint) -> float:
        return sum(self._price(endpoint, row) for row in (*self.rows, *self.load_rows))

    def _search_options(self, row: Row) -> Options:
        return msgspec.structs.replace(self.settings.options, **row.options or {})

    def _price(self, endpoint: Endpoint, row: Row) -> float:
        return endpoint.price(row.query, self._search_options(row)) or 0

    def _searches(self, rows: Iterable[Row]) -> Iterator[tuple[str, Row]]:
        for row in rows:
            if row.id and self.options.qrels:
                self._ids.add(row.id)
            if row.problem or as_url(row.query):
                self._passed_over += 1
            else:
                yield search_key(row.query, self._search_options(row)), row

    def _choose(self, rows: Iterable[Row], count: int) -> list[Row]:
        """A sample is the searches with the lowest seeded hashes, so a larger one holds a smaller."""
        at_random, seed = self.options.sample or self.options.seed is not None, self.options.seed or 0
        chosen: dict[bytes, Row] = {}
        for key, row in self._searches(rows):
            chosen.setdefault(blake2b(f"{seed} {key}".encode(), digest_size=16).digest(), row)
            if not at_random and len(chosen) == count:
                break
            if len(chosen) > 2 * count:
                chosen = {lot: chosen[lot] for lot in heapq.nsmallest(count, chosen)}
        return [chosen[lot] for lot in (heapq.nsmallest(count, chosen) if at_random else chosen)]

    def _affordable(self, rows: list[Row], promised_usd: float) -> list[Row]:
        budget = self.settings.config.budget or 0
        for options in set(map(self._search_options, rows)):
            self.settings.require_prices(options)
        totals = accumulate(
            sum(self._price(endpoint, row) for endpoint in self.settings.chain) for row in rows
        )
        count = sum(1 for _ in takewhile(lambda total: promised_usd + total <= budget + 1e-9, totals))
        if not count:
            what = "leaves nothing for --load" if promised_usd else "does not buy one query from each"
            raise ConfigError(f"A budget of {money(budget)} {what}. Raise --budget.")
        return rows[:count]

    def _warnings(self, wanted: int) -> Iterator[str]:
        if self._passed_over:
            yield f"{self._passed_over:,} rows are passed over: they are URLs, or cannot be searched."
        if 0 < len(self.rows) < wanted:
            yield f"The budget buys {len(self.rows):,} of {wanted:,} queries. Raise --budget for the rest."
        for kind, what in _UNJUDGED.items():
            judged = len({gold.item for gold in self.gold if gold.kind == kind})
            if 0 < judged < len(self.distinct):
                yield (
                    f"{len(self.distinct) - judged:,} of {len(self.distinct):,} queries have no {what}, so "
                    "they are left unjudged."
                )
        if self.options.text_chars != TEXT_CHARS and self.options.gold_answer is None:
            yield "--text-chars has no effect without --gold-answer."
        by_account = defaultdict[str, list[str]](list)
        for endpoint in self.settings.chain if self.rows else ():
            by_account[endpoint.keys[0].fingerprint].append(endpoint.name)
        for names in by_account.values():
            if len(names) > 1:
                yield f"{', '.join(names)}: these share an account, so each may slow the others."
        for endpoint in self.settings.chain:
            yield from endpoint.provider.warnings(self.settings.options)
