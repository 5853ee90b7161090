"""Drives the state machine: it turns what happens into events, and keeps each job where its state says."""

import heapq
import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

import trio
from msgspec.structs import replace

from querymill.stages.fetch.bottleneck import Bottleneck
from querymill.stages.fetch.jobs import (
    CANARY,
    NEUTRAL,
    BackingOff,
    Done,
    Doubt,
    Dropped,
    Event,
    Evidence,
    InFlight,
    Job,
    Observed,
    Polled,
    Polling,
    Progress,
    Promoted,
    Queue,
    Queued,
    Refused,
    Replied,
    Restored,
    State,
    View,
    Waiting,
    most_urgent,
)
from querymill.stages.fetch.lane import Lane
from querymill.stages.fetch.paging import EarlierPages, SavedPages, Unfinished, decoded, encoded
from querymill.stages.fetch.providers.base import Found, Search
from querymill.stages.fetch.providers.queues import queue_of
from querymill.stages.fetch.routing import step
from querymill.stages.fetch.sending import Completed, Context
from querymill.stages.fetch.tickets import KEPT
from querymill.stages.identity import former_key
from querymill.stages.records import (
    Answer,
    Deferral,
    Failure,
    Outcome,
    Priority,
    Query,
    SearchPage,
    Ticket,
)

STOPPED = Deferral("stopped", "Stopped before it was sent.")
NO_PROVIDER = Deferral(
    "misconfigured",
    "No provider is set. Name one with -p, or in the config's `chain`; `querymill providers` lists them. "
    "-p wikipedia needs no key, and -p sandbox is a simulated one to try things on.",
)
REJECTIONS_FOR_A_CANARY = 3  # at the end of a list
_TIMING_CANARY = Query("", "weather", NEUTRAL.options)  # sent with `params`, which may set a task's speed


class Fetcher:
    """Takes queries through a chain of lanes and hands each outcome to `finish`.

    `finish` is called before the connection is used again, so a crash repeats only what was in flight.
    `demand` gives the priority of whoever wants a query most, or None once nobody does.
    Queries are told apart by `key`, so no two unfinished ones may share it.
    With `single_try` the caller has other ways, so nothing is retried and no outage is waited out.
    `tickets` and `earlier_pages` are what earlier runs paid for and did not finish, by search key.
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
        tickets: dict[str, list[Ticket]] | None = None,
        earlier_pages: EarlierPages | None = None,
    ) -> None:
        self.lanes = lanes
        self.halted: Deferral | None = None if lanes else NO_PROVIDER
        self._named = {lane.name: lane for lane in lanes}
        self._context = context
        self._now = context.store.now
        self._finish = finish
        self._demand = demand
        self._tickets = tickets or {}
        self._saved = SavedPages(context.write, earlier_pages)
        self._funded: dict[str, tuple[Lane, float]] = {}  # searches of several pages, and the price of one
        self._view = View({}, None, context.retry, spread, fallback_on_empty, single_try)
        self._access: object = None  # the part of the view that says where jobs can go
        self._jobs: dict[str, Job] = {}
        self._submitted = 0
        # Jobs by state. Only `_move` puts them in or takes them out.
        self._untried = Queue()
        self._backing_off = {lane.name: Queue() for lane in lanes}
        self._waiting = {lane.name: {doubt: Queue() for doubt in get_args(Doubt)} for lane in lanes}
        self._timers: list[tuple[float, str]] = []
        self._timer_sleep = trio.CancelScope()
        self._outcomes: list[Outcome] = []
        self._request_ended = trio.lowlevel.ParkingLot()
        self._random = random.Random(random.random())  # so that `random.seed` makes a run repeatable

    @property
    def exhausted(self) -> bool:
        """Whether every query from now on would stay pending."""
        return bool(self.halted) or all(lane.closed for lane in self.lanes)

    def bottleneck(self) -> Bottleneck | None:
        """What holds back the provider that is doing the work."""
        lanes = [lane for lane in self.lanes if not lane.closed or lane.tickets]
        return min(lanes, key=lambda lane: lane.away).bottleneck() if lanes and not self.halted else None

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Serve until cancelled."""
        try:
            async with trio.open_nursery() as nursery:
                for lane in self.lanes:
                    for account in lane.accounts:
                        nursery.start_soon(lane.schedule, account, self, nursery)
                    for collector in lane.collectors.values():
                        nursery.start_soon(collector.run, self, nursery)
                task_status.started()
                await self._run_timers()
        finally:
            with trio.move_on_after(2, shield=True):
                for lane in self.lanes:
                    await lane.aclose()

    def submit(self, queries: Sequence[Query], ref: tuple[str, str] | None = None) -> None:
        self._refresh_view()
        now = self._now()
        self._submitted += len(queries)
        for query in queries:
            job = Job(query.key, query, self._demand(query) or query.priority, Queued(None, now), ref)
            if self._tickets:
                job = replace(job, tickets=self._inherited_tickets(query))
            for page in self._saved.of(query.key, now):
                if self._can_use(page):
                    job = step(job, Restored(page, decoded(page)), now, self._view)
            self._move(None, job := step(job, "submitted", now, self._view))
            if isinstance(job.state, Waiting):  # its empty answer was in doubt when an earlier run ended
                self._named[job.state.lane].health.doubt_empties(now, recheck=True)
        self._flush()

    def buys_in_parts(self, query: Query) -> bool:
        """Whether this search can be paid for and still have no answer."""
        return any(lane.collectors or lane.sender.pages(query.options) > 1 for lane in self.lanes)

    def unfinished(self, query: Query) -> Unfinished | None:
        """What was bought for a search that has ended with no answer."""
        pages, tickets = self._saved.of(query.key, self._now()), self._tickets.get(query.key, [])
        return Unfinished(pages, tickets) if pages or tickets else None

    def restore(self, query: Query, paid: Unfinished) -> None:
        """Have a search that is about to be submitted go on from what another process bought."""
        if not self.unfinished(query):
            for page in paid.pages:
                self._saved.remember(page, self._now())
            if paid.tickets:
                self._tickets[query.key] = paid.tickets

    def add_canary(self, provider: str, query: Query) -> None:
        """This provider once had hits for this query, so it can serve as a canary until there are newer."""
        if (lane := self._named.get(provider)) and not (lane.health.proven and lane.health.has_hits):
            lane.health.add_canary(query)

    def promote(self, query: Query) -> None:
        """Someone more urgent now waits for this query too."""
        if (job := self._jobs.get(query.key)) and (priority := self._demand(query)):
            self.tell(job, Promoted(priority))
            self._flush()

    def halt(self, why: Deferral = STOPPED) -> None:
        """Send nothing more. Requests in flight finish, and all else stays pending."""
        for lane in () if self.halted else self.lanes:
            if lane.tickets:
                self._context.notify(f"{lane.name}: {lane.tickets:,} tasks are left in its queue. {KEPT}")
        self.halted = self.halted or why
        self.review()

    def revive(self) -> None:
        """Give retired keys and providers another chance."""
        if self.lanes and (self.halted is None or self.halted.kind == "outage"):
            self.halted = None
            for lane in self.lanes:
                lane.revive()
            self.review()

    async def drained(self) -> None:
        """Wait until no request is in flight."""
        while any(each.in_flight for lane in self.lanes for each in lane.accounts) or self._polls_out():
            await self._request_ended.park()

    # What the lanes ask and tell.

    def queues(self, lane: Lane) -> Sequence[Queue]:
        earlier = () if self._view.spread else self.lanes[: self.lanes.index(lane)]
        if earlier and not all(each.away for each in earlier):
            return (lane.begun, lane.queue)
        # A probe is better spent on a query that has not failed yet.
        if lane.health.open:
            return (self._untried, lane.queue, lane.begun)
        return (lane.begun, lane.queue, self._untried)

    def is_funded(self, job: Job) -> bool:
        return job.key in self._funded

    def canary(self, lane: Lane, *, has_work: bool) -> Job | None:
        health = lane.health
        if not health.wants_canary(self._untried) or self.halted:
            return None
        waiting = self._waiting[lane.name].values()
        if not (has_work or any(waiting) or lane.tickets) or (lane.collectors and CANARY in self._jobs):
            return None
        urgent = most_urgent([*waiting, lane.begun, lane.queue, self._untried]) == "interactive"
        priority: Priority = "interactive" if urgent else "normal"
        job = Job(CANARY, _TIMING_CANARY, priority, Queued(lane.name, self._now()))
        if health.recheck_due:
            return self._recheck(lane, job)
        if self._needs_first_hit(lane):
            return replace(job, query=NEUTRAL)
        in_doubt = has_work or any(waiting) or health.open or health.empties_suspect
        if not (in_doubt and (known := health.canary)):
            return job
        return replace(job, query=known if known is NEUTRAL else Query("", known.text, known.options))

    def _recheck(self, lane: Lane, canary: Job) -> Job | None:
        """Repeat one of the empty pages that are in doubt: if any should have had hits, one of those."""
        if not (doubted := self._waiting[lane.name]["empty"].jobs()):
            lane.health.trust_empties()
            return None
        doubted = [job for job in doubted if job.at(lane.name).expected] or doubted
        job = doubted[len(doubted) // 2]
        was = job.at(lane.name)
        progress = {lane.name: Progress(was.text, was.page, was.cursor, expected=was.expected)}
        return replace(canary, query=Query("", was.text, job.query.options), progress=progress, recheck=True)

    def take(self, lane: Lane, job: Job, search: Search, price_usd: float) -> Job | None:
        """The job, now in flight, if it may be sent. If not, it has been dealt with."""
        if job.key == CANARY:
            return job
        if self._demand(job.query) is None:
            self.tell(job, Dropped(STOPPED))
        elif why := lane.sender.refuse(search):
            self.tell(job, Refused(lane.name, Failure("rejected", why, specific=True)))
        else:
            taken = self.tell(job, "taken")
            if taken and lane.sender.pages(search.options) > 1:
                self._funded[job.key] = lane, price_usd
                self._hold_later_pages(taken)
            return taken
        return None

    def refuse(self, lane: Lane, job: Job, why: Deferral | None) -> None:
        if why and why.kind == "tenant":
            self.tell(job, Dropped(why))
        elif why and job.key == CANARY:  # no verdict can be had, so nothing more is bought
            lane.retire(why)
        else:
            if why:
                self._context.notify(why.message)
            self.tell(job, Refused(lane.name, why))

    def tell(self, job: Job, event: Event) -> Job | None:
        """Every change of state goes through here. A canary has none, unless it holds a ticket."""
        if not (before := self._jobs.get(job.key)):
            return None
        if (after := step(before, event, self._now(), self._view)) is not before:
            self._move(before, after)
        return after

    def completed(self, lane: Lane, request: Completed) -> None:
        self._update_health(lane, request)
        draw, batch = self._random.random(), len(request.jobs) if request.failed_as_one else 1
        tickets = request.tickets or [None] * len(request.jobs)
        if request.canary and tickets[0] and CANARY not in self._jobs:
            self._move(None, replace(request.jobs[0], state=InFlight(Queued(lane.name, request.sent_at))))
        for job, item, cost, ticket in zip(request.jobs, request.items, request.costs, tickets, strict=True):
            reply = Replied(
                lane.name,
                item,
                cost,
                request.latency_s,
                request.retry_after,
                draw,
                batch,
                request.status,
                request.cut,
                request.exchange.unreachable,
                bool(request.tickets),
                ticket,
            )
            self._save_page(lane, job, item, self.tell(job, reply))
        self._settle(lane)

    def not_journaled(self, jobs: list[Job]) -> None:
        """The journal did not take their request, so it was not sent, and no other may be."""
        self.halt()
        for job in jobs:
            self.tell(job, "given back")
        self.review()

    def collected(self, job: Job, polled: Polled, request: Completed | None) -> None:
        assert isinstance(job.state, Polling)
        lane = self._named[job.state.lane]
        if request:
            request.in_doubt = lane.health.in_doubt
            self._update_health(lane, request)
        else:
            self._refresh_view()
        self._save_page(lane, job, polled.item, self.tell(job, polled))
        self._settle(lane)

    def time_queue(self, lane: str) -> None:
        """Have a canary submitted, to learn how long the provider's queue takes."""
        self._named[lane].health.canary_due |= queue_of(self._named[lane].provider) is not None

    def idle(self, lane: Lane) -> None:
        """The lane has nothing in flight and nothing to send, so no evidence is on its way."""
        health, waiting = lane.health, self._waiting[lane.name]
        if health.canary_due or not any(waiting.values()):
            return
        before = sum(map(len, waiting.values()))
        self._refresh_view()
        rejecting = health.streak.rejections >= REJECTIONS_FOR_A_CANARY
        abrupt = any(self._ends_abruptly(job, lane) for job in waiting["empty"].jobs())
        if health.canaries and (rejecting or abrupt or self._needs_first_hit(lane)):
            health.canary_due = True
        else:
            self._announce(lane, "nothing", self._now())
        if (waiting["last try"] or waiting["failed"]) and not self._backing_off[lane.name]:
            self._demand_evidence(lane)
        if sum(map(len, waiting.values())) < before:
            self._flush()

    def resting(self, lane: Lane) -> bool:
        """Whether the lane has jobs that wait to be tried again."""
        return bool(self._backing_off[lane.name])

    def review(self) -> None:
        self._refresh_view()
        self._request_ended.unpark_all()
        self._flush()

    # The machine.

    def _update_health(self, lane: Lane, request: Completed) -> None:
        evidence = lane.observe(request)
        if lane.health.in_doubt:  # bad queries come in blocks, so try one from further on
            self._untried.bring_last_forward()
        self._refresh_view()
        if evidence and any(self._waiting[lane.name].values()):
            self._announce(lane, evidence, request.sent_at)

    def _settle(self, lane: Lane) -> None:
        if lane.health.streak.given_up:
            self._give_up(lane)
        self._request_ended.unpark_all()
        self._flush()

    def _inherited_tickets(self, query: Query) -> tuple[Ticket, ...]:
        held = self._tickets.pop(query.key, None) or self._tickets.pop(former_key(query) or "", [])
        return tuple(replace(ticket, search_key=query.key) for ticket in held if self._can_collect(ticket))

    def _can_collect(self, ticket: Ticket) -> bool:
        lane = self._named.get(ticket.provider)
        return bool(lane and lane.collectors and ticket.params == lane.sender.params_hash)

    def _can_use(self, page: SearchPage) -> bool:
        return (lane := self._named.get(page.provider)) is not None and page.params == lane.sender.params_hash

    def _save_page(self, lane: Lane, sent: Job, item: object, after: Job | None) -> None:
        """Keep a page of hits, unless it has given its row an answer."""
        if not after or (isinstance(after.state, Done) and isinstance(after.state.result, Answer)):
            return
        if not (isinstance(item, Found) and item.hits and lane.provider.searches) or sent.key == CANARY:
            return
        progress = sent.at(lane.name)
        bought_at = sent.state.ticket.bought_at if isinstance(sent.state, Polling) else self._now()
        page = SearchPage(
            search_key=sent.key,
            provider=lane.name,
            params=lane.sender.params_hash,
            page=progress.page,
            sent_query=None if progress.text == sent.query.text else progress.text,
            fetched_at=bought_at,
            attempts=after.attempts,
            cost_usd=after.cost_usd,
            found=encoded(item),
        )
        self._saved.save(page, self._now())

    def _hold_later_pages(self, job: Job) -> None:
        """Hold the price of the pages that a search has yet to buy, for as long as it stays in its lane."""
        (lane, price_usd), state, pages = self._funded[job.key], job.state, 0
        page, buying = job.at(lane.name).page, isinstance(state, (InFlight, Polling))
        if buying or (page and isinstance(state, (Queued, BackingOff, Waiting)) and state.lane == lane.name):
            pages = lane.sender.pages(job.query.options) - page - buying
        else:
            del self._funded[job.key]
        self._context.budget.hold((lane, job.key), pages * price_usd)

    def _ends_abruptly(self, job: Job, lane: Lane) -> bool:
        """Whether its empty page follows a full one. That is worth a canary, except for a lone search."""
        progress = job.at(lane.name)
        lone = self._submitted == 1 and lane.health.with_hits <= progress.page
        return progress.expected and not lone

    def _needs_first_hit(self, lane: Lane) -> bool:
        """Whether a row is about to end as empty on the word of a hosted provider that has found nothing."""
        if lane.health.has_hits or not lane.health.hosted or self._submitted == 1:  # it would double the cost
            return False
        others = [each.name for each in self.lanes if each is not lane and self._view.fallback_on_empty]
        return any(all(map(job.has_left, others)) for job in self._waiting[lane.name]["empty"].jobs())

    def _polls_out(self) -> bool:
        return any(each.in_flight for lane in self.lanes for each in lane.collectors.values())

    def _move(self, before: Job | None, after: Job) -> None:
        if before and (queue := self._place(before)) is not None:
            queue.remove(before)
        if after.key in self._funded:
            self._hold_later_pages(after)
        state = after.state
        if after.key == CANARY and before and not isinstance(state, Polling):
            self._canary_ended(before, state)
            return
        if isinstance(state, Done):
            self._jobs.pop(after.key, None)
            if isinstance(state.result, Answer):
                self._saved.forget(after.key)
            elif isinstance(state.result, Deferral):
                polled = [before.state.ticket] if before and isinstance(before.state, Polling) else []
                if tickets := [*after.tickets, *polled]:
                    self._tickets[after.key] = tickets  # for whoever asks for this search next
            outcome = Outcome(after.query, state.result, "provider", state.provider, after.attempts)
            outcome.cost_usd = after.cost_usd
            self._outcomes.append(outcome)
            return
        self._jobs[after.key] = after
        if (queue := self._place(after)) is not None:
            queue.put(after, front=isinstance(state, Queued) and state.front)
        if (until := _due_at(after)) < math.inf and not (before and _due_at(before) == until):
            if not self._timers or until < self._timers[0][0]:
                self._timer_sleep.cancel()
            heapq.heappush(self._timers, (until, after.key))

    def _canary_ended(self, canary: Job, state: State) -> None:
        """If its task cannot be had, no verdict can, and another would fare no better."""
        del self._jobs[CANARY]
        if isinstance(canary.state, Polling) and not self.halted:
            lane = self._named[canary.state.lane]
            if isinstance(state, Done) and isinstance(state.result, Deferral) and lane.health.canary_due:
                lane.retire(state.result)

    def _place(self, job: Job) -> Queue | None:
        match job.state:
            case Queued(None):
                return self._untried
            case Queued(str(lane)):
                return self._named[lane].begun if job.key in self._funded else self._named[lane].queue
            case BackingOff(lane):
                return self._backing_off[lane]
            case Waiting(lane, doubt):
                return self._waiting[lane][doubt]
            case Polling(lane, ticket, stage=stage):
                return self._named[lane].collector(ticket.holder).queues[stage]
        return None

    def _tell_all(self, queues: Iterable[Queue], event: Event) -> None:
        for job in [job for queue in queues if queue for job in queue.jobs()]:
            self.tell(job, event)

    def _refresh_view(self) -> None:
        """Take a new view of the providers, and tell the jobs if it changes where they can go."""
        untried = bool(self._untried)
        lanes = {lane.name: lane.provider_state(untried=untried) for lane in self.lanes}
        self._view = replace(self._view, lanes=lanes, halted=self.halted)
        if (access := [self.halted, [(each.away, each.closed) for each in lanes.values()]]) != self._access:
            self._access = access
            for name, lane in self._named.items():
                self._tell_all(
                    [lane.begun, lane.queue, self._backing_off[name], *self._waiting[name].values()],
                    "changed",
                )
                for collector in lane.collectors.values() if self.halted else ():
                    self._tell_all(collector.queues.values(), "changed")
            if self.exhausted:
                self._tell_all([self._untried], "changed")

    def _announce(self, lane: Lane, evidence: Evidence, sent_at: float) -> None:
        # One more empty answer tells nothing to the others, of which there may be thousands.
        told = [
            each
            for doubt, each in self._waiting[lane.name].items()
            if (doubt, evidence) != ("empty", "answer")
        ]
        self._tell_all(told, Observed(evidence, sent_at))

    def _demand_evidence(self, lane: Lane) -> None:
        if evidence := lane.health.demand_evidence(now := self._now()):
            self._refresh_view()
            self._announce(lane, evidence, now)

    def _give_up(self, lane: Lane) -> None:
        """The provider's trouble has lasted too long. The chain stops if no other is left."""
        silence = lane.health.streak.given_up
        if not all(each.closed or each.health.streak.given_up for each in self.lanes):
            why = Deferral("outage", f"A provider has not answered for {silence}.")
            self._tell_all(
                [lane.begun, lane.queue, *self._waiting[lane.name].values()], Refused(lane.name, why)
            )
        elif not self.halted:
            why = Deferral("outage", f"No provider has answered for {silence}.")
            self._context.notify(why.message)
            self.halt(why)

    async def _run_timers(self) -> None:
        while True:
            with trio.CancelScope() as self._timer_sleep:
                await trio.sleep(max(self._timers[0][0] - self._now(), 1e-5) if self._timers else math.inf)
            while self._timers and self._timers[0][0] <= self._now():
                until, key = heapq.heappop(self._timers)
                if (job := self._jobs.get(key)) and _due_at(job) == until:
                    self._timer_due(job)

    def _timer_due(self, job: Job) -> None:
        self._refresh_view()
        after = self.tell(job, "due")
        if after and isinstance(after.state, Waiting) and after.state.until == math.inf:
            self._demand_evidence(self._named[after.state.lane])
        self._flush()

    def _flush(self) -> None:
        """Pass on the outcomes, and let the schedulers look again."""
        for lane in self.lanes:
            lane.wake()
            if not self._jobs:
                lane.health.rest()
        if self._outcomes:
            outcomes, self._outcomes = self._outcomes, []
            self._finish(outcomes)


def _due_at(job: Job) -> float:
    match job.state:
        case BackingOff(until=until) | Waiting(until=until) | Polling(until=until, stage="waiting"):
            return until
    return math.inf
