"""Reading a list through once before anything is sent: what is left to do, and what it will cost."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import msgspec

from querymill.config.settings import Settings
from querymill.runs.ids import NOT_DONE
from querymill.runs.inputs import Inputs
from querymill.runs.resume import FolderState, spent_usd
from querymill.sinks.export.origin import Origin
from querymill.stages.batch import in_windows
from querymill.stages.cache.stage import Cache
from querymill.stages.errors import ConfigError
from querymill.stages.fetch.fetcher import NO_PROVIDER
from querymill.stages.fetch.providers.queues import queue_of
from querymill.stages.records import PRIORITIES, Options, Query, Row, UrlQuery
from querymill.stages.sqlite import Scratch
from querymill.stages.text import counted, shown

_CHUNK = 2048  # rows that are gone over many times, and stay in the processor's cache meanwhile
_SAMPLES = 5
_MOST_WARNINGS = 20
_QUICK_LOOK_UPS = 50_000  # a plan that nobody is asked about should not hold a long run up


class Rows(Protocol):
    """A query list, as `sources.open_source` gives it."""

    @property
    def path(self) -> Path | None: ...
    @property
    def streaming(self) -> bool: ...
    @property
    def description(self) -> str: ...
    @property
    def warnings(self) -> Sequence[str]: ...
    @property
    def domain_column(self) -> str | None: ...
    def origin(self) -> Origin: ...
    def __iter__(self) -> Iterator[Row]: ...


@dataclass(slots=True)
class Plan:
    """What a run is about to do. For a stream, the counts are not known beforehand."""

    providers: list[str]
    streaming: bool = False
    rows: int = 0  # one for each search: input rows, times templates, times `each`
    rows_done: int = 0
    bad_rows: int = 0
    unfiltered_rows: int = 0  # input rows to do whose cell for `include_domains` is empty
    distinct: int = 0  # searches that the folder does not hold yet
    cached: int = 0  # of those
    estimate_is_high: bool = False  # not all were looked up in the cache
    urls: int = 0
    pages: int = 0  # at most
    cost_usd: float | None = 0.0  # None if a price is not known
    pages_cost_usd: float | None = 0.0  # at most, if every page needs the dearest reader
    duration_s: float | None = None  # at the stated rate
    budget_left_usd: float | None = None
    paid: bool = False
    warnings: list[str] = field(default_factory=list)
    input_rows: int = 0
    beyond_limit: int = 0  # rows that are not done, and that a trial leaves
    paid_for: int = 0  # of the distinct ones: tasks that wait in a provider's queue
    begun: int = 0  # of the distinct ones: searches whose first pages the folder holds
    first_queries: list[dict[str, Any]] = field(default_factory=list)  # `query`, `label` and own `options`

    @property
    def searches(self) -> int:
        return self.distinct - self.cached


class Spool:
    """The rows to do, on disk, so that the urgent ones can go first wherever they stood."""

    def __init__(self, scratch: Scratch) -> None:
        self._db = scratch.add("CREATE TABLE to_do (priority TEXT, queries BLOB);")

    def add(self, queries: list[Query]) -> None:
        for tier in (tiers := {query.priority for query in queries}):
            chosen = [query for query in queries if query.priority == tier] if len(tiers) > 1 else queries
            self._db.execute("INSERT INTO to_do VALUES (?, ?)", (tier, msgspec.msgpack.encode(chosen)))

    def windows(self, size: int) -> Iterator[list[Query]]:
        decode = msgspec.msgpack.Decoder(list[Query | UrlQuery]).decode
        for tier in PRIORITIES:
            for (row,) in self._db.execute("SELECT rowid FROM to_do WHERE priority = ?", (tier,)).fetchall():
                [(queries,)] = self._db.execute("SELECT queries FROM to_do WHERE rowid = ?", (row,))
                yield from in_windows(decode(queries), size)


class Planner:
    """Makes the plan, and leaves the rows to do in `spool`. If `thorough`, it asks the cache for them all."""

    def __init__(
        self, settings: Settings, state: FolderState, inputs: Inputs, cache: Cache | None, *, thorough: bool
    ) -> None:
        self.spool = Spool(state.scratch)
        self.trial: list[str] | None = None if settings.limit is None else []  # the ids within the limit
        self._settings = settings
        self._state = state
        self._inputs = inputs
        self._cache = cache
        self._thorough = thorough
        self._last_unfiltered = 0  # the number of that input row

    def make(self, rows: Rows, check: Callable[[], None]) -> Plan:
        """`check` may raise to end it."""
        settings, state = self._settings, self._state
        # Even a stream is read first if rows are to be replaced, or left for later.
        read_first = settings.dry_run or settings.retry_failed or settings.retry_empty or settings.limit
        plan = Plan([each.name for each in settings.chain], streaming=rows.streaming and not read_first)
        if not plan.streaming:
            self._survey(plan, rows, check)
            state.ids.release()
        state.backlog.add(state.unread_hits(self.trial))
        _complete(plan, settings, state.backlog.waiting, spent_usd(state.folder))
        plan.warnings[:0] = rows.warnings
        if plan.unfiltered_rows:
            plan.warnings.append(
                f"{counted(plan.unfiltered_rows, 'row')} will search unfiltered, as the cell "
                f"{shown(rows.domain_column)} is empty."
            )
        if plan.distinct and not settings.chain:
            raise ConfigError(f"{NO_PROVIDER.message} Nothing was sent.")
        return plan

    def _survey(self, plan: Plan, rows: Rows, check: Callable[[], None]) -> None:
        """Count the rows into the plan, and spool those that are left to do."""
        state, by_options = self._state, Counter[Options]()
        spent_usd = 0.0  # on the searches that are begun
        surcharge_usd = 0.0
        consult = self._cache if self._cache and not self._cache.is_empty() else None
        for chunk in in_windows(rows, _CHUNK):
            check()
            queries = self._take(plan, chunk, filtered=bool(rows.domain_column))
            self.spool.add(queries)
            new = state.answers.first_of_their_search(queries)
            searches = [query for query in new if type(query) is not UrlQuery]
            if consult and not self._thorough and plan.distinct >= _QUICK_LOOK_UPS:
                consult, plan.estimate_is_high = None, True
            cached = consult.holds(searches) if consult else {}
            plan.bad_rows += len([query for query in queries if query.problem])
            plan.urls += len(new) - len(searches)
            plan.distinct += len(searches)
            plan.cached += len(cached)
            to_buy = [query for query in searches if query.key not in cached] if cached else searches
            if state.tickets:
                to_buy = [query for query in to_buy if query.key not in state.tickets]
                plan.paid_for += len(searches) - len(cached) - len(to_buy)
            for query in to_buy if state.search_pages.any else ():
                if pages := state.search_pages.of(query.key):
                    plan.begun += 1
                    spent_usd += pages[-1].cost_usd
            surcharge_usd += _surcharge(self._settings, to_buy)
            own = [query.options for query in to_buy if query.options is not self._settings.options]
            by_options.update(own)
            if len(own) < len(to_buy):  # hashing these for each row would be slow
                by_options[self._settings.options] += len(to_buy) - len(own)
            if len(by_options) > _CHUNK:
                _price(plan, self._settings, by_options)
        _price(plan, self._settings, by_options)
        if plan.cost_usd:
            plan.cost_usd = max(0, plan.cost_usd + surcharge_usd - spent_usd)

    def _take(self, plan: Plan, chunk: list[Row], *, filtered: bool) -> list[Query]:
        """Record these rows as part of the list, and return those that this run is to do."""
        state, within = self._state, len(chunk)
        ids, states = state.ids.assign(chunk)
        if not self._settings.dry_run:
            self._inputs.add(chunk, ids, states)
        if self.trial is not None:
            within = bisect_right(chunk, self._settings.limit or 0, key=lambda row: row.number)
            self.trial += ids[:within]
        queries = state.ids.to_do(chunk[:within], ids, states)
        if filtered:
            bare = {each.query_id for each in queries if not (each.problem or each.options.include_domains)}
            for row, query_id in zip(chunk, ids, strict=True):
                if query_id in bare and row.number != self._last_unfiltered:
                    plan.unfiltered_rows, self._last_unfiltered = plan.unfiltered_rows + 1, row.number
        beyond = states[within:].count(NOT_DONE)
        plan.rows += len(chunk)
        plan.input_rows = chunk[-1].number
        plan.beyond_limit += beyond
        plan.rows_done += len(chunk) - len(queries) - beyond
        fit = (row for row in chunk[:within] if not row.problem)
        for row in islice(fit, _SAMPLES - len(plan.first_queries)):
            plan.first_queries.append({"query": row.query, "label": row.label, "options": row.options or {}})
        return queries


def _price(plan: Plan, settings: Settings, by_options: Counter[Options]) -> None:
    first = settings.chain if settings.config.spread else settings.chain[:1]
    for options, count in by_options.items():
        settings.require_prices(options)
        _warn(plan, settings, options)
        prices = [endpoint.price("", options) for endpoint in first]
        if None in prices or plan.cost_usd is None:
            plan.cost_usd = None
        else:
            plan.cost_usd += count * max(filter(None, prices), default=0)
        if rate := sum(each.queries_per_second() or 0 for each in first):
            plan.duration_s = (plan.duration_s or 0) + count * first[0].provider.pages(options) / rate
    by_options.clear()


def _surcharge(settings: Settings, searches: list[Query]) -> float:
    """What their words add to the price of these searches, as `site:` does at some providers."""
    if not settings.chain or not (dearer := (first := settings.chain[0]).provider.dearer_query):
        return 0.0
    return sum(
        (first.price(query.text, query.options) or 0) - (first.price("", query.options) or 0)
        for query in searches
        if dearer.search(query.text)
    )


def _warn(plan: Plan, settings: Settings, options: Options) -> None:
    """Add what the providers cannot honour, once for each kind."""
    if len(plan.warnings) < _MOST_WARNINGS:
        found = (warning for each in settings.chain for warning in each.provider.warnings(options))
        by_kind = {warning.partition(" (")[0]: warning for warning in (*plan.warnings, *found)}
        plan.warnings = list(by_kind.values())


def _complete(plan: Plan, settings: Settings, unread_hits: int, spent: float) -> None:
    """Add the pages, the budget and what the providers cannot honour."""
    config = settings.config
    plan.pages = plan.urls + unread_hits + plan.distinct * config.pages.top
    reader_prices = [endpoint.price("", settings.options) for endpoint in settings.readers if plan.pages]
    plan.pages_cost_usd = (
        None if None in reader_prices else plan.pages * max(filter(None, reader_prices), default=0)
    )
    if plan.duration_s and (queue := queue_of(settings.chain[0].provider)):
        plan.duration_s += queue.terms.usual_s
    if config.budget is not None:
        plan.budget_left_usd = max(0, config.budget - spent)
    used = (settings.chain if plan.searches or plan.streaming else []) + (
        settings.readers if plan.pages or plan.streaming else []
    )
    plan.paid = any(endpoint.price("", settings.options) != 0 for endpoint in used)
    if not plan.searches:
        _warn(plan, settings, settings.options)
    plan.warnings += filter(None, (endpoint.missing_key for endpoint in settings.endpoints))
    for endpoint in settings.chain:
        if (note := endpoint.provider.profile.note) and endpoint.provider.settings.rate is None:
            plan.warnings.append(f"{endpoint.name}: {note}")
