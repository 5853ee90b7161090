"""Gathering queries into windows, so that the later stages work on lists and not on single rows."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import trio

from querymill.stages.records import Query, Row

WINDOW_SIZE = 256
WINDOW_BYTES = 2 * 2**20

Item = TypeVar("Item", Row, Query)


def weight(item: Row | Query) -> int:
    """About how many bytes of the user's it holds."""
    if isinstance(item, Row):
        return len(item.query) + len(item.extra or "") + len(item.cells or "")
    return len(item.text) + len(item.extra or "")


def in_windows(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    window, load = [], 0
    for item in items:
        window.append(item)
        load += weight(item)
        if len(window) >= size or load >= WINDOW_BYTES:
            yield window
            window, load = [], 0
    if window:
        yield window


async def collect(
    inbox: trio.MemoryReceiveChannel[list[Query]],
    outbox: trio.MemorySendChannel[list[Query]],
    size: int,
    seconds: float,
    set_aside: Callable[[Query], bool] = lambda query: False,
) -> None:
    """Gather queries until there are `size` of them, `seconds` have passed, or one is interactive.

    A query for which `set_aside` is true has been taken elsewhere.
    """
    with inbox, outbox:
        async for first in inbox:
            window, load = list(first), sum(map(weight, first))
            with trio.move_on_after(seconds):
                latest: list[Query] | None = first
                while latest and len(window) < size and load < WINDOW_BYTES and not _is_urgent(latest):
                    window += (latest := await anext(inbox, None)) or ()
                    load += sum(map(weight, latest or ()))
            if window := [query for query in window if not set_aside(query)]:
                await outbox.send(window)


def _is_urgent(queries: list[Query]) -> bool:
    return any(query.priority == "interactive" for query in queries)
