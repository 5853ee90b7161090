"""Each search is made once, however many rows ask for it.

Duplicates of a request that is under way wait for it in a `SingleFlight`, as do those of a page. Duplicates
of one that has finished are answered from a `Memory`. The first row of a search is called its leader.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, Protocol, TypeAlias, TypeVar

import trio
from msgspec import Struct
from msgspec.structs import replace

from querymill.stages.batch import weight
from querymill.stages.identity import differs_in_url_case, former_key
from querymill.stages.records import PRIORITIES, Answer, Deferral, Failure, Outcome, Priority, Query, Source

MOST_BYTES = 64 * 2**20  # in the cells of unfinished rows
_RECALLED_AT_ONCE = 32  # answers may be large, and each batch is delivered before the next is read

FindSimilar: TypeAlias = Callable[[Sequence[Query]], Awaitable[Sequence[str | None]]]


class Waiter(Protocol):
    priority: Priority
    abandoned: bool


W = TypeVar("W", bound=Waiter)
T = TypeVar("T")


class SingleFlight(dict[str, list[W]]):
    """Who waits for each request under way, by its key. The first is its leader. Pop it when it ends."""

    def join(self, key: str, waiter: W) -> bool:
        """Return whether this waiter leads, and so has to start the request."""
        flight = self.setdefault(key, [])
        flight.append(waiter)
        return len(flight) == 1

    def demand(self, key: str) -> Priority | None:
        """The highest priority among those who still wait, or None once nobody does."""
        flight = self.get(key, ())
        if len(flight) == 1:
            return None if flight[0].abandoned else flight[0].priority
        waiting = {waiter.priority for waiter in flight if not waiter.abandoned}
        return next((tier for tier in PRIORITIES if tier in waiting), None)


class Caller(Generic[T]):
    """A waiter that is a task, where a row is only data."""

    def __init__(self, priority: Priority) -> None:
        self.priority = priority
        self.abandoned = False
        self._given = trio.Event()

    def give(self, result: T) -> None:
        self._result = result
        self._given.set()

    async def result(self) -> T:
        try:
            await self._given.wait()
        finally:
            self.abandoned = True
        return self._result


class Finished(Struct, array_like=True, gc=False):
    """What later duplicates need to know of a search."""

    key: str
    query_id: str
    provider: str | None
    answer: Answer | None
    failure: Failure | None


class Memory(Protocol):
    def remember(self, searches: Sequence[Finished]) -> None: ...
    async def recall(self, keys: Sequence[str]) -> dict[str, Finished]: ...


class Dedup:
    """Lets one query of each search through, and gives its outcome to all who wait for it.

    It also bounds memory: no window is taken while `capacity` rows are unfinished, or `MOST_BYTES` of them.
    """

    def __init__(
        self,
        deliver: Callable[[list[Outcome]], None],
        capacity: float | Callable[[], float],
        memory: Memory | None = None,
        find_similar: FindSimilar | None = None,
    ) -> None:
        self._deliver = deliver
        self._capacity = capacity if callable(capacity) else lambda: capacity
        self._memory = memory
        self._find_similar = find_similar
        self._in_flight = SingleFlight[Query]()
        self._unfinished = self._load = 0
        self._landed = trio.lowlevel.ParkingLot()

    async def run(
        self,
        inbox: trio.MemoryReceiveChannel[list[Query]],
        outbox: trio.MemorySendChannel[list[Query]],
        promote: Callable[[Query], None],
    ) -> None:
        with inbox, outbox:
            async for window in inbox:
                leaders = await self._not_finished(self._admit(window, promote))
                if self._find_similar and leaders:
                    leaders = await self._not_similar(leaders, await self._find_similar(leaders), promote)
                if leaders:
                    await outbox.send(leaders)
                while self._is_full():
                    await self._landed.park()

    async def all_landed(self) -> None:
        while self._unfinished:
            await self._landed.park()

    def demand(self, leader: Query) -> Priority | None:
        return self._in_flight.demand(leader.key)

    def land(self, outcomes: list[Outcome]) -> list[Query]:
        """Deliver the leaders' outcomes with those of their duplicates.

        Returns new leaders: a cap that holds one tenant back is no reason to hold another's copy back.
        """
        rows, finished, again = [], [], []
        for outcome in outcomes:
            leader, result = outcome.query, outcome.result
            followers = self._in_flight.pop(leader.key)[1:]
            rows.append(outcome)
            if isinstance(result, Deferral):
                for query in followers:
                    if not _other_rights(query, leader, result):
                        rows.append(Outcome(query, result))
                    elif self._in_flight.join(query.key, query):
                        again.append(query)
                continue
            answer, failure = (result, None) if isinstance(result, Answer) else (None, result)
            finished.append(done := Finished(leader.key, leader.query_id, outcome.provider, answer, failure))
            if followers:
                rows += [_copy(done, query) for query in followers]
        self._release(rows)
        if self._memory and finished:
            self._memory.remember(finished)
        return again

    def _is_full(self) -> bool:
        capacity = self._capacity()
        return self._unfinished >= capacity or (self._load >= MOST_BYTES and capacity < math.inf)

    def _admit(self, window: list[Query], promote: Callable[[Query], None]) -> list[Query]:
        self._unfinished += len(window)
        self._load += sum(map(weight, window))
        leaders, unfit = [], []
        for query in window:
            if query.problem:
                unfit.append(Outcome(query, query.problem))
            elif self._in_flight.join(query.key, query):
                leaders.append(query)
            elif query.priority != (leader := self._in_flight[query.key][0]).priority:
                promote(leader)
        self._release(unfit)
        return leaders

    async def _not_finished(self, leaders: list[Query]) -> list[Query]:
        if not self._memory:
            return leaders
        left = []
        for start in range(0, len(leaders), _RECALLED_AT_ONCE):
            some = leaders[start : start + _RECALLED_AT_ONCE]
            known = await _recall(self._memory, some)
            self._release(
                [_copy(done, query) for key, done in known.items() for query in self._in_flight.pop(key)]
            )
            left += [query for query in some if query.key not in known]
        return left

    async def _not_similar(
        self, leaders: list[Query], matches: Sequence[str | None], promote: Callable[[Query], None]
    ) -> list[Query]:
        left, earlier = [], []
        for leader, match in zip(leaders, matches, strict=True):
            if match is None or match == leader.key:
                left.append(leader)
            elif flight := self._in_flight.get(match):
                flight += self._in_flight.pop(leader.key)
                promote(flight[0])
            else:
                earlier.append((leader, match))
        known = await self._memory.recall([match for _, match in earlier]) if self._memory else {}
        for leader, match in earlier:
            if (done := known.get(match)) and done.answer:
                self._release([_copy(done, query) for query in self._in_flight.pop(leader.key)])
            else:
                left.append(leader)
        return left

    def _release(self, rows: list[Outcome]) -> None:
        if rows:
            self._unfinished -= len(rows)
            for row in rows:
                self._load -= weight(row.query)
            self._deliver(rows)
            if self._landed:
                self._landed.unpark_all()


async def _recall(memory: Memory, queries: list[Query]) -> dict[str, Finished]:
    """The finished searches among these, by key."""
    former = {query.key: key for query in queries if (key := former_key(query))}
    stored = await memory.recall([*(query.key for query in queries), *former.values()])
    known = {}
    for query in queries if stored else ():
        done = stored.get(query.key) or stored.get(former.get(query.key, ""))
        if done and not (done.answer and differs_in_url_case(query.text, done.answer.sent_query)):
            known[query.key] = replace(done, key=query.key)
    return known


def _copy(done: Finished, query: Query) -> Outcome:
    result = done.answer or done.failure
    assert result
    source: Source = "duplicate" if query.key == done.key else "similar"
    return Outcome(query, result, source, done.provider, duplicate_of=done.query_id)


def _other_rights(query: Query, leader: Query, why: Deferral) -> bool:
    if why.kind == "tier":
        return PRIORITIES.index(query.priority) < PRIORITIES.index(leader.priority)
    return why.kind == "tenant" and query.tenant != leader.tenant
