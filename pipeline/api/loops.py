"""Running a coroutine on another thread's event loop, whether either is asyncio's or trio's.

A `concurrent.futures.Future` stands for the work. Cancelling it cancels the work, and it is cancelled if
the loop ends first.

anyio's portal cannot do this job: starting a task through it blocks until the other loop has taken the task,
so two loops that call each other, as a client and its `approve` callback do, deadlock.
"""

import asyncio
import contextvars
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import trio

T = TypeVar("T")


class Loop(ABC):
    """The event loop that was running where this was made. `soon` and `start` are safe from any thread."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        self._context = contextvars.copy_context()

    @abstractmethod
    def soon(self, callback: Callable[[], object]) -> None: ...

    @abstractmethod
    def start(self, work: Callable[[], Awaitable[T]]) -> Future[T]: ...

    @abstractmethod
    async def checkpoint(self) -> None: ...

    @abstractmethod
    async def wait_out(self, future: Future[Any]) -> None:
        """Wait for it even if the task is cancelled meanwhile."""

    @abstractmethod
    def _event(self) -> asyncio.Event | trio.Event: ...

    async def wait(self, *futures: Future[Any]) -> None:
        """Wait until one of them is done."""
        done = self._event()
        for future in futures:
            future.add_done_callback(lambda _: self.soon(done.set))
        await done.wait()

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        """From any loop, await `work` on this one."""
        if threading.current_thread() is self._thread:
            return await work()
        future = self.start(work)
        try:
            await running_loop().wait(future)
        finally:
            future.cancel()
        return future.result()


class AsyncioLoop(Loop):
    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()

    def soon(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # it is closed
            self._loop.call_soon_threadsafe(callback)

    def start(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        async def task() -> T:
            return await work()

        return self._context.copy().run(asyncio.run_coroutine_threadsafe, task(), self._loop)

    async def checkpoint(self) -> None:
        await asyncio.sleep(0)

    async def wait_out(self, future: Future[Any]) -> None:
        cancelled = None
        while not future.done():
            try:
                await asyncio.sleep(0.005)
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled:
            raise cancelled

    def _event(self) -> asyncio.Event:
        return asyncio.Event()


class TrioLoop(Loop):
    def __init__(self) -> None:
        super().__init__()
        self._token = trio.lowlevel.current_trio_token()

    def soon(self, callback: Callable[[], object]) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(callback)

    def start(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        future, scope = Future[T](), trio.CancelScope()

        async def task() -> None:
            with settling(future), scope:
                future.set_result(await work())

        def spawn() -> None:
            try:
                trio.lowlevel.spawn_system_task(task, context=self._context.copy())
            except RuntimeError:  # the loop is ending
                future.cancel()

        future.add_done_callback(lambda _: self.soon(scope.cancel) if future.cancelled() else None)
        try:
            self._token.run_sync_soon(spawn)
        except trio.RunFinishedError:
            future.cancel()
        return future

    async def checkpoint(self) -> None:
        await trio.lowlevel.checkpoint()

    async def wait_out(self, future: Future[Any]) -> None:
        with trio.CancelScope(shield=True):
            await self.wait(future)

    def _event(self) -> trio.Event:
        return trio.Event()


def running_loop() -> Loop:
    try:
        return TrioLoop()
    except RuntimeError:
        return AsyncioLoop()


def in_thread(name: str, work: Callable[[], T]) -> Future[T]:
    """The thread is a daemon, so that work which its caller has abandoned cannot keep the process alive."""
    future = Future[T]()

    def main() -> None:
        with settling(future):
            future.set_result(work())

    threading.Thread(target=main, name=f"querymill {name}", daemon=True).start()
    return future


@contextmanager
def settling(future: Future[Any]) -> Iterator[None]:
    """Whatever the block raises goes to the future, unless that has been cancelled."""
    try:
        yield
    except trio.Cancelled:
        future.cancel()
    except BaseException as error:
        with suppress(InvalidStateError):
            future.set_exception(error)
