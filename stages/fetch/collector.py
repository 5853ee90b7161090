"""Collects the tasks that one key has paid for.

It runs beside its lane's scheduler, since a spent budget, quota or balance is no reason to leave them there.
"""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Protocol, get_args

import trio

from querymill.stages.fetch.events import Dropped, Event, Polled, Traced
from querymill.stages.fetch.health import LONGEST_WINDOW_S, MAX_COOLDOWN_S, TRIP_AFTER, Stopwatch
from querymill.stages.fetch.jobs import Job, Polling, PollStage, Queue, most_urgent
from querymill.stages.fetch.meters import meter, take_permit
from querymill.stages.fetch.polls import Poller
from querymill.stages.fetch.providers.base import Found
from querymill.stages.fetch.providers.queues import QueuedProvider, Receipt
from querymill.stages.fetch.ready_list import ReadyList, Sightings
from querymill.stages.fetch.sending import Context, Landing, Sender, feedback
from querymill.stages.fetch.tickets import KEPT, MOST_MISSES, concludes
from querymill.stages.limit.account import Account, Key
from querymill.stages.limit.headers import Signals
from querymill.stages.limit.pacer import LONGEST_BACKOFF_S, Permit
from querymill.stages.limit.quota import utc
from querymill.stages.limit.rates import Rate
from querymill.stages.records import Deferral, DeferralKind, Failure, Ticket

FIRST_LIST_S = 1
LONGEST_LIST_GAP_S = 15
MOST_SCOUTS = 3


class Owner(Protocol):
    """What a collector asks of the chain."""

    def tell(self, job: Job, event: Event) -> Job | None: ...
    def collected(self, job: Job, polled: Polled, landing: Landing | None) -> None: ...
    def scout(self, lane: str) -> None: ...
    def review(self) -> None: ...


class Collector:
    def __init__(
        self,
        sender: Sender,
        provider: QueuedProvider,
        account: Account,
        key: Key,
        context: Context,
        busy: Callable[[], int],
    ) -> None:
        """`busy` counts the account's requests in flight, of both kinds."""
        self.account = account
        self.queues: dict[PollStage, Queue] = {stage: Queue() for stage in get_args(PollStage)}
        self.closed: Deferral | None = None
        self._name = sender.name
        self._key = key
        self._context = context
        self._busy = busy
        self._poller = Poller(sender, provider, key, context)
        self._list = ReadyList(terms := provider.terms)
        self._polls = meter(account, provider.poll_rate, "polls", context)
        self._lists = (
            meter(account, Rate.parse(terms.list_rate), "lists", context) if terms.list_rate else None
        )
        self._list_at: float | None = None  # infinite while one is asked for
        self._list_permit: Permit | None = None
        self._list_misses = self._scouts = 0
        self._misses = 0  # polls that have failed in a row
        self._rested_at = 0.0
        self._trouble = Stopwatch()
        self._sleeper = trio.CancelScope()

    def __len__(self) -> int:
        return sum(map(len, self.queues.values()))

    @property
    def in_flight(self) -> int:
        return self._polls.in_flight

    @property
    def backlogged(self) -> Account | None:
        """The limiter of its polls, if more tasks are ready than can be collected at once."""
        waiting = len(self.queues["ready"]) + len(self.queues["due"])
        return self._polls if waiting > self._polls.policy.concurrency else None

    def wake(self) -> None:
        self._sleeper.cancel()

    def revive(self) -> None:
        if self.closed:
            self.closed, self._misses, self._trouble = None, 0, Stopwatch()

    async def run(self, owner: Owner, requests: trio.Nursery) -> None:
        """Until cancelled."""
        while True:
            sleeper = self._sleeper = trio.CancelScope()
            wake_at = await self._step(owner, requests)
            with sleeper:
                await trio.sleep(max(wake_at - self._context.store.now(), 1e-5) if wake_at else 0)

    async def _step(self, owner: Owner, requests: trio.Nursery) -> float:
        """Start what can start. Returns when to look again, or 0 for at once."""
        now, polls, queues = self._context.store.now(), self._polls, self.queues
        if not any(queues.values()):
            self._list_at = self._list_at if self._list_at == math.inf else None
            self._list_permit, self._trouble = None, Stopwatch()
            if polls.has_news:
                await polls.ask(polls.keys[0], [])
            return math.inf
        if (until := polls.state.pacer.paused_until) - now > LONGEST_WINDOW_S + self._context.retry.max_pause:
            self._close("outage", f"it is paused until {utc(until)}, which is longer than max_pause")
        if self.closed:
            if idle := self._jobs("waiting", "due", "ready"):
                self._drop(owner, idle, self.closed)
                owner.review()
            return math.inf
        most = 1 if self._misses >= TRIP_AFTER else polls.state.pacer.concurrency(polls.policy)
        if (
            polls.in_flight >= max(1, most - 1) or self._busy() >= polls.policy.concurrency
        ):  # one is the lane's
            return math.inf
        if self._rested_at > now:
            return self._rested_at

        list_at = await self._list_turn(now)
        tier = most_urgent([queues["ready"], queues["due"]])
        if tier is None and not self._list_permit:
            return list_at
        if (ask_at := polls.worth_asking_at(tier or "normal")) > now:
            return ask_at
        if not (permit := await take_permit(polls, tier or "normal")):
            return 0
        if self._lists and self._list_permit:
            requests.start_soon(self._look, owner, self._lists, permit, self._list_permit)
            self._list_at, self._list_permit = math.inf, None
        elif tier := most_urgent([queues["ready"], queues["due"]]):  # the wait for the store may change it
            head = next(iter((queues["ready"].tiers[tier] or queues["due"].tiers[tier]).values()))
            requests.start_soon(self._poll, owner, head, permit)
            owner.tell(head, "taken")
        else:
            return 0
        polls.in_flight += 1
        return 0

    async def _list_turn(self, now: float) -> float:
        """Take the ready list's own permit if it is time to, or else say when to look again."""
        lists, queues = self._lists, self.queues
        backlog = len(queues["ready"]) > self._list.terms.list_size / 4  # which it would only show again
        if not lists or self._list_permit or backlog or not (queues["waiting"] or queues["due"]):
            return math.inf
        self._list_at = self._list_at or now + FIRST_LIST_S
        if (ask_at := max(self._list_at, lists.worth_asking_at("normal"))) <= now:
            self._list_permit = await take_permit(lists, "normal")
        return ask_at

    async def _poll(self, owner: Owner, job: Job, permit: Permit) -> None:
        polling, started = _state(job), self._context.store.now()
        polled, landing = await self._poller.poll(job, self._polls, permit)
        self._polls.in_flight -= 1
        item, last = polled.item, concludes(polling, polled)
        if isinstance(item, Found):
            if polling.stage == "due" or polling.inherited:
                self._list.seen_ready(polling.ticket, started)
            self._all_is_well()
        elif isinstance(item, Receipt):
            self._all_is_well()
        elif item.kind == "expired":
            if last and not polling.inherited:  # if all do so, buying again is no cure
                self._failed(item, started)
        elif not polled.stale and not last:
            self._failed(item, started, of_task=polled.of_task, again=polling.misses > 0)
        ended = polled.of_task and not isinstance(item, Receipt)
        if ended and self._lists and polling.stage == "due" and not polling.misses:
            self._ask_unlisted(owner, 2)
        owner.collected(job, polled, landing)

    async def _look(self, owner: Owner, lists: Account, permit: Permit, own: Permit) -> None:
        def read(listed: Sequence[Receipt], asked_at: float) -> Sightings:
            jobs.update((job.key, job) for job in self._jobs("waiting", "due"))
            return self._list.read(listed, [_ticket(job) for job in jobs.values()], asked_at)

        jobs: dict[str, Job] = {}
        seen = await self._poller.look(lists, own, read)
        heard = "unknown" if isinstance(seen, Failure) else "ok"  # a refusal is most likely the list's own
        self._polls.report(feedback(permit, self._context.store.now(), heard, Signals()))
        self._polls.in_flight -= 1
        if isinstance(seen, Failure):
            self._list_failed(owner, seen)
        else:
            self._list_misses = 0
            for ticket in seen.news:
                owner.tell(jobs[ticket.search_key], Traced(ticket))
            for ticket in seen.ready:
                owner.tell(jobs[ticket.search_key], "listed")
            if seen.needs_scout and self._scouts < MOST_SCOUTS:
                self._scouts += 1
                owner.scout(self._name)
        self._ask_unlisted(owner, 1)
        now = self._context.store.now()
        if isinstance(seen, Failure):
            rest_s = 2.0 ** min(self._list_misses, 5)
        else:  # the longer the wait has been, the less a few seconds matter
            since = min((_state(job).since for job in jobs.values()), default=now)
            rest_s = 0 if seen.ready else min((now - since) / 10, LONGEST_LIST_GAP_S)
        self._list_at = now + rest_s
        owner.review()

    def _ask_unlisted(self, owner: Owner, count: int) -> None:
        """A list can fail, lag or be full of other programs' tasks. So each look at it is checked on the task
        that has waited longest, and each task that it should have shown leads to two more.
        """
        waiting = (job for tier in self.queues["waiting"].tiers.values() for job in tier.values())
        for job in list(
            islice((job for job in waiting if _ticket(job).id and not _state(job).misses), count)
        ):
            owner.tell(job, "due")

    def _list_failed(self, owner: Owner, failure: Failure) -> None:
        self._list_misses += 1
        if failure.kind == "auth":
            self._failed(failure, 0)
        elif self._list_misses >= MOST_MISSES:  # only lost tickets cannot do without it
            why = f"{self._name}: the list of ready tasks cannot be read ({failure.message}). {KEPT}"
            lost = [job for job in self._jobs("waiting") if not _ticket(job).id]
            self._drop(owner, lost, Deferral("outage", why))

    def _all_is_well(self) -> None:
        self._misses, self._rested_at, self._trouble = 0, 0, Stopwatch()

    def _failed(
        self, failure: Failure, started: float, *, of_task: bool = False, again: bool = False
    ) -> None:
        now, retry = self._context.store.now(), self._context.retry
        latency_s = min(now - started, retry.timeout)
        if failure.kind in ("auth", "quota", "misconfigured"):
            self._close(failure.kind, failure.message)
        elif failure.kind == "rate_limited":
            self._trouble.lap(now, latency_s, LONGEST_BACKOFF_S)
            if self._trouble.seconds >= LONGEST_WINDOW_S + retry.max_pause:
                self._close("outage", failure.message)
        elif not of_task and (self._misses >= TRIP_AFTER or not again):  # one task counts once
            self._misses += 1
            if self._misses >= TRIP_AFTER:
                rest_s = min(retry.base_delay * 2.0 ** min(self._misses - TRIP_AFTER, 30), MAX_COOLDOWN_S)
                self._rested_at = now + rest_s
                self._trouble.lap(now, latency_s, rest_s)
                if self._trouble.seconds >= retry.ceiling:
                    self._close("outage", failure.message)

    def _close(self, kind: DeferralKind, why: str) -> None:
        """And nothing more is bought with a key whose tasks cannot be had."""
        if not self.closed:
            message = f"{self._name}: tasks cannot be collected ({why.rstrip('.')}). {KEPT}"
            self.closed = Deferral(kind, message)
            self.account.retire(self.closed, [self._key])

    def _jobs(self, *stages: PollStage) -> list[Job]:
        return [job for stage in stages for job in self.queues[stage].jobs()]

    def _drop(self, owner: Owner, jobs: list[Job], why: Deferral) -> None:
        for job in jobs:
            owner.tell(job, Dropped(why))


def _state(job: Job) -> Polling:
    assert isinstance(job.state, Polling)
    return job.state


def _ticket(job: Job) -> Ticket:
    return _state(job).ticket
