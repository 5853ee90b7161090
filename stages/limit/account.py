"""One provider account. A single transaction takes a permit and reserves quota, for all processes at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from querymill.stages.limit.pacer import Feedback, Pacer, Permit
from querymill.stages.limit.quota import Quota, Rules, Standing, Usage, day_of, utc
from querymill.stages.limit.rates import Policy
from querymill.stages.limit.store import Away, Documents, Store
from querymill.stages.records import PRIORITIES, Deferral, Priority

RECHECK_S = 1.0  # another process may have changed the pace
MOST_AT_ONCE = 32  # permits to a transaction, when the pace holds nothing back
YIELD_S = 0.1  # how long a free permit is left for a more urgent process, which may have died
RESTORE_S = 2 * RECHECK_S  # for every process to write back what it knows, after the store has lost counts

Bound: TypeAlias = Literal["stated rate", "learned limit", "pause", "quota"]


@dataclass(slots=True)
class Key:
    label: str  # the name of its environment variable
    fingerprint: str
    secret: str | None = field(repr=False)
    retired: Deferral | None = None


class Claim(Struct, gc=False):
    """One query's demand on the quota."""

    priority: Priority
    tenant: str | None
    cost_usd: float
    free: bool = False  # a poll: it takes a permit, but no quota
    tokens: int = 0  # the most that a language model may count for it


class Shared(Struct):
    """What the processes that use an account know together."""

    pacer: Pacer = msgspec.field(default_factory=Pacer)
    wanted_until: dict[Priority, float] = {}  # a query of this tier waits somewhere for the next permit
    normal_at: float = 0.0  # under quota pacing, the next start of normal work


class Batching(Struct, frozen=True):
    size: int
    stated: bool  # by the user, so it is cut only where the limit could not admit it at all
    weighed: bool  # the limit counts queries, not requests


class Grant(Struct):
    """One request's claims are reserved, but for those refused. If all are refused, it has no permit."""

    permit: Permit | None
    refused: dict[int, Deferral]


class _Deal(Struct):
    """One transaction."""

    state: Shared
    ledgers: dict[str, Usage]
    now: float
    restored: bool = False
    short_of_tokens: bool = False
    ready_at: float = 0.0
    grants: list[Grant] = []
    notices: dict[str, str] = {}


_encode = msgspec.msgpack.Encoder().encode
decode_shared = msgspec.msgpack.Decoder(Shared).decode
decode_usage = msgspec.msgpack.Decoder(Usage).decode
NOTHING_LEARNED = _encode(Shared())


def learned_limit(document: bytes) -> float | None:
    return decode_shared(document).pacer.limit()


class Account:
    def __init__(
        self,
        label: str,
        keys: list[Key],
        *,
        policy: Policy,
        quota: Quota | None,
        batching: Batching,
        rules: Rules,
        store: Store,
        notify: Callable[[str], None],
    ) -> None:
        self.id = min(key.fingerprint for key in keys)
        self.label = label
        self.keys = keys
        self.policy = policy
        self.in_flight = 0
        self.appetite = 1  # how many requests are worth asking for at once
        self.state = Shared()  # as of the last transaction
        self._quota = quota
        self._batching = batching
        self._rules = rules
        self._store = store
        self._notify = notify
        self._noticed: set[str] = set()
        self._not_before = 0.0
        self._asked_for = len(PRIORITIES)
        self._known: dict[str, Usage] = {}  # each ledger as last seen
        self._restoring = False
        self._short_of_tokens = False
        self._feedback: list[Feedback] = []
        self._corrections: list[tuple[Key, Claim, int, int, float]] = []

    @property
    def key(self) -> Key | None:
        """The first key that still works."""
        for key in self.keys:
            if not key.retired:
                return key
        return None

    @property
    def has_news(self) -> bool:
        return bool(self._feedback or self._corrections)

    @property
    def has_urgent_news(self) -> bool:
        """Under a stated rate that has never been refused, a plain success can wait for the next permit."""
        pacer = self.state.pacer
        if self._corrections or not self.policy.ceiling or pacer.refused or pacer.stop or pacer.overload.cap:
            return self.has_news
        return any(
            each.verdict != "accepted" or each.signals.windows or each.permit.tokens
            for each in self._feedback
        )

    def bound(self) -> Bound | None:
        """What spaces its requests out now, if anything. Whether a request is waiting, the caller knows."""
        now, pacer = self._store.now(), self.state.pacer
        spent = not self.key and any(key.retired and key.retired.kind == "quota" for key in self.keys)
        if spent or self.state.normal_at > now:
            return "quota"
        if pacer.paused(now):
            return "pause"
        if (of_tokens := pacer.tokens.rate(self.policy)) and self._short_of_tokens:
            return "stated rate" if of_tokens is self.policy.token_ceiling else "learned limit"
        if (pace := pacer.rate(self.policy)) is None:
            return None
        ceiling = self.policy.ceiling
        return (
            "stated rate"
            if ceiling and pace >= ceiling.per_second * self.policy.headroom
            else "learned limit"
        )

    def batch_size(self) -> int:
        size, stated, weighed = self._batching.size, self._batching.stated, self._batching.weighed
        if size == 1 or not weighed:
            return size
        return min(size, self.state.pacer.max_weight(self.policy, 0.9 if stated else 0.1) or size)

    def retire(self, why: Deferral, keys: list[Key] | None = None) -> None:
        if live := [key for key in keys or self.keys if not key.retired]:
            for key in live:
                key.retired = why
            self._notify(why.message)

    def worth_asking_at(self, priority: Priority) -> float:
        """No permit is to be had earlier, so a transaction would be wasted."""
        outranks = PRIORITIES.index(priority) < self._asked_for
        return 0 if outranks or self.has_urgent_news else self._not_before

    def report(self, feedback: Feedback) -> None:
        self._feedback.append(feedback)

    def settle(self, key: Key, claim: Claim, permit: Permit, billed: bool, cost_usd: float) -> None:
        if not billed or cost_usd != claim.cost_usd:
            self._corrections.append((key, claim, day_of(permit.at), billed - 1, cost_usd - claim.cost_usd))

    async def ask(self, key: Key, requests: Sequence[Sequence[Claim]], *, more: bool = False) -> list[Grant]:
        """Hand in the news, then ask for these requests, all of one tier. Those left unanswered must wait.

        `more` says that another request of that tier is ready to follow them.
        """
        feedback, corrections = self._feedback[:], self._corrections[:]
        tenants = {claim.tenant for claims in requests for claim in claims}
        tenants |= {each[1].tenant for each in corrections}
        names = [f"use:{each.fingerprint}" for each in self.keys] + [f"tenant:{t}" for t in tenants if t]
        if self._restoring:  # the ledgers of tenants that this transaction does not need have lost counts too
            names = list(self._known.keys() | names)

        def change(found: Documents, now: float) -> tuple[Documents, _Deal]:
            document = found.get(f"pace:{self.id}")
            ledgers = {name: decode_usage(found[name]) if name in found else Usage() for name in names}
            deal = _Deal(decode_shared(document) if document else Shared(), ledgers, now)
            self._restore(deal)
            for each in feedback:
                deal.state.pacer.observe(self.policy, each)
            for correction in corrections:
                self._charge(ledgers, *correction)
            if requests:
                self._decide(deal, key, requests, more)
            written = {name: _encode(ledger) for name, ledger in ledgers.items() if ledger.days}
            return written | {f"pace:{self.id}": _encode(deal.state)}, deal

        try:
            deal = await self._store.update([f"pace:{self.id}", *names], change)
        except Away:
            return []
        except msgspec.DecodeError as error:
            raise self._store.damaged(error) from None
        del self._feedback[: len(feedback)], self._corrections[: len(corrections)]
        self.state, self._restoring = deal.state, deal.restored
        self._known |= deal.ledgers
        self._not_before = min(deal.ready_at, deal.now + RECHECK_S)
        self._asked_for = PRIORITIES.index(requests[0][0].priority) if requests else len(PRIORITIES)
        if requests:
            self._short_of_tokens = deal.short_of_tokens
            self.appetite = min(2 * self.appetite, MOST_AT_ONCE) if deal.ready_at <= deal.now else 1
        for topic, notice in deal.notices.items():
            if (topic := f"{day_of(deal.now)} {topic}") not in self._noticed:
                self._noticed.add(topic)
                self._notify(notice)
        return deal.grants

    def _restore(self, deal: _Deal) -> None:
        """Write back counts that the store has lost: Redis was flushed or restarted, or the file replaced.

        Another process may know of more. Nothing is granted until it has had time to write that back too.
        """
        for name, ledger in deal.ledgers.items():
            if name in self._known and ledger.restore(self._known[name]):
                deal.restored = True
        if not deal.restored:
            return
        if deal.state.pacer.sent < self.state.pacer.sent:
            deal.state = decode_shared(_encode(self.state))
        deal.state.pacer.hold(deal.now + RESTORE_S)
        deal.notices["restored"] = (
            f"{self.label}: the ledger had lost counts, and this run has put them back."
        )

    def _decide(self, deal: _Deal, key: Key, requests: Sequence[Sequence[Claim]], more: bool) -> None:
        state, now, priority = deal.state, deal.now, requests[0][0].priority
        ledgers = [deal.ledgers[f"use:{each.fingerprint}"] for each in self.keys]
        standing = Standing.of(self._quota, ledgers, now) if self._quota else None
        outranked_until = max(
            (state.wanted_until.get(tier, 0) for tier in PRIORITIES[: PRIORITIES.index(priority)]), default=0
        )
        in_flight = self.in_flight
        for claims in requests:
            slowed = (
                standing and priority == "normal" and standing.left and self._rules.running_short(standing)
            )
            if slowed and state.normal_at > now:
                deal.ready_at = state.normal_at
                state.wanted_until.pop(priority, None)
                return
            weight, tokens = self._weight(len(claims)), sum(claim.tokens for claim in claims)
            deal.ready_at = max(outranked_until, state.pacer.ready_at(self.policy, now, weight, tokens))
            if deal.ready_at > now:
                deal.short_of_tokens = (
                    tokens > 0 and state.pacer.tokens.ready_at(self.policy, tokens) >= deal.ready_at
                )
                break
            refused, permit = self._reserve(deal, standing, key, claims), None
            if count := len(claims) - len(refused):
                permit = state.pacer.take(self.policy, now, self._weight(count), in_flight, tokens)
                in_flight += 1
                if standing and slowed:
                    gap = (standing.resets_at - now) / (standing.left + count)
                    state.normal_at = now + gap * count
                    deal.notices["pacing"] = (
                        f"{self.label}: {standing.quota} is projected to run out early, so normal searches "
                        f"are slowed to one every {gap:,.1f} s."
                    )
            deal.grants.append(Grant(permit, refused))
        else:
            deal.ready_at = state.pacer.ready_at(self.policy, now, 1)
            if not more:
                state.wanted_until.pop(priority, None)
                return
        state.wanted_until[priority] = min(max(deal.ready_at, now), now + RECHECK_S) + YIELD_S

    def _weight(self, queries: int) -> int:
        return queries if self._batching.weighed else 1

    def _reserve(
        self, deal: _Deal, standing: Standing | None, key: Key, claims: Sequence[Claim]
    ) -> dict[int, Deferral]:
        """Charge the claims that every quota allows, and return the others by position."""
        refused, today = {}, day_of(deal.now)
        for position, claim in enumerate(claims):
            if claim.free:
                continue
            refusal = standing and self._rules.refuse(self.label, standing, claim.priority)
            if not refusal and claim.tenant and (cap := self._rules.tenants.get(claim.tenant)):
                of_tenant = Standing.of(cap.quota, [deal.ledgers[f"tenant:{claim.tenant}"]], deal.now)
                if not of_tenant.left:
                    message = deal.notices[f"tenant {claim.tenant}"] = (
                        f'Tenant "{claim.tenant}" has reached its {"hard" if cap.hard else "soft"} cap of '
                        f"{cap.quota}, which resets at {utc(of_tenant.resets_at)}."
                    )
                    refusal = Deferral("tenant", message) if cap.hard else None
            if refusal:
                refused[position] = refusal
                continue
            self._charge(deal.ledgers, key, claim, today, 1, claim.cost_usd)
            if standing:
                setattr(standing.used, claim.priority, getattr(standing.used, claim.priority) + 1)
                standing.today += 1
        if standing and standing.over_baseline:
            deal.notices["baseline"] = (
                f"{self.label}: {standing.today:,} searches today is over 20% above the daily baseline of "
                f"{standing.baseline:,.0f} for {standing.quota}. See `querymill quota`."
            )
        return refused

    def _charge(
        self, ledgers: dict[str, Usage], key: Key, claim: Claim, day: int, queries: int, cost_usd: float
    ) -> None:
        ledger = ledgers[f"use:{key.fingerprint}"]
        ledger.label, ledger.account, ledger.quota = self.label, self.id, self._quota
        ledger.add(day, claim.priority, queries, cost_usd)
        if claim.tenant:
            ledger, cap = ledgers[f"tenant:{claim.tenant}"], self._rules.tenants.get(claim.tenant)
            ledger.label, ledger.quota = claim.tenant, cap.quota if cap else ledger.quota
            ledger.add(day, claim.priority, queries, cost_usd)
