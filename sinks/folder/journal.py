"""The journal: numbered segments of JSON lines, to which every event is appended as it happens."""

import os
import shutil
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec
import trio

from querymill.sinks.folder.files import sync_directory
from querymill.stages.records import Answer, Attempt, Failure, Outcome, Page

RESERVE_BYTES = 16 * 2**20
_WRITE_BYTES = 2**20
_CHECKSUM = b',"crc":'  # a line's last field, of all that comes before it


def segments(directory: Path) -> list[Path]:
    with suppress(FileNotFoundError):  # `glob` would also hide a lack of permission
        return sorted(path for path in directory.iterdir() if path.match("[0-9]" * 8 + ".jsonl"))
    return []


def segment_path(directory: Path, number: int) -> Path:
    return directory / f"{number:08}.jsonl"


def is_altered(line: bytes) -> bool:
    """Whether a line has a checksum, which those of format 1 lack, and fails it."""
    start, marker, end = line.rpartition(_CHECKSUM)
    return bool(marker) and end.endswith(b"}") and end != b"%d}" % zlib.crc32(start)


def whole_lines(data: bytes) -> Iterator[tuple[bytes, dict[str, msgspec.Raw]]]:
    """Each line of a segment that no crash cut short, with its entries."""
    for line in data.split(b"\n"):
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            if "run_id" in (entries := msgspec.json.decode(line, type=dict[str, msgspec.Raw])):
                yield line, entries


def carry_over(waiting: list[Path]) -> None:
    """See that the last segment holds every request that never landed: a power cut can undo `roll`'s copy."""
    if len(waiting) < 2:
        return
    missing = {}
    for segment in waiting:
        for line, entries in whole_lines(segment.read_bytes()):
            if request := entries.get("sent") or entries.get("attempt"):
                attempt_id = msgspec.json.decode(request)["attempt_id"]
                missing[attempt_id] = line if "sent" in entries and segment != waiting[-1] else b""
    if lines := b"\n".join(filter(None, missing.values())):
        with waiting[-1].open("ab") as file:
            file.write(b"\n" + lines + b"\n")
            file.flush()
            os.fsync(file.fileno())


class Journal:
    """Appends at once, so that a killed process loses nothing that it was told.

    Only `sync` waits for the disk, and another thread may call it. A segment is converted in memory, so the
    next one starts as soon as it has `most_bytes`.

    A reserve file holds some disk space. When the disk fills, it is given up so that the answers in flight,
    which are paid for, can still be written, and `on_trouble` tells the run to stop.
    """

    def __init__(self, directory: Path, number: int, run_id: str, most_bytes: int) -> None:
        self.trouble: OSError | None = None
        self.on_trouble: Callable[[], None] = lambda: None
        self.size = 0
        self.written = trio.Event()  # whoever syncs replaces it
        self.finished = deque[Path]()  # segments to convert; whoever does so takes them off
        self._most_bytes = most_bytes
        self._directory = directory
        self._number = number
        self._synced = number  # its name is surely on the disk, and so are all the segments before it
        self._syncing: object = None  # a file that `roll` must leave for `sync` to close
        self._rolling = threading.Lock()
        self._run_id = run_id
        self._encode = msgspec.json.Encoder().encode
        self._in_flight: dict[str, bytes] = {}
        self._unwritten = b""
        self._file = self._path(number).open("ab", buffering=0)
        try:
            self._reserve.write_bytes(bytes(min(RESERVE_BYTES, shutil.disk_usage(directory).free // 4)))
        except OSError:
            self._reserve.unlink(missing_ok=True)

    def sent(self, attempt: Attempt) -> None:
        line = self._in_flight[attempt.attempt_id] = self._line(sent=attempt)
        self._append(line)

    def landed(self, attempt: Attempt, body: str | None) -> None:
        entry: dict[str, Any] = {"attempt": attempt}
        if body is not None:
            entry["reply"] = {"attempt_id": attempt.attempt_id, "body": body}
        del self._in_flight[attempt.attempt_id]
        self._append(self._line(**entry))

    def rows(self, outcomes: Iterable[Outcome], now: float) -> None:
        lines = bytearray()
        for outcome in outcomes:
            lines += self._line(row=_row(outcome, now))
            if len(lines) > _WRITE_BYTES:
                self._append(bytes(lines))
                lines.clear()
        self._append(bytes(lines))

    def page(self, page: Page, now: float) -> None:
        row = msgspec.structs.asdict(page) | {"finished_at": now}
        self._append(self._line(page=row))

    def sync(self) -> None:
        with self._rolling:
            number = self._number
            current = self._syncing = self._file
        try:
            os.fsync(current.fileno())
        finally:
            with self._rolling:
                self._syncing = None
                if current is not self._file:
                    current.close()
        if number != self._synced:
            for earlier in range(self._synced, number):
                with self._path(earlier).open("ab") as file:
                    os.fsync(file.fileno())
            sync_directory(self._directory)
            self._synced = number

    def roll(self) -> None:
        """Start the next segment.

        Requests still in flight are copied over before the new segment gets its name. Only the last segment
        can therefore hold a request that never landed.
        """
        draft = self._directory / "next"
        draft.write_bytes(b"".join(self._in_flight.values()))
        following = draft.replace(self._path(self._number + 1)).open("ab", buffering=0)
        with self._rolling:
            if self._file is not self._syncing:
                self._file.close()
            self._file, self.size = following, 0
            self.finished.append(self._path(self._number))
            self._number += 1

    def give_up_reserve(self, error: OSError) -> None:
        self._reserve.unlink(missing_ok=True)
        if not self.trouble:
            self.trouble = error
            self.on_trouble()

    def close(self) -> None:
        self._reserve.unlink(missing_ok=True)
        with closing(self._file):
            self._flush()

    @property
    def _reserve(self) -> Path:
        return self._directory / "reserve"

    def _path(self, number: int) -> Path:
        return segment_path(self._directory, number)

    def _line(self, **entries: object) -> bytes:
        start = self._encode({"run_id": self._run_id, **entries})[:-1]
        return b"%b%b%d}\n" % (start, _CHECKSUM, zlib.crc32(start))

    def _append(self, data: bytes) -> None:
        """What even the reserve has no room for waits in memory, for `close`."""
        self.size += len(data)
        self.written.set()
        self._unwritten += data
        while self._unwritten:
            try:
                self._flush()
            except OSError as error:
                spent = not self._reserve.exists()
                self.give_up_reserve(error)
                if spent:
                    return
        if self.size > self._most_bytes and not self.trouble:
            try:
                self.roll()
            except OSError as error:
                self.give_up_reserve(error)

    def _flush(self) -> None:
        while self._unwritten:
            self._unwritten = self._unwritten[self._file.write(self._unwritten) :]


def _row(outcome: Outcome, now: float) -> dict[str, Any]:
    query, result = outcome.query, outcome.result
    row: dict[str, Any] = {
        "query_id": query.query_id,
        "id": query.id,
        "query": query.text,
        "source": outcome.source,
        "duplicate_of": outcome.duplicate_of,
        "provider": outcome.provider,
        "attempts": outcome.attempts,
        "cost_usd": outcome.cost_usd,
        "tenant": query.tenant,
        "priority": query.priority,
        "search_key": query.key,
        "finished_at": now,
        "extra": query.extra,
        "label": query.label,
        "country": query.options.country or None,
        "language": query.options.language or None,
        "location": query.options.location or None,
        "device": query.options.device or None,
    }
    if isinstance(result, Answer):
        row.update(
            status="ok" if result.hits else "empty",
            sent_query=result.sent_query,
            warnings=result.warnings,
            result_count=len(result.hits),
            dropped_hits=result.dropped_hits,
            saved_usd=0.0 if outcome.source == "provider" else result.price_usd,
            hits=result.hits,
            features=result.features,
            fetched_at=result.fetched_at,
        )
    else:
        assert isinstance(result, Failure)
        row.update(status="failed", kind=result.kind, message=result.message)
        row.update(warnings=(), result_count=0, dropped_hits=0, saved_usd=0.0)
    return row
