"""One request that has its permit: journal it, send it, settle its cost, and report to the limiter.

`exchange` makes the request and reads its reply, and `Sender` does the accounting around that. A charge that
the reply states always counts. A failure after which the provider may have done the work counts at the price
that was reserved: a timeout, a broken connection, a gateway's timeout, or a success that cannot be read.
"""

import copy
import hashlib
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import httpx
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from querymill.stages.fetch.bottleneck import Cause, Workload
from querymill.stages.fetch.jobs import CANARY, NEUTRAL, Job
from querymill.stages.fetch.providers.base import Found, Provider, Search
from querymill.stages.fetch.providers.queues import Receipt, queue_of
from querymill.stages.fetch.providers.replies import UNREADABLE, build_request, read_reply
from querymill.stages.fetch.retry import RetrySettings
from querymill.stages.fetch.tickets import journaled
from querymill.stages.http.connections import Connections
from querymill.stages.http.messages import Fault, NoReply, Reply, Request
from querymill.stages.http.redaction import redact, redact_body
from querymill.stages.limit.account import Account, Claim, Key
from querymill.stages.limit.budget import Budget
from querymill.stages.limit.headers import Signals, read_signals
from querymill.stages.limit.pacer import Feedback, Permit
from querymill.stages.limit.quota import Rules, utc
from querymill.stages.limit.store import Store
from querymill.stages.options import OPTIONS
from querymill.stages.records import Attempt, Deferral, Failure, FailureKind, Options, RawReply, Ticket, Write
from querymill.stages.text import printable, shown

T = TypeVar("T")

MAX_MESSAGE = 500
_GATEWAY_TIMEOUTS = (504, 524)  # the search may have run behind the gateway; 524 is Cloudflare's
SUSPENDED_S = 2  # a timeout that fires so much too late shows that the process was not running
_GATEWAY_GAVE_UP = (502, 504)  # perhaps after it had passed the request on
_VERDICTS: dict[str, Literal["accepted", "throttled", "overloaded", "unknown"]] = {
    "ok": "accepted",
    "rate_limited": "throttled",
    "overloaded": "overloaded",
}
# The kind of each fault, its words, and whether it may have been billed.
_FAULTS: dict[Fault, tuple[FailureKind, str, bool]] = {
    "unsendable": ("rejected", "the request cannot be built: {error}", False),
    "unreachable": ("network", "cannot connect to {url}: {error}", False),
    "stale": ("network", "the server closed a kept connection: {error}", False),
    "broken": ("network", "the connection broke: {error}", True),
    "timeout": ("timeout", "{error}", True),
    "cut_short": ("bad_response", "{error}", True),
    "undecodable": ("bad_response", "{error}", True),
    "too_large": ("bad_response", "{error}", True),
}


@dataclass(slots=True)
class Exchange(Generic[T]):
    result: Sequence[T | Failure] | Failure
    reply: Reply | None = None
    possibly_billed: bool = False  # the provider may have done the work, though we have no answer
    unreachable: bool = False
    stale: bool = False  # nobody's fault: send it again at once, and it gets a fresh connection

    def tidied(self, secret: str | None) -> "Exchange[T]":
        """With messages that are short and safe to print, and with no key in them or in a cursor."""

        def tidy(item: Any) -> Any:
            if isinstance(item, Failure):
                return replace(item, message=printable(redact(item.message, secret))[:MAX_MESSAGE])
            if isinstance(item, Found) and item.cursor:
                return replace(item, cursor=redact(item.cursor, secret, 8))
            return item

        self.result = tidy(self.result) if isinstance(self.result, Failure) else list(map(tidy, self.result))
        return self


async def exchange(
    provider: Provider,
    connections: Connections,
    searches: Sequence[Search],
    secret: str | None,
    timeout: float,
    identity: str,
    tags: Sequence[str] = (),
) -> Exchange[Found | Receipt]:
    """`identity` is the same whenever the same rows are sent again; the idempotency key is made from it.

    With `tags`, the searches are submitted to the provider's queue.
    """

    def build() -> Request:
        request = build_request(provider, searches, secret, tags)
        if header := provider.settings.idempotency_header:
            request.headers[header] = hashlib.sha256(identity.encode() + (request.body or b"")).hexdigest()
        return request

    def read(request: Request, reply: Reply) -> Sequence[Found | Receipt | Failure] | Failure:
        return read_reply(provider, request, searches, reply, tags)

    return await send(provider, connections, build, read, secret, timeout)


async def send(
    provider: Provider,
    connections: Connections,
    build: Callable[[], Request],
    read: Callable[[Request, Reply], Sequence[T | Failure] | Failure],
    secret: str | None,
    timeout: float,
) -> Exchange[T]:
    try:
        request = build()
        reply = await connections.exchange(request, timeout)
    except (NoReply, httpx.InvalidURL, ValueError) as error:
        fault = error.fault if isinstance(error, NoReply) else "unsendable"
        kind, words, billed = _FAULTS[fault]
        failure = Failure(kind, words.format(error=error, url=provider.base_url))
        return Exchange(failure, None, billed, unreachable=fault == "unreachable", stale=fault == "stale")

    succeeded = 200 <= reply.status < 300
    reply.body = redact_body(reply.body, secret, 16 if succeeded else 8)
    if link := reply.headers.get("link"):  # a next link is kept as a cursor
        reply.headers = {**reply.headers, "link": redact(link, secret, 8)}
    try:
        result = read(request, reply)
    except UNREADABLE as error:
        detail = f"it has no {error}" if isinstance(error, KeyError) else error
        why = f"HTTP {reply.status}, but not a reply of {provider.kind}'s: {detail}"
        return Exchange(Failure("bad_response", why), reply, possibly_billed=succeeded)
    return Exchange(result, reply, possibly_billed=reply.status in _GATEWAY_TIMEOUTS)


Item: TypeAlias = Found | Failure | Receipt


@dataclass(slots=True)
class Context:
    """What all providers of a pipeline share."""

    store: Store
    rules: Rules
    budget: Budget
    retry: RetrySettings
    write: Write
    notify: Callable[[str], None]
    window_s: float
    keep_raw: bool
    scope: str  # sets this folder's idempotency keys apart from another's
    run_options: Options | None = None  # from flags and the config; a row's own differ from them
    each: Mapping[str, list[object]] = field(default_factory=dict)  # the values that `--each` gives
    workload: Workload = field(default_factory=Workload)


class Completed(Struct):
    """A request that has ended."""

    lane: str
    jobs: list[Job]
    exchange: Exchange[Found | Receipt]
    items: Sequence[Found | Failure | Receipt]  # one for each job
    costs: list[float]
    sent_at: float
    latency_s: float
    retry_after: float | None
    status: int | None
    cut: bool  # by a suspension of this process, or on a stale connection: nobody is to blame
    searches: bool
    probe: bool = False  # how the provider stood when it was sent
    in_doubt: bool = False
    tickets: Sequence[Ticket | None] = ()  # one for each job, if they were submitted to a queue
    collected: bool = False  # from a queue

    @property
    def canary(self) -> bool:
        return self.jobs[0].key == CANARY

    @property
    def redirected(self) -> bool:
        return self.status is not None and 300 <= self.status < 400

    @property
    def failed_as_one(self) -> bool:
        return isinstance(self.exchange.result, Failure)


def feedback(
    permit: Permit, now: float, outcome: str, signals: Signals, size: int = 0, tokens: int | None = None
) -> Feedback:
    return Feedback(permit, now, _VERDICTS.get(outcome, "unknown"), signals, size, tokens=tokens)


def _named(options: Options, name: str) -> str:
    value = getattr(options, name)
    return f"the {name} {shown(', '.join(value) if isinstance(value, tuple) else str(value))}"


def _without_params(provider: Provider) -> Provider:
    plain = copy.copy(provider)
    plain.settings = replace(provider.settings, params={})
    return plain


class Sender:
    def __init__(self, name: str, provider: Provider, connections: Connections, context: Context) -> None:
        self.name = name
        self.provider = provider
        self.connections = connections
        params = provider.settings.params
        encoded = msgspec.json.encode(params, order="deterministic")
        self.params_hash = hashlib.sha256(encoded).hexdigest()[:8] if params else ""
        self._queue = queue_of(provider)
        self._context = context
        self._highest_cost: dict[float, float] = {}  # the highest real cost seen for each list price
        self._last_pages: tuple[Options | None, int] = None, 1
        self._refused: dict[tuple[str, object], str] = {}  # values of options, and what was said of each

    def search(self, job: Job, timeout_s: float | None = None) -> Search:
        progress = job.at(self.name)
        ref = job.ref[1] if job.ref and job.ref[0] == self.name else None
        return Search(progress.text, job.query.options, progress.page, ref, timeout_s, progress.cursor)

    def pages(self, options: Options) -> int:
        """The most pages that a search takes. Most rows share their options, so the last count is kept."""
        if options is not self._last_pages[0]:
            self._last_pages = options, self.provider.pages(options)
        return self._last_pages[1]

    def refuse(self, search: Search) -> str | None:
        """Why the provider is sure to reject this search, if it is."""
        for (option, value), why in self._refused.items():
            if getattr(search.options, option) == value:
                return why
        return self.provider.refuse(search)

    def blame_option(self, job: Job, item: Item) -> Item:
        """A refused value fails the rows that set it. If a flag gave it, the provider is retired."""
        if not isinstance(item, Failure):
            return item
        options, run_options = job.query.options, self._context.run_options
        if not item.option:
            if item.kind not in ("invalid", "rejected") or item.specific or run_options is None:
                return item
            # The provider does not say what it refuses, so the row's own values are the likely ones.
            own = [name for name in OPTIONS if getattr(options, name) != getattr(run_options, name)]
            named = ", ".join(_named(options, name) for name in own if name in self.provider.honours)
            return replace(item, message=f"{item.message} (the row has {named})") if named else item
        value = getattr(options, item.option)
        why = f"{_named(options, item.option)} is refused ({item.message})"
        flagged = self._context.each.get(item.option, ())
        if run_options is None or value in (getattr(run_options, item.option), *flagged):
            return replace(item, message=f"{why}. Change the flag or the setting that gives it.")
        self._refused[item.option, value] = why
        return Failure("rejected", why, specific=True, cost_usd=item.cost_usd)

    def claim(self, job: Job, search: Search) -> Claim:
        price = self.provider.cost(search) or 0.0
        cost_usd = max(price, self._highest_cost.get(price, 0))
        return Claim(job.priority, job.query.tenant, cost_usd, tokens=self.provider.tokens(search))

    async def send(
        self, account: Account, key: Key, jobs: list[Job], claims: list[Claim], permit: Permit, bound: Cause
    ) -> Completed | None:
        """None if the journal did not take the request, which is then not sent."""
        context, started = self._context, self._context.store.now()
        timeout = context.retry.timeout_after(max(job.timeouts for job in jobs))
        searches = [self.search(job, timeout) for job in jobs]
        if (needed := max(self.provider.timeout(search, timeout) for search in searches)) != timeout:
            timeout, searches = needed, [self.search(job, needed) for job in jobs]
        attempt = self._new_attempt(account, key, jobs, permit, started, bound)
        attempt.cost_usd = reserved_usd = sum(claim.cost_usd for claim in claims)
        blanks = self._blank_tickets(attempt, key, jobs, searches, claims)
        attempt.tickets = journaled(blanks)
        if not context.write("sent", [attempt]):
            for claim in claims:
                account.settle(key, claim, permit, False, 0)
            account.report(feedback(permit, started, "unsent", Signals()))
            return None

        provider = _without_params(self.provider) if jobs[0].query is NEUTRAL else self.provider
        identity, tags = self._identity(attempt, jobs), [ticket.tag for ticket in blanks]
        done = await exchange(provider, self.connections, searches, key.secret, timeout, identity, tags)
        done = done.tidied(key.secret)

        now, costs = context.store.now(), []
        result = done.result
        items: list[Item] = [result] * len(jobs) if isinstance(result, Failure) else list(result)
        attempt.possibly_billed = False
        for at, (item, search, claim) in enumerate(zip(items, searches, claims, strict=True)):
            unsure = False
            if isinstance(item, Failure):
                attempt.possibly_billed |= (unsure := self._may_be_billed(done, item))
                items[at] = self.blame_option(jobs[at], item)
            costs.append(cost := self._cost(item, search, claim, unsure))
            account.settle(key, claim, permit, not isinstance(item, Failure) or unsure or cost > 0, cost)
        attempt.cost_usd = sum(costs)
        context.budget.settle(reserved_usd, attempt.cost_usd)
        tickets = [self._ticket(done, now, *each) for each in zip(blanks, items, costs, strict=False)]
        attempt.tickets = journaled(tickets)
        signals = self.signals(done, now)
        outcome = self._note_outcome(attempt, jobs, searches, items)
        self.record(attempt, done, signals, key)

        tokens = items[0].tokens if isinstance(items[0], Found) else None
        account.report(
            feedback(permit, now, outcome, signals, len(done.reply.body) if done.reply else 0, tokens)
        )
        if why := self._spent(key, items, signals):
            account.retire(why, [key])
        return Completed(
            self.name,
            jobs,
            done,
            items,
            costs,
            sent_at=started,
            latency_s=min(now - started, timeout),
            retry_after=signals.retry_after_s,
            status=attempt.http_status,
            cut=done.stale or (not done.reply and now - started > timeout + SUSPENDED_S),
            searches=self.provider.searches,
            tickets=tickets,
        )

    def _new_attempt(
        self, account: Account, key: Key, jobs: list[Job], permit: Permit, now: float, bound: Cause
    ) -> Attempt:
        """The request as it would stand if the process died before its reply."""
        canary = jobs[0].key == CANARY
        return Attempt(
            attempt_id=os.urandom(10).hex(),
            query_ids=[job.query.query_id for job in jobs if job.query.query_id],
            provider=self.name,
            purpose="probe" if canary else "search" if self.provider.searches else self.provider.purpose,
            key_label=key.label,
            account=account.id,
            started_at=now,
            waited_ms=max(0, now - jobs[0].queued_at) * 1000,
            weight=permit.weight,
            cost_usd=0,
            outcome="interrupted",
            possibly_billed=True,
            pace=account.state.pacer.rate(account.policy),
            in_flight=account.in_flight,
            bound=bound,
        )

    def _identity(self, attempt: Attempt, jobs: list[Job]) -> str:
        """What the idempotency key is made from. It is new wherever a replayed answer would prove nothing."""
        if not self.provider.settings.idempotency_header:
            return ""
        progress = [job.at(self.name) for job in jobs]
        fresh = jobs[0].key == CANARY or any(each.came_empty for each in progress)
        rows = attempt.attempt_id if fresh else attempt.query_ids
        return f"{self._context.scope} {rows} {[(each.text, each.page) for each in progress]}"

    def _note_outcome(
        self, attempt: Attempt, jobs: list[Job], searches: list[Search], items: list[Item]
    ) -> str:
        """Fill in how the request ended, and return what the limiter should make of it."""
        failures = [item for item in items if isinstance(item, Failure)]
        failure = failures[0] if len(failures) == len(items) else None
        attempt.outcome, attempt.message = (failure.kind, failure.message) if failure else ("ok", None)
        empty = [
            job.query.query_id
            for job, search, item in zip(jobs, searches, items, strict=True)
            if isinstance(item, Found) and not item.hits and not search.page and self.provider.searches
        ]
        if jobs[0].key != CANARY:
            attempt.empty_query_ids = empty
        elif empty and not jobs[0].recheck:
            attempt.outcome = "empty"
        if any(each.kind == "rate_limited" for each in failures):
            return "rate_limited"
        return failure.kind if failure and not failure.specific else "ok"

    def record(
        self, attempt: Attempt, done: Exchange[Any], signals: Signals, key: Key, *, keep: bool = True
    ) -> None:
        """Journal the end of a request. `keep` says whether `keep_raw` covers its reply."""
        context = self._context
        attempt.latency_ms = (context.store.now() - attempt.started_at) * 1000
        attempt.retry_after = signals.retry_after_s
        attempt.http_status = done.reply.status if done.reply else None
        if counted := [window for window in signals.windows if window.remaining is not None]:
            tightest = min(counted, key=lambda window: window.remaining or 0)
            attempt.remaining, attempt.reset_at = min(tightest.remaining or 0, 2**62), tightest.reset_at
        context.write("attempts", [attempt])
        if keep and context.keep_raw and done.reply:
            body = redact(done.reply.body.decode(errors="replace"), key.secret, 8)
            context.write("replies", [RawReply(attempt.attempt_id, body)])

    def signals(self, done: Exchange[Any], now: float) -> Signals:
        if not done.reply:
            return Signals()
        signals = read_signals(self.provider.limit_headers(done.reply.headers), now)
        if isinstance(done.result, Failure) and signals.retry_after_s is None and done.result.retry_after:
            return replace(signals, retry_after_s=done.result.retry_after)
        return signals

    def _blank_tickets(
        self, attempt: Attempt, key: Key, jobs: list[Job], searches: list[Search], claims: list[Claim]
    ) -> list[Ticket]:
        """They are journaled before the request, so that a crash during it leaves their tags."""
        if not self._queue:
            return []
        return [
            Ticket(
                job.key,
                self.name,
                attempt.attempt_id,
                number,
                key.fingerprint,
                attempt.started_at,
                claim.cost_usd,
                search.page,
                text=None if search.text == job.query.text else search.text,
                params=self.params_hash,
            )
            for number, (job, search, claim) in enumerate(zip(jobs, searches, claims, strict=True))
        ]

    def _ticket(
        self, done: Exchange[Any], now: float, blank: Ticket, item: Item, cost_usd: float
    ) -> Ticket | None:
        """The claim to a task that the queue has, or may have."""
        if isinstance(item, Receipt):
            return replace(blank, cost_usd=cost_usd, id=item.id)
        if blank.search_key != CANARY and self._may_be_queued(done, item):
            return replace(blank, cost_usd=cost_usd, bought_at=now)
        return None

    def _may_be_billed(self, done: Exchange[Any], failure: Failure) -> bool:
        succeeded = done.reply is not None and 200 <= done.reply.status < 300
        unreadable = succeeded and failure.kind == "bad_response" and not failure.cost_usd
        return done.possibly_billed or unreadable or self._may_be_queued(done, failure)

    def _may_be_queued(self, done: Exchange[Any], item: Found | Failure | Receipt) -> bool:
        """Whether a task that has no receipt is worth looking for in the ready list."""
        if not (self._queue and self._queue.terms.list_rate and isinstance(item, Failure)):
            return False
        unanswered = done.reply is not None and done.reply.status in _GATEWAY_GAVE_UP
        return done.possibly_billed or done.stale or unanswered or item.kind == "bad_response"

    def _cost(
        self, item: Found | Failure | Receipt, search: Search, claim: Claim, possibly_billed: bool
    ) -> float:
        price = self.provider.cost(search) or 0.0
        stated = item.cost_usd if item.cost_usd is not None and 0 <= item.cost_usd < math.inf else None
        if stated and stated > self._highest_cost.get(price, price):
            self._highest_cost[price] = stated
        if isinstance(item, Failure):
            return stated or (claim.cost_usd if possibly_billed else 0)
        return price if stated is None else stated

    def _spent(self, key: Key, items: list[Item], signals: Signals) -> Deferral | None:
        """Why this key is of no more use, if so."""
        who = f"{self.name}: {key.label or 'the account'}"
        for failure in [item for item in items if isinstance(item, Failure)]:
            if failure.kind == "auth":
                return Deferral("auth", f"{who} was refused ({failure.message}). Check the key.")
            if failure.kind == "quota":
                return Deferral("quota", f"{who} is out of quota or credit ({failure.message}).")
        for window in signals.windows:
            if window.kind == "quota" and window.remaining == 0:
                return Deferral(
                    "quota",
                    f"{who} is out of quota{f' until {utc(window.reset_at)}' if window.reset_at else ''}.",
                )
        return None
