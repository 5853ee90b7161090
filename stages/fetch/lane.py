"""A lane is one provider of a chain: its queues, its accounts, and the scheduler that makes requests of them.

For each account the scheduler takes the most urgent jobs that a free connection can carry, reserves their
cost, and asks the limiter for a permit. Searches that have begun come before new ones, and a new one starts
only if the budget covers all its pages. So a cap or a stop leaves few searches half bought.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import trio

from querymill.stages.fetch.bottleneck import Bottleneck, Cause, Waits, bottleneck
from querymill.stages.fetch.collector import Collector
from querymill.stages.fetch.health import Health
from querymill.stages.fetch.jobs import (
    CANARY,
    Event,
    Evidence,
    Job,
    ProviderState,
    Queue,
    Queued,
    most_urgent,
)
from querymill.stages.fetch.providers.base import Search
from querymill.stages.fetch.providers.queues import QueuedProvider, queue_of
from querymill.stages.fetch.sending import Completed, Context, Sender
from querymill.stages.limit.account import Account, Claim, Grant, Key
from querymill.stages.limit.pacer import LONGEST_BACKOFF_S
from querymill.stages.limit.quota import utc
from querymill.stages.records import Deferral, Failure, Priority
from querymill.stages.text import money

FIRST_REQUESTS = 4  # in flight until the provider has answered once: a wrong key or URL costs no more
BUDGET_POLL_S = 0.05  # other chains share the budget, and do not wake this lane
LONG_PAUSE_S = 10  # worth sending rows down the chain for


class Router(Protocol):
    """What a lane asks of the chain that it is part of."""

    def queues(self, lane: "Lane") -> Sequence[Queue]: ...
    def is_funded(self, job: Job) -> bool: ...
    def canary(self, lane: "Lane", *, has_work: bool) -> Job | None: ...
    def take(self, lane: "Lane", job: Job, search: Search, price_usd: float) -> Job | None: ...
    def tell(self, job: Job, event: Event) -> Job | None: ...
    def refuse(self, lane: "Lane", job: Job, why: Deferral | None) -> None: ...
    def completed(self, lane: "Lane", request: Completed) -> None: ...
    def not_journaled(self, jobs: list[Job]) -> None: ...
    def idle(self, lane: "Lane") -> None: ...
    def resting(self, lane: "Lane") -> bool: ...
    def review(self) -> None: ...


@dataclass(slots=True)
class _Draft:
    """A request that has its jobs and its money, but no permit yet."""

    jobs: list[Job] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    cost_usd: float = 0.0


class Lane:
    def __init__(self, sender: Sender, accounts: list[Account], context: Context) -> None:
        self.name = sender.name
        self.provider = sender.provider
        self.sender = sender
        self.accounts = accounts
        self.queue = Queue()  # retries and fallbacks; untried jobs wait in the chain's own queue
        self.begun = Queue()  # searches whose next page is due, and has its money held for it
        hosted = self.provider.searches and not self.provider.profile.own_engine
        self.health = Health(context.retry, hosted)
        self.in_flight = 0  # drafts included
        self._context = context
        self._retired: Deferral | None = None
        self._away_until = dict.fromkeys(accounts, 0.0)
        self._sleepers: dict[Account, trio.CancelScope] = {}
        self._needs_review = False
        self._full_at: float | None = None
        self._eased_until = dict.fromkeys(accounts, 0.0)
        self._canary_out = False
        self._short_at_usd = math.inf  # what the budget had committed when a new search did not fit in it
        self._waits = {account: Waits() for account in accounts}
        self.collectors = {  # also in live mode, for the tickets of an earlier run
            key.fingerprint: Collector(sender, provider, account, key, context, partial(self._busy, account))
            for account in accounts
            for key in account.keys
            if isinstance(provider := self.provider, QueuedProvider)
        }

    def collector(self, holder: str) -> Collector:
        """A key that is no longer set may be an old password of the same account."""
        return self.collectors[holder if holder in self.collectors else next(iter(self.collectors))]

    @property
    def tickets(self) -> int:
        """How many jobs wait for a task in the provider's queue."""
        return sum(map(len, self.collectors.values()))

    @property
    def closed(self) -> Deferral | None:
        """Why nothing more can be sent, if so."""
        if self._retired or any(account.key for account in self.accounts):
            return self._retired
        return self.accounts[-1].keys[-1].retired

    @property
    def away(self) -> bool:
        """Whether work should go elsewhere for now."""
        if self.health.open or self._retired:
            return True
        now = self._context.store.now()
        return all(until > now or not account.key for account, until in self._away_until.items())

    def bottleneck(self) -> Bottleneck:
        now = self._context.store.now()
        account = next((each for each in self.accounts if each.key), self.accounts[0])
        cause = self._bound(account, now)
        if cause == "provider's queue":  # or else its tasks are ready, and polls wait for their turn
            for polls in filter(None, (each.backlogged for each in self.collectors.values())):
                full = polls.in_flight >= polls.state.pacer.concurrency(polls.policy) - 1
                account, cause = polls, "concurrency" if full else polls.bound() or "this machine"
        return bottleneck(cause, account, self.tickets, now)

    def provider_state(self, *, untried: bool) -> ProviderState:
        health, probe_at = self.health, self.health.streak.probe_at
        return ProviderState(
            self.name,
            self.provider,
            closed=self.closed,
            away=self.away,
            probe_wanted=probe_at is not None
            and probe_at <= self._context.store.now()
            and not self.in_flight,
            open=health.open,
            proven=health.proven,
            has_hits=health.has_hits,
            can_test_empties=health.can_test_empties,
            empties_suspect=health.empties_suspect,
            recovered_at=health.recovered_at,
            answered_at=health.answered_at,
            others_at_hand=untried or health.in_doubt,
            many_fail=health.many_fail,
            flakiness=health.flakiness,
        )

    def observe(self, request: Completed) -> Evidence | None:
        """Weigh a request, and tell the user what it changes."""
        health, first = self.health, request.items[0]
        if health.proven and isinstance(first, Failure) and request.redirected:
            # The address has been right, so this is a maintenance page.
            request.items = [Failure("server", first.message.removesuffix(". Check base_url"))] * len(
                request.jobs
            )
        for item in request.items:
            if isinstance(item, Failure) and item.kind == "misconfigured":
                self.retire(Deferral("misconfigured", f"{self.name}: {item.message}"))
        was_open, evidence = health.open, health.observe(request, self._context.store.now())
        if health.open and not was_open:
            why = first.message if isinstance(first, Failure) else "its answers are empty"
            self._context.notify(f"{self.name}: failing ({why}). Sending only probes for now.")
        elif was_open and not health.open:
            self._context.notify(f"{self.name}: answering again.")
        if health.streak.misconfigured and not any(account.in_flight for account in self.accounts):
            self.retire(Deferral("misconfigured", f"{self.name}: {health.streak.misconfigured}"))
        return evidence

    def retire(self, why: Deferral) -> None:
        if not self.closed:
            self._retired = why
            self._context.notify(why.message)

    def revive(self) -> None:
        if self.closed:
            self._retired, old = None, self.health
            self.health = Health(old.retry, old.hosted, canaries=old.canaries, has_hits=old.has_hits)
        for account in self.accounts:
            for key in account.keys:
                key.retired = None
        for collector in self.collectors.values():
            collector.revive()

    def wake(self) -> None:
        while self._sleepers:
            self._sleepers.popitem()[1].cancel()
        for collector in self.collectors.values():
            collector.wake()

    async def aclose(self) -> None:
        await self.sender.connections.aclose()
        for account in self.accounts:
            if account.has_news:
                await account.ask(account.keys[0], [])

    async def schedule(self, account: Account, router: Router, requests: trio.Nursery) -> None:
        """Grant a connection and a permit together to the most urgent jobs, until cancelled."""
        while True:
            sleeper = self._sleepers[account] = trio.CancelScope()
            wake_at = await self._step(account, router, requests)
            if self._needs_review:
                self._needs_review = False
                router.review()
                await trio.lowlevel.checkpoint()
            elif wake_at is not None and (
                account.has_news if wake_at == math.inf else account.has_urgent_news
            ):
                await account.ask(account.keys[0], [])  # other processes should not have to wait for it
            elif wake_at is not None:
                with sleeper:
                    await trio.sleep(max(wake_at - self._context.store.now(), 1e-5))

    async def _step(self, account: Account, router: Router, requests: trio.Nursery) -> float | None:
        """Start what can start. Returns when to look again, or None for at once."""
        context, now = self._context, self._context.store.now()
        self._note_pause(account, now)
        waits = self._waits[account]
        if not (key := account.key) or self._retired:
            waits.begin("provider's queue" if self.tickets else "quota", now)
            return math.inf
        if (free := self._free_connections(account)) <= 0:
            waits.begin("pause" if self.health.open else "concurrency", now)
            return math.inf
        if (rested_at := max(self.health.streak.probe_at or 0, self._eased_until[account])) > now:
            waits.begin("pause", now)
            return rested_at
        queues, look_at = router.queues(self), math.inf
        if context.budget.held_usd and context.budget.committed_usd >= self._short_at_usd:
            queues, look_at = [self.begun], now + BUDGET_POLL_S  # one that ends early will leave money
        tier, off_peak = most_urgent(queues), context.rules.off_peak
        if tier == "bulk" and off_peak and (opens := off_peak.opens_at(now)) > now:
            context.notify(f"Bulk searches wait for the off-peak window, which opens at {utc(opens)}.")
            tier, look_at = None, min(opens, now + 60)
        if tier is None and not self.in_flight and not self.tickets:
            router.idle(self)
        if canary := router.canary(self, has_work=tier is not None):
            queues, tier, free = [Queue()], canary.priority, 1
            queues[0].put(canary)
        elif tier is None:
            starved: Cause = "pause" if router.resting(self) else "this machine"
            waits.begin(
                "quota" if look_at < math.inf else "provider's queue" if self.tickets else starved, now
            )
            return look_at
        elif self.health.ease < 1:
            free = 1
        if (ask_at := account.worth_asking_at(tier)) > now:
            waits.begin(account.bound() or "this machine", now)
            return ask_at

        drafts: list[_Draft] = []
        while len(drafts) < min(free, account.appetite):
            if isinstance(draft := self._draft(account, queues, tier, router, now), _Draft):
                drafts.append(draft)
            elif drafts:
                break
            else:
                return draft
        more = free > len(drafts) and any(queue.tiers[tier] for queue in queues)
        self.in_flight += len(drafts)
        self._canary_out = canary is not None
        grants = await account.ask(key, [draft.claims for draft in drafts], more=more)
        for draft, grant in zip(drafts, grants, strict=False):
            self._launch(account, key, draft, grant, router, requests)
        for draft in reversed(drafts[len(grants) :]):
            self._give_back(draft)
            for job in reversed(draft.jobs):
                after = router.tell(job, "given back")
                back = after and isinstance(after.state, Queued) and after.state.lane in (None, self.name)
                self._needs_review |= not back
            self._needs_review |= bool(self.closed)
        return None

    def _draft(
        self, account: Account, queues: Sequence[Queue], tier: Priority, router: Router, now: float
    ) -> _Draft | float | None:
        """Take the next request's jobs out of their queues, or say when to look again."""
        budget, size = self._context.budget, account.batch_size()
        if self.health.open and queue_of(self.provider):  # it may take a whole batch, bill it and fail it
            size = 1
        heads: list[Job] = []
        for job in (job for queue in queues for job in queue.tiers[tier].values()):
            size = min(size, max(len(heads), job.at(self.name).max_batch or size))
            if len(heads) < size:
                heads.append(job)
            if len(heads) == size:
                break
        if not heads:
            return None
        if len(heads) < size and tier != "interactive" and heads[0].key != CANARY:
            # Give a short batch one window to fill.
            self._full_at = self._full_at or now + self._context.window_s
            if self._full_at > now:
                return self._full_at
        if budget.requests_left < 1:
            self.retire(Deferral("budget", f"{self.name}: the cap on requests is reached."))
            self._needs_review = True
            return None

        draft = _Draft()
        for job in heads:
            claim = self.sender.claim(job, search := self.sender.search(job))
            if funded := job.key == CANARY or router.is_funded(job):
                covered = not claim.cost_usd or budget.covers(draft.cost_usd + claim.cost_usd, use_held=True)
            else:  # a search starts only if it can finish
                cost_usd = claim.cost_usd * max(1, self.sender.pages(search.options) - search.page)
                covered = not cost_usd or budget.covers(draft.cost_usd + cost_usd)
            if not covered and (draft.jobs or budget.open_reservations):  # they may cost less than reserved
                break
            if not covered and not funded and budget.held_usd:
                self._short_at_usd = budget.committed_usd - claim.cost_usd / 2
                break
            if not (taken := router.take(self, job, search, claim.cost_usd)):
                self._needs_review = True
            elif not covered:
                why = f"The budget of {money(budget.limit_usd)} is spent. Raise the budget to go on."
                router.refuse(self, job, Deferral("budget", why))
                self._needs_review = True
            else:
                draft.jobs.append(taken)
                draft.claims.append(claim)
                draft.cost_usd += claim.cost_usd
        if not draft.jobs:
            return now + BUDGET_POLL_S
        budget.reserve(draft.cost_usd)
        budget.requests_left -= 1
        return draft

    def _launch(
        self, account: Account, key: Key, draft: _Draft, grant: Grant, router: Router, requests: trio.Nursery
    ) -> None:
        for at, why in sorted(grant.refused.items(), reverse=True):
            if why.kind == "quota":
                account.retire(why)
            self._context.budget.spent_usd -= (refund := draft.claims.pop(at).cost_usd)
            draft.cost_usd -= refund
            router.refuse(self, draft.jobs.pop(at), None if why.kind == "quota" else why)
            self._needs_review = True
        if grant.permit:
            self._full_at = None
            account.in_flight += 1
            if (ease := self.health.ease) < 1 and (pace := account.state.pacer.rate(account.policy)):
                self._eased_until[account] = grant.permit.at + grant.permit.weight / (pace * ease)
            requests.start_soon(self._send, account, key, draft, grant, router)
        else:
            self._give_back(draft)

    def _give_back(self, draft: _Draft) -> None:
        self._context.budget.settle(draft.cost_usd, 0)
        self._context.budget.requests_left += 1
        self._canary_out = False
        self.in_flight -= 1

    async def _send(self, account: Account, key: Key, draft: _Draft, grant: Grant, router: Router) -> None:
        assert grant.permit
        before = self.health.open, self.health.in_doubt
        bound = self._bound(account, grant.permit.at)
        request = await self.sender.send(account, key, draft.jobs, draft.claims, grant.permit, bound)
        account.in_flight -= 1
        if not request:
            self._give_back(draft)
            router.not_journaled(draft.jobs)
            return
        request.probe, request.in_doubt = before
        self.in_flight -= 1
        self._canary_out &= not request.canary
        router.completed(self, request)

    def _bound(self, account: Account, now: float) -> Cause:
        cause = self._waits[account].longest(now) or account.bound() or "this machine"
        busy = self._context.workload.saturated(now) and cause not in ("pause", "quota")
        return "this machine" if busy else cause

    def _busy(self, account: Account) -> int:
        polls = (each.in_flight for each in self.collectors.values() if each.account is account)
        return account.in_flight + sum(polls)

    def _free_connections(self, account: Account) -> int:
        if self._canary_out or self.health.streak.misconfigured:  # those in flight may yet show otherwise
            return 0
        free = (
            math.ceil(account.state.pacer.concurrency(account.policy) * self.health.ease) - account.in_flight
        )
        if self.collectors:
            free = min(free, account.policy.concurrency - self._busy(account))
        if self.health.open or (not self.health.proven and self._context.budget.limit_usd is not None):
            return min(free, 1 - self.in_flight)  # one probe; or one request to learn the real price from
        return free if self.health.proven else min(free, FIRST_REQUESTS - account.in_flight)

    def _note_pause(self, account: Account, now: float) -> None:
        """Tell of a long pause, once."""
        until = account.state.pacer.paused_until
        if until - now < LONG_PAUSE_S or until < self._away_until[account] + 1 or not account.key:
            return
        message = f"{account.label}: throttled, and paused for {until - now:,.0f} s, until {utc(until)}."
        if until - now > self._context.retry.max_pause:
            way_out = f"Raise it, or clear the pause with `querymill quota --forget {self.name}`."
            account.retire(Deferral("outage", f"{message} That is longer than max_pause. {way_out}"))
        else:
            stop = account.state.pacer.stop  # the pauses between its probes are no news
            if not stop or self._away_until[account] < stop.since or until - now > 2 * LONGEST_BACKOFF_S:
                self._context.notify(message)
            self._away_until[account] = until
        self._needs_review = True
