"""What the ledger and the cache say of past use."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from querymill.config.file import Config
from querymill.config.state import open_cache_store, open_store
from querymill.stages.limit.account import decode_usage, learned_limit
from querymill.stages.limit.quota import DAY_S, Quota, Standing, Usage, day_of, total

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
