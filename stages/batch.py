"""The collection window."""

from collections.abc import Callable

import trio

from querymill.stages.records import Query

WINDOW_SIZE = 256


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
            window = list(first)
            with trio.move_on_after(seconds):
                latest: list[Query] | None = first
                while latest and len(window) < size and all(q.priority != "interactive" for q in latest):
                    window += (latest := await anext(inbox, None)) or ()
            if window := [query for query in window if not set_aside(query)]:
                await outbox.send(window)
