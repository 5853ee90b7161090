"""One provider of a chain: its queue, its accounts, and the scheduler that turns them into requests."""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal, Protocol

import trio

from querymill.stages.fetch.connections import Connections
from querymill.stages.fetch.exchange import Exchange, exchange, redact
from querymill.stages.fetch.health import Health
from querymill.stages.fetch.jobs import Job, Queue
from querymill.stages.fetch.providers.base import Found, Provider, Search
from querymill.stages.fetch.retry import RetrySettings
from querymill.stages.limit.account import Account, Claim, Key
from querymill.stages.limit.budget import Budget
from querymill.stages.limit.headers import read_signals
from querymill.stages.limit.pacer import Feedback, Permit
from querymill.stages.limit.quota import utc
from querymill.stages.limit.rules import Rules
from querymill.stages.limit.signals import Signals
from querymill.stages.limit.store import Store
from querymill.stages.records import PRIORITIES, Attempt, Deferral, Failure

FIRST_REQUESTS = 4  # in flight until the provider has answered once: a wrong key or URL costs no more
LONG_PAUSE_S = 10  # worth sending rows down the chain for
_VERDICTS: dict[str, Literal["accepted", "throttled", "overloaded", "unknown"]] = {
    "ok": "accepted",
    "rate_limited": "throttled",
    "overloaded": "overloaded",
}


class AttemptLog(Protocol):
    def sent(self, attempt: Attempt) -> None: ...
    def landed(self, attempt: Attempt, body: str | None) -> None: ...


@dataclass(slots=True)
class Context:
    """What all lanes share."""

    store: Store
    rules: Rules
    budget: Budget
    retry: RetrySettings
    log: AttemptLog
    notify: Callable[[str], None]
    window_s: float
    keep_raw: bool
    scope: str  # sets this folder's idempotency keys apart from another's


@dataclass(slots=True)
class Landing:
    """A request that has ended."""

    jobs: list[Job]
    exchange: Exchange
    costs: list[float]
    latency_s: float
    retry_after: float | None
    probe: bool


class Router(Protocol):
    """What a lane asks of the chain that it is part of."""

    def queues(self, lane: "Lane") -> Sequence[Queue]: ...
    def vet(self, lane: "Lane", job: Job) -> bool: ...
    def turn_away(self, lane: "Lane", refused: list[tuple[Job, Deferral | None]]) -> None: ...
    def landed(self, lane: "Lane", landing: Landing) -> None: ...


class Lane:
    def __init__(
        self,
        name: str,
        provider: Provider,
        accounts: list[Account],
        connections: Connections,
        context: Context,
        batch_size: int,
    ) -> None:
        self.name = name
        self.provider = provider
        self.accounts = accounts
        self.connections = connections
        self.queue = Queue()  # retries and fallbacks; untried jobs wait in the chain's own queue
        self.health = Health(context.retry)
        self.in_flight = 0
        self.batch_size = batch_size
        self._context = context
        self._retired: Deferral | None = None
        self._away_until = dict.fromkeys(accounts, 0.0)
        self._sleepers = {account: trio.CancelScope() for account in accounts}
        self._dearest: dict[float, float] = {}  # the highest real cost seen for each list price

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
        self._retired, self.health = None, Health(self._context.retry)
        for account in self.accounts:
            for key in account.keys:
                key.retired = None

    def wake(self) -> None:
        for sleeper in self._sleepers.values():
            sleeper.cancel()

    def search(self, job: Job) -> Search:
        progress = job.at(self.name)
        ref = job.ref[1] if job.ref and job.ref[0] == self.name else None
        return Search(progress.text, job.query.options, progress.page, ref)

    def price(self, search: Search) -> float | None:
        stated = self.provider.settings.cost
        return self.provider.price(search) if stated is None else stated

    async def schedule(self, account: Account, router: Router, requests: trio.Nursery) -> None:
        """Grant a connection and a permit together to the most urgent jobs, until cancelled."""
        while True:
            sleeper = self._sleepers[account] = trio.CancelScope()
            wake_at = await self._step(account, router, requests)
            if wake_at is None:
                continue
            if account.has_news:  # other processes should not have to wait for it
                await account.ask(account.keys[0], [])
                continue
            with sleeper:
                await trio.sleep(max(wake_at - self._context.store.now(), 1e-5))

    async def _step(self, account: Account, router: Router, requests: trio.Nursery) -> float | None:
        """Start at most one request. Returns when to look again, or None for at once."""
        context, now = self._context, self._context.store.now()
        if not (key := account.key) or self._retired:
            return math.inf
        if self._note_pause(account, now):
            router.turn_away(self, [])
            return None
        if (free := self._free_connections(account)) <= 0:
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

        jobs: list[Job] = []
        size = account.max_batch(self.batch_size)
        for job in chain.from_iterable(queue.tiers[tier] for queue in queues):
            most = job.at(self.name).max_batch or size
            if len(jobs) >= min(size, most):
                break
            jobs.append(job)
            size = min(size, most)
        if (
            len(jobs) < size
            and tier != "interactive"
            and (full_at := jobs[0].queued_at + context.window_s) > now
        ):
            return full_at
        more = free > 1 and sum(len(queue.tiers[tier]) for queue in queues) > len(jobs)
        if jobs := [job for job in jobs if router.vet(self, job)]:
            return await self._start(account, key, jobs, more, router, requests)
        await trio.lowlevel.checkpoint()
        return None

    async def _start(
        self, account: Account, key: Key, jobs: list[Job], more: bool, router: Router, requests: trio.Nursery
    ) -> float | None:
        budget = self._context.budget
        if budget.requests_left < 1:
            self.retire(Deferral("budget", f"{self.name}: the cap on requests is reached."))
            router.turn_away(self, [])
            return None
        claims: list[Claim] = []
        reserved = 0.0
        for job in jobs:
            price = self.price(self.search(job)) or 0.0
            estimate = max(price, self._dearest.get(price, 0))
            if estimate and not budget.covers(reserved + estimate):
                break
            claims.append(Claim(job.priority, job.query.tenant, estimate))
            reserved += estimate
        if not claims:
            if budget.open_reservations:  # they may cost less than was reserved
                return self._context.store.now() + 0.05
            why = Deferral(
                "budget", f"The budget of ${budget.limit_usd:g} is spent. Raise --budget to go on."
            )
            router.turn_away(self, [(jobs[0], why)])
            await trio.lowlevel.checkpoint()
            return None

        taken = [(job, job.queue) for job in jobs[: len(claims)]]
        for job, queue in taken:
            assert queue is not None
            queue.remove(job)
        budget.reserve(reserved)
        budget.requests_left -= 1
        self.in_flight += 1
        try:
            verdict = await account.ask(key, claims, more=more)
        finally:
            self.in_flight -= 1
            budget.settle(reserved, 0)
        granted = [at for at in range(len(claims)) if verdict.permit and at not in verdict.refused]
        for at, (job, queue) in reversed(list(enumerate(taken))):
            if queue is not None and not verdict.permit and at not in verdict.refused:
                queue.put(job, front=True)
        if verdict.permit:
            claims = [claims[at] for at in granted]
            budget.reserve(sum(claim.cost_usd for claim in claims))
            account.in_flight += 1
            self.in_flight += 1
            sending = [jobs[at] for at in granted]
            requests.start_soon(self._send, account, key, sending, claims, verdict.permit, router)
        else:
            budget.requests_left += 1
        if verdict.refused:
            refused: list[tuple[Job, Deferral | None]] = []
            for at, why in verdict.refused.items():
                if why.kind == "quota":
                    self._retire_keys(account.keys, why)
                refused.append((jobs[at], None if why.kind == "quota" else why))
            router.turn_away(self, refused)
            await trio.lowlevel.checkpoint()
        return None

    async def _send(
        self, account: Account, key: Key, jobs: list[Job], claims: list[Claim], permit: Permit, router: Router
    ) -> None:
        context = self._context
        searches = [self.search(job) for job in jobs]
        probe, started = self.health.open, context.store.now()
        attempt = Attempt(
            attempt_id=uuid.uuid4().hex[:20],
            query_ids=[job.query.query_id for job in jobs if job.query.query_id],
            provider=self.name,
            purpose="search" if self.provider.searches else "page",
            key_label=key.label,
            account=account.id,
            started_at=started,
            waited_ms=max(0, started - jobs[0].queued_at) * 1000,
            weight=account.weight(len(jobs)),
            cost_usd=sum(claim.cost_usd for claim in claims),
            outcome="interrupted",
            possibly_billed=True,
            pace=account.state.pacer.rate(account.policy),
            in_flight=account.in_flight,
        )
        context.log.sent(attempt)
        timeout = context.retry.timeout_after(max(job.timeouts for job in jobs))
        identity = ""
        if self.provider.settings.idempotency_header:
            identity = f"{context.scope} {attempt.query_ids} {[(s.text, s.page) for s in searches]}"
        done = await exchange(self.provider, self.connections, searches, key.secret, timeout, identity)

        now = context.store.now()
        signals = self._read_limits(done, now)
        items = [done.result] * len(jobs) if isinstance(done.result, Failure) else done.result
        costs = []
        for item, search, claim in zip(items, searches, claims, strict=True):
            costs.append(cost := self._cost(item, search, claim, done.possibly_billed))
            account.settle(
                key, claim, permit, isinstance(item, Found) or done.possibly_billed or cost > 0, cost
            )
        context.budget.settle(attempt.cost_usd, sum(costs))

        failures = [item for item in items if isinstance(item, Failure)]
        failure = failures[0] if len(failures) == len(items) else None
        throttled = any(each.kind == "rate_limited" for each in failures)
        attempt.outcome, attempt.message = (failure.kind, failure.message) if failure else ("ok", None)
        attempt.cost_usd, attempt.possibly_billed = sum(costs), done.possibly_billed
        attempt.latency_ms, attempt.retry_after = (now - started) * 1000, signals.retry_after_s
        attempt.http_status = done.reply.status if done.reply else None
        if counted := [window for window in signals.windows if window.remaining is not None]:
            tightest = min(counted, key=lambda window: window.remaining or 0)
            attempt.remaining, attempt.reset_at = min(tightest.remaining or 0, 2**62), tightest.reset_at
        raw = (
            redact(done.reply.body.decode(errors="replace"), key.secret, 8)
            if context.keep_raw and done.reply
            else None
        )
        context.log.landed(attempt, raw)

        heard = "rate_limited" if throttled else "ok" if failure and failure.specific else attempt.outcome
        account.report(Feedback(permit, now, _VERDICTS.get(heard, "unknown"), signals))
        self._retire_if_spent(account, key, failures, signals)
        account.in_flight -= 1
        self.in_flight -= 1
        router.landed(self, Landing(jobs, done, costs, now - started, signals.retry_after_s, probe))

    def _free_connections(self, account: Account) -> int:
        free = account.state.pacer.concurrency(account.policy) - account.in_flight
        if self.health.open or (not self.health.proven and self._context.budget.limit_usd is not None):
            return min(free, 1 - self.in_flight)  # one probe; or one request to learn the real price from
        return free if self.health.proven else min(free, FIRST_REQUESTS - account.in_flight)

    def _note_pause(self, account: Account, now: float) -> bool:
        """Tell of a long pause, once. Returns whether there is a new one."""
        until = account.state.pacer.paused_until
        if until - now < LONG_PAUSE_S or until < self._away_until[account] + 1:
            return False
        message = f"{account.label}: throttled, and paused for {until - now:,.0f} s, until {utc(until)}."
        if until - now > self._context.retry.max_pause:
            self._retire_keys(account.keys, Deferral("outage", f"{message} That is longer than max_pause."))
        else:
            self._away_until[account] = until
            self._context.notify(message)
        return True

    def _read_limits(self, done: Exchange, now: float) -> Signals:
        if not done.reply:
            return Signals()
        signals = read_signals(self.provider.limit_headers(done.reply.headers), now)
        if isinstance(done.result, Failure) and signals.retry_after_s is None and done.result.retry_after:
            return Signals(done.result.retry_after, signals.windows, signals.too_concurrent)
        return signals

    def _cost(self, item: Found | Failure, search: Search, claim: Claim, possibly_billed: bool) -> float:
        if isinstance(item, Failure):
            return claim.cost_usd if possibly_billed else item.cost_usd
        price = self.price(search) or 0.0
        if item.cost_usd is None or not 0 <= item.cost_usd < math.inf:
            return price
        self._dearest[price] = max(item.cost_usd, self._dearest.get(price, 0))
        return item.cost_usd

    def _retire_if_spent(self, account: Account, key: Key, failures: list[Failure], signals: Signals) -> None:
        who = key.label or "the account"
        for failure in failures:
            if failure.kind == "auth":
                why = f"{self.name}: {who} was refused ({failure.message}). Check the key."
                self._retire_keys([key], Deferral("auth", why))
            elif failure.kind == "quota":
                why = f"{self.name}: {who} is out of quota or credit ({failure.message})."
                self._retire_keys([key], Deferral("quota", why))
        for window in signals.windows:
            if window.kind == "quota" and window.remaining == 0:
                until = f" until {utc(window.reset_at)}" if window.reset_at else ""
                why = f"{account.label}: the provider says that the quota is spent{until}."
                self._retire_keys([key], Deferral("quota", why))

    def _retire_keys(self, keys: list[Key], why: Deferral) -> None:
        if live := [key for key in keys if not key.retired]:
            for key in live:
                key.retired = why
            self._context.notify(why.message)
