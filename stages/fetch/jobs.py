"""The vocabulary of `routing.step`: a job and its states, the events that change them, and the providers.

A job is one search on its way to an answer. It is a frozen record, so 10,000 that wait cost only their data.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from querymill.stages.fetch.providers.base import Found, Provider, RawFeature, RawHit
from querymill.stages.fetch.providers.queues import Receipt
from querymill.stages.fetch.retry import RetrySettings
from querymill.stages.records import (
    PRIORITIES,
    Answer,
    Deferral,
    Failure,
    Options,
    Priority,
    Query,
    SearchPage,
    Ticket,
)

CANARY = "canary"  # the key of a job that is no row's
# The web, an encyclopedia, a scholarly index and the sandbox all have hits for it, if sent with no `params`.
NEUTRAL = Query("", "information", Options())

# What a job wants to know of its provider, which has given it:
Doubt: TypeAlias = Literal[
    "empty",  # no hits. Does it find anything for others?
    "rejected",  # a rejection. Does it accept others?
    "last try",  # failures. Is it up, so that the last try is a fair one?
    "failed",  # failures to the last. Do nearly all others succeed?
]
PollStage: TypeAlias = Literal[
    "waiting",  # until its time comes, or the provider lists its task as ready
    "due",  # its time has come
    "ready",  # it is listed or inherited, and goes before those that are only due
    "out",  # a poll is in flight
]


class Queued(Struct, frozen=True, gc=False):
    lane: str | None  # None: untried, and for whichever lane is first free
    since: float
    front: bool = False


class InFlight(Struct, frozen=True, gc=False):
    """From the moment that a lane takes it, and asks for its permit."""

    queued: Queued


class BackingOff(Struct, frozen=True):
    lane: str
    until: float


class Waiting(Struct, frozen=True):
    """For evidence. If ordinary traffic has brought none by `until`, it does without or a canary is asked."""

    lane: str
    doubt: Doubt
    since: float
    until: float
    answers: int = 0  # that others have had since
    canaries: int = 0


class Polling(Struct, frozen=True, gc=False):
    """Its task is paid for, and in the provider's queue. A ticket with no id needs the ready list."""

    lane: str
    ticket: Ticket
    since: float
    until: float
    stage: PollStage = "waiting"
    misses: int = 0  # polls that have failed in a row
    inherited: bool = False  # from an earlier run


class Done(Struct, frozen=True):
    result: Answer | Failure | Deferral
    provider: str | None = None


State: TypeAlias = Queued | InFlight | BackingOff | Waiting | Polling | Done


class Progress(Struct, frozen=True, gc=False):
    """A job's history with one provider."""

    text: str  # as sent
    page: int = 0
    cursor: str | None = None  # what the request for that page needs from the one before
    resumed: bool = False  # the cursor was saved by an earlier job, and may have expired
    hits: list[RawHit] = []  # from earlier pages
    features: tuple[RawFeature, ...] = ()
    fetched_at: float | None = None  # of the first page
    warnings: tuple[str, ...] = ()
    throttles: int = 0
    max_batch: int | None = None  # halved each time that its batch is rejected or keeps failing
    expected: bool = False  # this page should have hits: the one before was full, or said so
    came_empty: bool = False  # this page has, and is in doubt or asked for again
    left: bool = False
    empty: bool = False  # it left because this provider found nothing
    suspect: bool = False  # its failure has been held against the provider already
    undecided: Failure | None = None  # why it left, until it is known whose fault that was
    own_failures: int = 0  # failures of its own, not of its batch
    tries: int = 0  # in this round
    first_failed_at: float = 0  # in this round
    rounds: int = 0  # of tries that were given back
    bad_luck: float = 1  # the chance that a sound query would have failed those rounds
    submits: int = 0  # that have failed, which are no tries
    lost_tickets: int = 0  # tickets that came to nothing


class Job(Struct, frozen=True, gc=False):
    key: str
    query: Query
    priority: Priority
    state: State
    ref: tuple[str, str] | None = None  # for a page: who found it, and under which id
    progress: dict[str, Progress] = {}
    attempts: int = 0
    timeouts: int = 0
    cost_usd: float = 0
    trying_s: float = 0  # time spent on requests that failed, and on the backoff after them
    notes: dict[str, str] = {}  # why it left each provider
    failure: tuple[str, Failure] | None = None
    blocked: Deferral | None = None
    empty_answer: Answer | None = None  # it stands if no other provider finds anything
    tickets: tuple[Ticket, ...] = ()  # of earlier runs, and not used yet
    recheck: bool = False  # a canary that repeats a page which came back empty

    def at(self, provider: str) -> Progress:
        return self.progress.get(provider) or Progress(self.query.text)

    def having(self, provider: str, **changes: Any) -> "Job":
        return replace(self, progress=self.progress | {provider: replace(self.at(provider), **changes)})

    def noting(self, provider: str, note: str) -> "Job":
        return replace(self, notes=self.notes | {provider: note})

    @property
    def queued_at(self) -> float:
        state = self.state.queued if isinstance(self.state, InFlight) else self.state
        assert isinstance(state, Queued)
        return state.since

    def has_left(self, provider: str) -> bool:
        return provider in self.progress and self.progress[provider].left


class Queue:
    """First in, first out, within each priority."""

    def __init__(self) -> None:
        self.tiers: dict[Priority, OrderedDict[str, Job]] = {tier: OrderedDict() for tier in PRIORITIES}

    def __bool__(self) -> bool:
        return any(self.tiers.values())

    def __len__(self) -> int:
        return sum(map(len, self.tiers.values()))

    def put(self, job: Job, *, front: bool = False) -> None:
        self.tiers[job.priority][job.key] = job
        if front:
            self.tiers[job.priority].move_to_end(job.key, last=False)

    def remove(self, job: Job) -> None:
        del self.tiers[job.priority][job.key]

    def bring_last_forward(self) -> None:
        for tier in filter(None, self.tiers.values()):
            tier.move_to_end(next(reversed(tier)), last=False)

    def jobs(self) -> list[Job]:
        return [job for tier in self.tiers.values() for job in tier.values()]


def most_urgent(queues: Sequence[Queue]) -> Priority | None:
    for tier in PRIORITIES:
        for queue in queues:
            if queue.tiers[tier]:
                return tier
    return None


# The events.

# What a provider has just shown of itself.
Evidence: TypeAlias = Literal[
    "answer",  # it answered a row, with no hits
    "hits",  # it answered a row with hits
    "canary",  # it answered a canary as it had before
    "down",  # a probe failed
    "recovered",  # it has hits for a page that it had answered with none
    "nothing",  # nothing is left to send, so ordinary traffic will show no more
]
# Events that need no details.
SimpleEvent: TypeAlias = Literal[
    "submitted",
    "taken",  # by a lane, for its next request, or for a poll
    "given back",  # there was no permit for that request
    "due",  # the time that its state names has come
    "listed",  # its task is among those that the provider says are ready
    "changed",  # a provider has gone away, come back or closed, or the chain is halted
]


class Replied(Struct, frozen=True):
    lane: str
    item: Found | Failure | Receipt
    cost_usd: float = 0
    latency_s: float = 0
    retry_after: float | None = None
    draw: float = 0  # uniform in [0, 1). One for the request, so that a batch is retried as a batch
    batch: int = 1  # how many jobs failed as one
    status: int | None = None
    cut: bool = False  # by a suspension of this process, or on a stale connection
    unreachable: bool = False
    submitted: bool = False  # to the provider's queue, so the search itself has not been tried
    ticket: Ticket | None = None  # for a task that the queue has, or may have


class Polled(Struct, frozen=True):
    item: Found | Failure | Receipt
    of_task: bool = True  # false if only the poll has failed
    stale: bool = False


class Traced(Struct, frozen=True):
    """There is news of a ticket whose reply was lost."""

    ticket: Ticket


class Restored(Struct, frozen=True):
    """A page of this search was bought before the job began."""

    page: SearchPage
    found: Found


class Observed(Struct, frozen=True):
    evidence: Evidence
    sent_at: float  # when the request that shows it was sent


class Refused(Struct, frozen=True):
    """A limit, or the provider's own rules, keep the job off this lane."""

    lane: str
    why: Deferral | Failure | None  # None: another of the lane's accounts may take it


class Dropped(Struct, frozen=True):
    """Nobody wants it any more, or its tenant may have no more."""

    why: Deferral


class Promoted(Struct, frozen=True):
    priority: Priority


Event: TypeAlias = (
    SimpleEvent | Replied | Polled | Traced | Restored | Observed | Refused | Dropped | Promoted
)


class ProviderState(Struct, frozen=True):
    """One provider, at one moment. `Health` explains the fields."""

    name: str
    provider: Provider
    closed: Deferral | None
    away: bool
    probe_wanted: bool  # it is away, but a request may go now to test it
    open: bool
    proven: bool
    has_hits: bool
    can_test_empties: bool
    empties_suspect: bool
    recovered_at: float
    answered_at: float
    others_at_hand: bool  # other queries are failing too, or are ready to be sent
    many_fail: bool
    flakiness: float


class View(Struct, frozen=True):
    """The chain, in order, and its rules."""

    lanes: dict[str, ProviderState]
    halted: Deferral | None
    retry: RetrySettings
    spread: bool
    fallback_on_empty: bool
    single_try: bool

    @property
    def max_tries(self) -> int:
        if self.single_try:
            return 1
        return self.retry.chain_attempts if len(self.lanes) > 1 else 1 + self.retry.max_retries
