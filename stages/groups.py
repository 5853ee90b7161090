"""Exception groups from our own nurseries, opened for callers who never asked for concurrency."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from querymill.stages.errors import QuerymillError


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a lone exception by itself, and likewise the first of several with one expected cause."""
    try:
        yield
    except BaseExceptionGroup as group:
        errors = [error for error in _leaves(group) if not isinstance(error, trio.Cancelled)]
        # When one stage fails, its neighbours find their channels broken.
        errors = [error for error in errors if not isinstance(error, trio.BrokenResourceError)] or errors
        expected = all(isinstance(error, QuerymillError | OSError | sqlite3.Error) for error in errors)
        if not errors or (len(errors) > 1 and not expected):
            raise
        raise errors[0] from errors[0].__cause__


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error
