"""Opening the state that runs share: the ledger and the cache."""

import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

import platformdirs

from querymill.config.file import Config
from querymill.config.settings import Settings, shown_url
from querymill.stages.cache.stage import Cache
from querymill.stages.cache.store import CacheStore
from querymill.stages.errors import log, missing_extra
from querymill.stages.limit.store import MemoryStore, SqliteStore, Store


def home() -> Path:
    """The folder of the state that runs share."""
    return Path(os.environ.get("QUERYMILL_HOME") or platformdirs.user_data_dir("querymill")).expanduser()


@asynccontextmanager
async def open_store(config: Config, notify: Callable[[str], None]) -> AsyncIterator[Store]:
    if config.state == "memory":
        yield MemoryStore()
    elif config.state == "home":
        with closing(SqliteStore(home() / "ledger.sqlite")) as store:
            yield store
    else:
        try:
            from querymill.stages.limit.redis import open_redis
        except ImportError:
            raise missing_extra("A Redis `state`", "redis") from None
        async with open_redis(config.state, shown_url(config.state), notify) as redis:
            yield redis


def open_cache_store(config: Config, notify: Callable[[str], None] = log.warning) -> closing[CacheStore]:
    return closing(CacheStore(home() / "cache.sqlite", config.cache.max_mb * 2**20, notify))


@contextmanager
def open_cache(
    settings: Settings, notify: Callable[[str], None], *, skip_empty: bool = False
) -> Iterator[Cache | None]:
    config = settings.config
    if not config.cache.enabled:
        yield None
        return
    scopes = {endpoint.name: endpoint.cache_scopes for endpoint in settings.chain}
    empty_scope = f"empty {config.fallback_on_empty} {[each[0] for each in scopes.values()]}"
    with open_cache_store(config, notify) as store:
        not_before = settings.began_at if settings.snapshot else 0
        yield Cache(
            store, config.cache, scopes, empty_scope, notify, skip_empty=skip_empty, not_before=not_before
        )
