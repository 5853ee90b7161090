"""The answers that a run folder holds, for later duplicates, and how often the plan asks for each search."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from msgspec.structs import fields as fields_of

from querymill.runs.index import HashIndex, Numbers, earlier_copies
from querymill.sinks.folder.parts import part_path, read_part
from querymill.sinks.folder.schema import SCHEMAS
from querymill.sinks.folder.writer import Folder
from querymill.stages.dedup import Finished
from querymill.stages.identity import from_id
from querymill.stages.records import Answer, Feature, Hit, Query
from querymill.stages.sqlite import Scratch, as_json

_SCHEMA = """
CREATE TABLE keys (number INTEGER PRIMARY KEY, answer INTEGER);
CREATE TABLE answers (id INTEGER PRIMARY KEY, body BLOB);
"""
# The index holds how often the plan asks for a search, or else the part that has its answer, times `_PART`.
_ONCE, _OFTEN, _PART = 1, 2, 4
_MOST_ASKED_ONCE = 50_000
Item = TypeVar("Item", Hit, Feature)
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Finished).decode


class FolderAnswers(Scratch):
    """The answer to a search that the plan has only once is not kept, unless `keeps_all`."""

    def __init__(self, folder: Folder, *, keeps_all: bool) -> None:
        super().__init__(folder.scratch / "answers", _SCHEMA, cache_mb=8)
        self._index = HashIndex(folder.scratch / "searches")
        self._parts_read: set[int] = set()
        self._folder = folder
        self._keeps_all = keeps_all
        self._asked_once: set[str] = set()

    def close(self) -> None:
        self._index.close()
        super().close()

    def load(self, numbers: Numbers, parts: Numbers) -> None:
        """Take the parts that hold some searches of an earlier run."""
        self._index.put(numbers, parts * _PART)

    def first_of_their_search(self, queries: Sequence[Query]) -> list[Query]:
        """Count these into the plan, and return one for each search that is new to it and the folder."""
        fit = [query for query in queries if not query.problem]
        known = self._index.get(numbers := _numbers([query.key for query in fit]))
        new = (known == 0) & (earlier_copies(numbers) == 0)
        self._index.put(numbers[new], known[new] + _ONCE)
        again = numbers[~new & (known < _OFTEN)]
        self._index.put(again, np.full(len(again), _OFTEN))
        return list(compress(fit, new.tolist()))

    def remember(self, searches: Sequence[Finished]) -> None:
        for done in searches:
            if done.key in self._asked_once:
                self._asked_once.remove(done.key)
                continue
            self._store(done)

    async def recall(self, keys: Sequence[str]) -> dict[str, Finished]:
        known = self._index.get(numbers := _numbers(keys))
        if not self._keeps_all:
            if len(self._asked_once) > _MOST_ASKED_ONCE:  # left by rows that stayed pending
                self._asked_once.clear()
            self._asked_once.update(compress(keys, once := (known == _ONCE).tolist()))
            if all(once):
                return {}
        for part in set((known // _PART).tolist()) - self._parts_read - {0}:
            found = await self._folder.offload(partial(_read_answers, self._folder.path, part))
            held_here = self._index.get(_numbers([done.key for done in found])) == part * _PART
            for done in compress(found, held_here.tolist()):
                self._store(done)
            self._parts_read.add(part)
        bodies = self.db.execute(
            "SELECT body FROM json_each(?) JOIN keys ON number = value JOIN answers ON answers.id = answer",
            as_json(numbers.tolist()),
        )
        wanted = set(keys)
        return {done.key: done for (body,) in bodies if (done := _decode(body)).key in wanted}

    def _store(self, done: Finished) -> None:
        answer = self.db.execute("INSERT INTO answers (body) VALUES (?)", (_encode(done),)).lastrowid
        self.db.execute("REPLACE INTO keys VALUES (?, ?)", (from_id(done.key), answer))


def _numbers(keys: Sequence[str]) -> Numbers:
    """`from_id` of each."""
    return np.frombuffer(bytes.fromhex("".join(keys)), ">i8")[::2].astype(np.int64) ^ np.int64(-(2**63))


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
