"""Which row is which, and which are done.

A row's id is a hash of what it asks for, so it is known again after the list has been sorted or added to.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from msgspec.structs import replace

from querymill.runs.index import HashIndex, Numbers, earlier_copies
from querymill.stages.identity import all_identified, from_id, identified, occurrence_number, row_hashes
from querymill.stages.records import Failure, Options, Priority, Query, Row
from querymill.stages.sqlite import Scratch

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
