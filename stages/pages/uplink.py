"""Whether this machine has lost its network, in which case a failed request says nothing of its page."""

import math
from contextlib import suppress

import trio

from querymill.stages.pages.guard import Resolver

_WITNESSES = 3
_CONNECT_TIMEOUT = 5.0


class Uplink:
    """Remembers the last hosts that answered. The network is down if none of them can be reached now."""

    def __init__(self, patience: float) -> None:
        self._patience = patience  # for other pages' answers, which spare the witnesses a connection
        self._witnesses: dict[tuple[str, int], str] = {}  # with the address that the guard let through
        self._asking = trio.Lock()
        self._known_at, self._down = -math.inf, False

    def answered(self, host: str, port: int, address: str) -> None:
        self._witnesses.pop((host, port), None)
        self._witnesses[host, port] = address
        if len(self._witnesses) > _WITNESSES:
            del self._witnesses[next(iter(self._witnesses))]
        self._known_at, self._down = trio.current_time(), False

    async def is_down(self) -> bool:
        """Judge a failure of this moment, on later evidence only. With no witness, it is the page's."""
        failed_at = trio.current_time()
        if not self._witnesses:
            return False
        await trio.sleep(self._patience)
        async with self._asking:
            if self._known_at <= failed_at:
                asked_at = trio.current_time()
                down = not await self._reach_any()
                if self._known_at <= asked_at:
                    self._known_at, self._down = asked_at, down
            return self._down

    async def _reach_any(self) -> bool:
        for (host, port), address in list(self._witnesses.items()):
            with suppress(OSError), trio.move_on_after(_CONNECT_TIMEOUT):
                if await Resolver().addresses(host):  # a new one, which remembers nothing
                    (await trio.open_tcp_stream(address, port)).socket.close()
                    return True
        return False
