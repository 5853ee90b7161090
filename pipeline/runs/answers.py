"""The answers that a run folder holds, for later duplicates, and how often the plan asks for each search."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import fields as fields_of

from querymill.sinks.folder.parts import part_path, read_part
from querymill.sinks.folder.schema import SCHEMAS
from querymill.sinks.folder.writer import Folder
from querymill.stages.dedup import Finished
from querymill.stages.identity import from_id
from querymill.stages.records import Answer, Feature, Hit, Query
from querymill.stages.sqlite import Scratch, as_json

_SCHEMA = """
CREATE TABLE keys (number INTEGER PRIMARY KEY, part INTEGER, answer INTEGER, planned INTEGER DEFAULT 0);
CREATE TABLE answers (id INTEGER PRIMARY KEY, body BLOB);
"""
_TAKE_FROM_PART = "UPDATE keys SET answer = ?, part = NULL, planned = 0 WHERE number = ? AND part = ?"
_MOST_ASKED_ONCE = 50_000
Item = TypeVar("Item", Hit, Feature)
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Finished).decode


class FolderAnswers(Scratch):
    """The answer to a search that the plan has only once is not kept, unless `keeps_all`."""

    def __init__(self, folder: Folder, *, keeps_all: bool) -> None:
        super().__init__(folder.scratch / "answers", _SCHEMA, cache_mb=24)
        self._folder = folder
        self._keeps_all = keeps_all
        self._asked_once: set[str] = set()
        self._met: list[int] = []
        self.db.create_function("met_again", 1, self._met.append)

    def load(self, parts: Iterable[dict[int, int]]) -> None:
        """Take, in batches, the part that holds each search of an earlier run."""
        insert = "INSERT OR IGNORE INTO keys (number, part) SELECT CAST(key AS INT), value FROM json_each(?)"
        self.db.executemany(insert, map(as_json, parts))

    def first_of_their_search(self, queries: Sequence[Query]) -> list[Query]:
        """Count these into the plan, and return one for each search that is new to it and the folder."""
        fit = [query for query in queries if not query.problem]
        numbers = [from_id(query.key) for query in fit]
        by_number = dict(zip(numbers, fit, strict=True))
        self.db.execute(
            "INSERT INTO keys (number, planned) SELECT CAST(key AS INT), value FROM json_each(?) WHERE true "
            "ON CONFLICT DO UPDATE SET planned = planned + excluded.planned WHERE met_again(number) IS NULL",
            as_json(Counter(sorted(numbers))),
        )
        while self._met:
            del by_number[self._met.pop()]
        return list(by_number.values())

    def remember(self, searches: Sequence[Finished]) -> None:
        for done in searches:
            if done.key in self._asked_once:
                self._asked_once.remove(done.key)
                continue
            answer = self._store(done)
            self.db.execute("REPLACE INTO keys (number, answer) VALUES (?, ?)", (from_id(done.key), answer))

    async def recall(self, keys: Sequence[str]) -> dict[str, Finished]:
        numbers = as_json([from_id(key) for key in keys])
        if not self._keeps_all:
            if len(self._asked_once) > _MOST_ASKED_ONCE:  # left by rows that stayed pending
                self._asked_once.clear()
            once = self._column("planned = 1 AND part IS NULL", numbers)
            self._asked_once.update(compress(keys, once))
            if all(once):
                return {}
        for part in set(filter(None, self._column("part", numbers))):
            for done in await self._folder.offload(partial(_read_answers, self._folder.path, part)):
                self.db.execute(_TAKE_FROM_PART, (self._store(done), from_id(done.key), part))
        bodies = self.db.execute(
            "SELECT body FROM json_each(?) JOIN keys ON number = value JOIN answers ON answers.id = answer",
            numbers,
        )
        wanted = set(keys)
        return {done.key: done for (body,) in bodies if (done := _decode(body)).key in wanted}

    def _store(self, done: Finished) -> int | None:
        return self.db.execute("INSERT INTO answers (body) VALUES (?)", (_encode(done),)).lastrowid

    def _column(self, column: str, numbers: tuple[str]) -> list[int | None]:
        """One value for each number, in order."""
        select = f"SELECT json_group_array({column}) FROM json_each(?) LEFT JOIN keys ON number = value"
        return msgspec.json.decode(self.db.execute(select, numbers).fetchone()[0], type=list[int | None])


def _read_answers(folder: Path, part: int) -> list[Finished]:
    """All the answers of an earlier run's part, read when a duplicate first needs one of them."""
    hits, features = _items(folder, "results", part, Hit), _items(folder, "features", part, Feature)
    found, columns = [], [name for name in SCHEMAS["queries"].names if name != "extra"]
    for row in read_part(part_path(folder, "queries", part), columns).to_pylist():
        if row["status"] != "failed" and row["source"] in ("provider", "cache"):
            query_id, provider, price = row["query_id"], row["provider"], row["cost_usd"] + row["saved_usd"]
            answer = Answer(
                provider, row["sent_query"], hits[query_id], row["warnings"], row["dropped_hits"], price
            )
            answer.features = features[query_id]
            if bought := row["fetched_at"] or (row["source"] == "provider" and row["finished_at"]):
                answer.fetched_at = bought.timestamp()
            found.append(Finished(row["search_key"], query_id, provider, answer, None))
    return found


def _items(folder: Path, table: str, part: int, kind: type[Item]) -> defaultdict[str, list[Item]]:
    by_query = defaultdict(list)
    if (path := part_path(folder, table, part)).exists():
        columns = (
            read_part(path, ["query_id", *(field.name for field in fields_of(kind))]).to_pydict().values()
        )
        for query_id, *fields in zip(*columns, strict=True):
            by_query[query_id].append(kind(*fields))
    return by_query
