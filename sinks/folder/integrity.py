"""What a folder holds at one moment, and what is wrong with it. It takes no lock and changes nothing."""

import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from querymill.sinks.folder.catalog import CATALOG, MANIFEST, Catalog, Stamp, read_catalog, read_manifest
from querymill.sinks.folder.files import checksum
from querymill.sinks.folder.journal import segment_path, segments
from querymill.sinks.folder.migrations import has_catalog
from querymill.sinks.folder.parts import open_part, part_name, parts, split_name, stamp_of
from querymill.sinks.folder.schema import SCHEMAS
from querymill.sinks.folder.segment import is_sound, whole_lines
from querymill.stages.errors import DamageError, read_error
from querymill.stages.text import printable

MISSING = "is missing"
FOREIGN = "does not belong to this folder"
_CHECKED_WHOLE_BYTES = 64 * 2**20  # in a larger folder, readers trust a part's size and time
_UNKNOWN = Stamp(-1, 0)  # no file has this stamp, so damage is remembered until it is repaired
_LONGEST_WAIT_S = 30  # for a live run's folder to stand still
_MOST_NAMED = 10


class Damage(NamedTuple):
    name: str  # within the folder
    kind: Literal["part", "segment", "foreign", "manifest", "catalog"]
    problem: str


@dataclass(slots=True)
class Survey:
    """`catalog` is what the folder's should be; it has been worked out if `inferred`."""

    folder: Path
    catalog: Catalog
    inferred: bool = False
    journal: dict[int, bytes] = field(default_factory=dict)  # the segments that are not yet parts
    damage: list[Damage] = field(default_factory=list)

    def paths(self, table: str) -> list[Path]:
        return [self.folder / name for name in sorted(self.catalog.parts) if name.startswith(f"{table}/")]

    def require_sound(self) -> None:
        if not self.damage:
            return
        lines = [f"  {printable(each.name)} {each.problem}" for each in self.damage[:_MOST_NAMED]]
        if more := self.damage[_MOST_NAMED:]:
            lines.append(f"  and {len(more):,} more")
        advice = (
            "Nothing was sent or changed. Put that right from a copy, or add --repair to the `querymill run` "
            "that wrote the folder: it sets the damage aside and redoes only the rows affected."
        )
        raise DamageError("\n".join([f"{self.folder}: the run folder is damaged.", *lines, advice]))


def is_run_folder(folder: Path) -> bool:
    """Also one that has lost its manifest."""
    try:
        if (folder / MANIFEST).exists():
            return True
        with suppress(DamageError, NotADirectoryError):
            return bool(read_catalog(folder).parts)
        return (folder / part_name("queries", 0)).exists() and len(parts(folder, "runs")) > 1
    except OSError as error:
        raise read_error(folder, error) from None


def survey(folder: Path, *, for_writing: bool = False) -> Survey:
    """A writer has every byte checked, and is given the journal's numbers without their bytes.

    What looks like damage may be a live run's doing. It counts once the folder has stood still for a look.
    """
    give_up = time.monotonic() + _LONGEST_WAIT_S
    try:
        while True:
            before = _changes(folder)
            found = _look(folder, for_writing)
            if not found.damage or _changes(folder) == before or time.monotonic() > give_up:
                return found
            time.sleep(0.01)
    except OSError as error:
        raise read_error(error.filename or folder, error) from None


def _changes(folder: Path) -> list[object]:
    """Something that differs whenever a writer has moved on, if only by replacing a part."""
    marks: list[object] = [segments(folder / "journal")]
    for name in sorted(_listed(folder)):
        with suppress(FileNotFoundError):
            marks.append((name, (folder / name).stat().st_ino))
    for name in (CATALOG, MANIFEST):
        with suppress(FileNotFoundError):
            marks.append((folder / name).read_bytes())
    return marks


def _listed(folder: Path) -> set[str]:
    """Whatever a reader of `TABLE/*.parquet` would take."""
    names = set[str]()
    for table in SCHEMAS:
        with suppress(FileNotFoundError, NotADirectoryError):
            names.update(
                f"{table}/{path.name}"
                for path in (folder / table).iterdir()
                if path.name.endswith(".parquet")
            )
    return names


def _look(folder: Path, for_writing: bool) -> Survey:
    """The catalog is read last: it then knows each part that was listed, and each segment that has gone."""
    damage: list[Damage] = []
    facts = _manifest(folder, damage)
    listed = _listed(folder)
    journal, broken = {}, set()
    for path in segments(folder / "journal"):
        with suppress(FileNotFoundError):
            data = path.read_bytes()
            journal[int(path.stem)] = b"" if for_writing else data
            if not is_sound(data):
                broken.add(int(path.stem))
    known = None
    if not facts or has_catalog(facts):
        try:
            known = read_catalog(folder)
        except DamageError:
            if facts:
                damage.append(Damage(CATALOG, "catalog", "is missing or cannot be read"))
    if known and facts and known.manifest.get("id") != facts["id"]:
        damage.append(Damage(MANIFEST, "manifest", FOREIGN))
    elif known and facts:
        known.manifest = facts
    found = Survey(
        folder, known or Catalog(facts or {"id": uuid.uuid4().hex}, {}), not known, journal, damage
    )
    if known:
        _check_journal(found)
        _check_parts(found, listed, for_writing)
    else:
        _infer(found, _listed(folder), for_writing)  # again, for the parts of a segment that has just gone
    damage += (
        _segment(number, "has lines that cannot be read") for number in sorted(broken & journal.keys())
    )
    return found


def _manifest(folder: Path, damage: list[Damage]) -> dict[str, Any] | None:
    try:
        if facts := read_manifest(folder):
            return facts
        problem = MISSING
    except DamageError:
        problem = "cannot be read"
    damage.append(Damage(MANIFEST, "manifest", problem))
    return None


def _segment(number: int, problem: str) -> Damage:
    name = segment_path(Path("journal"), number).as_posix()
    return Damage(name, "foreign" if problem == FOREIGN else "segment", problem)


def _check_journal(found: Survey) -> None:
    """Leave in `found.journal` the segments that the catalog waits for."""
    first = found.catalog.open_segment
    for number in list(found.journal):
        if first is None or number < first:
            del found.journal[number]
            with suppress(FileNotFoundError):
                data = segment_path(found.folder / "journal", number).read_bytes()
                if number != found.catalog.converted and any(whole_lines(data)):
                    found.damage.append(_segment(number, FOREIGN))
    expected = first
    for number in list(found.journal):
        if expected is not None and number > expected:
            found.damage.append(_segment(expected, MISSING))
        expected = number + 1
    if first is not None and not found.journal:
        found.damage.append(_segment(first, MISSING))


def _check_parts(found: Survey, listed: set[str], for_writing: bool) -> None:
    known = found.catalog
    if known.borrowed:
        return
    whole = for_writing or sum(stamp.size for stamp in known.parts.values()) <= _CHECKED_WHOLE_BYTES
    for name, stamp in list(known.coming.items()):
        if not _awaits_segment(name, known.open_segment):
            del known.coming[name]
            if not _difference(found.folder / name, stamp, whole):
                known.parts[name] = stamp
    for name, stamp in known.parts.items():
        if problem := _difference(found.folder / name, stamp, whole):
            found.damage.append(Damage(name, "part", problem))
    strays = sorted(listed - known.parts.keys() - known.coming.keys())
    found.damage += (Damage(name, "foreign", FOREIGN) for name in strays)


def _awaits_segment(name: str, open_segment: int | None) -> bool:
    """Whether a part is from a conversion that is not finished, so that the journal still speaks for it."""
    table, number = split_name(name)
    return open_segment is not None and number >= open_segment and table != "runs"


def _difference(path: Path, stamp: Stamp, whole: bool) -> str | None:
    try:
        now = path.stat()
        if now.st_size < stamp.size:
            return f"is cut short: {now.st_size:,} of {stamp.size:,} bytes"
        untouched = not whole and now.st_mtime_ns == stamp.mtime_ns
        if now.st_size == stamp.size and (untouched or checksum(path) == stamp.crc):
            return None
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return MISSING
    return "is not as it was written: altered, or from another folder"


def _infer(found: Survey, listed: set[str], for_writing: bool) -> None:
    """Work a catalog out for a folder that has none. All that can be checked is that each part opens."""
    known, folder = found.catalog, found.folder
    known.migrating, known.open_segment = True, min(found.journal, default=None)
    numbered = {f"{table}/{path.name}" for table in SCHEMAS for path in parts(folder, table)} & listed
    found.damage += (Damage(name, "foreign", FOREIGN) for name in sorted(listed - numbered))
    for name in sorted(numbered):
        table, number = split_name(name)
        if number in found.journal and table != "runs":
            known.coming[name] = _UNKNOWN
        elif not _opens(folder / name, whole=for_writing):
            found.damage.append(Damage(name, "part", "is cut short or cannot be read"))
            known.parts[name] = _UNKNOWN
        else:
            known.parts[name] = stamp_of(folder / name, table) if for_writing else Stamp(0, 0)


def _opens(part: Path, *, whole: bool) -> bool:
    with suppress(DamageError), open_part(part) as file:
        for batch in file.iter_batches(256, use_threads=False) if whole else ():
            batch.validate(full=True)
        return True
    return False
