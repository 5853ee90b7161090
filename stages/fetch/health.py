"""What a provider's replies say of the provider itself. No I/O.

The circuit breaker opens when several different queries fail in a row. Rows then go to the next provider, and
one probe at a time tests this one, at growing gaps, until it answers or the wait reaches the ceiling.

Some outages answer 200 with no hits. When there are more empty answers in a row than their share so far can
explain, they become suspect, and a canary is sent: a query that had hits or, if none has, a neutral one. If
that is empty too, the breaker opens. If it has hits, the outage may just have ended, so where rows would be
cut short, or the canary was slow, one of the empty pages is asked for again. Each false alarm doubles the run
that the next one needs, so a list that truly has few hits pays for few canaries.

A share says little until it has been tested. So the first run of five is suspect however likely it seems, and
so is any empty page after a full one, until one such page has been asked for again and was empty again.
"""

import math
from collections import deque
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from querymill.stages.fetch.jobs import NEUTRAL, Evidence, Progress, Queue
from querymill.stages.fetch.providers.base import Found
from querymill.stages.fetch.providers.queues import Receipt
from querymill.stages.fetch.retry import TRANSIENT, WRONG_PLACE, RetrySettings
from querymill.stages.fetch.sending import Completed
from querymill.stages.limit.refusals import LONGEST_PAUSE_S
from querymill.stages.records import Failure, Query

TRIP_AFTER = 8  # different queries in a row
REJECTIONS_ONCE_PROVEN = 50
NEVER_REACHED_S = 15
MAX_COOLDOWN_S = 30
LONGEST_WINDOW_S = 3600  # of a rate limit
PROMPT_CANARY_S = 0.5  # one that takes longer, for its permit or in a queue, may have missed a short outage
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


class FailureStreak(Struct):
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


class EmptyRun(Struct):
    """Empty answers in a row, and whether there are too many for the share of them so far to explain."""

    fewest: int  # that are worth a canary
    unlikely: float  # the chance of such a run, below which it is worth one
    length: int = 0
    believed: int = 0  # the empty answers of earlier runs

    def is_unlikely(self, length: int, with_hits: int, false_alarms: int) -> bool:
        share = (self.believed + 1) / (self.believed + with_hits + 2)
        return length >= self.fewest << false_alarms and share**length <= self.unlikely

    def end(self, *, believed: bool) -> None:
        self.believed += self.length * believed
        self.length = 0


@dataclass(slots=True)
class Health:
    """A circuit breaker, and the evidence by which a failure is laid to a query or to its provider."""

    retry: RetrySettings
    hosted: bool = False  # it is sure to have hits for a neutral query
    streak: FailureStreak = field(default_factory=FailureStreak)
    proven: bool = False  # it has answered at least once
    answered_at: float = -math.inf  # when the newest request that it answered was sent
    canaries: deque[Query] = field(default_factory=lambda: deque(maxlen=3))
    has_hits: bool = False  # the canaries had hits; until one does, an empty answer serves
    canary_due: bool = False
    empties_suspect: bool = False  # its empty answers are in doubt
    recheck_due: bool = False  # it has hits now, so one of the pages in doubt is to be asked for again
    recovered_at: float = -math.inf  # when its last outage of empty answers was seen to be over
    _suspect_since: float = -math.inf
    _must_recheck: bool = False  # a canary with hits will not be enough to clear them
    _abrupt_page: int = 0  # the latest empty page of this run of them that should have had hits
    _empties_tested: bool = False
    _abrupt_end_confirmed: bool = False
    _empty_outage: bool = False  # a canary has come back empty too
    _false_alarms: int = 0  # canaries answered since a row last had hits; each doubles the next threshold
    _rechecks: int = 0  # that were empty again; each doubles the threshold for later pages
    _first_pages: EmptyRun = field(default_factory=lambda: EmptyRun(5, 1e-6))
    # Doubted sooner: an empty row can be seen and asked again, but nobody notices a row that was cut short.
    _later_pages: EmptyRun = field(default_factory=lambda: EmptyRun(2, 1e-4))
    with_hits: int = 0  # pages that had hits
    # Recent counts.
    _answers: float = 0
    _failed_queries: float = 0
    _chance_failures: float = 0  # failures of queries that it can answer
    _paced_by_503: bool = False

    @property
    def open(self) -> bool:
        return self.streak.probe_at is not None

    @property
    def can_test_empties(self) -> bool:
        """Whether some query is known to have hits."""
        return self.has_hits or self.hosted

    @property
    def canary(self) -> Query | None:
        if self.empties_suspect and not self.has_hits:
            return NEUTRAL
        return self.canaries[-1] if self.canaries else None

    @property
    def in_doubt(self) -> bool:
        return self.streak.failures + self.streak.rejections > 1

    @property
    def flakiness(self) -> float:
        """The chance that a sound query fails."""
        return self._chance_failures / (self._chance_failures + self._answers + 1)

    @property
    def many_fail(self) -> bool:
        return self._failed_queries > max(2, MANY * (self._failed_queries + self._answers))

    @property
    def ease(self) -> float:
        """The share of its pace that the provider gets. The pacer has its own answer to 503s."""
        if self._chance_failures < 3 or self._paced_by_503 or self.flakiness < MANY:
            return 1
        return max(0.2, 1 - self.flakiness)

    def add_canary(self, query: Query, *, has_hits: bool = True) -> None:
        """The provider has answered this query."""
        self.with_hits += has_hits and query is not NEUTRAL
        if has_hits and not self.has_hits:
            self.has_hits = True
            self.canaries.clear()
        if has_hits == self.has_hits:
            self.canaries.append(query)

    def wants_canary(self, untried: Queue) -> bool:
        """A row is the cheaper probe, if it has not failed yet. But it may be one of a block of bad ones."""
        if not self.canaries or not self.open:
            return self.canary_due
        return self.canary_due or self.empties_suspect or not untried or self.streak.probes % 3 == 2

    def demand_evidence(self, now: float) -> Evidence | None:
        """Jobs have failed, and no other traffic tells why. With no canary to ask, it is an outage."""
        if self.canaries:
            self.canary_due = True
            return None
        if not self.open:
            self._cool_down(now)
        return "down"

    def doubt_empties(self, now: float, *, recheck: bool = False) -> None:
        self._must_recheck |= recheck
        if not self.empties_suspect:
            self.empties_suspect = self.canary_due = True
            self._suspect_since = now

    def trust_empties(self) -> None:
        self.empties_suspect = self.recheck_due = self.canary_due = self._must_recheck = False
        self._empties_tested = True
        self._end_empty_runs(believed=True)

    def rest(self) -> None:
        """No job is left, so nobody is waiting for the provider."""
        self.streak.down, self.streak.throttled, self.streak.given_up = Stopwatch(), Stopwatch(), None

    def observe(self, request: Completed, now: float) -> Evidence | None:
        """Weigh a request. A query counts once, however often it fails."""
        items = request.items
        if request.cut:
            return None
        if any(isinstance(item, Receipt) for item in items):
            self._accepted(now)
            return None
        if request.canary and not isinstance(items[0], Receipt):
            return self._canary_replied(request, items[0], now)
        failures = [item for item in items if isinstance(item, Failure) and not item.specific]
        if len(failures) < len(items):
            return self._answered(request, now)
        failure = failures[0]
        if failure.kind == "rate_limited":
            self._throttled(request, failure, now)
        elif failure.kind in TRANSIENT:
            return self._failed(request, failure, now)
        elif failure.kind in ("rejected", "invalid"):
            self._rejected(request, failure)
        return None

    def _accepted(self, now: float) -> None:
        self.proven = True
        if not (self.streak.of_tasks or self.empties_suspect):
            self.streak = FailureStreak()
        elif self.open:
            self.streak.probes += 1
            self._cool_down(now)

    def _answered(self, request: Completed, now: float) -> Evidence | None:
        hits, was_suspect = False, self.empties_suspect
        for job, item in zip(request.jobs, request.items, strict=True):
            progress = job.at(request.lane)
            if isinstance(item, Found):
                self._chance_failures += progress.own_failures
                hits |= bool(item.hits)
                if request.searches:
                    self._count(job.query, progress, now, has_hits=bool(item.hits))
        if was_suspect and hits and request.sent_at >= self._suspect_since:
            self._has_hits_again(now)
        elif was_suspect and self.open:
            return None
        if hits:
            self._false_alarms = 0
        self._up(request)
        return "hits" if hits else "answer"

    def _count(self, query: Query, progress: Progress, now: float, *, has_hits: bool) -> None:
        if has_hits or not progress.page:
            sent = query if progress.text == query.text else Query("", progress.text, query.options)
            self.add_canary(sent, has_hits=has_hits)
        if not has_hits:
            (self._later_pages if progress.page else self._first_pages).length += 1
            self._abrupt_page = progress.page if progress.expected else self._abrupt_page
        if (self._first_pages.length or self._later_pages.length) and not self.empties_suspect:
            if self._too_many_empties():
                self.doubt_empties(now)
            elif has_hits:
                self._end_empty_runs(believed=True)

    def _too_many_empties(self) -> bool:
        first, later = self._first_pages, self._later_pages
        if not self.with_hits:  # once the neutral canary has had hits, empty answers are what this list gets
            return self.hosted and not self.has_hits and first.length >= first.fewest
        if first.length >= first.fewest and not self._empties_tested:
            return True
        if not self._abrupt_end_confirmed and 0 < self._abrupt_page < self.with_hits:  # not for a lone search
            return True
        if later.length and later.is_unlikely(first.length + later.length, self.with_hits, self._rechecks):
            return True
        return first.is_unlikely(first.length, self.with_hits, self._false_alarms)

    def _end_empty_runs(self, *, believed: bool) -> None:
        self._first_pages.end(believed=believed)
        self._later_pages.end(believed=believed)
        self._abrupt_page = 0

    def _has_hits_again(self, now: float) -> None:
        """Its empty answers were in doubt, and a request that was sent since has had hits."""
        if self._empty_outage:
            self._recovered(now)
        elif self._must_recheck or self._later_pages.length or now - self._suspect_since > PROMPT_CANARY_S:
            self.recheck_due = self.canary_due = True
        else:
            self.trust_empties()

    def _recovered(self, now: float) -> None:
        self._end_empty_runs(believed=False)
        self.trust_empties()
        self.recovered_at, self._empty_outage = now, False

    def _up(self, request: Completed) -> None:
        self.streak, self.proven = FailureStreak(), True
        self.answered_at = max(self.answered_at, request.sent_at)
        self._answers = self._answers * _MEMORY + 1
        self._failed_queries *= _MEMORY
        self._chance_failures *= _MEMORY

    def _canary_replied(self, request: Completed, item: Found | Failure, now: float) -> Evidence | None:
        canary = request.jobs[0]
        if canary.recheck and (isinstance(item, Found) or item.kind in ("rejected", "invalid")):
            self._up(request)
            if isinstance(item, Found) and item.hits:
                self._recovered(now)
                return "recovered"
            self._rechecks += 1
            self._abrupt_end_confirmed |= canary.at(request.lane).expected
            self.trust_empties()
            return "canary"
        self.canaries.rotate()  # one query may have lost its hits
        needs_hits = self.has_hits or self.empties_suspect or canary.query is NEUTRAL
        if isinstance(item, Found) and (item.hits or not needs_hits):
            self._up(request)
            self._false_alarms += 1
            self.canary_due = False
            if canary.query is NEUTRAL:
                self.add_canary(NEUTRAL)
            if self.empties_suspect:
                self._has_hits_again(now)
            return "canary"
        if isinstance(item, Found):
            self.empties_suspect = self._empty_outage = True
            self._suspect_since = now
            known = "a common word" if canary.query is NEUTRAL else "a query that had hits"
            item = Failure("bad_response", f"its answers are empty, even to {known}")
        self.recheck_due &= item.kind == "rate_limited"
        if item.kind == "rate_limited":
            self._throttled(request, item, now)
        elif item.kind in TRANSIENT:
            self._chance_failures += 1
            self.canary_due = False
            return self._failed(request, item, now)
        elif item.kind not in ("auth", "quota"):
            self._rejects_everything(item)
        return None

    def _throttled(self, request: Completed, failure: Failure, now: float) -> None:
        watch = self.streak.throttled
        watch.lap(now, request.latency_s, max(request.retry_after or 0, LONGEST_PAUSE_S))
        if watch.seconds >= (limit := LONGEST_WINDOW_S + self.retry.max_pause):
            self.streak.given_up = f"{limit:g} s ({request.lane}: {failure.message})"

    def _failed(self, request: Completed, failure: Failure, now: float) -> Evidence | None:
        streak, unreachable = self.streak, request.exchange.unreachable
        weight = min(self._weight(request), TRIP_AFTER / 2)
        streak.failures += max(weight, unreachable or len(request.jobs) > 1)
        streak.of_tasks |= request.collected
        self._failed_queries += min(weight, 1)
        self._paced_by_503 = failure.kind == "overloaded"
        probe = request.canary or (request.probe and self.open)
        streak.probes += probe
        if probe or (not self.open and streak.failures >= TRIP_AFTER << self._false_alarms):
            self._cool_down(now)
        if streak.probe_at is None:
            return None

        wait = request.retry_after or 0
        streak.down.lap(now, request.latency_s if probe else 0, max(streak.probe_at - now, wait))
        lost = unreachable or (failure.kind == "bad_response" and not self.empties_suspect)
        promised = wait and streak.down.seconds + wait <= self.retry.max_pause
        if lost and not self.proven and streak.down.seconds >= min(NEVER_REACHED_S, self.retry.ceiling):
            streak.misconfigured = f"has never answered ({failure.message}). Check base_url and the network."
        elif streak.down.seconds >= self.retry.ceiling and not promised:
            streak.given_up = f"{self.retry.ceiling:g} s ({request.lane}: {failure.message})"
        return "down" if probe else None

    def _cool_down(self, now: float) -> None:
        longest = min(MAX_COOLDOWN_S, self.retry.ceiling / 4)
        cooldown = self.retry.base_delay * 2.0 ** min(self.streak.probes + 1, 30)
        self.streak.probe_at = now + max(0.05, min(cooldown, longest))

    def _rejected(self, request: Completed, failure: Failure) -> None:
        streak = self.streak
        if not self.proven and request.status in WRONG_PLACE:
            streak.rejections += TRIP_AFTER / 3
        elif len(request.jobs) == 1 and (request.in_doubt or not (self.proven and self.in_doubt)):
            # Neighbours that were already on their way when the streak began prove nothing more.
            streak.rejections += self._weight(request)
        streak.probes += self.open
        limit = REJECTIONS_ONCE_PROVEN if self.proven else TRIP_AFTER
        if self.canaries:
            self.canary_due |= streak.rejections >= limit - 1  # the last of them is the canary
        elif streak.rejections >= limit:
            self._rejects_everything(failure)

    def _rejects_everything(self, failure: Failure) -> None:
        why = f"rejects every request ({failure.message}). Check its base_url and settings."
        self.streak.misconfigured = why

    def _weight(self, request: Completed) -> float:
        """How many queries this failure holds against the provider. Each counts only once."""
        fresh = [job for job in request.jobs if not job.at(request.lane).suspect]
        return sum(_KNOWN_BAD if job.query.failed_before else 1 for job in fresh)
