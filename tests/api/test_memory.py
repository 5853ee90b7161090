"""What makes a long-lived client grow is outside Python's heap, so SQLite is asked for its own count."""

import _sqlite3
import ctypes
from contextlib import closing

import pytest

from querymill.stages.cache.store import CacheStore, Entry


def test_the_cache_holds_on_to_no_batch_that_it_has_written(tmp_path):
    used = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_memory_used
    used.restype = ctypes.c_int64
    with closing(CacheStore(tmp_path / "cache.sqlite", 2**30)) as store:
        if not (before := used()):
            pytest.skip("this build of SQLite does not count its memory")
        for size in range(1, 60):  # 35 MB in all, to the same 1.2 MB of entries
            store.put({bytes([n]): Entry(0, 1, bytes(20_000)) for n in range(size)}, 0, 0, now=0)
        assert used() - before < 8e6
