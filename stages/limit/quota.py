"""Quotas, and use measured against them. Days and months are UTC."""

import calendar
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from querymill.stages.records import Deferral, Priority

DAY_S = 86400
KEPT_DAYS = 62
OVER_BASELINE = 1.2
_EPOCH = date(1970, 1, 1)


def day_of(now: float) -> int:
    return int(now // DAY_S)


def utc(now: float) -> str:
    return datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%d %H:%M UTC")


class Quota(Struct, frozen=True):
    limit: int
    period: Literal["day", "month"]
    reset_day: int = 1

    @classmethod
    def parse(cls, text: str, reset_day: int = 1) -> "Quota":
        match = re.fullmatch(r"(\d[\d,_]*) */ *(day|month)", text.strip().lower())
        if not match:
            raise ValueError(f'"{text}" is not a quota. Write N/day or N/month')
        if not 1 <= reset_day <= 31:
            raise ValueError(f"quota_reset_day is {reset_day}. Give a day of the month, from 1 to 31")
        return cls(int(re.sub("[,_]", "", match[1])), "day" if match[2] == "day" else "month", reset_day)

    def __str__(self) -> str:
        return f"{self.limit:,}/{self.period}"

    def days(self, now: float) -> range:
        """The days of the period that holds `now`."""
        today = day_of(now)
        return range(today, today + 1) if self.period == "day" else _month(today, self.reset_day)


@lru_cache(maxsize=16)
def _month(today: int, reset_day: int) -> range:
    day = _EPOCH + timedelta(today)
    resets = []
    for offset in (-1, 0, 1):
        year, month = divmod(day.year * 12 + day.month - 1 + offset, 12)
        last = calendar.monthrange(year, month + 1)[1]
        resets.append((date(year, month + 1, min(reset_day, last)) - _EPOCH).days)
    return range(*(resets[1:] if today >= resets[1] else resets[:2]))


class Day(Struct, array_like=True, gc=False):
    interactive: int = 0
    normal: int = 0
    bulk: int = 0
    cost_usd: float = 0.0

    @property
    def queries(self) -> int:
        return self.interactive + self.normal + self.bulk


class Usage(Struct):
    """The ledger of one key or one tenant. Reservations count as use until they are settled."""

    label: str = ""
    account: str = ""  # keys that share a limit also share a quota
    quota: Quota | None = None  # as last configured, for `querymill quota`
    days: dict[int, Day] = {}
    charges: int = 0  # ever made. Refunds do not lower it, so of two copies the older has fewer

    def add(self, day: int, priority: str, queries: int, cost_usd: float) -> None:
        if day not in self.days:
            self.days = {kept: use for kept, use in self.days.items() if kept > day - KEPT_DAYS} | {
                day: Day()
            }
        use = self.days[day]
        setattr(use, priority, getattr(use, priority) + queries)
        use.cost_usd += cost_usd
        self.charges += 1

    def restore(self, known: "Usage") -> bool:
        """If this copy is older than one that was seen before, take its counts. Returns whether any rose."""
        if self.charges >= known.charges:
            return False
        before = self.days
        self.days = before | {
            day: Day(*map(max, astuple(use), astuple(before.get(day, use))))
            for day, use in known.days.items()
        }
        self.label, self.account, self.quota = known.label, known.account, known.quota
        self.charges = known.charges
        return self.days != before


def total(ledgers: list[Usage], days: range) -> Day:
    result = Day()
    for ledger in ledgers:
        for day, use in ledger.days.items():
            if day in days:
                result.interactive += use.interactive
                result.normal += use.normal
                result.bulk += use.bulk
                result.cost_usd += use.cost_usd
    return result


class Standing(Struct):
    """Where a quota stands at one moment."""

    quota: Quota
    now: float
    days: range
    used: Day
    today: int

    @classmethod
    def of(cls, quota: Quota, ledgers: list[Usage], now: float) -> "Standing":
        days, today = quota.days(now), day_of(now)
        return cls(quota, now, days, total(ledgers, days), total(ledgers, range(today, today + 1)).queries)

    @property
    def left(self) -> int:
        return max(0, self.quota.limit - self.used.queries)

    @property
    def resets_at(self) -> float:
        return self.days.stop * DAY_S

    @property
    def baseline(self) -> float:
        """A day's share of the quota."""
        return self.quota.limit / len(self.days)

    @property
    def over_baseline(self) -> bool:
        return self.today > self.baseline * OVER_BASELINE

    @property
    def exhausted_at(self) -> float | None:
        """When the quota runs out at the period's mean rate so far, or None if it lasts.

        The first day of a month (the first hour of a day) counts as a whole, so that one early run does not
        project to the end of everything.
        """
        if not self.used.queries:
            return None if self.left else self.now
        elapsed = max(self.now - self.days.start * DAY_S, DAY_S if self.quota.period == "month" else 3600)
        at = self.now + self.left * elapsed / self.used.queries
        return at if at < self.resets_at else None


class Tenant(Struct, frozen=True):
    quota: Quota
    hard: bool


class DailyWindow(Struct, frozen=True):
    """The same hours of every day, in UTC. It may cross midnight."""

    start_s: int
    length_s: int

    @classmethod
    def parse(cls, text: str) -> "DailyWindow":
        clock = r"([01]?\d|2[0-4]):([0-5]\d)"
        if match := re.fullmatch(f"{clock} *- *{clock}", text.strip()):
            start, end = (int(match[at]) * 3600 + int(match[at + 1]) * 60 for at in (1, 3))
            return cls(start, (end - start) % DAY_S or DAY_S)
        raise ValueError(f'"{text}" is not a time window. Write it in UTC, as "22:00-06:00"')

    def opens_at(self, now: float) -> float:
        since_opening = (now - self.start_s) % DAY_S
        return now if since_opening < self.length_s else now + DAY_S - since_opening


class Rules(Struct, frozen=True):
    shares: Mapping[Priority, float] = {}
    off_peak: DailyWindow | None = None
    pacing_days: float | None = None  # None: no quota pacing
    tenants: Mapping[str, Tenant] = {}

    def running_short(self, standing: Standing) -> bool:
        if self.pacing_days is None or (at := standing.exhausted_at) is None:
            return False
        return at - standing.now < self.pacing_days * DAY_S

    def refuse(self, label: str, standing: Standing, priority: Priority) -> Deferral | None:
        """Say why one more query of this tier may not be charged to this account."""
        quota, used = standing.quota, standing.used
        if not standing.left:
            return Deferral(
                "quota", f"{label}: its quota of {quota} is spent until {utc(standing.resets_at)}."
            )
        if priority == "interactive":
            return None
        if (
            priority in self.shares
            and getattr(used, priority) + 1 > self.shares[priority] * quota.limit + 1e-9
        ):
            why = f"{priority} searches have used their {self.shares[priority]:.0%} of {quota}"
        elif standing.left - 1 < self.shares.get("interactive", 0) * quota.limit - used.interactive - 1e-9:
            why = f"the rest of {quota} is kept for interactive searches"
        elif priority == "bulk" and self.running_short(standing):
            why = f"{quota} is projected to run out early, so bulk searches stay pending"
        else:
            return None
        return Deferral("tier", f"{label}: {why}. It resets at {utc(standing.resets_at)}.")
