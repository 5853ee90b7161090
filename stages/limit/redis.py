"""The state of accounts in Redis, shared between machines."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
import coredis
import trio
from coredis.exceptions import RedisError
from coredis.retry import NoRetryPolicy

from querymill.stages.errors import ConfigError, DamageError, check_format
from querymill.stages.limit.store import FORMAT_VERSION, Away, Change, Documents, T, damage

KEY = "querymill:state"
TIMEOUT_S = 3
RETRY_EVERY_S = 0.5
_STAMP = {"format": b"%d" % FORMAT_VERSION}
_AWAY = (RedisError, OSError, trio.TooSlowError, anyio.BrokenResourceError, anyio.ClosedResourceError)

# Compare and set. ARGV holds (name, expected, new) triples; an empty string stands for a missing document.
_SWAP = """
local reply = redis.call('TIME')
reply[3] = 1
for i = 1, #ARGV, 3 do
  local found = redis.call('HGET', KEYS[1], ARGV[i]) or ''
  if found ~= ARGV[i + 1] then reply[3] = 0 end
  reply[#reply + 1] = found
end
if reply[3] == 1 then
  for i = 1, #ARGV, 3 do
    if ARGV[i + 2] ~= ARGV[i + 1] then redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 2]) end
  end
end
return reply
"""


@asynccontextmanager
async def open_redis(url: str, shown: str, notify: Callable[[str], None]) -> AsyncIterator["RedisStore"]:
    """`shown` is the URL without its password."""
    try:
        client = coredis.Redis.from_url(url, retry_policy=NoRetryPolicy())
    except ValueError:
        raise ConfigError(f'state = "{shown}" is not a Redis URL. Write redis://HOST:PORT/DB.') from None
    async with client:
        store = RedisStore(client, shown, notify)
        await store.greet()
        yield store


class RedisStore:
    """Decides on its last copy of the documents. Redis accepts the result only if that copy was current."""

    def __init__(self, client: "coredis.Redis[bytes]", shown: str, notify: Callable[[str], None]) -> None:
        self._client = client
        self._shown = shown
        self._notify = notify
        self._offset = 0.0
        self._away = False
        self._in_redis: Documents = {}  # as last seen; empty for one that was missing

    def now(self) -> float:
        return time.time() + self._offset

    async def greet(self) -> None:
        try:
            await self._swap(["format"], _STAMP)
        except _AWAY as error:
            raise ConfigError(
                f"{self._shown}: Redis cannot be used ({str(error) or 'no answer'}). Nothing was sent. "
                "Start it, or correct the `state` setting."
            ) from None
        check_format(self._shown, int(self._in_redis["format"]), FORMAT_VERSION)

    async def update(self, names: Sequence[str], change: Change[T]) -> T:
        while True:
            found = {name: self._in_redis[name] for name in names if self._in_redis.get(name)}
            written, result = change(found, self.now())
            try:
                # After an outage the first exchange only reads: a permit that was decided long ago is stale.
                accepted = await self._swap(names, {} if self._away else found | written)
            except _AWAY:
                if not self._away:
                    self._notify(
                        f"Redis at {self._shown} does not answer. Holding all requests until it does."
                    )
                self._away = True
                await trio.sleep(RETRY_EVERY_S)
                raise Away from None
            if self._away:
                self._away = False
                self._notify(f"Redis at {self._shown} is back.")
                await self.update(["format"], lambda found, now: (_STAMP | found, None))
            elif accepted:
                return result

    async def read_all(self) -> Documents:
        return {name.decode(): body for name, body in (await self._client.hgetall(KEY)).items()}

    def damaged(self, cause: Exception) -> DamageError:
        return damage(self._shown, cause, f"Delete the key {KEY}")

    async def _swap(self, names: Sequence[str], written: Documents) -> bool:
        arguments: list[Any] = []
        for name in names:
            expected = self._in_redis.get(name, b"")
            arguments += [name, expected, written.get(name, expected)]
        with trio.fail_after(TIMEOUT_S):
            reply: Any = await self._client.eval(_SWAP, [KEY], arguments)
        seconds, microseconds, accepted, *found = reply
        self._offset = int(seconds) + int(microseconds) / 1e6 - time.time()
        self._in_redis |= dict(zip(names, found, strict=True)) | (written if accepted else {})
        return bool(accepted)
