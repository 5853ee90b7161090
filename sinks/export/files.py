"""Where an export may be written, and how it takes an older file's place."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from querymill.sinks.export import origin
from querymill.sinks.folder.catalog import CATALOG, DATABASE, MANIFEST, read_manifest
from querymill.sinks.folder.schema import SCHEMAS
from querymill.sinks.folder.snapshots import snapshots
from querymill.stages.errors import StorageError, UsageError, cause_of

_RECORD = (*SCHEMAS, "journal", origin.DIRECTORY, DATABASE, MANIFEST, CATALOG)


def check_output(output: Path, *folders: Path | None) -> None:
    """Refuse a folder, and a file that one of these run folders or globs holds, or was read from."""
    if os.path.isdir(output):  # noqa: PTH112  (`Path.is_dir` raises for a name that is too long)
        raise UsageError(f"{output}: is a folder. Give -o a file.")
    target = Path(os.path.realpath(output))
    runs = [run for path in folders if path for run in (snapshots(path) or {"": path}).values()]
    for folder in map(Path.resolve, runs):
        if target == folder or any(target.is_relative_to(folder / name) for name in _RECORD):
            raise UsageError(f"{output}: is part of the run's own record. Give -o another file.")
        if _is_list_of(folder.parent if folder.name == DATABASE else folder, target):
            raise UsageError(
                f"{output}: is the list that the run read, and would be lost. Give -o another file."
            )


def _is_list_of(folder: Path, file: Path) -> bool:
    """The manifest has the list's path both in full and from the folder, as either may have been moved."""
    for path in (read_manifest(folder) or {}).get("list", ()):
        with suppress(OSError, TypeError, ValueError):
            if file.samefile(folder / path):
                return True
    return False


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft that takes the file's place if the block succeeds. A pipe is written as it is."""
    try:
        if path.exists() and not path.is_file():
            yield path
            return
        target = Path(os.path.realpath(path))
        with _draft_directory(target.parent) as directory:
            (draft := directory / "file").touch()
            with suppress(OSError):  # a private file stays private
                shutil.copymode(target, draft)
            yield draft
            with draft.open("ab") as written:
                os.fsync(written.fileno())
            draft.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        reason, remedy = cause_of(error)
        raise StorageError(f"{path}: cannot write ({reason}). {remedy}, or give -o another file.") from None


@contextmanager
def _draft_directory(parent: Path) -> Iterator[Path]:
    """A hidden directory that is locked while it is in use. Any that is not was left by a killed export."""
    for left in parent.glob(".querymill-*.draft"):
        with suppress(OSError, NotImplementedError):
            if left.is_dir() and not left.is_symlink():
                with FileLock(left / "lock", timeout=0):
                    pass
                shutil.rmtree(left)
            else:
                left.unlink()
    with tempfile.TemporaryDirectory(".draft", ".querymill-", parent, True) as name, ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # some file systems have no locks
            held.enter_context(FileLock(Path(name, "lock")))
        yield Path(name)
