"""Who may spend a quota, and when: tier shares, the off-peak window, quota pacing and tenant caps."""

import re
from collections.abc import Mapping

from msgspec import Struct

from querymill.stages.limit.quota import DAY_S, Quota, Standing, utc
from querymill.stages.records import Deferral, Priority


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
            why = f"{priority} queries have used their {self.shares[priority]:.0%} of {quota}"
        elif standing.left - 1 < self.shares.get("interactive", 0) * quota.limit - used.interactive - 1e-9:
            why = f"the rest of {quota} is kept for interactive queries"
        elif priority == "bulk" and self.running_short(standing):
            why = f"{quota} is projected to run out early, so bulk queries stay pending"
        else:
            return None
        return Deferral("tier", f"{label}: {why}. It resets at {utc(standing.resets_at)}.")
