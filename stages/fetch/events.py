"""What routing is told: the event that has befallen a job, and how the providers stand."""

from typing import Literal, TypeAlias

from msgspec import Struct

from querymill.stages.fetch.providers.base import Found, Provider
from querymill.stages.fetch.providers.queues import Receipt
from querymill.stages.fetch.retry import RetrySettings
from querymill.stages.records import Deferral, Failure, Priority, SearchPage, Ticket

# What a provider has just shown of itself.
Sign: TypeAlias = Literal[
    "answer",  # it answered a row, with no hits
    "hits",  # it answered a row with hits
    "canary",  # it answered a canary as it had before
    "down",  # a probe failed
    "recovered",  # it has hits for a page that it had answered with none
    "nothing",  # nothing is left to send, so ordinary traffic will show no more
]
# Events that need no details.
Prompt: TypeAlias = Literal[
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


class Heard(Struct, frozen=True):
    sign: Sign
    sent_at: float  # when the request that shows it was sent


class TurnedAway(Struct, frozen=True):
    """A limit, or the provider's own rules, keep the job off this lane."""

    lane: str
    why: Deferral | Failure | None  # None: another of the lane's accounts may take it


class Dropped(Struct, frozen=True):
    """Nobody wants it any more, or its tenant may have no more."""

    why: Deferral


class Promoted(Struct, frozen=True):
    priority: Priority


Event: TypeAlias = Prompt | Replied | Polled | Traced | Restored | Heard | TurnedAway | Dropped | Promoted


class LaneStanding(Struct, frozen=True):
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
    hollow: bool
    recovered_at: float
    answered_at: float
    others_at_hand: bool  # other queries are failing too, or are ready to be sent
    many_fail: bool
    flakiness: float


class View(Struct, frozen=True):
    """The chain, in order, and its rules."""

    lanes: dict[str, LaneStanding]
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
