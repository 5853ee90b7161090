"""Which row is which, and which are done.

A row's id is a hash of what it asks for, so it is known again after the list has been sorted or added to.
`HashIndex` holds a small number for each such hash, for a list of any length in a fixed amount of memory.
"""

import uuid
from collections.abc import Sequence
from itertools import compress
from typing import Any, TypeAlias

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from querymill.stages.identity import all_identified, from_id, identified, occurrence_number, row_hashes
from querymill.stages.records import Failure, Options, Priority, Query, Row
from querymill.stages.sqlite import Scratch, as_json

Numbers: TypeAlias = NDArray[np.int64]

_SLOTS = 2**21  # of 12 bytes; nearly all of a million hashes find one
_TRIES = 4
_GET = """
SELECT json_group_array(coalesce(held.value, 0)) FROM json_each(?) asked
LEFT JOIN {} held ON hash = asked.value
"""
_PUT = "REPLACE INTO {} SELECT CAST(key AS INTEGER), value FROM json_each(?)"


class HashIndex:
    """A hash takes the first free one of a few slots in memory, or else goes to a table of the scratch file.

    Values are from 1 to 2**32 - 1; 0 stands for none. Many hashes at once cost a tenth of SQLite's time.
    """

    def __init__(self, scratch: Scratch, slots: int = _SLOTS) -> None:
        self._table = f"hashes_{uuid.uuid4().hex}"
        self._db = scratch.add(f"CREATE TABLE {self._table} (hash INTEGER PRIMARY KEY, value INTEGER);")
        self._hashes = np.zeros(slots, np.int64)
        self._values = np.zeros(slots, np.uint32)

    def get(self, hashes: Numbers) -> Numbers:
        found, left = np.zeros(len(hashes), np.int64), np.arange(len(hashes))
        for step in range(_TRIES):
            slots = self._slots(wanted := hashes[left], step)
            values, same = self._values[slots], self._hashes[slots] == wanted
            found[left] = values * same
            if not len(left := left[~same & (values > 0)]):
                return found
        left = left[hashes[left].argsort()]  # SQLite is several times quicker in order
        [(listed,)] = self._db.execute(_GET.format(self._table), as_json(hashes[left].tolist()))
        found[left] = msgspec.json.decode(listed)
        return found

    def put(self, hashes: Numbers, values: Numbers) -> None:
        """Of a hash that is given twice, either value is kept."""
        for step in range(_TRIES):
            slots = self._slots(hashes, step)
            free = self._values[slots] == 0
            self._hashes[slots[free]] = hashes[free]
            placed = self._hashes[slots] == hashes  # of those that want one slot, one has it now
            self._values[slots[placed]] = values[placed]
            if placed.all():
                return
            hashes, values = hashes[~placed], values[~placed]
        order = hashes.argsort()
        others = dict(zip(hashes[order].tolist(), values[order].tolist(), strict=True))
        self._db.execute(_PUT.format(self._table), as_json(others))

    def release(self) -> None:
        """Give the memory back. The index is of no use afterwards."""
        self._hashes, self._values = np.zeros(1, np.int64), np.zeros(1, np.uint32)

    def _slots(self, hashes: Numbers, step: int) -> Numbers:
        return (hashes >> 10 * step) % len(self._values)


def earlier_copies(hashes: Numbers) -> Numbers:
    """For each, how many of those before it are equal to it."""
    copies = np.zeros(len(hashes), np.int64)
    if len(hashes) > 1 and not np.diff(ordered := np.sort(hashes)).all():
        copies[hashes.argsort(kind="stable")] = np.arange(len(hashes)) - ordered.searchsorted(ordered)
    return copies


def as_numbers(ids: Sequence[str], digits: int = 16) -> Numbers:
    """`identity.from_id` of each query id, or of each search key if they have 32 `digits`."""
    unsigned = np.frombuffer(bytes.fromhex("".join(ids)), ">i8")[:: digits // 16]
    return unsigned.astype(np.int64) ^ np.int64(-(2**63))


def as_number_sql(column: str) -> str:
    """The same for a column of DuckDB's, as an unsigned number with the same bits."""
    return f"xor(('0x' || coalesce(nullif({column}[:16], ''), '0'))::UBIGINT, {2**63}::UBIGINT)"


NOT_DONE, DONE, REDO = range(3)  # the state of a row; a --retry flag asks for one to be redone
_SEEN = 4  # the index holds a row's state, plus this for each time that the list has had it


class RowIds(HashIndex):
    """Makes rows into queries. A row that repeats an earlier one exactly gets an id of its own.

    `variant` sets rows and searches apart from the same ones run with another provider in a benchmark.
    """

    def __init__(
        self,
        scratch: Scratch,
        options: Options,
        priority: Priority,
        *,
        variant: str = "",
        dedup: bool = True,
    ) -> None:
        super().__init__(scratch)
        self._options = options
        self._priority = priority
        self._variant = variant
        self._dedup = dedup
        # Who found nothing for a row, of those that were unfinished when a run stopped.
        self.empty_at: dict[str, tuple[str, ...]] = {}
        self.unmet = 0  # rows that earlier runs finished, and that the list has not had so far

    def load(self, numbers: Numbers, states: Numbers) -> None:
        """Take some rows that earlier runs finished."""
        self.put(numbers, states)
        self.unmet += len(numbers)

    def identify(self, rows: Sequence[Row]) -> list[Query]:
        """Give each row its id, and return those that are still to be done."""
        return self.to_do(rows, *self.assign(rows))

    def assign(self, rows: Sequence[Row]) -> tuple[list[str], list[int]]:
        """Each row's id, and its state."""
        numbers = np.frombuffer(row_hashes(rows, self._variant), ">i8").astype(np.int64)
        values = self.get(numbers) + _SEEN * earlier_copies(numbers)
        if len(again := (values >= _SEEN).nonzero()[0]):
            last = earlier_copies(numbers[::-1])[::-1] == 0
            self.put(numbers[last], values[last] + _SEEN)
            numbers[again] = list(
                map(occurrence_number, numbers[again].tolist(), (values[again] // _SEEN).tolist())
            )
            values[again] = self.get(numbers[again])
        else:
            self.put(numbers, values + _SEEN)
        self.unmet -= int(np.count_nonzero(states := values % _SEEN))
        return (numbers ^ -(2**63)).astype(">i8").tobytes().hex(" ", 8).split(), states.tolist()

    def to_do(self, rows: Sequence[Row], ids: Sequence[str], states: Sequence[int]) -> list[Query]:
        """Queries for those that are still to be done. There may be fewer rows than ids."""
        if states.count(DONE) == len(states):
            return []
        queries = _queries(rows, ids, self._options, self._priority)
        if any(states):
            for query, state in zip(queries, states, strict=False):
                query.failed_before = state == REDO
            queries = list(compress(queries, map(DONE.__ne__, states)))
        for query in queries if self.empty_at else ():
            query.empty_at = self.empty_at.get(query.query_id, ())
        if self._dedup:
            return all_identified(queries, self._variant)
        return [identified(query, str(from_id(query.query_id))) for query in queries]


class StreamIds:
    """The same for a source that may have no end: after `most` rows all are forgotten, and ids start anew."""

    def __init__(self, options: Options, priority: Priority, most: int) -> None:
        self._options = options
        self._priority = priority
        self._most = most
        self._count = 0
        self.seen: dict[bytes, int] = {}

    def identify(self, rows: Sequence[Row]) -> list[Query]:
        ids = []
        for row in rows:
            era, within = divmod(self._count, self._most)
            if not within:
                self.seen.clear()
            self._count += 1
            number = int.from_bytes(digest := row_hashes([row], f" {era}" if era else ""), signed=True)
            if earlier := self.seen.get(digest, 0):
                number = occurrence_number(number, earlier)
            self.seen[digest] = earlier + 1
            ids.append(f"{number + 2**63:016x}")
        return all_identified(_queries(rows, ids, self._options, self._priority))


def _with_own(options: Options, own: dict[str, Any]) -> Options:
    return replace(options, **own, whole_page=options.whole_page and "num_results" not in own)


def _queries(rows: Sequence[Row], ids: Sequence[str], options: Options, priority: Priority) -> list[Query]:
    return [
        Query(
            query_id,
            row.query,
            _with_own(options, row.options) if row.options else options,
            "",
            row.id,
            row.extra,
            row.priority or priority,
            row.tenant,
            Failure("bad_input", row.problem) if row.problem else None,
            label=row.label,
        )
        for row, query_id in zip(rows, ids, strict=False)
    ]
