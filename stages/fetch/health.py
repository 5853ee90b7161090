"""Telling a provider that is down, or wrongly set up, from queries that it cannot answer. No I/O."""

import math
from collections import deque
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from querymill.stages.fetch.events import Sign
from querymill.stages.fetch.jobs import Queue
from querymill.stages.fetch.providers.base import Found
from querymill.stages.fetch.providers.queues import Receipt
from querymill.stages.fetch.retry import TRANSIENT, WRONG_PLACE, RetrySettings
from querymill.stages.fetch.sending import Landing
from querymill.stages.limit.pacer import LONGEST_BACKOFF_S
from querymill.stages.records import Failure, Query

TRIP_AFTER = 8  # different queries in a row
REJECTIONS_ONCE_PROVEN = 50
NEVER_REACHED_S = 15
MAX_COOLDOWN_S = 30
LONGEST_WINDOW_S = 3600  # of a rate limit
FEWEST_EMPTIES = 5  # in a row, that are worth a canary
UNLIKELY = 1e-6  # the chance of a run of empty answers, below which it is worth one
MANY = 0.15  # the share of queries failing, past which it is not "nearly all succeed"
_MEMORY = 0.98  # what each answer leaves of the recent counts, which so cover about 50 answers
_KNOWN_BAD = 0.1  # what the failure of a query that failed in an earlier run says about the provider


class Stopwatch(Struct):
    """How long a trouble has lasted, without the time in which we were idle or suspended."""

    seconds: float = 0
    _last_at: float = math.inf
    _pause_s: float = 0

    def lap(self, now: float, latency_s: float, pause_s: float) -> None:
        """A request has met the trouble, and the next is due within `pause_s`."""
        self.seconds += max(latency_s, min(now - self._last_at, self._pause_s + latency_s + 1))
        self._last_at, self._pause_s = now, pause_s


class Spell(Struct):
    """What has gone wrong since the last answer."""

    failures: float = 0
    rejections: float = 0
    of_tasks: bool = False  # a queue takes tasks and then fails them, so a receipt is no recovery
    probes: int = 0  # that have failed
    probe_at: float | None = None  # set while the breaker is open
    down: Stopwatch = msgspec.field(default_factory=Stopwatch)
    throttled: Stopwatch = msgspec.field(default_factory=Stopwatch)
    misconfigured: str | None = None  # why to stop for good
    given_up: str | None = None  # why to wait no longer


@dataclass(slots=True)
class Health:
    """A circuit breaker, and the evidence by which a failure is laid to a query or to its provider."""

    retry: RetrySettings
    spell: Spell = field(default_factory=Spell)
    proven: bool = False  # it has answered at least once
    answered_at: float = -math.inf  # when the newest request that it answered was sent
    canaries: deque[Query] = field(default_factory=lambda: deque(maxlen=3))
    has_hits: bool = False  # the canaries had hits; until one does, an empty answer serves
    canary_due: bool = False
    hollow: bool = False  # its empty answers are in doubt
    _false_alarms: int = 0  # canaries answered since a row last had hits; each doubles the next threshold
    _empties: int = 0  # in a row
    _trusted_empties: int = 0
    _with_hits: int = 0
    # Recent counts.
    _answers: float = 0
    _failed_queries: float = 0
    _flukes: float = 0  # failures of queries that it can answer
    _paced_by_503: bool = False

    @property
    def open(self) -> bool:
        return self.spell.probe_at is not None

    @property
    def in_doubt(self) -> bool:
        return self.spell.failures + self.spell.rejections > 1

    @property
    def flakiness(self) -> float:
        """The chance that a sound query fails."""
        return self._flukes / (self._flukes + self._answers + 1)

    @property
    def many_fail(self) -> bool:
        return self._failed_queries > max(2, MANY * (self._failed_queries + self._answers))

    @property
    def ease(self) -> float:
        """The share of its pace that the provider gets. The pacer has its own answer to 503s."""
        if self._flukes < 3 or self._paced_by_503 or self.flakiness < MANY:
            return 1
        return max(0.2, 1 - self.flakiness)

    def vouch(self, query: Query, *, has_hits: bool = True) -> None:
        """The provider has answered this query."""
        self._with_hits += has_hits
        if has_hits and not self.has_hits:
            self.has_hits = True
            self.canaries.clear()
        if has_hits == self.has_hits:
            self.canaries.append(query)

    def wants_canary(self, untried: Queue) -> bool:
        """A row is the cheaper probe, if it has not failed yet. But it may be one of a block of bad ones."""
        if not self.canaries or not self.open:
            return self.canary_due
        return self.canary_due or self.hollow or not untried or self.spell.probes % 3 == 2

    def demand_evidence(self, now: float) -> Sign | None:
        """Jobs have failed, and no other traffic tells why. With no canary to ask, it is an outage."""
        if self.canaries:
            self.canary_due = True
            return None
        if not self.open:
            self._cool_down(now)
        return "down"

    def rest(self) -> None:
        """No job is left, so nobody is waiting for the provider."""
        self.spell.down, self.spell.throttled, self.spell.given_up = Stopwatch(), Stopwatch(), None

    def observe(self, landing: Landing, now: float) -> Sign | None:
        """Weigh a request. A query counts once, however often it fails."""
        items = landing.items
        if landing.cut:
            return None
        if any(isinstance(item, Receipt) for item in items):
            self._accepted(now)
            return None
        if landing.canary and not isinstance(items[0], Receipt):
            return self._canary_landed(landing, items[0], now)
        failures = [item for item in items if isinstance(item, Failure) and not item.specific]
        if len(failures) < len(items):
            return self._answered(landing)
        failure = failures[0]
        if failure.kind == "rate_limited":
            self._throttled(landing, failure, now)
        elif failure.kind in TRANSIENT:
            return self._failed(landing, failure, now)
        elif failure.kind in ("rejected", "invalid"):
            self._rejected(landing, failure)
        return None

    def _accepted(self, now: float) -> None:
        self.proven = True
        if not (self.spell.of_tasks or self.hollow):
            self.spell = Spell()
        elif self.open:
            self.spell.probes += 1
            self._cool_down(now)

    def _answered(self, landing: Landing) -> Sign | None:
        hits = False
        for job, item in zip(landing.jobs, landing.items, strict=True):
            progress = job.at(landing.lane)
            if isinstance(item, Found):
                self._flukes += progress.strikes
                hits |= bool(item.hits)
                if landing.searches and not progress.page:
                    self._count(job.query, progress.text, has_hits=bool(item.hits))
        if hits:
            self.hollow, self._false_alarms = False, 0
        elif self.hollow and self.open:
            return None
        elif self.has_hits and self._empties >= FEWEST_EMPTIES:
            share = (self._trusted_empties + 1) / (self._trusted_empties + self._with_hits + 2)
            if self._empties >= max(FEWEST_EMPTIES << self._false_alarms, math.log(UNLIKELY, share)):
                self.hollow = self.canary_due = True
        self._up(landing)
        return "hits" if hits else "answer"

    def _count(self, query: Query, sent: str, *, has_hits: bool) -> None:
        self.vouch(query if sent == query.text else Query("", sent, query.options), has_hits=has_hits)
        if has_hits:
            self._trusted_empties += self._empties
        self._empties = 0 if has_hits else self._empties + 1

    def _up(self, landing: Landing) -> None:
        self.spell, self.proven = Spell(), True
        self.answered_at = max(self.answered_at, landing.sent_at)
        self._answers = self._answers * _MEMORY + 1
        self._failed_queries *= _MEMORY
        self._flukes *= _MEMORY

    def _canary_landed(self, landing: Landing, item: Found | Failure, now: float) -> Sign | None:
        self.canaries.rotate()  # one query may have lost its hits
        if isinstance(item, Found) and (item.hits or not self.has_hits):
            self._up(landing)
            self._false_alarms += 1
            self._trusted_empties += self._empties
            self._empties, self.hollow, self.canary_due = 0, False, False
            return "canary"
        if isinstance(item, Found):
            self.hollow = True
            item = Failure("bad_response", "its answers are empty, even to a query that had hits")
        if item.kind == "rate_limited":
            self._throttled(landing, item, now)
        elif item.kind in TRANSIENT:
            self._flukes += 1
            self.canary_due = False
            return self._failed(landing, item, now)
        elif item.kind not in ("auth", "quota"):
            self._rejects_everything(item)
        return None

    def _throttled(self, landing: Landing, failure: Failure, now: float) -> None:
        watch = self.spell.throttled
        watch.lap(now, landing.latency_s, max(landing.retry_after or 0, LONGEST_BACKOFF_S))
        if watch.seconds >= (limit := LONGEST_WINDOW_S + self.retry.max_pause):
            self.spell.given_up = f"{limit:g} s ({landing.lane}: {failure.message})"

    def _failed(self, landing: Landing, failure: Failure, now: float) -> Sign | None:
        spell, unreachable = self.spell, landing.exchange.unreachable
        evidence = min(self._evidence(landing), TRIP_AFTER / 2)
        spell.failures += max(evidence, unreachable or len(landing.jobs) > 1)
        spell.of_tasks |= landing.collected
        self._failed_queries += min(evidence, 1)
        self._paced_by_503 = failure.kind == "overloaded"
        probe = landing.canary or (landing.probe and self.open)
        spell.probes += probe
        if probe or (not self.open and spell.failures >= TRIP_AFTER << self._false_alarms):
            self._cool_down(now)
        if spell.probe_at is None:
            return None

        wait = landing.retry_after or 0
        spell.down.lap(now, landing.latency_s if probe else 0, max(spell.probe_at - now, wait))
        lost = unreachable or (failure.kind == "bad_response" and not self.hollow)
        promised = wait and spell.down.seconds + wait <= self.retry.max_pause
        if lost and not self.proven and spell.down.seconds >= min(NEVER_REACHED_S, self.retry.ceiling):
            spell.misconfigured = f"has never answered ({failure.message}). Check base_url and the network."
        elif spell.down.seconds >= self.retry.ceiling and not promised:
            spell.given_up = f"{self.retry.ceiling:g} s ({landing.lane}: {failure.message})"
        return "down" if probe else None

    def _cool_down(self, now: float) -> None:
        longest = min(MAX_COOLDOWN_S, self.retry.ceiling / 4)
        cooldown = self.retry.base_delay * 2.0 ** min(self.spell.probes + 1, 30)
        self.spell.probe_at = now + max(0.05, min(cooldown, longest))

    def _rejected(self, landing: Landing, failure: Failure) -> None:
        spell = self.spell
        if not self.proven and landing.status in WRONG_PLACE:
            spell.rejections += TRIP_AFTER / 3
        elif len(landing.jobs) == 1 and (landing.in_doubt or not (self.proven and self.in_doubt)):
            # Neighbours that were already on their way when the streak began prove nothing more.
            spell.rejections += self._evidence(landing)
        spell.probes += self.open
        limit = REJECTIONS_ONCE_PROVEN if self.proven else TRIP_AFTER
        if self.canaries:
            self.canary_due |= spell.rejections >= limit - 1  # the last of them is the canary
        elif spell.rejections >= limit:
            self._rejects_everything(failure)

    def _rejects_everything(self, failure: Failure) -> None:
        why = f"rejects every request ({failure.message}). Check its base_url and settings."
        self.spell.misconfigured = why

    def _evidence(self, landing: Landing) -> float:
        fresh = [job for job in landing.jobs if not job.at(landing.lane).suspect]
        return sum(_KNOWN_BAD if job.query.failed_before else 1 for job in fresh)
