"""The journal: the write-ahead log that lets a killed run lose nothing that it paid for.

Parquet files cannot be appended to, so every event first goes into a file of JSON lines, a *segment*.
A line holds rows by table, and a checksum:

    {"format":3,"run_id":"…","finished_at":1.8e9,"queries":[{…}],"results":[{…},{…}],"crc":123}

From time to time the journal *rolls* to a new segment, and the finished one is converted to a Parquet *part*
for each table, named after the segment, and then deleted. Four rules make a crash at any moment harmless:

1. A line is whole or it is ignored. A search's outcome, hits and error share one line, so they land together.
2. A request is written, under "sent", before it leaves, and again under "attempts" when it has ended. One
   that never ended is charged as "interrupted". If the first line cannot be written, nothing is sent.
3. A roll copies the requests in flight to the new segment, so only the last segment can hold one that never
   ended.
4. Converting a segment again gives the same parts, so a conversion that was cut short is simply repeated.

A write reaches the operating system at once, which survives a kill. Only `sync` waits for the disk, which
bounds what a power cut can take. `segment.py` reads what is written here.
"""

import errno
import os
import shutil
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec
import trio

from querymill.sinks.folder.files import sync_directory
from querymill.sinks.folder.schema import FORMAT_VERSION, TABLES, rows_of
from querymill.sinks.folder.segment import CHECKSUM, SENT
from querymill.stages.records import Attempt, Outcome

RESERVE_BYTES = 16 * 2**20
_WRITE_BYTES = 2**20


def segments(directory: Path) -> list[Path]:
    with suppress(FileNotFoundError):  # `glob` would also hide a lack of permission
        return sorted(path for path in directory.iterdir() if path.match("[0-9]" * 8 + ".jsonl"))
    return []


def segment_path(directory: Path, number: int) -> Path:
    return directory / f"{number:08}.jsonl"


class Journal:
    """Appends lines, and rolls once a segment has `most_bytes`, because a segment is converted in memory.

    A reserve file holds some disk space. When the disk fills, it is given up so that the answers in flight,
    which are paid for, can still be written, and `on_trouble` tells the run to stop.
    """

    def __init__(
        self, directory: Path, number: int, run_id: str, most_bytes: int, on_trouble: Callable[[], None]
    ) -> None:
        self.trouble: OSError | None = None
        self._on_trouble = on_trouble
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

    def write(self, table: str, rows: Sequence[Any]) -> bool:
        """Append rows of a table, or of "sent", in one line. Returns whether the line is in the file."""
        if table == SENT:
            return all(map(self._announce, rows))
        assert all(isinstance(row, TABLES[table].row) for row in rows)
        for attempt in rows if table == "attempts" else ():
            self._in_flight.pop(attempt.attempt_id, None)
        return self._append(self._line({"finished_at": time.time(), table: rows}))

    def write_outcomes(
        self, outcomes: Iterable[Outcome], now: float, page_sizes: Mapping[str | None, int] | None = None
    ) -> None:
        """A line for each finished search. `page_sizes` are of the providers that bill by the page."""
        lines = bytearray()
        for outcome in outcomes:
            depth = (options := outcome.query.options).num_results
            if options.whole_page and page_sizes:
                depth = page_sizes.get(outcome.provider, depth)
            shared = {"finished_at": now, "query_id": outcome.query.query_id, "provider": outcome.provider}
            lines += self._line(shared | rows_of(outcome, depth))
            if len(lines) > _WRITE_BYTES:
                self._append(bytes(lines))
                lines.clear()
        self._append(bytes(lines))

    def sync(self) -> None:
        """Wait for the disk. Another thread may call it."""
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
        """Start the next segment, which has the requests in flight before it gets its name."""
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
            self._on_trouble()

    def close(self) -> None:
        self._reserve.unlink(missing_ok=True)
        with closing(self._file):
            self._flush()

    @property
    def _reserve(self) -> Path:
        return self._directory / "reserve"

    def _path(self, number: int) -> Path:
        return segment_path(self._directory, number)

    def _line(self, entries: dict[str, Any]) -> bytes:
        start = self._encode({"format": FORMAT_VERSION, "run_id": self._run_id, **entries})[:-1]
        return b"%b%b%d}\n" % (start, CHECKSUM, zlib.crc32(start))

    def _announce(self, attempt: Attempt) -> bool:
        """After any trouble no request is taken: what room is left is for the answers in flight."""
        if self.trouble:
            return False
        line = self._in_flight[attempt.attempt_id] = self._line({SENT: [attempt]})
        if not (taken := self._append(line)):
            del self._in_flight[attempt.attempt_id]
            self._unwritten = b""
        return taken

    def _append(self, data: bytes) -> bool:
        """What there is no room for waits in memory, for the next write or for `close`."""
        self.size += len(data)
        self.written.set()
        self._unwritten += data
        try:
            self._flush()
            if self.size > self._most_bytes and not self.trouble:
                self.roll()
        except OSError as error:
            self.give_up_reserve(error)
            with suppress(OSError):
                if error.errno == errno.EFBIG and self._unwritten:  # a limit for each file: `ulimit -f`
                    self.roll()
                self._flush()
        return not self._unwritten

    def _flush(self) -> None:
        """After an error the file ends with a whole line, and the other lines are still unwritten."""
        data, done = self._unwritten, 0
        try:
            while done < len(data):
                done += self._file.write(data[done:])
        except OSError:
            if torn := done - (data.rfind(b"\n", 0, done) + 1):
                os.ftruncate(self._file.fileno(), os.fstat(self._file.fileno()).st_size - torn)
                done -= torn
            raise
        finally:
            self._unwritten = data[done:]
