"""The failure table: what happens to a job after each reply, until it has an outcome."""

import random
from collections.abc import Callable, Sequence

import trio

from querymill.stages.fetch.blame import WRONG_PLACE, blame
from querymill.stages.fetch.health import Silence
from querymill.stages.fetch.jobs import Job, Queue
from querymill.stages.fetch.lane import Lane
from querymill.stages.fetch.providers.base import Found, Search
from querymill.stages.fetch.retry import TRANSIENT, simplified
from querymill.stages.fetch.sending import Context, Landing
from querymill.stages.records import Answer, Deferral, Failure, Outcome, Priority, Query
from querymill.stages.validate import validate

STOPPED = Deferral("stopped", "Stopped before it was sent.")
NO_PROVIDER = Deferral(
    "misconfigured",
    "No provider is set. Name one with -p, or in the config's `chain`; `querymill providers` lists them. "
    "-p wikipedia needs no key, and -p sandbox is a simulated one to try things on.",
)


class Fetcher:
    """Takes queries through a chain of lanes and hands each outcome to `finish`.

    `finish` is called before the connection is used again, so a crash repeats only what was in flight.
    `demand` gives the priority of whoever wants a query most, or None once nobody does.
    With `single_try` the caller has other ways, so nothing is retried and no outage is waited out.
    """

    def __init__(
        self,
        lanes: list[Lane],
        context: Context,
        finish: Callable[[list[Outcome]], None],
        demand: Callable[[Query], Priority | None],
        *,
        spread: bool = False,
        fallback_on_empty: bool = True,
        single_try: bool = False,
    ) -> None:
        self.lanes = lanes
        self.halted: Deferral | None = None if lanes else NO_PROVIDER
        self._context = context
        self._finish = finish
        self._demand = demand
        self._spread = spread
        self._fallback_on_empty = fallback_on_empty
        self._single_try = single_try
        retry = context.retry
        self._max_tries = (
            1 if single_try else retry.chain_attempts if len(lanes) > 1 else 1 + retry.max_retries
        )
        self._silence = Silence(retry)
        self._jobs: dict[int, Job] = {}
        self._untried = Queue()
        self._backing_off: dict[Job, trio.CancelScope] = {}
        self._on_trial: dict[Lane, list[Job]] = {lane: [] for lane in lanes}
        self._away = [False] * len(lanes)
        self._outcomes: list[Outcome] = []
        self._changed = trio.lowlevel.ParkingLot()
        self._random = random.Random()

    @property
    def exhausted(self) -> bool:
        """Whether every query from now on would stay pending."""
        return bool(self.halted) or all(lane.closed for lane in self.lanes)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Serve until cancelled."""
        try:
            async with trio.open_nursery() as self._nursery:
                for lane in self.lanes:
                    for account in lane.accounts:
                        self._nursery.start_soon(lane.schedule, account, self, self._nursery)
                task_status.started()
                await trio.sleep_forever()
        finally:
            with trio.move_on_after(2, shield=True):
                for lane in self.lanes:
                    await lane.sender.connections.aclose()
                    for account in lane.accounts:
                        if account.has_news:
                            await account.ask(account.keys[0], [])

    def submit(self, queries: Sequence[Query], ref: tuple[str, str] | None = None) -> None:
        now, exhausted = self._context.store.now(), self.exhausted
        for query in queries:
            job = Job(query, self._demand(query) or query.priority, ref, queued_at=now)
            self._jobs[id(query)] = job
            for lane in self.lanes if query.empty_at else ():
                if lane.name in query.empty_at:
                    self._found_nothing(lane, job, self._answer(lane, job))
            if exhausted or self._single_try or query.empty_at:
                self._route(job)
            else:
                self._untried.put(job)
        self.settle()

    def promote(self, query: Query) -> None:
        """Someone more urgent now waits for this query too."""
        if (job := self._jobs.get(id(query))) and (priority := self._demand(query)):
            if (queue := job.queue) is not None:
                queue.remove(job)
            job.priority = priority
            if queue is not None:
                queue.put(job)
            self.settle()

    def halt(self, why: Deferral = STOPPED) -> None:
        """Send nothing more. Requests in flight land, and all else stays pending."""
        self.halted = self.halted or why
        for sleeping in self._backing_off.values():
            sleeping.cancel()
        self.settle()

    def revive(self) -> None:
        """Give retired keys and providers another chance."""
        if self.lanes and (self.halted is None or self.halted.kind == "outage"):
            self.halted = None
            for lane in self.lanes:
                lane.revive()
            self.settle()

    async def landed_all(self) -> None:
        """Wait until no request is in flight."""
        while any(account.in_flight for lane in self.lanes for account in lane.accounts):
            await self._changed.park()

    # What the lanes ask.

    def queues(self, lane: Lane) -> Sequence[Queue]:
        if not self._spread and not all(earlier.away for earlier in self.lanes[: self.lanes.index(lane)]):
            return (lane.queue,)
        # A probe is better spent on a query that has not failed yet.
        return (self._untried, lane.queue) if lane.health.open else (lane.queue, self._untried)

    def vet(self, lane: Lane, job: Job, search: Search) -> bool:
        """Whether a job that has just left its queue may be sent. If not, it has been dealt with."""
        if self.halted or self._demand(job.query) is None:
            self._defer(job, self.halted or STOPPED)
        elif why := lane.provider.refuse(search):
            self._leave(lane, job, Failure("rejected", why, specific=True))
        else:
            return True
        return False

    def turn_away(self, lane: Lane, job: Job, why: Deferral | None) -> None:
        """A limit keeps this job off the lane. With no reason given, another of its accounts may take it."""
        if why and why.kind == "tenant":
            self._defer(job, why)
            return
        if why:
            job.blocked, job.at(lane.name).left = why, True
            job.notes.append(why.message)
            self._context.notify(why.message)
        self._route(job, lane)

    def landed(self, lane: Lane, landing: Landing) -> None:
        jobs, whole = landing.jobs, isinstance(landing.exchange.result, Failure)
        self._judge_provider(lane, landing)
        draw = self._random.random()  # one for the request, so that a batch is retried as a batch
        for job, item, cost in zip(jobs, landing.items, landing.costs, strict=True):
            job.attempts += 1
            job.cost_usd += cost
            if isinstance(item, Found):
                self._found(lane, job, item)
            elif item.kind in TRANSIENT:
                self._retry(lane, job, item, landing, draw)
            elif item.kind == "rate_limited":
                self._throttled(lane, job)
            elif item.kind in ("auth", "quota") or lane.closed:
                self._route(job, lane)  # the key has been retired; the query is not to blame
            elif whole and len(jobs) > 1:
                job.at(lane.name).max_batch = (len(jobs) + 1) // 2
                self._route(job, lane)
            else:
                self._rejected(lane, job, item, landing)
        self.settle()

    # The provider's health.

    def _judge_provider(self, lane: Lane, landing: Landing) -> None:
        health, now = lane.health, self._context.store.now()
        failures = [item for item in landing.items if isinstance(item, Failure) and not item.specific]
        if len(failures) < len(landing.items):
            if health.open:
                self._context.notify(f"{lane.name}: answering again.")
            health.answered()
            self._silence.answered(now)
            self._convict(lane)
            return
        blame(lane, landing, failure := failures[0], now, self._context.notify)
        if health.in_doubt:  # bad queries come in blocks, so try one from further on
            self._untried.bring_last_forward()
        if health.open or failure.kind == "rate_limited":
            self._silence.failed(health.failing_since or now, now, landing.retry_after)
            if self._silence.too_long(now) and not self.halted:
                why = f"No provider has answered for {self._context.retry.ceiling:g} s"
                why += f" ({lane.name}: {failure.message})."
                self._context.notify(why)
                self.halt(Deferral("outage", why))

    def _convict(self, lane: Lane) -> None:
        """The provider is not down, so the jobs that used up their tries on it have really failed."""
        while self._on_trial[lane]:
            job = self._on_trial[lane].pop()
            assert job.failure
            self._end(job, job.failure[1], job.failure[0])

    # The rows of the failure table.

    def _found(self, lane: Lane, job: Job, found: Found) -> None:
        progress, options = job.at(lane.name), job.query.options
        progress.hits += found.hits
        progress.warnings += found.warnings
        answer = self._answer(lane, job)
        short = len(answer.hits) < options.num_results
        if found.more and found.hits and short and progress.page + 1 < lane.provider.pages(options):
            progress.page, progress.tries = progress.page + 1, 0
            answer.warnings.append(f"{lane.name}: only the first {progress.page} page(s) could be fetched")
            job.fallback_answer, answer.whole = answer, False
            self._route(job, lane)
        elif answer.hits:
            self._end(job, answer, lane.name)
        else:
            self._found_nothing(lane, job, answer)
            self._route(job)

    def _found_nothing(self, lane: Lane, job: Job, answer: Answer) -> None:
        job.fallback_answer = job.fallback_answer or answer
        job.notes.append(f"{lane.name}: no results")
        for each in [lane] if self._fallback_on_empty else self.lanes:
            job.at(each.name).left = True

    def _answer(self, lane: Lane, job: Job) -> Answer:
        progress, options = job.at(lane.name), job.query.options
        hits, dropped = validate(progress.hits, options)
        warnings = [*lane.provider.warnings(options), *dict.fromkeys(progress.warnings)]
        if lane is not self.lanes[0] and (job.notes or not self._spread):
            warnings.append(
                f"fell back to {lane.name} ({'; '.join(job.notes) or 'the providers before it were away'})"
            )
        return Answer(lane.name, progress.text, hits, warnings, dropped)

    def _throttled(self, lane: Lane, job: Job) -> None:
        progress = job.at(lane.name)
        progress.throttles += 1
        if progress.throttles >= (1 if job.priority == "interactive" else 2):
            for other in self._candidates(job):
                if other is not lane and not other.away:
                    progress.throttles = 0
                    job.notes.append(f"{lane.name}: rate limited")
                    self._route(job, other)
                    return
        self._route(job, lane)

    def _retry(self, lane: Lane, job: Job, failure: Failure, landing: Landing, draw: float) -> None:
        progress, retry = job.at(lane.name), self._context.retry
        job.timeouts += failure.kind == "timeout"
        if lane.health.open and not self._single_try:
            if landing.probe:  # smaller probes get past a query that breaks its batch
                progress.max_batch = (len(landing.jobs) + 1) // 2
            self._route(job, lane, front=False)  # an outage uses up no tries
            return
        progress.tries += 1
        delay = retry.backoff(failure.kind, progress.tries, draw)
        if failure.kind != "overloaded":  # that pauses the whole account instead
            delay = max(delay, landing.retry_after or 0)
        job.trying_s += landing.latency_s + delay
        alone = len(self._candidates(job)) <= 1
        if landing.exchange.unreachable and alone and not self._single_try:
            pass  # never the query's fault
        elif progress.tries >= self._max_tries or job.trying_s >= retry.ceiling:
            self._leave(lane, job, failure)
            return
        if not self.halted:
            self._backing_off[job] = trio.CancelScope()
            self._nursery.start_soon(self._back_off, lane, job, delay)
        else:
            self._route(job)

    async def _back_off(self, lane: Lane, job: Job, delay: float) -> None:
        with self._backing_off[job]:
            await trio.sleep(delay)
        del self._backing_off[job]
        self._route(job, lane)
        self.settle()

    def _rejected(self, lane: Lane, job: Job, failure: Failure, landing: Landing) -> None:
        progress, reply = job.at(lane.name), landing.exchange.reply
        plain = simplified(progress.text) if failure.kind == "invalid" and lane.provider.searches else ""
        if plain and plain != progress.text and progress.text == job.query.text:
            progress.text = plain
            progress.warnings.append(f"{lane.name} found the query invalid, so a simplified one was sent")
            self._route(job, lane)
        elif reply and reply.status in WRONG_PLACE and not lane.health.proven and progress.tries < 2:
            progress.tries += 1  # no row fails for what looks like a wrong URL; the lane is about to retire
            self._route(job, lane, front=False)
        else:
            self._leave(lane, job, failure)

    # Where a job goes next.

    def _leave(self, lane: Lane, job: Job, failure: Failure) -> None:
        job.at(lane.name).left = True
        job.failure = (lane.name, failure)
        job.notes.append(f"{lane.name}: {failure.kind}, {failure.message}")
        self._route(job)

    def _candidates(self, job: Job) -> list[Lane]:
        return [lane for lane in self.lanes if not job.has_left(lane.name) and not lane.closed]

    def _route(self, job: Job, prefer: Lane | None = None, *, front: bool = True) -> None:
        lanes = self._candidates(job)
        if not lanes:
            self._conclude(job)
        elif self.halted:
            self._defer(job, self.halted)
        else:
            lane = min(lanes, key=lambda lane: (lane.away, lane is not prefer))
            job.queued_at = now = self._context.store.now()
            if self._single_try and lane.away and (lane.in_flight or (lane.health.probe_at or now + 1) > now):
                self._defer(job, Deferral("outage", f"{lane.name} is paused or not answering."))
            else:
                lane.queue.put(job, front=front and bool(job.attempts))

    def _conclude(self, job: Job) -> None:
        """No provider is left to try."""
        missed = next((lane.closed for lane in self.lanes if not job.has_left(lane.name)), None)
        if why := job.blocked or missed or (None if self.lanes else self.halted):
            self._defer(job, why)
        elif job.fallback_answer:
            if job.failure:
                job.fallback_answer.warnings.append("; ".join(job.notes))
                job.fallback_answer.whole = False
            self._end(job, job.fallback_answer, job.fallback_answer.provider)
        else:
            assert job.failure
            name, failure = job.failure
            if failure.specific or self._single_try:
                self._end(job, failure, name)
            else:  # not until it is known that the provider is not simply down
                self._on_trial[next(lane for lane in self.lanes if lane.name == name)].append(job)

    def _defer(self, job: Job, why: Deferral) -> None:
        answer = job.fallback_answer
        if answer and not answer.hits and why.kind != "stopped":  # after a stop, the next run goes on from it
            answer.warnings.append(f"no fallback was tried: {why.message}")
            answer.whole = False
            self._end(job, answer, answer.provider)
        else:
            self._end(job, why, None)

    def _end(self, job: Job, result: Answer | Failure | Deferral, provider: str | None) -> None:
        del self._jobs[id(job.query)]
        if isinstance(result, Answer):
            result.price_usd = job.cost_usd
        elif isinstance(result, Failure) and len(job.notes) > 1:
            result = Failure(result.kind, "; ".join(job.notes), specific=result.specific)
        self._outcomes.append(Outcome(job.query, result, "provider", provider, job.attempts, job.cost_usd))

    def settle(self) -> None:
        """Act on whatever has changed, hand over the outcomes, and let the schedulers look again."""
        away = [lane.away for lane in self.lanes]
        exhausted = self.exhausted
        if exhausted or away != self._away or any(lane.closed and lane.queue for lane in self.lanes):
            self._away = away
            for lane in self.lanes:
                for job in lane.queue.drain():
                    self._route(job, lane, front=False)
            for job in self._untried.drain() if exhausted else ():
                self._route(job)
        for lane, jobs in self._on_trial.items():
            if jobs and (lane.health.open or lane.closed):
                self._on_trial[lane] = []
                for job in jobs:
                    job.progress, job.notes, job.failure, job.trying_s = {}, [], None, 0
                    self._route(job, lane, front=False)
        if self._jobs and len(self._jobs) == sum(map(len, self._on_trial.values())):
            for lane in self.lanes:
                self._convict(lane)  # no more evidence is coming
        for lane in self.lanes:
            lane.wake()
        self._changed.unpark_all()
        if self._outcomes:
            outcomes, self._outcomes = self._outcomes, []
            self._finish(outcomes)
