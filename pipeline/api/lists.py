"""Reading the caller's list on the thread where it can be read, for a pipeline on another."""

import gc
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import islice
from types import FunctionType, GeneratorType, ModuleType
from typing import Any, TypeAlias

from querymill.api.loops import Loop
from querymill.stages.batch import WINDOW_SIZE
from querymill.stages.records import Row

Submit: TypeAlias = Callable[[Callable[[], Any]], Future[Any]]

_SLICE_S = 0.01  # for which the thread that reads, which may have an event loop, is kept at a time
_DEPTH, _BREADTH = 6, 2000  # of the search for a connection


def in_slices(rows: Iterator[Row], submit: Submit) -> Iterator[Row]:
    """The same rows, each read by way of `submit`. It blocks."""

    def read() -> list[Row]:
        until, some = time.monotonic() + _SLICE_S, []
        for row in islice(rows, WINDOW_SIZE):
            some.append(row)
            if time.monotonic() > until:
                break
        return some

    while some := submit(read).result():
        yield from some


def submit_to(loop: Loop) -> Submit:
    async def call(work: Callable[[], object]) -> object:
        return work()

    return lambda work: loop.start(lambda: call(work))


def is_thread_bound(queries: object) -> bool:
    """Whether it uses a sqlite3 connection, which refuses every thread but the one that made it.

    Such a list has to be read on the caller's event loop. No other is, since it may wait for any time.
    """
    level = [queries]
    for _ in range(_DEPTH):
        level = list(islice((held for each in level for held in _held_by(each)), _BREADTH))
        if any(issubclass(type(each), sqlite3.Connection) for each in level):
            return True
    return False


def _held_by(value: Any) -> list[object]:
    kind = type(value)
    if kind is GeneratorType and (frame := value.gi_frame):
        return [*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)]
    if kind is FunctionType:
        return [value.__closure__, *map(value.__globals__.get, value.__code__.co_names)]
    return [] if issubclass(kind, type | ModuleType) else gc.get_referents(value)
