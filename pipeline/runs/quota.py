"""`querymill quota`: what the ledger and the cache say of past use and learned limits, and clearing those."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import msgspec
import trio

from querymill.api.loops import in_thread
from querymill.config.file import Config, ConfigSource, load_config
from querymill.config.state import open_cache_store, open_store
from querymill.stages.errors import UsageError, plain_errors
from querymill.stages.limit.account import NOTHING_LEARNED, decode_shared, decode_usage, learned_limit
from querymill.stages.limit.pacer import Pacer
from querymill.stages.limit.quota import DAY_S, Quota, Standing, Usage, day_of, total
from querymill.stages.limit.store import Away, Documents, Store

SHOWN_DAYS = 14


@dataclass(slots=True)
class Use:
    """One account or tenant, in its quota's period, or in this calendar month if it has no quota."""

    kind: Literal["account", "tenant"]
    name: str
    quota: str | None
    used: int
    left: int | None
    today: int
    baseline: float | None
    over_baseline: bool
    cost_usd: float
    resets_at: datetime | None
    exhausted_at: datetime | None
    learned_rate: float | None


@dataclass(slots=True)
class DayOfUse:
    day: str
    queries: int
    cost_usd: float
    cache_hits: int
    cache_hit_rate: float | None


@dataclass(slots=True)
class Report:
    accounts: list[Use]
    tenants: list[Use]
    days: list[DayOfUse]


@dataclass(slots=True)
class Limit:
    """What has been learned of one account."""

    account: str
    learned_rate: float | None  # permits a second
    in_flight: int | None  # the most requests that it takes at once, or serves without a long queue
    paused_until: datetime | None


@dataclass(slots=True)
class QuotaReport(Report):
    limits: list[Limit]
    forgotten: list[str]  # accounts


def quota(config: ConfigSource = None, *, forget: str | None = None) -> QuotaReport:
    """Report use, learned limits and pauses. `forget` names a provider whose limits to clear first.

    Counts of use are never cleared.
    """
    settings = load_config(config)
    with plain_errors():
        return in_thread("quota", lambda: trio.run(_report, settings, forget)).result()


async def _report(config: Config, forget: str | None) -> QuotaReport:
    async with open_store(config, lambda message: None) as store:
        try:
            documents = await store.read_all()
            ledgers = [decode_usage(body) for name, body in documents.items() if name.startswith("use:")]
            labels = {ledger.account: ledger.label for ledger in ledgers}
            forgotten = [] if forget is None else await _forget(store, documents, labels, forget)
            documents = await store.read_all()
            limits = [
                _limit(label, decode_shared(documents.get(f"pace:{id}", NOTHING_LEARNED)).pacer, store.now())
                for id, label in sorted(labels.items(), key=lambda each: each[1])
            ]
            use = await read_usage(config)
        except msgspec.DecodeError as error:
            raise store.damaged(error) from None
    return QuotaReport(use.accounts, use.tenants, use.days, limits, forgotten)


async def _forget(store: Store, documents: Documents, labels: dict[str, str], provider: str) -> list[str]:
    """A provider's accounts are labelled NAME, "NAME (KEY_VARIABLE)" or "NAME pages"."""
    chosen = {id: label for id, label in labels.items() if f"{label} ".startswith(f"{provider} ")}
    if not chosen:
        known = ", ".join(sorted(set(labels.values()))) or "none"
        raise UsageError(f'The ledger has no account of a provider "{provider}". Its accounts: {known}.')
    names = [name for name in documents if name.startswith(tuple(f"pace:{id}" for id in chosen))]
    try:
        await store.update(names, lambda found, now: (dict.fromkeys(names, NOTHING_LEARNED), None))
    except Away:
        raise UsageError("Redis does not answer, so nothing was forgotten. Try again.") from None
    return sorted(chosen.values())


def _limit(label: str, pacer: Pacer, now: float) -> Limit:
    until = datetime.fromtimestamp(round(pacer.paused_until), UTC) if pacer.paused_until > now else None
    return Limit(label, pacer.limit(), pacer.crowding.cap or round(pacer.flight.knee) or None, until)


async def read_usage(config: Config) -> Report:
    async with open_store(config, lambda message: None) as store:
        documents, now = await store.read_all(), store.now()
    accounts: defaultdict[str, list[Usage]] = defaultdict(list)
    tenants = {name: Usage(name) for name in config.tenants}
    for name, document in sorted(documents.items()):
        if name.startswith("use:"):
            accounts[(ledger := decode_usage(document)).account].append(ledger)
        elif name.startswith("tenant:"):
            tenants[name.removeprefix("tenant:")] = decode_usage(document)
    for name, settings in config.tenants.items():
        tenants[name].quota = settings.tenant().quota

    with open_cache_store(config) as cache:
        looked_up = cache.days()
    days, every = [], [ledger for ledgers in accounts.values() for ledger in ledgers]
    for day in range(day_of(now) - SHOWN_DAYS + 1, day_of(now) + 1):
        use, (hits, misses) = total(every, range(day, day + 1)), looked_up.get(day, (0, 0))
        if use.queries or hits or misses:
            rate = round(hits / (hits + misses), 4) if hits + misses else None
            days.append(DayOfUse(f"{_time(day * DAY_S):%F}", use.queries, round(use.cost_usd, 6), hits, rate))
    return Report(
        [_use("account", ledgers, now, documents.get(f"pace:{id}")) for id, ledgers in accounts.items()],
        [_use("tenant", [ledger], now, None) for ledger in tenants.values()],
        days,
    )


def _use(kind: Literal["account", "tenant"], ledgers: list[Usage], now: float, pace: bytes | None) -> Use:
    latest = max(ledgers, key=lambda ledger: max(ledger.days, default=0))
    quota = latest.quota
    standing = Standing.of(quota or Quota(0, "month"), ledgers, now)
    exhausted_at = standing.exhausted_at if quota else None
    return Use(
        kind,
        latest.label,
        str(quota) if quota else None,
        standing.used.queries,
        standing.left if quota else None,
        standing.today,
        round(standing.baseline, 1) if quota else None,
        bool(quota) and standing.over_baseline,
        round(standing.used.cost_usd, 6),
        _time(standing.resets_at) if quota else None,
        _time(exhausted_at) if exhausted_at else None,
        learned_limit(pace) if pace else None,
    )


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds), UTC)
