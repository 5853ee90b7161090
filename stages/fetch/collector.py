"""Collecting the tasks that one key has paid for, from a provider that answers them later.

`Collector` decides which task to ask for and when, and `Poller` makes one such request. They run beside the
lane's scheduler, since a spent budget, quota or balance is no reason to leave paid answers there. Where the
provider lists its ready tasks, the list is read and only those are asked for. A task's poll is repeated after
a failure, and a streak of failed polls slows them all and at last stops further purchases.
"""

import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Protocol, TypeVar, get_args

import trio
from msgspec.structs import replace

from querymill.stages.fetch.health import LONGEST_WINDOW_S, MAX_COOLDOWN_S, TRIP_AFTER, Stopwatch
from querymill.stages.fetch.jobs import (
    CANARY,
    Dropped,
    Event,
    Job,
    Polled,
    Polling,
    PollStage,
    Queue,
    Traced,
    most_urgent,
)
from querymill.stages.fetch.providers.base import Found, Reply, Request
from querymill.stages.fetch.providers.queues import QueuedProvider, Receipt
from querymill.stages.fetch.providers.replies import read_collected, read_ready
from querymill.stages.fetch.sending import Completed, Context, Exchange, Sender, feedback, send
from querymill.stages.fetch.tickets import (
    KEPT,
    MOST_MISSES,
    STUCK_S,
    ListFindings,
    ReadyList,
    concludes,
    journaled,
)
from querymill.stages.limit.account import Account, Batching, Claim, Key
from querymill.stages.limit.headers import Signals
from querymill.stages.limit.pacer import Permit
from querymill.stages.limit.quota import utc
from querymill.stages.limit.rates import Rate
from querymill.stages.limit.refusals import LONGEST_PAUSE_S
from querymill.stages.records import Attempt, Deferral, DeferralKind, Failure, Priority, Ticket

T = TypeVar("T")


FIRST_LIST_S = 1
LONGEST_LIST_GAP_S = 15
MOST_TIMING_CANARIES = 3


def _free_limiter(account: Account, rate: Rate | None, name: str, context: Context) -> Account:
    """One that shares the account's own limit, or else has this rate."""
    keys, policy = [dataclasses.replace(key, retired=None) for key in account.keys], account.policy
    if rate:
        keys = [Key(keys[0].label, f"{account.id} {name}", None)]
        policy = replace(policy, ceiling=rate, unlimited=False, explore=False)
    return Account(
        account.label,
        keys,
        policy=policy,
        quota=None,
        batching=Batching(1, stated=False, weighed=False),
        rules=context.rules,
        store=context.store,
        notify=context.notify,
    )


async def _take_permit(limiter: Account, tier: Priority) -> Permit | None:
    grants = await limiter.ask(limiter.keys[0], [[Claim(tier, None, 0, free=True)]])
    return grants[0].permit if grants else None


class Poller:
    def __init__(self, sender: Sender, provider: QueuedProvider, key: Key, context: Context) -> None:
        self._sender = sender
        self._provider = provider
        self._key = key
        self._context = context

    async def poll(self, job: Job, account: Account, permit: Permit) -> tuple[Polled, Completed | None]:
        """Ask for a task. With its final reply comes a record, for the provider's health to be judged by."""
        polling, provider, search = job.state, self._provider, self._sender.search(job)
        assert isinstance(polling, Polling)
        ticket, canary = polling.ticket, job.key == CANARY
        attempt = self._open(account, permit, [job.query.query_id] if job.query.query_id else [])
        done: Exchange[Found | Receipt] = await self._send(
            lambda: provider.poll(ticket.id or "", self._key.secret),
            lambda reply: read_collected(provider, search, reply),
        )
        item = done.result if isinstance(done.result, Failure) else done.result[0]
        item = self._sender.blame_option(job, item)
        if isinstance(item, Receipt) and attempt.started_at - ticket.bought_at > STUCK_S:
            item = Failure("expired", "it was not ready after a day")
        polled = Polled(item, not isinstance(done.result, Failure), done.stale)

        last, nothing = (
            concludes(polling, polled),
            isinstance(item, Found) and not item.hits and not search.page,
        )
        if isinstance(item, Failure):
            attempt.outcome, attempt.message = item.kind, item.message
        else:
            attempt.outcome = "empty" if canary and nothing and not job.recheck else "ok"
            attempt.message = "not ready" if isinstance(item, Receipt) else None
        if nothing:
            attempt.empty_query_ids = attempt.query_ids
        if last and canary:
            attempt.purpose = "probe"
        if last and (nothing or isinstance(item, Failure)):  # if the row is done again, it needs a new task
            attempt.tickets = journaled([replace(ticket, void=True)])
        self._close(attempt, done, account, permit, last=last)
        if not last or attempt.outcome == "expired":
            return polled, None
        sent_at, latency_s = attempt.started_at, (attempt.latency_ms or 0) / 1000
        request = Completed(
            self._sender.name, [job], done, [item], [0], sent_at, latency_s, None, 200, False, True
        )
        request.collected = True
        return polled, request

    async def read_list(
        self,
        account: Account,
        permit: Permit,
        read: Callable[[Sequence[Receipt], float], ListFindings],
    ) -> ListFindings | Failure:
        """Ask for the ready list. Ids found in it are journaled, since collecting takes them off it."""
        attempt = self._open(account, permit, [])
        done: Exchange[Receipt] = await self._send(
            lambda: self._provider.ready_list(self._key.secret),
            lambda reply: read_ready(self._provider, reply),
        )
        seen: ListFindings | Failure
        if isinstance(done.result, Failure):
            seen = done.result
            attempt.outcome, attempt.message = seen.kind, seen.message
        else:
            seen = read([each for each in done.result if isinstance(each, Receipt)], attempt.started_at)
            attempt.outcome, attempt.message = "ok", f"{len(seen.ready):,} ready"
            attempt.tickets = journaled(seen.news)
        self._close(attempt, done, account, permit, last=False)
        return seen

    def _open(self, account: Account, permit: Permit, query_ids: list[str]) -> Attempt:
        attempt = Attempt(
            attempt_id=os.urandom(10).hex(),
            query_ids=query_ids,
            provider=self._sender.name,
            purpose="poll",
            key_label=self._key.label,
            account=account.id,
            started_at=self._context.store.now(),
            waited_ms=0,
            weight=permit.weight,
            cost_usd=0,
            outcome="interrupted",
            possibly_billed=False,
            pace=account.state.pacer.rate(account.policy),
            in_flight=account.in_flight,
        )
        self._context.write("sent", [attempt])
        return attempt

    async def _send(
        self, build: Callable[[], Request], read: Callable[[Reply], Sequence[T | Failure] | Failure]
    ) -> Exchange[T]:
        sender, secret, timeout = self._sender, self._key.secret, self._context.retry.timeout
        done = await send(
            sender.provider, sender.connections, build, lambda _, got: read(got), secret, timeout
        )
        return done.tidied(secret)

    def _close(
        self, attempt: Attempt, done: Exchange[T], account: Account, permit: Permit, *, last: bool
    ) -> None:
        now = self._context.store.now()
        signals = self._sender.signals(done, now)
        self._sender.record(attempt, done, signals, self._key, keep=last)
        account.report(feedback(permit, now, "ok" if last else attempt.outcome, signals))


class Owner(Protocol):
    """What a collector asks of the chain."""

    def tell(self, job: Job, event: Event) -> Job | None: ...
    def collected(self, job: Job, polled: Polled, request: Completed | None) -> None: ...
    def time_queue(self, lane: str) -> None: ...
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
        self._polls = _free_limiter(account, provider.poll_rate, "polls", context)
        self._lists = (
            _free_limiter(account, Rate.parse(terms.list_rate), "lists", context) if terms.list_rate else None
        )
        self._list_at: float | None = None  # infinite while one is asked for
        self._list_permit: Permit | None = None
        self._list_misses = self._timing_canaries = 0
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
        if not (permit := await _take_permit(polls, tier or "normal")):
            return 0
        if self._lists and self._list_permit:
            requests.start_soon(self._read_list, owner, self._lists, permit, self._list_permit)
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
            self._list_permit = await _take_permit(lists, "normal")
        return ask_at

    async def _poll(self, owner: Owner, job: Job, permit: Permit) -> None:
        polling, started = _state(job), self._context.store.now()
        polled, request = await self._poller.poll(job, self._polls, permit)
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
        owner.collected(job, polled, request)

    async def _read_list(self, owner: Owner, lists: Account, permit: Permit, own: Permit) -> None:
        def read(listed: Sequence[Receipt], asked_at: float) -> ListFindings:
            jobs.update((job.key, job) for job in self._jobs("waiting", "due"))
            return self._list.read(listed, [_ticket(job) for job in jobs.values()], asked_at)

        jobs: dict[str, Job] = {}
        seen = await self._poller.read_list(lists, own, read)
        outcome = "unknown" if isinstance(seen, Failure) else "ok"  # a refusal is most likely the list's own
        self._polls.report(feedback(permit, self._context.store.now(), outcome, Signals()))
        self._polls.in_flight -= 1
        if isinstance(seen, Failure):
            self._list_failed(owner, seen)
        else:
            self._list_misses = 0
            for ticket in seen.news:
                owner.tell(jobs[ticket.search_key], Traced(ticket))
            for ticket in seen.ready:
                owner.tell(jobs[ticket.search_key], "listed")
            if seen.needs_timing and self._timing_canaries < MOST_TIMING_CANARIES:
                self._timing_canaries += 1
                owner.time_queue(self._name)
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
            self._trouble.lap(now, latency_s, LONGEST_PAUSE_S)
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
