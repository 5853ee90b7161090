"""Telling a provider that is down, or wrongly set up, from queries that it cannot answer. Pure."""

from dataclasses import dataclass

from querymill.stages.fetch.retry import RetrySettings

TRIP_AFTER = 8  # different queries in a row
REJECTIONS_ONCE_PROVEN = 50
NEVER_REACHED_S = 15
MAX_COOLDOWN_S = 30


@dataclass(slots=True)
class Health:
    """A circuit breaker, and a count of rejections. Both weigh evidence since the last answer."""

    retry: RetrySettings
    proven: bool = False  # it has answered at least once
    failures: float = 0
    rejections: float = 0
    failing_since: float | None = None
    probe_at: float | None = None  # set while the breaker is open
    cooldown: float = 0

    @property
    def open(self) -> bool:
        return self.probe_at is not None

    @property
    def in_doubt(self) -> bool:
        return self.failures + self.rejections > 1

    @property
    def rejects_everything(self) -> bool:
        return self.rejections >= (REJECTIONS_ONCE_PROVEN if self.proven else TRIP_AFTER)

    def never_reached(self, now: float) -> bool:
        """Whether waiting for an address that has never answered has gone on long enough."""
        if self.proven or not self.open or self.failing_since is None:
            return False
        return now - self.failing_since >= min(NEVER_REACHED_S, self.retry.ceiling)

    def answered(self) -> None:
        self.proven = True
        self.failures = self.rejections = self.cooldown = 0
        self.failing_since = self.probe_at = None

    def failed(self, now: float, evidence: float, *, probe: bool) -> None:
        self.failures += evidence
        if self.failing_since is None:
            self.failing_since = now
        if probe or (not self.open and self.failures >= TRIP_AFTER):
            longest = min(MAX_COOLDOWN_S, self.retry.ceiling / 4)
            self.cooldown = max(0.05, min(2 * (self.cooldown or self.retry.base_delay), longest))
            self.probe_at = now + self.cooldown


@dataclass(slots=True)
class Silence:
    """How long no provider at all has answered."""

    retry: RetrySettings
    since: float | None = None
    answered_at: float = 0
    promised_until: float = 0  # the latest time that a provider has named for coming back

    def answered(self, now: float) -> None:
        self.since, self.answered_at = None, now

    def failed(self, failing_since: float, now: float, retry_after: float | None) -> None:
        if self.since is None:
            self.since = max(failing_since, self.answered_at)
        if retry_after is not None and now + retry_after <= self.since + self.retry.max_pause:
            self.promised_until = max(self.promised_until, now + retry_after)

    def too_long(self, now: float) -> bool:
        return self.since is not None and now - self.since >= self.retry.ceiling and now > self.promised_until
