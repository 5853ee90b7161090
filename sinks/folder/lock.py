"""One writer to a folder, and a way to ask whether there is one."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from querymill.stages.errors import StorageError, read_error

if sys.platform != "win32":
    import fcntl

NAME = ".querymill.lock"
_OUTWAIT_READERS_S = 10


def in_use(folder: Path) -> bool:
    """Whether a writer is alive. It changes nothing, and only shares the lock, for an instant."""
    try:
        with (folder / NAME).open("rb", buffering=0) as file:
            try:
                if sys.platform == "win32":
                    file.read(1)  # a locked byte cannot be read
                else:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise read_error(folder / NAME, error) from None
    return False


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Fail at once if a writer has the lock, but wait for one who only asks `in_use`."""
    lock = filelock.FileLock(folder / NAME, blocking=False, thread_local=False)
    give_up = time.monotonic() + _OUTWAIT_READERS_S
    while not lock.is_locked:
        try:
            lock.acquire()
        except filelock.Timeout:
            if in_use(folder) or time.monotonic() > give_up:
                raise StorageError(
                    f"{folder}: another querymill is writing to this folder. Nothing was sent. "
                    "Wait for it to end, or give -o another folder."
                ) from None
            time.sleep(0.005)
    try:
        yield
    finally:
        lock.release()
