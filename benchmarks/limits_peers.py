"""The usual ways to stay under a limit in Python, each with 16 workers on asyncio."""

import asyncio
import selectors
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

import tenacity
from aiolimiter import AsyncLimiter
from botocore.exceptions import CapacityNotAvailableError
from botocore.retries import adaptive, bucket, throttling

WORKERS = 16

Send = Callable[[], Awaitable[bool]]  # one request; true if it was accepted


class Outcome(NamedTuple):
    share: float  # of the limit
    refused: float  # of the requests
    lost: int = 0  # queries


def with_aiolimiter(send: Send, count: int, window_s: float) -> Send:
    """It cannot learn, so it is told the true limit. A refused query queues again."""
    limiter = AsyncLimiter(count, window_s)

    async def query() -> bool:
        while True:
            async with limiter:
                if await send():
                    return True

    return query


def with_tenacity(send: Send, count: int, window_s: float) -> Send:
    """No pacing: up to 6 attempts, with full-jitter backoff from 0.5 s."""

    @tenacity.retry(
        retry=tenacity.retry_if_result(lambda accepted: not accepted),
        wait=tenacity.wait_random_exponential(multiplier=0.5, max=60),
        stop=tenacity.stop_after_attempt(6),
        retry_error_callback=lambda state: False,
    )
    async def query() -> bool:
        return await send()

    return query


class _LoopClock:
    def current_time(self) -> float:
        return asyncio.get_running_loop().time()


class _Detector:
    def is_throttling_error(self, accepted: bool) -> bool:
        return not accepted


class _Bucket(bucket.TokenBucket):
    def acquire(self, amount: float = 1, block: bool = False) -> bool:
        """Raise instead of blocking the event loop."""
        return super().acquire(amount, block)


def with_botocore(send: Send, count: int, window_s: float) -> Send:
    """The limiter of the adaptive retry mode, wired as botocore does it. A refused query queues again."""
    clock, turn = _LoopClock(), asyncio.Lock()
    tokens = _Bucket(max_rate=1, clock=clock)
    cubic = throttling.CubicCalculator(starting_max_rate=0, start_time=clock.current_time())
    limiter = adaptive.ClientRateLimiter(cubic, adaptive.RateClocker(clock), tokens, _Detector(), clock)

    async def permit() -> None:
        async with turn:
            while True:
                with suppress(CapacityNotAvailableError):
                    return limiter.on_sending_request(None)
                await asyncio.sleep(
                    min(max(0.05, 0.5 / tokens.max_rate), (1 - tokens.available_capacity) / tokens.max_rate)
                    + 1e-6
                )

    async def query() -> bool:
        while True:
            await permit()
            accepted = await send()
            limiter.on_receiving_response(accepted=accepted)
            if accepted:
                return True

    return query


PEERS = {"aiolimiter": with_aiolimiter, "tenacity": with_tenacity, "botocore": with_botocore}


async def drive(
    peer: str,
    send: Send,
    queries: int,
    count: int,
    window_s: float,
    most: float,
    workers: int = WORKERS,
    seconds: float | None = None,
) -> Outcome:
    """Work through the queries against a limit of `count` a window, which admits `most` a second."""
    replies: list[bool] = []

    async def counted() -> bool:
        replies.append(accepted := await send())
        return accepted

    query, backlog = PEERS[peer](counted, count, window_s), iter(range(queries))

    async def work() -> None:
        for _ in backlog:
            await query()

    clock = _LoopClock()
    began = clock.current_time()
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*(work() for _ in range(workers))), seconds)
    done = sum(replies)
    return Outcome(done / (clock.current_time() - began) / most, 1 - done / len(replies), queries - done)


def in_virtual_time(main: Coroutine[Any, Any, Outcome], start: float) -> Outcome:
    """Run on an event loop whose clock jumps over every wait."""
    now = start

    class Jumping(selectors.SelectSelector):
        def select(self, timeout: float | None = None) -> list[Any]:
            nonlocal now
            now += max(timeout or 0, 1e-7)
            return []

    class Loop(asyncio.SelectorEventLoop):
        def time(self) -> float:
            return now

    with asyncio.Runner(loop_factory=lambda: Loop(Jumping())) as runner:
        return runner.run(main)
