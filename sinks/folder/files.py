"""Writing files so that a crash leaves the old one or the new one, and telling whether one has changed."""

import os
import zlib
from contextlib import suppress
from pathlib import Path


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
