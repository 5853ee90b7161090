"""Which row is which, and which are done: on disk, so that memory does not grow with the list."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from querymill.stages.identity import identified, occurrence_number, row_number, to_id
from querymill.stages.records import Failure, Options, Priority, Query, Row
from querymill.stages.sqlite import Scratch, as_json

_SCHEMA = "CREATE TABLE rows (number INTEGER PRIMARY KEY, seen INTEGER DEFAULT 0, state INTEGER DEFAULT 0);"
_FAILED, _STATES = 2, 3  # 0 is not done, and 1 is answered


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
        variant: str = "",
        dedup: bool = True,
        most: float = math.inf,
    ) -> None:
        super().__init__(path, _SCHEMA, cache_mb=24)
        self._options = options
        self._priority = priority
        self._retry_failed = retry_failed
        self._variant = self._salt = variant
        self._dedup = dedup
        self._most = self._forget_at = most
        self._count = 0
        self._empty_at: dict[str, tuple[str, ...]] = {}  # no more than were unfinished when a run stopped

    def load(self, failed: Iterable[dict[int, bool]], empty_at: dict[str, tuple[str, ...]]) -> None:
        """Take, in batches, whether each finished row failed; and who found nothing for an unfinished one."""
        self._empty_at = empty_at
        for batch in failed:
            self.db.execute(
                "INSERT OR IGNORE INTO rows SELECT CAST(key AS INTEGER), 0, 1 + value FROM json_each(?)",
                as_json(batch),
            )

    def identify(self, rows: Sequence[Row]) -> list[Query]:
        """Give each row its id, and return those that are still to be done."""
        if self._count >= self._forget_at:
            self.db.execute("DELETE FROM rows")
            self._salt, self._forget_at = f"{self._variant} {self._count}", self._count + self._most
        self._count += len(rows)
        firsts = [row_number(row, self._salt) for row in rows]
        counted = self.db.execute(
            "INSERT INTO rows (number, seen) SELECT value, 1 FROM json_each(?) WHERE true "
            f"ON CONFLICT DO UPDATE SET seen = seen + 1 RETURNING number, seen * {_STATES} + state",
            as_json(sorted(firsts)),
        )
        standing = dict(sorted(counted))  # for a number that repeats, the last count
        queries: list[Query] = []
        for row, number in zip(reversed(rows), reversed(firsts), strict=True):
            standing[number] -= _STATES
            earlier, state = divmod(standing[number], _STATES)
            if earlier:
                number = occurrence_number(number, earlier)
                found = self.db.execute("SELECT state FROM rows WHERE number = ?", (number,)).fetchone()
                state = found[0] if found else 0
            if not state or (state == _FAILED and self._retry_failed):
                queries.append(self._query(row, number, state == _FAILED))
        return queries[::-1]

    def _query(self, row: Row, number: int, failed_before: bool) -> Query:
        options = msgspec.structs.replace(self._options, **row.options) if row.options else self._options
        query_id = to_id(number)
        query = Query(
            query_id,
            row.query,
            options,
            id=row.id,
            extra=row.extra,
            priority=row.priority or self._priority,
            tenant=row.tenant,
            problem=Failure("bad_input", row.problem) if row.problem else None,
            failed_before=failed_before,
            empty_at=self._empty_at.get(query_id, ()),
            label=row.label,
        )
        return identified(query, self._variant if self._dedup else str(number))
