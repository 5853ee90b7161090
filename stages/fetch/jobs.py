"""A search on its way to an answer: its state, its history, and the queues in which it waits."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from querymill.stages.fetch.providers.base import RawFeature, RawHit
from querymill.stages.records import PRIORITIES, Answer, Deferral, Failure, Options, Priority, Query, Ticket

CANARY = "canary"  # the key of a job that is no row's
NEUTRAL = Query("", "weather", Options())  # any hosted provider has hits for it, if sent with no `params`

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
    left: bool = False
    empty: bool = False  # it left because this provider found nothing
    suspect: bool = False  # its failure has been held against the provider already
    unjudged: Failure | None = None  # why it left, until it is known whose fault that was
    strikes: int = 0  # failures of its own, not of its batch
    tries: int = 0  # in this round
    first_failed_at: float = 0  # in this round
    rounds: int = 0  # of tries that were given back
    bad_luck: float = 1  # the chance that a sound query would have failed those rounds
    submits: int = 0  # that have failed, which are no tries
    lapses: int = 0  # tickets that came to nothing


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
