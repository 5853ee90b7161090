"""One provider of a chain: its queue, its accounts, and the scheduler that turns them into requests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import trio

from querymill.stages.fetch.health import Health
from querymill.stages.fetch.jobs import Job, Queue
from querymill.stages.fetch.providers.base import Search
from querymill.stages.fetch.sending import Context, Landing, Sender
from querymill.stages.limit.account import Account, Claim, Grant, Key
from querymill.stages.limit.quota import utc
from querymill.stages.records import PRIORITIES, Deferral, Priority

FIRST_REQUESTS = 4  # in flight until the provider has answered once: a wrong key or URL costs no more
LONG_PAUSE_S = 10  # worth sending rows down the chain for


class Router(Protocol):
    """What a lane asks of the chain that it is part of."""

    def queues(self, lane: "Lane") -> Sequence[Queue]: ...
    def vet(self, lane: "Lane", job: Job, search: Search) -> bool: ...
    def turn_away(self, lane: "Lane", job: Job, why: Deferral | None) -> None: ...
    def landed(self, lane: "Lane", landing: Landing) -> None: ...
    def settle(self) -> None: ...


@dataclass(slots=True)
class _Draft:
    """A request that has its jobs and its money, but no permit yet."""

    jobs: list[Job] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    origins: list[Queue] = field(default_factory=list)
    cost_usd: float = 0.0


class Lane:
    def __init__(self, sender: Sender, accounts: list[Account], context: Context) -> None:
        self.name = sender.name
        self.provider = sender.provider
        self.sender = sender
        self.accounts = accounts
        self.queue = Queue()  # retries and fallbacks; untried jobs wait in the chain's own queue
        self.health = Health(context.retry)
        self.in_flight = 0  # drafts included
        self._context = context
        self._retired: Deferral | None = None
        self._away_until = dict.fromkeys(accounts, 0.0)
        self._sleepers: dict[Account, trio.CancelScope] = {}
        self._unsettled = False
        self._full_at: float | None = None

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

    def retire(self, why: Deferral) -> None:
        if not self.closed:
            self._retired = why
            self._context.notify(why.message)

    def revive(self) -> None:
        if self.closed:
            self._retired, self.health = None, Health(self._context.retry)
        for account in self.accounts:
            for key in account.keys:
                key.retired = None

    def wake(self) -> None:
        while self._sleepers:
            self._sleepers.popitem()[1].cancel()

    async def schedule(self, account: Account, router: Router, requests: trio.Nursery) -> None:
        """Grant a connection and a permit together to the most urgent jobs, until cancelled."""
        while True:
            sleeper = self._sleepers[account] = trio.CancelScope()
            wake_at = await self._step(account, router, requests)
            if self._unsettled:
                self._unsettled = False
                router.settle()
                await trio.lowlevel.checkpoint()
            elif wake_at is not None and account.has_news:  # other processes should not have to wait for it
                await account.ask(account.keys[0], [])
            elif wake_at is not None:
                with sleeper:
                    await trio.sleep(max(wake_at - self._context.store.now(), 1e-5))

    async def _step(self, account: Account, router: Router, requests: trio.Nursery) -> float | None:
        """Start what can start. Returns when to look again, or None for at once."""
        context, now = self._context, self._context.store.now()
        self._note_pause(account, now)
        if not (key := account.key) or self._retired or (free := self._free_connections(account)) <= 0:
            return math.inf
        if (probe_at := self.health.probe_at) and probe_at > now:
            return probe_at
        queues = router.queues(self)
        tier = next((tier for tier in PRIORITIES if any(queue.tiers[tier] for queue in queues)), None)
        if tier is None:
            return math.inf
        if (
            tier == "bulk"
            and context.rules.off_peak
            and (opens := context.rules.off_peak.opens_at(now)) > now
        ):
            context.notify(f"Bulk queries wait for the off-peak window, which opens at {utc(opens)}.")
            return min(opens, now + 60)
        if (ask_at := account.worth_asking_at(tier)) > now:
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
        grants = await account.ask(key, [draft.claims for draft in drafts], more=more)
        for draft, grant in zip(drafts, grants, strict=False):
            self._launch(account, key, draft, grant, router, requests)
        for draft in reversed(drafts[len(grants) :]):
            self._give_back(draft)
            for job, queue in zip(reversed(draft.jobs), reversed(draft.origins), strict=True):
                queue.put(job, front=True)
            self._unsettled |= bool(self.closed)
        return None

    def _draft(
        self, account: Account, queues: Sequence[Queue], tier: Priority, router: Router, now: float
    ) -> _Draft | float | None:
        """Take the next request's jobs out of their queues, or say when to look again."""
        budget, size = self._context.budget, account.batch_size()
        heads: list[tuple[Job, Queue]] = []
        for job, queue in ((job, each) for each in queues for job in each.tiers[tier]):
            size = min(size, max(len(heads), job.at(self.name).max_batch or size))
            if len(heads) < size:
                heads.append((job, queue))
            if len(heads) == size:
                break
        if not heads:
            return None
        if len(heads) < size and tier != "interactive":  # give a short batch one window to fill
            self._full_at = self._full_at or now + self._context.window_s
            if self._full_at > now:
                return self._full_at
        if budget.requests_left < 1:
            self.retire(Deferral("budget", f"{self.name}: the cap on requests is reached."))
            self._unsettled = True
            return None

        draft = _Draft()
        for job, queue in heads:
            claim = self.sender.claim(job, search := self.sender.search(job))
            covered = not claim.cost_usd or budget.covers(draft.cost_usd + claim.cost_usd)
            if not covered and (
                draft.jobs or budget.open_reservations
            ):  # they may cost less than was reserved
                break
            queue.remove(job)
            if not router.vet(self, job, search):
                self._unsettled = True
            elif not covered:
                why = f"The budget of ${budget.limit_usd:g} is spent. Raise --budget to go on."
                router.turn_away(self, job, Deferral("budget", why))
                self._unsettled = True
            else:
                draft.jobs.append(job)
                draft.claims.append(claim)
                draft.origins.append(queue)
                draft.cost_usd += claim.cost_usd
        if not draft.jobs:
            return now + 0.05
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
            router.turn_away(self, draft.jobs.pop(at), None if why.kind == "quota" else why)
            self._unsettled = True
        if grant.permit:
            self._full_at = None
            account.in_flight += 1
            requests.start_soon(self._fly, account, key, draft, grant, router)
        else:
            self._give_back(draft)

    def _give_back(self, draft: _Draft) -> None:
        self._context.budget.settle(draft.cost_usd, 0)
        self._context.budget.requests_left += 1
        self.in_flight -= 1

    async def _fly(self, account: Account, key: Key, draft: _Draft, grant: Grant, router: Router) -> None:
        assert grant.permit
        before = self.health.open, self.health.in_doubt
        landing = await self.sender.send(account, key, draft.jobs, draft.claims, grant.permit)
        landing.probe, landing.in_doubt = before
        account.in_flight -= 1
        self.in_flight -= 1
        router.landed(self, landing)

    def _free_connections(self, account: Account) -> int:
        if self.health.rejects_everything:  # those in flight may yet show otherwise
            return 0
        free = account.state.pacer.concurrency(account.policy) - account.in_flight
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
            account.retire(Deferral("outage", f"{message} That is longer than max_pause."))
        else:
            self._away_until[account] = until
            self._context.notify(message)
        self._unsettled = True
