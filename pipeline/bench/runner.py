"""Running a benchmark: all providers side by side, then each under load, into one run folder."""

import math
import os
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import trio

from querymill.bench.figures import Scores
from querymill.bench.load import Ramp, read_curve
from querymill.bench.plan import TEXT_CHARS, BenchOptions, BenchPlan, bench_settings
from querymill.bench.provider_run import ProviderSink, open_provider_run
from querymill.bench.scores import Asked, score
from querymill.bench.verdict import verdict
from querymill.config.endpoints import Endpoint
from querymill.config.file import ConfigSource
from querymill.config.settings import READING, check_keywords
from querymill.config.state import open_store
from querymill.runs import resume
from querymill.runs.ids import RowIds
from querymill.runs.progress import Tally, Watcher
from querymill.runs.session import Session, StopSignal
from querymill.sinks.folder.parts import scan
from querymill.sinks.folder.writer import Folder, open_folder
from querymill.stages.errors import Notices, StorageError
from querymill.stages.fetch.providers.queues import queue_of
from querymill.stages.limit.account import Shared
from querymill.stages.limit.budget import Budget
from querymill.stages.options import OPTIONS
from querymill.stages.records import Query, Row
from querymill.stages.sqlite import Scratch

TIMED_ALONE = 10  # queries that go one by one to a provider that takes batches


class BenchRunner:
    """One invocation. The folder's finished queries are not asked again; a load is always measured anew."""

    def __init__(self, plan: BenchPlan, out: Path | None, watcher: Watcher) -> None:
        self.sending = self.interrupted = False
        self._plan, self._settings, self._watcher = plan, plan.settings, watcher
        self._out = out or Path(time.strftime("bench-%Y%m%d-%H%M%S"))
        self._notify = Notices(watcher.warn)
        self._stop = StopSignal()
        self._tally = Tally()
        self._canaries: list[tuple[str, Query]] = []
        self._asked: list[Asked] = []
        self._ramps: list[tuple[Endpoint, Ramp]] = []
        self._pending_reasons: list[str] = []
        self._causes: dict[str, str] = {}  # of each provider's pending queries

    def interrupt(self) -> None:
        """Let requests in flight land, then score what there is. Safe from a signal handler."""
        self.interrupted = True
        self._stop.set()

    def execute(self) -> Scores:
        with open_folder(self._out) as folder:
            resume.check_options(folder, self._settings)
            resume.keep_options(folder, self._settings)
            to_do = self._to_do(folder)
            self._canaries += resume.known_good(folder, self._settings.options)
            self.sending = True
            session = Session(folder, self._settings, self._watcher, self._stop, self._tally, self._notify)
            session.send(partial(self._send, session, to_do))
            if session.troubles:
                raise StorageError(session.troubles[0])
            scores = self._score(folder)
            summary = session.summary(interrupted=self.interrupted)
            summary.queries_pending = sum(each.pending for each in scores.providers)
            summary.pending_reasons = self._pending_reasons
            summary.count(self._out)
            session.finish(summary, bench=scores)
        return scores

    def _identify(self, folder: Folder, rows: Sequence[Row], variant: str, *, repeats: bool) -> list[Query]:
        settings, path = self._settings, folder.scratch / uuid.uuid4().hex
        with Scratch(path) as scratch:
            ids = RowIds(scratch, settings.options, settings.priority, variant=variant, dedup=not repeats)
            return ids.identify(rows)

    def _to_do(self, folder: Folder) -> dict[str, list[Query]]:
        plan, to_do = self._plan, {}
        done = {each for rows in scan(folder.path, "queries", ["query_id"]) for each in rows[0].to_pylist()}
        for name in (endpoint.name for endpoint in self._settings.chain):
            queries = self._identify(folder, plan.rows, name, repeats=plan.options.find_limit)
            self._asked += (Asked(query.query_id, name, item) for item, query in enumerate(queries))
            to_do[name] = [query for query in queries if query.query_id not in done]
        self._tally.rows_to_do = None if plan.options.load else sum(map(len, to_do.values()))
        return to_do

    def _budgets(self, spent_usd: float) -> dict[str, Budget]:
        """Each has its share of the money by price, so that the quickest cannot spend another's."""
        plan, left = self._plan, max(0, (self._settings.config.budget or 0) - spent_usd)
        costs = {endpoint.name: plan.cost_at(endpoint) for endpoint in self._settings.chain}
        total = sum(costs.values())
        return {
            name: Budget(left * (cost / total if total else 1 / len(costs)), requests_left=plan.max_requests)
            for name, cost in costs.items()
        }

    async def _send(self, session: Session, to_do: dict[str, list[Query]]) -> None:
        folder, budgets = session.folder, self._budgets(session.budget.spent_usd)
        stopping, chain = trio.Event(), self._settings.chain
        self._stop.connect(stopping.set)

        async def compare(endpoint: Endpoint) -> None:
            sink, queries = ProviderSink(session, budgets[endpoint.name]), iter(to_do[endpoint.name])
            if self._plan.options.find_limit:
                endpoint = replace(endpoint, policy=msgspec.structs.replace(endpoint.policy, explore=True))
            async with open_provider_run(self._settings, endpoint, sink, stopping, self._canaries) as (
                _,
                outbox,
            ):
                if (
                    endpoint.batch_size > 1
                    and not queue_of(endpoint.provider)
                    and not self._plan.options.find_limit
                ):
                    await _send_one_by_one(islice(queries, TIMED_ALONE), outbox, sink)
                while window := list(islice(queries, self._settings.config.window_size)):
                    await folder.caught_up()
                    await outbox.send(window)
            if sink.deferral:
                self._causes[endpoint.name] = sink.deferral.message
                self._pending_reasons.append(f"{endpoint.name} has pending queries. {sink.deferral.message}")

        async with trio.open_nursery() as services:
            services.start_soon(self._watch)
            async with trio.open_nursery() as side_by_side:
                for endpoint in chain:
                    if to_do[endpoint.name]:
                        side_by_side.start_soon(compare, endpoint)
            # In turn, or they would compete for this machine's processor and line.
            for endpoint in chain if self._plan.options.load else ():
                if not stopping.is_set():
                    sink = ProviderSink(session, budgets[endpoint.name])
                    await self._load(folder, endpoint, sink, stopping)
            services.cancel_scope.cancel()

    async def _load(
        self, folder: Folder, endpoint: Endpoint, sink: ProviderSink, stopping: trio.Event
    ) -> None:
        plan, name = self._plan, endpoint.name
        queries = self._identify(folder, plan.load_rows, f"{name} {sink.session.run_id}", repeats=True)
        waiting = iter(queries)

        async def offer(count: int) -> None:
            await outbox.send(list(islice(waiting, count)))

        await self._forget_pace(endpoint)
        ramp = Ramp(
            sink, offer, len(queries), plan.options.step_seconds, endpoint.queries_per_second() or math.inf
        )
        self._ramps.append((endpoint, ramp))
        if not endpoint.policy.ceiling:  # no pacing until the provider objects, and no margin after that
            policy = msgspec.structs.replace(endpoint.policy, unlimited=True, headroom=1)
            endpoint = replace(endpoint, policy=policy)
        async with open_provider_run(self._settings, endpoint, sink, stopping, self._canaries) as (
            mill,
            outbox,
        ):
            await ramp.climb()
            mill.stop()
        if not plan.rows:
            finished = set(sink.finished)
            self._asked += (
                Asked(q.query_id, name, n) for n, q in enumerate(queries) if q.query_id in finished
            )
        if not sink.finished or (sink.deferral and sink.deferral.kind != "budget"):
            self._pending_reasons.append(
                f"{name}: the load was cut short. {sink.deferral.message if sink.deferral else ''}"
            )

    async def _forget_pace(self, endpoint: Endpoint) -> None:
        """A limit learned in the past would hold the load back, and so be found again."""
        names = [f"pace:{min(key.fingerprint for key in keys)}" for keys in endpoint.groups]
        async with open_store(self._settings.config, self._notify) as store:
            await store.update(
                names, lambda *_: (dict.fromkeys(names, msgspec.msgpack.encode(Shared())), None)
            )

    async def _watch(self) -> None:
        while True:
            self._watcher.progress(self._tally)
            await trio.sleep(self._watcher.progress_every_s)

    def _score(self, folder: Folder) -> Scores:
        scores = score(folder, self._plan, self._asked, self._causes)
        scores.load = [read_curve(endpoint, ramp) for endpoint, ramp in self._ramps]
        scores.verdict, scores.folder = verdict(scores), str(self._out)
        told = [cause for cause in self._causes.values() if cause.rstrip(".") in scores.verdict]
        untold = [each for each in self._pending_reasons if not each.endswith(tuple(told))]
        scores.warnings = [*self._plan.warnings, *scores.warnings, *untold]
        unfinished = self._pending_reasons or any(each.pending for each in scores.providers)
        failed = any(each.failed for each in scores.providers)
        scores.exit_code = 130 if self.interrupted else 4 if unfinished else 3 if failed else 0
        return scores


async def _send_one_by_one(
    queries: Iterable[Query], outbox: trio.MemorySendChannel[list[Query]], sink: ProviderSink
) -> None:
    """A batch's latency is not a query's, so some are timed alone. Any trouble ends that."""
    for query in queries:
        sink.heard, done = trio.Event(), len(sink.finished)
        await outbox.send([query])
        await sink.heard.wait()
        if len(sink.finished) == done:
            break


def benchmark(
    source: object = None,
    out: str | os.PathLike[str] | None = None,
    *,
    providers: str | Sequence[str] | None = None,
    config: ConfigSource = None,
    budget: float | None = None,
    queries: int | None = None,
    max_requests: int | None = None,
    gold_answer: str | None = None,
    gold_urls: str | None = None,
    qrels: str | os.PathLike[str] | None = None,
    text_chars: int = TEXT_CHARS,
    sample: bool = False,
    seed: int | None = None,
    find_limit: bool = False,
    load: bool = False,
    step_seconds: float = 2,
    dry_run: bool = False,
    **options: Any,
) -> Scores:
    """Send the same queries to each provider and compare them. The keywords are the command's flags.

    Blocks. After a dry run there are no figures, and `verdict` gives the caps.
    """
    own = BenchOptions(
        queries=queries,
        max_requests=max_requests,
        gold_answer=gold_answer,
        gold_urls=gold_urls,
        qrels=None if qrels is None else Path(qrels),
        text_chars=text_chars,
        sample=sample,
        seed=seed,
        find_limit=find_limit,
        load=load,
        step_seconds=step_seconds,
    )
    check_keywords("benchmark", options, (*OPTIONS, *READING))
    keywords = options | {"providers": providers, "budget": budget}
    folder = None if out is None else Path(out)
    plan = BenchPlan(bench_settings(config, keywords, own, folder), own, source)
    if dry_run:
        return Scores([], [], verdict=plan.caps(), warnings=plan.warnings)
    return BenchRunner(plan, folder, Watcher()).execute()
