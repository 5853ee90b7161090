"""Replacing a file so that a crash leaves the old or the new one, and the lock that allows one writer."""

import os
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from querymill.stages.errors import StorageError, read_error


def sync_directory(path: Path) -> None:
    """Make the names in a directory survive a power cut, where the system has the means."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace_file(path: Path, data: bytes, drafts: Path) -> None:
    draft = drafts / f"{path.name}.draft"
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_directory(path.parent)


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**20):
            crc = zlib.crc32(block, crc)
    return crc


if sys.platform != "win32":
    import fcntl

LOCK = ".querymill.lock"
_OUTWAIT_READERS_S = 10


def in_use(folder: Path) -> bool:
    """Whether a writer is alive. It changes nothing, and only shares the lock, for an instant."""
    try:
        with (folder / LOCK).open("rb", buffering=0) as file:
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
        raise read_error(folder / LOCK, error) from None
    return False


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Fail at once if a writer has the lock, but wait for one who only asks `in_use`."""
    lock = filelock.FileLock(folder / LOCK, blocking=False, thread_local=False)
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
