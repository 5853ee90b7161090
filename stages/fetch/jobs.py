"""A search on its way to an answer, and the queues in which it waits."""

from collections import OrderedDict
from dataclasses import dataclass, field

from querymill.stages.fetch.providers.base import RawHit
from querymill.stages.records import PRIORITIES, Answer, Deferral, Failure, Priority, Query


@dataclass(slots=True, eq=False)
class Progress:
    """A job's history with one provider."""

    text: str  # as sent
    page: int = 0
    hits: list[RawHit] = field(default_factory=list)  # from earlier pages
    warnings: list[str] = field(default_factory=list)
    tries: int = 0
    throttles: int = 0
    max_batch: int | None = None  # halved each time that its batch is rejected
    suspect: bool = False  # its failure has been held against the provider already
    left: bool = False


@dataclass(slots=True, eq=False)
class Job:
    query: Query
    priority: Priority
    ref: tuple[str, str] | None = None  # for a page: who found it, and under which id
    queue: "Queue | None" = None
    queued_at: float = 0
    progress: dict[str, Progress] = field(default_factory=dict)
    attempts: int = 0
    timeouts: int = 0
    cost_usd: float = 0
    trying_s: float = 0  # time spent on requests that failed, and on the backoff after them
    notes: list[str] = field(default_factory=list)  # why it left each provider
    failure: tuple[str, Failure] | None = None
    blocked: Deferral | None = None
    fallback_answer: Answer | None = None  # empty or cut short: it stands if nobody does better

    def at(self, provider: str) -> Progress:
        if provider not in self.progress:
            self.progress[provider] = Progress(self.query.text)
        return self.progress[provider]

    def has_left(self, provider: str) -> bool:
        return provider in self.progress and self.progress[provider].left


class Queue:
    """First in, first out, within each priority."""

    def __init__(self) -> None:
        self.tiers: dict[Priority, OrderedDict[Job, None]] = {tier: OrderedDict() for tier in PRIORITIES}

    def __len__(self) -> int:
        return sum(map(len, self.tiers.values()))

    def put(self, job: Job, *, front: bool = False) -> None:
        job.queue = self
        self.tiers[job.priority][job] = None
        if front:
            self.tiers[job.priority].move_to_end(job, last=False)

    def remove(self, job: Job) -> None:
        del self.tiers[job.priority][job]
        job.queue = None

    def bring_last_forward(self) -> None:
        for tier in filter(None, self.tiers.values()):
            tier.move_to_end(next(reversed(tier)), last=False)

    def drain(self) -> list[Job]:
        jobs = [job for tier in self.tiers.values() for job in tier]
        for job in jobs:
            self.remove(job)
        return jobs
