"""Carrying a benchmark out: all providers side by side, then each under load, into one run folder."""

import math
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
import trio

from querymill.bench.figures import Scores
from querymill.bench.heat import HeatLog, open_heat
from querymill.bench.knee import read_curve
from querymill.bench.load import Ramp
from querymill.bench.scores import Asked, score
from querymill.bench.trial import Trial
from querymill.bench.verdict import verdict
from querymill.config.endpoints import Endpoint
from querymill.config.state import open_store
from querymill.runs import resume
from querymill.runs.ids import RowIds
from querymill.runs.progress import Tally, Watcher
from querymill.runs.session import Session, StopSignal
from querymill.sinks.folder.parts import scan
from querymill.sinks.folder.writer import Folder, open_folder
from querymill.stages.errors import Notices, StorageError
from querymill.stages.limit.account import Shared
from querymill.stages.limit.budget import Budget
from querymill.stages.records import Query, Row
from querymill.stages.sqlite import Scratch


class Contest:
    """One invocation. The folder's finished queries are not asked again; a load is always measured anew."""

    def __init__(self, trial: Trial, out: Path | None, watcher: Watcher) -> None:
        self.sending = self.interrupted = False
        self._trial, self._settings, self._watcher = trial, trial.settings, watcher
        self._out = out or Path(time.strftime("bench-%Y%m%d-%H%M%S"))
        self._notify = Notices(watcher.warn)
        self._stop = StopSignal()
        self._tally = Tally()
        self._canaries: list[tuple[str, Query]] = []
        self._asked: list[Asked] = []
        self._ramps: list[tuple[Endpoint, Ramp]] = []
        self._held_up: list[str] = []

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
            summary.pending_reasons = self._held_up
            summary.count(self._out)
            session.finish(summary, bench=scores)
        return scores

    def _identify(self, folder: Folder, rows: Sequence[Row], variant: str, *, repeats: bool) -> list[Query]:
        settings, path = self._settings, folder.scratch / uuid.uuid4().hex
        with Scratch(path) as scratch:
            ids = RowIds(scratch, settings.options, settings.priority, variant=variant, dedup=not repeats)
            return ids.identify(rows)

    def _to_do(self, folder: Folder) -> dict[str, list[Query]]:
        trial, to_do = self._trial, {}
        done = {each for rows in scan(folder.path, "queries", ["query_id"]) for each in rows[0].to_pylist()}
        for name in (endpoint.name for endpoint in self._settings.chain):
            queries = self._identify(folder, trial.rows, name, repeats=trial.terms.find_limit)
            self._asked += (Asked(query.query_id, name, item) for item, query in enumerate(queries))
            to_do[name] = [query for query in queries if query.query_id not in done]
        self._tally.rows_to_do = None if trial.terms.load else sum(map(len, to_do.values()))
        return to_do

    def _budgets(self, spent_usd: float) -> dict[str, Budget]:
        """Each has its share of the money by price, so that the quickest cannot spend another's."""
        trial, left = self._trial, max(0, (self._settings.config.budget or 0) - spent_usd)
        costs = {endpoint.name: trial.cost_at(endpoint) for endpoint in self._settings.chain}
        total = sum(costs.values())
        return {
            name: Budget(left * (cost / total if total else 1 / len(costs)), requests_left=trial.max_requests)
            for name, cost in costs.items()
        }

    async def _send(self, session: Session, to_do: dict[str, list[Query]]) -> None:
        folder, budgets = session.folder, self._budgets(session.budget.spent_usd)
        stopping, chain = trio.Event(), self._settings.chain
        self._stop.connect(stopping.set)

        async def compare(endpoint: Endpoint) -> None:
            log, queries = HeatLog(session, budgets[endpoint.name]), iter(to_do[endpoint.name])
            if self._trial.terms.find_limit:
                endpoint = replace(endpoint, policy=msgspec.structs.replace(endpoint.policy, explore=True))
            async with open_heat(self._settings, endpoint, log, stopping, self._canaries) as (_, outbox):
                while window := list(islice(queries, self._settings.config.window_size)):
                    await folder.caught_up()
                    await outbox.send(window)
            if log.held_up:
                self._held_up.append(f"{endpoint.name} has pending queries. {log.held_up.message}")

        async with trio.open_nursery() as services:
            services.start_soon(self._watch)
            async with trio.open_nursery() as side_by_side:
                for endpoint in chain:
                    if to_do[endpoint.name]:
                        side_by_side.start_soon(compare, endpoint)
            # In turn, or they would compete for this machine's processor and line.
            for endpoint in chain if self._trial.terms.load else ():
                if not stopping.is_set():
                    log = HeatLog(session, budgets[endpoint.name])
                    await self._load(folder, endpoint, log, stopping)
            services.cancel_scope.cancel()

    async def _load(self, folder: Folder, endpoint: Endpoint, log: HeatLog, stopping: trio.Event) -> None:
        trial, name = self._trial, endpoint.name
        queries = self._identify(folder, trial.load_rows, f"{name} {log.session.run_id}", repeats=True)
        waiting = iter(queries)

        async def offer(count: int) -> None:
            await outbox.send(list(islice(waiting, count)))

        await self._forget_pace(endpoint)
        ramp = Ramp(
            log, offer, len(queries), trial.terms.step_seconds, endpoint.queries_per_second() or math.inf
        )
        self._ramps.append((endpoint, ramp))
        if not endpoint.policy.ceiling:  # no pacing until the provider objects, and no margin after that
            policy = msgspec.structs.replace(endpoint.policy, unlimited=True, headroom=1)
            endpoint = replace(endpoint, policy=policy)
        async with open_heat(self._settings, endpoint, log, stopping, self._canaries) as (mill, outbox):
            await ramp.climb()
            mill.stop()
        if not trial.rows:
            finished = set(log.finished)
            self._asked += (
                Asked(q.query_id, name, n) for n, q in enumerate(queries) if q.query_id in finished
            )
        if not log.finished or (log.held_up and log.held_up.kind != "budget"):
            self._held_up.append(
                f"{name}: the load was cut short. {log.held_up.message if log.held_up else ''}"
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
        scores = score(folder, self._trial, self._asked)
        scores.load = [read_curve(endpoint, ramp) for endpoint, ramp in self._ramps]
        scores.warnings = [*self._trial.warnings, *scores.warnings, *self._held_up]
        scores.verdict, scores.folder = verdict(scores), str(self._out)
        unfinished = self._held_up or any(each.pending for each in scores.providers)
        failed = any(each.failed for each in scores.providers)
        scores.exit_code = 130 if self.interrupted else 4 if unfinished else 3 if failed else 0
        return scores
