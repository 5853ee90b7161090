"""The collection window."""

import trio

from querymill.stages.records import Query

WINDOW_SIZE = 256


async def collect(
    inbox: trio.MemoryReceiveChannel[list[Query]],
    outbox: trio.MemorySendChannel[list[Query]],
    size: int,
    seconds: float,
) -> None:
    """Gather queries until there are `size` of them, `seconds` have passed, or one is interactive."""
    with inbox, outbox:
        async for first in inbox:
            window = list(first)
            with trio.move_on_after(seconds):
                latest: list[Query] | None = first
                while latest and len(window) < size and all(q.priority != "interactive" for q in latest):
                    window += (latest := await anext(inbox, None)) or ()
            await outbox.send(window)
