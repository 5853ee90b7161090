"""One provider account. A single transaction takes a permit and reserves quota, for all processes at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec import Struct

from querymill.stages.limit.pacer import Feedback, Pacer, Permit
from querymill.stages.limit.quota import Quota, Standing, Usage, day_of, utc
from querymill.stages.limit.rates import Policy
from querymill.stages.limit.rules import Rules
from querymill.stages.limit.store import Documents, Store
from querymill.stages.records import PRIORITIES, Deferral, Priority

RECHECK_S = 1.0  # another process may have changed the pace
YIELD_S = 0.1  # how long a free permit is left for a more urgent process, which may have died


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


class Shared(Struct):
    """What the processes that use an account know together."""

    pacer: Pacer = msgspec.field(default_factory=Pacer)
    wanted_until: dict[Priority, float] = {}  # a query of this tier waits somewhere for the next permit
    normal_at: float = 0.0  # under quota pacing, the next start of normal work


class Verdict(Struct):
    """With a permit, every claim that is not refused is reserved. Without, they must be made again."""

    state: Shared
    now: float
    ready_at: float = 0.0
    permit: Permit | None = None
    refused: dict[int, Deferral] = {}
    notices: dict[str, str] = {}


_encode = msgspec.msgpack.Encoder().encode
_decode_shared = msgspec.msgpack.Decoder(Shared).decode
decode_usage = msgspec.msgpack.Decoder(Usage).decode


def learned_limit(document: bytes) -> float | None:
    return _decode_shared(document).pacer.limit()


class Account:
    def __init__(
        self,
        label: str,
        keys: list[Key],
        *,
        policy: Policy,
        quota: Quota | None,
        counts: Literal["requests", "queries"],
        rules: Rules,
        store: Store,
        notify: Callable[[str], None],
    ) -> None:
        self.id = min(key.fingerprint for key in keys)
        self.label = label
        self.keys = keys
        self.policy = policy
        self.in_flight = 0
        self.state = Shared()  # as of the last transaction
        self._quota = quota
        self._counts = counts
        self._rules = rules
        self._store = store
        self._notify = notify
        self._noticed: set[str] = set()
        self._not_before = 0.0
        self._asked_for = len(PRIORITIES)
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

    def weight(self, queries: int) -> int:
        return queries if self._counts == "queries" else min(1, queries)

    def max_batch(self, wanted: int) -> int:
        heaviest = self.state.pacer.max_weight(self.policy) if self._counts == "queries" else None
        return min(wanted, heaviest or wanted)

    def worth_asking_at(self, priority: Priority) -> float:
        """No permit is to be had earlier, so a transaction would be wasted."""
        return 0 if self.has_news or PRIORITIES.index(priority) < self._asked_for else self._not_before

    def report(self, feedback: Feedback) -> None:
        self._feedback.append(feedback)

    def settle(self, key: Key, claim: Claim, permit: Permit, billed: bool, cost_usd: float) -> None:
        if not billed or cost_usd != claim.cost_usd:
            self._corrections.append((key, claim, day_of(permit.at), billed - 1, cost_usd - claim.cost_usd))

    async def ask(self, key: Key, claims: Sequence[Claim], *, more: bool = False) -> Verdict:
        """Hand in the news, then ask for one request that holds these claims, all of one tier.

        `more` says that another request of that tier is ready to follow it.
        """
        feedback, corrections = self._feedback[:], self._corrections[:]
        tenants = {claim.tenant for claim in claims} | {each[1].tenant for each in corrections}
        names = [f"use:{each.fingerprint}" for each in self.keys] + [f"tenant:{t}" for t in tenants if t]

        def change(found: Documents, now: float) -> tuple[Documents, Verdict]:
            document = found.get(f"pace:{self.id}")
            verdict = Verdict(_decode_shared(document) if document else Shared(), now)
            ledgers = {name: decode_usage(found[name]) if name in found else Usage() for name in names}
            for each in feedback:
                verdict.state.pacer.observe(self.policy, each)
            for paying, claim, day, queries, cost_usd in corrections:
                self._charge(ledgers, paying, claim, day, queries, cost_usd)
            if claims:
                self._decide(verdict, ledgers, key, claims, more)
            written = {name: _encode(ledger) for name, ledger in ledgers.items() if ledger.days}
            return written | {f"pace:{self.id}": _encode(verdict.state)}, verdict

        verdict = await self._store.update([f"pace:{self.id}", *names], change)
        del self._feedback[: len(feedback)], self._corrections[: len(corrections)]
        self.state = verdict.state
        self._not_before = min(verdict.ready_at, verdict.now + RECHECK_S)
        self._asked_for = PRIORITIES.index(claims[0].priority) if claims else len(PRIORITIES)
        for topic, notice in verdict.notices.items():
            if (topic := f"{day_of(verdict.now)} {topic}") not in self._noticed:
                self._noticed.add(topic)
                self._notify(notice)
        return verdict

    def _decide(
        self, verdict: Verdict, ledgers: dict[str, Usage], key: Key, claims: Sequence[Claim], more: bool
    ) -> None:
        state, now, priority = verdict.state, verdict.now, claims[0].priority
        standing = None
        if self._quota:
            standing = Standing.of(self._quota, [ledgers[f"use:{k.fingerprint}"] for k in self.keys], now)
        slowed = bool(
            standing and priority == "normal" and standing.left and self._rules.running_short(standing)
        )
        if slowed and state.normal_at > now:
            verdict.ready_at = state.normal_at
            return
        verdict.ready_at = state.pacer.ready_at(self.policy, now, self.weight(len(claims)))
        for higher in PRIORITIES[: PRIORITIES.index(priority)]:
            verdict.ready_at = max(verdict.ready_at, state.wanted_until.get(higher, 0))
        if verdict.ready_at <= now:
            if not (count := self._reserve(verdict, ledgers, standing, key, claims)):
                return
            verdict.permit = state.pacer.take(self.policy, now, self.weight(count), self.in_flight)
            verdict.ready_at = state.pacer.ready_at(self.policy, now, 1)
            if standing and slowed:
                gap = (standing.resets_at - now) / (standing.left + count)
                state.normal_at = now + gap * count
                verdict.notices["pacing"] = (
                    f"{self.label}: {standing.quota} is projected to run out early, so normal queries are "
                    f"slowed to one every {gap:,.1f} s."
                )
            if slowed or not more:
                state.wanted_until.pop(priority, None)
                return
        state.wanted_until[priority] = min(max(verdict.ready_at, now), now + RECHECK_S) + YIELD_S

    def _reserve(
        self,
        verdict: Verdict,
        ledgers: dict[str, Usage],
        standing: Standing | None,
        key: Key,
        claims: Sequence[Claim],
    ) -> int:
        now, today = verdict.now, day_of(verdict.now)
        for position, claim in enumerate(claims):
            refusal = standing and self._rules.refuse(self.label, standing, claim.priority)
            if not refusal and claim.tenant and (cap := self._rules.tenants.get(claim.tenant)):
                of_tenant = Standing.of(cap.quota, [ledgers[f"tenant:{claim.tenant}"]], now)
                if not of_tenant.left:
                    message = (
                        f'Tenant "{claim.tenant}" has reached its {"hard" if cap.hard else "soft"} cap of '
                        f"{cap.quota}, which resets at {utc(of_tenant.resets_at)}."
                    )
                    verdict.notices[f"tenant {claim.tenant}"] = message
                    refusal = Deferral("tenant", message) if cap.hard else None
            if refusal:
                verdict.refused[position] = refusal
                continue
            self._charge(ledgers, key, claim, today, 1, claim.cost_usd)
            if standing:
                setattr(standing.used, claim.priority, getattr(standing.used, claim.priority) + 1)
                standing.today += 1
        if standing and standing.over_baseline:
            verdict.notices["baseline"] = (
                f"{self.label}: {standing.today:,} queries today is more than 20% over the daily baseline of "
                f"{standing.baseline:,.0f} for {standing.quota}. See `querymill quota`."
            )
        return len(claims) - len(verdict.refused)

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
