"""Which row is which, and which are done: on disk, so that memory does not grow with the list."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from querymill.stages.identity import from_id, identified, occurrence_number, row_number, to_id
from querymill.stages.records import Failure, Options, Priority, Query, Row
from querymill.stages.sqlite import Scratch, as_json

_SCHEMA = "CREATE TABLE rows (number INTEGER PRIMARY KEY, seen INTEGER DEFAULT 0, state INTEGER DEFAULT 0);"
NOT_DONE, ANSWERED, FAILED, EMPTY = range(4)


class RowIds(Scratch):
    """Makes rows into queries. A row that repeats an earlier one exactly gets an id of its own.

    `variant` sets rows and searches apart from the same ones run with another provider in a benchmark.
    An endless source sets `most`: after so many rows all are forgotten, and later ones get new ids.
    """

    def __init__(
        self,
        path: Path,
        options: Options,
        priority: Priority,
        *,
        retry_failed: bool = False,
        retry_empty: bool = False,
        variant: str = "",
        dedup: bool = True,
        most: float = math.inf,
    ) -> None:
        super().__init__(path, _SCHEMA, cache_mb=24)
        self._options = options
        self._priority = priority
        self._to_do = {NOT_DONE} | ({FAILED} if retry_failed else set()) | ({EMPTY} if retry_empty else set())
        self._variant = self._salt = variant
        self._dedup = dedup
        self._most = self._forget_at = most
        self._count = 0
        self._met: dict[int, tuple[int, int]] = {}  # how often each has been seen by now, and its state
        self.db.create_function("met_again", 3, self._met_again)
        self._empty_at: dict[str, tuple[str, ...]] = {}  # no more than were unfinished when a run stopped

    def load(self, states: Iterable[dict[int, int]], empty_at: dict[str, tuple[str, ...]]) -> None:
        """Take, in batches, the state of each finished row; and who found nothing for an unfinished one."""
        self._empty_at = empty_at
        for batch in states:
            self.db.execute(
                "INSERT OR IGNORE INTO rows SELECT CAST(key AS INTEGER), 0, value FROM json_each(?)",
                as_json(batch),
            )

    def identify(self, rows: Sequence[Row]) -> list[Query]:
        """Give each row its id, and return those that are still to be done."""
        return self.to_do(rows, *self.assign(rows))

    def assign(self, rows: Sequence[Row]) -> tuple[list[str], list[int]]:
        """Each row's id, and its state."""
        if self._count >= self._forget_at:
            self.db.execute("DELETE FROM rows")
            self._salt, self._forget_at = f"{self._variant} {self._count}", self._count + self._most
        self._count += len(rows)
        numbers = [row_number(row, self._salt) for row in rows]
        self.db.execute(
            "INSERT INTO rows (number, seen) SELECT value, 1 FROM json_each(?) WHERE true "
            "ON CONFLICT DO UPDATE SET seen = met_again(number, seen + 1, state)",
            as_json(sorted(numbers)),
        )
        states = [NOT_DONE] * len(rows)
        for at in reversed(range(len(rows))) if self._met else ():
            if met := self._met.get(first := numbers[at]):
                seen, states[at] = met
                self._met[first] = (seen - 1, states[at])
                if seen > 1:
                    numbers[at] = occurrence_number(first, seen - 1)
                    states[at] = self._state(numbers[at])
        self._met.clear()
        return list(map(to_id, numbers)), states

    def to_do(self, rows: Sequence[Row], ids: Sequence[str], states: Sequence[int]) -> list[Query]:
        """Queries for those that are still to be done. There may be fewer rows than ids."""
        return [
            self._query(row, query_id, state != NOT_DONE)
            for row, query_id, state in zip(rows, ids, states, strict=False)
            if state in self._to_do
        ]

    def _met_again(self, number: int, seen: int, state: int) -> int:
        """SQLite calls this for a row that it knew, so that a new row costs no trip back into Python."""
        self._met[number] = (seen, state)
        return seen

    def _state(self, number: int) -> int:
        found = self.db.execute("SELECT state FROM rows WHERE number = ?", (number,)).fetchone()
        return found[0] if found else NOT_DONE

    def _query(self, row: Row, query_id: str, done_before: bool) -> Query:
        options = msgspec.structs.replace(self._options, **row.options) if row.options else self._options
        query = Query(
            query_id,
            row.query,
            options,
            id=row.id,
            extra=row.extra,
            priority=row.priority or self._priority,
            tenant=row.tenant,
            problem=Failure("bad_input", row.problem) if row.problem else None,
            failed_before=done_before,
            empty_at=self._empty_at.get(query_id, ()),
            label=row.label,
        )
        return identified(query, self._variant if self._dedup else str(from_id(query_id)))
