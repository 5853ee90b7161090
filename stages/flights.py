"""How duplicates share a request, whether it is a search, a page or a call to a paid reader."""

from typing import Generic, Protocol, TypeVar

import trio

from querymill.stages.records import PRIORITIES, Priority


class Waiter(Protocol):
    priority: Priority
    abandoned: bool


W = TypeVar("W", bound=Waiter)
T = TypeVar("T")


class Flights(dict[str, list[W]]):
    """Who waits for each request under way, by its key. The first is its leader. Popping it lands it."""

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
