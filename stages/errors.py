"""The exception tree, and warnings. Every message says where, what was found and what to do next."""

import errno
import logging
import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

REPEAT_AFTER_S = 600
_KEPT = 200  # warnings that are remembered

log = logging.getLogger("querymill")


class QuerymillError(Exception):
    """The base of everything that querymill raises on purpose."""


class UsageError(QuerymillError):
    """The request cannot be carried out as given. The command exits 2."""


class ConfigError(UsageError):
    """A setting is unknown or invalid, or an API key is missing."""


class InputError(UsageError):
    """The query list cannot be read, or can be read in more than one way."""


class StorageError(QuerymillError):
    """A run folder, the cache or the shared state is locked, full, damaged or of a newer format."""


class DamageError(StorageError):
    """A stored file is not as it was written."""


class SearchError(QuerymillError):
    """One search or fetch gave no answer. `kind` names the cause for programs."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message
        self.correlation_id: str | None = None

    def __str__(self) -> str:
        return self.message


class SearchFailed(SearchError):
    """Every provider was tried and none answered."""


class SearchDeferred(SearchError):
    """A budget, quota, cap, bad key or outage stands in the way. The same search may work later."""


class Refused(SearchError):
    """The approval callback said no."""


class DeadlineExceeded(SearchError):
    """The caller's deadline passed first."""


def check_format(where: object, found: int, newest: int) -> None:
    """Refuse a store that a later release wrote."""
    if found > newest:
        raise StorageError(
            f"{where}: written in format {found}, and this querymill reads formats up to {newest}. "
            "Nothing was changed. Upgrade querymill."
        )


_NO_FILES = "Raise the limit on open files (`ulimit -n 4096`) or lower `concurrency`"
# By the words of the system, which DuckDB and Arrow pass on, and of SQLite.
_REMEDIES = {
    os.strerror(errno.EMFILE): _NO_FILES,
    os.strerror(errno.ENOSPC): "Free some disk space",
    "disk is full": "Free some disk space",
    "quota exceeded": "Free some space within your disk quota",
    os.strerror(errno.EFBIG): "Raise the limit on the size of a file (`ulimit -f`)",
    os.strerror(errno.EACCES): "Check its permissions",
    os.strerror(errno.EPERM): "Check its permissions",
    "readonly database": "Check its permissions",
    "unable to open database": "Check that it is a file, and its permissions",
    os.strerror(errno.EROFS): "Use a disk that can be written",
    os.strerror(errno.ENOTDIR): "Give a path with no file in the place of a folder",
    os.strerror(errno.EEXIST): "Give a path with no file in the place of a folder",
    os.strerror(errno.ENAMETOOLONG): "Give a shorter path",
    os.strerror(errno.ENOENT): "See that the folder exists and that nothing removes its files",
    "locked": "Wait for the program that holds it",
    "set lock": "Close the program that holds it",
    "out of memory": "Free some memory",
    "malformed": "It is damaged: restore it from a copy or remove it",
    "not a database": "It is damaged: restore it from a copy or remove it",
    "not a valid DuckDB": "Give a run folder or its results.duckdb",
    "corrupt": "It is damaged: restore it from a copy or remove it",
}


def cause_of(error: Exception) -> tuple[str, str]:
    """Why a file could not be used, and what to do about it."""
    reason = str(getattr(error, "strerror", None) or error)
    if "unable to open database" in reason:  # SQLite does not say why; see if its files would fit
        try:
            with ExitStack() as files:
                for _ in ("database", "log", "index"):
                    files.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as deeper:
            return cause_of(deeper)
    remedies = (remedy for words, remedy in _REMEDIES.items() if words.lower() in reason.lower())
    return reason, next(remedies, "Check the file and its disk")


def write_error(path: object, error: Exception) -> StorageError:
    reason, remedy = cause_of(error)
    return StorageError(
        f"{path}: cannot write ({reason}). What was recorded is safe. "
        f"{remedy}, then run the same command again."
    )


def read_error(path: object, error: Exception) -> StorageError:
    reason, remedy = cause_of(error)
    return StorageError(f"{path}: cannot be read ({reason}). {remedy}.")


def missing_extra(what: str, extra: str) -> ConfigError:
    return ConfigError(
        f'{what} needs the extra "{extra}". In querymill\'s folder, run: pip install ".[{extra}]"'
    )


@contextmanager
def plain_errors() -> Iterator[None]:
    """Open an exception group from our own nurseries, for callers who never asked for concurrency.

    A lone exception is raised by itself, and so is the first of several with one expected cause.
    """
    import trio  # here, so that `--help` does not wait for it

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


class Notices:
    """Passes warnings on, but not the same one over and over."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._told: dict[str, float] = {}

    def __call__(self, message: str) -> None:
        if time.monotonic() - self._told.get(message, -math.inf) > REPEAT_AFTER_S:
            self._told = dict(list(self._told.items())[-_KEPT:]) | {message: time.monotonic()}
            self._warn(message)
