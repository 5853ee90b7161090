"""A trio pipeline beside its caller: a task of its own under trio, a thread of its own under asyncio.

The caller's block is never inside the pipeline's nurseries. So its exceptions pass untouched, and one task
may open what another closes.
"""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import httpx
import trio

from querymill.api.loops import Loop, TrioLoop, in_thread, running_loop
from querymill.sandbox.transport import SandboxTransport
from querymill.stages.approval import Action, Approve
from querymill.stages.errors import InputError, SearchDeferred, log, plain_errors
from querymill.stages.http.connections import MAX_REPLY_BYTES

T = TypeVar("T")


class Bridge:
    """Made on the caller's loop, and opened once."""

    pipeline: TrioLoop
    _ended: Future[None]

    def __init__(self) -> None:
        self.caller = running_loop()
        self._calls: set[trio.CancelScope] | None = set()  # None once the pipeline has ended

    @asynccontextmanager
    async def open(self, pipeline: AbstractAsyncContextManager[None]) -> AsyncIterator[None]:
        """Keep `pipeline` open during the block. An exception or a cancellation ends it without grace."""
        opened, abort = Future[None](), Future[bool]()
        host = partial(self._host, pipeline, opened, abort)
        if isinstance(self.caller, TrioLoop):
            self._ended = ended = self.caller.start(host)
        else:
            self._ended = ended = in_thread("pipeline", partial(trio.run, host))
        try:
            await self.caller.wait(opened, ended)
            if ended.done():
                ended.result()
            yield
        except BaseException as error:
            abort.set_result(True)
            await self.caller.wait_out(ended)
            if (failure := ended.exception()) not in (None, error) and type(failure) is not CancelledError:
                log.error("The pipeline failed as well.", exc_info=failure)
            raise
        abort.set_result(False)
        await self.caller.wait_out(ended)
        ended.result()

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await `work` on the pipeline's loop. If the pipeline fails first, raise what it failed with."""
        with suppress(CancelledError):
            return await self.pipeline.call(partial(self._while_open, work))
        await self.caller.wait_out(self._ended)
        raise self._ended.exception() or SearchDeferred("stopped", "The client or stream was closed.")

    async def _host(
        self, pipeline: AbstractAsyncContextManager[None], opened: Future[None], abort: Future[bool]
    ) -> None:
        self.pipeline = TrioLoop()
        try:
            with plain_errors(), trio.CancelScope() as scope:
                async with pipeline:
                    opened.set_result(None)
                    await self.pipeline.wait(abort)
                    if abort.result():
                        scope.cancel()
                        await trio.lowlevel.checkpoint()
        finally:
            for call in self._calls or ():
                call.cancel()
            self._calls = None

    async def _while_open(self, work: Callable[[], Awaitable[T]]) -> T:
        if (calls := self._calls) is not None:
            with trio.CancelScope() as scope:
                calls.add(scope)
                try:
                    return await work()
                finally:
                    calls.remove(scope)
        raise CancelledError


def approve_on(caller: Loop, approve: Approve | None) -> Approve | None:
    """The same callback, run on the caller's loop."""
    if not approve:
        return None

    async def ask(action: Action) -> str | bool | None:
        verdict = approve(action)
        return await verdict if inspect.isawaitable(verdict) else verdict

    return lambda action: caller.call(partial(ask, action))


@contextmanager
def explaining_threads() -> Iterator[None]:
    """Around reading the caller's list on a thread that is not the caller's."""
    try:
        yield
    except Exception as error:
        if "same thread" not in str(error):  # the words of sqlite3 and Django, which share no class
            raise
        raise InputError(
            "The list can be read only on the thread that made it, and an async caller's list is read on "
            "another. Pass list(...) of it, or wrap it in an async generator."
        ) from error


def transport_on(caller: Loop, transport: httpx.AsyncBaseTransport | None) -> httpx.AsyncBaseTransport | None:
    """The same transport, run on the caller's loop. The sandbox's is written for the pipeline's."""
    if not transport or isinstance(caller, TrioLoop) or isinstance(transport, SandboxTransport):
        return transport

    async def send(request: httpx.Request) -> httpx.Response:
        response, body = await transport.handle_async_request(request), bytearray()
        chunks: Any = response.stream
        async with aclosing(chunks):
            async for chunk in chunks:
                body += chunk
                if len(body) > MAX_REPLY_BYTES:  # enough for the pipeline to refuse it
                    break
        stream = httpx.ByteStream(bytes(body))
        return httpx.Response(response.status_code, headers=response.headers, stream=stream)

    return httpx.MockTransport(lambda request: caller.call(partial(send, request)))
