"""Several run folders, given as one glob."""

import glob
import logging
import os
from pathlib import Path

from querymill.sinks.folder.catalog import DATABASE
from querymill.sinks.folder.integrity import is_run_folder
from querymill.stages.errors import UsageError


def snapshots(pattern: Path) -> dict[str, Path] | None:
    """The run folders and databases that a glob matches, by name. None for a path that exists or is no glob.

    Where names are equal, each is its path from the folder that they share.
    """
    if os.path.lexists(pattern) or glob.escape(str(pattern)) == str(pattern):
        return None
    matches = _matches(pattern.expanduser())
    runs: dict[Path, Path] = {}
    for path in sorted(filter(_is_run, matches), key=Path.is_symlink):  # `latest` is no snapshot of its own
        runs.setdefault(_named(path.resolve()), path)
    if not runs:
        found = f"none of its {len(matches):,} matches is a run folder" if matches else "nothing matches it"
        raise UsageError(f'{pattern}: {found}. Give the DIRs of `querymill run -o DIR`, as in "weeks/*".')
    chosen = set(runs.values())
    around = {parent for run in chosen for parent in run.parents}
    for path in matches:
        related = path in around or not chosen.isdisjoint(path.parents) or is_run_folder(path.parent)
        if path.is_dir() and path.resolve() not in runs and not related:
            logging.getLogger("querymill").warning("%s: not a run folder, so it is left out.", path)
    places = {_named(path.parent.resolve() / path.name): path for path in sorted(chosen)}
    if len({place.name for place in places}) == len(places):
        return {place.name: path for place, path in places.items()}
    shared = os.path.commonpath([place.parent for place in places])
    return {place.relative_to(shared).as_posix(): path for place, path in places.items()}


def _matches(pattern: Path) -> list[Path]:
    """The leading folders that exist are taken as they are, whatever characters they have."""
    real = next((parent for parent in pattern.parents if parent.is_dir()), Path())
    rest = pattern.relative_to(real)
    try:
        found = sorted(real.glob(str(rest)))
    except (ValueError, NotImplementedError) as error:
        raise UsageError(f"{pattern}: {error}.") from None
    return [path for path in found if rest.name.startswith(".") or not path.name.startswith(".")]


def _is_run(path: Path) -> bool:
    if path.is_dir():
        return is_run_folder(path) or (path / DATABASE).is_file()
    return path.suffix == ".duckdb" and path.is_file() and path.parent.name not in ("journal", "scratch")


def _named(path: Path) -> Path:
    """What gives a snapshot its name: a folder, also for its `results.duckdb`, or a renamed database."""
    if path.is_dir():
        return path
    return path.parent if path.name == DATABASE else path.with_suffix("")
