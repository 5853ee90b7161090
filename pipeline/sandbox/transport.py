"""The sandbox as an httpx transport. It uses no thread or socket, so it runs in trio's virtual time."""

import math
import random
import time
from typing import Any, NamedTuple

import httpx
import trio

from querymill.sandbox.core import Sandbox, SandboxRequest, Stats
from querymill.sandbox.settings import ORIGIN, SandboxSettings


class Seen(NamedTuple):
    """One request, as the provider saw it."""

    time: float  # of arrival, on trio's clock
    query: str | None  # None for anything but a valid search
    status: int  # 0 if it was dropped or left hanging


class SandboxTransport(httpx.AsyncBaseTransport):
    """Answers for any host. Its hits are under ORIGIN, and it serves those pages too.

    A request takes a random time of up to `transit` seconds to arrive, as it would over a network.
    `epoch` is the epoch time at zero on trio's clock, for headers that name a time; by default the first
    request is taken to come at `time.time()`.
    """

    def __init__(
        self, settings: SandboxSettings | None = None, *, transit: float = 0.0, epoch: float | None = None
    ) -> None:
        self.log: list[Seen] = []
        self._sandbox = Sandbox(settings or SandboxSettings())
        self._transit = transit
        self._epoch = epoch
        self._random = random.Random(f"transit {self._sandbox.settings.seed}")

    @property
    def stats(self) -> Stats:
        return self._sandbox.stats

    def change(self, **changes: Any) -> None:
        """Change any settings from now on, as in `change(rate="5/s")`."""
        self._sandbox.change(**changes)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        body = await request.aread()
        if self._transit:
            await trio.sleep(self._random.random() * self._transit)
        now = trio.current_time()
        if self._epoch is None:
            self._epoch = time.time() - now
        self._sandbox.epoch = self._epoch
        arrival = SandboxRequest(request.method, request.url.path, request.headers, body, ORIGIN)
        reply = self._sandbox.receive(now, arrival)
        self.log.append(Seen(now, reply.query, reply.status))
        delay = math.inf if reply.fault == "hang" else reply.delay
        timeout = request.extensions.get("timeout", {}).get("read") or math.inf
        await trio.sleep(min(delay, timeout))
        if delay > timeout:
            raise httpx.ReadTimeout("The sandbox did not answer in time", request=request)
        if reply.fault:
            raise httpx.RemoteProtocolError("The sandbox closed the connection", request=request)
        data = reply.body if isinstance(reply.body, bytes) else reply.body()
        return httpx.Response(
            reply.status,
            headers=reply.headers | {"content-length": str(len(data))},
            stream=httpx.ByteStream(b"" if request.method == "HEAD" else data),  # unread, as from a socket
        )
