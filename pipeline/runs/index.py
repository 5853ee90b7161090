"""What a run must remember about every row, kept on disk so that memory does not grow with the list.

The file is scratch. It is filled from the Parquet parts at each start, so it cannot disagree with them.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import msgspec
import trio

from querymill.stages.dedup import Finished
from querymill.stages.identity import from_id, occurrence_number, row_number, search_key, to_id
from querymill.stages.records import Answer, Failure, Hit, Options, Page, Priority, Query, Row
from querymill.stages.sqlite import open_scratch

_SCHEMA = """
CREATE TABLE rows (number INTEGER PRIMARY KEY, seen INTEGER DEFAULT 0, state INTEGER DEFAULT 0);
CREATE TABLE keys (number INTEGER PRIMARY KEY, part INTEGER, answer INTEGER, planned INTEGER DEFAULT 0);
CREATE TABLE answers (id INTEGER PRIMARY KEY, body BLOB);
CREATE TABLE pages (url TEXT PRIMARY KEY, body BLOB) WITHOUT ROWID;
"""
_ANSWERED, _FAILED, _STATES = 1, 2, 3
_FROM_ID = "(('0x' || left({}, 16))::UBIGINT::HUGEINT - 9223372036854775808)::BIGINT"
_LOADS = {
    "rows (number, state)": f"SELECT {_FROM_ID.format('query_id')}, "
    f"if(status = 'failed', {_FAILED}, {_ANSWERED}) FROM rows",
    "keys (number, part)": f"SELECT {_FROM_ID.format('search_key')}, part FROM rows "
    "WHERE status <> 'failed' AND source IN ('provider', 'cache')",
}
_EMPTIES = """
FROM (SELECT unnest(empty_query_ids) AS query_id, provider FROM attempts) ANTI JOIN queries USING (query_id)
"""
_MOST_ASKED_ONCE = 50_000
_PAGE_COLUMNS = ["canonical_url", "status", "service", "title", "published_at", "error"]
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Finished).decode


def _json(numbers: Sequence[int]) -> str:
    """Numbers go to SQLite as one JSON array, which is several times quicker than binding each."""
    return msgspec.json.encode(numbers).decode()


class Index:
    """`variant` sets rows and searches apart from the same ones run with another provider in a benchmark."""

    def __init__(
        self,
        path: Path,
        options: Options,
        priority: Priority,
        retry_failed: bool = False,
        variant: str = "",
        dedup: bool = True,
    ) -> None:
        self._options = options
        self._priority = priority
        self._retry_failed = retry_failed
        self._variant = variant
        self._dedup = dedup
        self.keeps_all = False  # even the answers to searches that the plan has only once
        self._asked_once: set[str] = set()
        self._empty_at: dict[str, tuple[str, ...]] = {}  # no more than were unfinished when a run stopped
        self._path = path
        self._folder: Path | None = None
        self._db = open_scratch(path, _SCHEMA, cache_mb=48)

    def close(self) -> None:
        self._db.close()
        self._path.unlink(missing_ok=True)

    def load(self, folder: Path) -> None:
        from querymill.sinks.folder.database import connect, select_parts
        from querymill.sinks.folder.parts import scan

        self._folder = folder
        with connect(folder, small=True) as db:
            db.execute(f"CREATE VIEW rows AS {select_parts(folder, 'queries', numbered=True)}")
            for into, select in _LOADS.items():
                db.execute(f"{select} ORDER BY 1")  # SQLite appends several times quicker than it inserts
                while pairs := db.fetchmany(20_000):
                    insert = (
                        f"INSERT OR IGNORE INTO {into} SELECT CAST(key AS INTEGER), value FROM json_each(?)"
                    )
                    self._db.execute(insert, (msgspec.json.encode(dict(pairs)).decode(),))
            for query_id, provider in db.execute(_EMPTIES).fetchall():
                self._empty_at[query_id] = (*self._empty_at.get(query_id, ()), provider)
        for table in scan(folder, "pages", _PAGE_COLUMNS):
            for row in table.to_pylist():
                self.remember_page(Page("", **row))

    def identify(self, rows: Sequence[Row]) -> list[Query]:
        """Give each row its id, and return those that are still to be done."""
        firsts = [row_number(row, self._variant) for row in rows]
        counted = self._db.execute(
            "INSERT INTO rows (number, seen) SELECT value, 1 FROM json_each(?) WHERE true "
            f"ON CONFLICT DO UPDATE SET seen = seen + 1 RETURNING number, seen * {_STATES} + state",
            (_json(sorted(firsts)),),
        )
        standing = dict(sorted(counted))  # for a number that repeats, the last count
        queries: list[Query] = []
        for row, number in zip(reversed(rows), reversed(firsts), strict=True):
            standing[number] -= _STATES
            earlier, state = divmod(standing[number], _STATES)
            if earlier:
                number = occurrence_number(number, earlier)
                (state,) = self._db.execute(
                    "SELECT state FROM rows WHERE number = ?", (number,)
                ).fetchone() or (0,)
            if not state or (state == _FAILED and self._retry_failed):
                queries.append(self._query(row, number, state == _FAILED))
        return queries[::-1]

    def first_of_their_search(self, queries: Sequence[Query]) -> list[Query]:
        """Count these into the plan, and return one for each search that is new to it and the folder."""
        numbered = [(from_id(query.key), query) for query in queries if not query.problem]
        counted = self._db.execute(
            "INSERT INTO keys (number, planned) SELECT value, 1 FROM json_each(?) WHERE true "
            "ON CONFLICT DO UPDATE SET planned = planned + 1 RETURNING number, planned = 1 AND part IS NULL",
            (_json(sorted(number for number, _ in numbered)),),
        )
        by_number = dict(numbered)
        return [by_number[number] for number, is_new in counted if is_new]

    def shrink(self) -> None:
        """Give back the memory that made loading and planning quick."""
        self._db.execute("PRAGMA cache_size = -16000")

    def remember(self, searches: Sequence[Finished]) -> None:
        run = self._db.execute
        for done in searches:
            if done.key in self._asked_once:
                self._asked_once.remove(done.key)
                continue
            answer = run("INSERT INTO answers (body) VALUES (?)", (_encode(done),)).lastrowid
            run("REPLACE INTO keys (number, answer) VALUES (?, ?)", (from_id(done.key), answer))

    async def recall(self, keys: Sequence[str]) -> dict[str, Finished]:
        numbers = [from_id(key) for key in keys]
        if not self.keeps_all:
            if len(self._asked_once) > _MOST_ASKED_ONCE:  # left by rows that stayed pending
                self._asked_once.clear()
            once = self._column("planned = 1 AND part IS NULL", "keys", numbers)
            self._asked_once.update(compress(keys, once))
            if all(once):
                return {}
        for part in set(filter(None, self._column("part", "keys", numbers))):
            self.remember(await trio.to_thread.run_sync(self._read_answers, part))
        bodies = self._db.execute(
            "SELECT body FROM json_each(?) JOIN keys ON number = value JOIN answers ON answers.id = answer",
            (_json(numbers),),
        )
        wanted = set(keys)
        return {done.key: done for (body,) in bodies if (done := _decode(body)).key in wanted}

    def remember_page(self, page: Page) -> None:
        brief = Page("", "", **{name: getattr(page, name) for name in _PAGE_COLUMNS[1:]})
        self._db.execute("REPLACE INTO pages VALUES (?, ?)", (page.canonical_url, _encode(brief)))

    def forget_pages(self, canonical_urls: Sequence[str]) -> None:
        self._db.executemany("DELETE FROM pages WHERE url = ?", [(url,) for url in canonical_urls])

    def known_page(self, canonical_url: str) -> Page | None:
        """A page of this folder, without its text."""
        found = self._db.execute("SELECT body FROM pages WHERE url = ?", (canonical_url,)).fetchone()
        return msgspec.msgpack.decode(found[0], type=Page) if found else None

    def _column(self, column: str, table: str, numbers: Sequence[int]) -> list[int | None]:
        """One value for each number, in order."""
        (values,) = self._db.execute(
            f"SELECT json_group_array({column}) FROM json_each(?) LEFT JOIN {table} ON number = value",
            (_json(numbers),),
        ).fetchone()
        return msgspec.json.decode(values, type=list[int | None])

    def _query(self, row: Row, number: int, failed_before: bool) -> Query:
        options = msgspec.structs.replace(self._options, **row.options) if row.options else self._options
        query_id = to_id(number)
        return Query(
            query_id,
            row.query,
            options,
            search_key(row.query, options, self._variant if self._dedup else str(number)),
            row.id,
            row.extra,
            row.priority or self._priority,
            row.tenant,
            Failure("bad_input", row.problem) if row.problem else None,
            failed_before,
            self._empty_at.get(query_id, ()),
        )

    def _read_answers(self, part: int) -> list[Finished]:
        """All the answers of an earlier run's part, read when a duplicate first needs one of them."""
        from querymill.sinks.folder.parts import part_path, read_part

        assert self._folder
        hits = defaultdict(list)
        if (path := part_path(self._folder, "results", part)).exists():
            columns = read_part(path, ["query_id", *Hit.__struct_fields__]).to_pydict().values()
            for query_id, *fields in zip(*columns, strict=True):
                hits[query_id].append(Hit(*fields))
        return [
            Finished(
                row["search_key"],
                row["query_id"],
                row["provider"],
                Answer(
                    row["provider"],
                    row["sent_query"],
                    hits[row["query_id"]],
                    row["warnings"],
                    row["dropped_hits"],
                    row["cost_usd"] + row["saved_usd"],
                ),
                None,
            )
            for row in read_part(part_path(self._folder, "queries", part)).to_pylist()
            if row["status"] != "failed" and row["source"] in ("provider", "cache")
        ]
