"""Recording the list of a run: the table `inputs`, and cells edited since their row was searched."""

from collections.abc import Sequence
from hashlib import md5
from itertools import compress

import numpy as np
import pyarrow as pa

from querymill.runs.ids import HashIndex, as_number_sql, as_numbers
from querymill.sinks.export.origin import Origin, forget_origin, keep_origin
from querymill.sinks.folder.database import connect, select_parts
from querymill.sinks.folder.parts import part_name, parts, read_part, write_parts
from querymill.sinks.folder.schema import InputRow
from querymill.sinks.folder.writer import Folder
from querymill.stages.batch import WINDOW_BYTES, weight
from querymill.stages.records import Row
from querymill.stages.sqlite import Scratch, as_json

_GROUP_ROWS = 1024  # a stream's rows come a few at a time, and are gathered
_STORED_EXTRAS = f"""
SELECT {as_number_sql("query_id")}, ('0x' || md5(extra)[:8])::UINTEGER | 1
FROM ({{}}) WHERE extra IS NOT NULL
"""
_EDITS_OF = "SELECT query_id, extra FROM json_each(?) JOIN edits ON query_id = value"


class Inputs:
    """The folder's tables stay as they are until `commit` and `store_edits`."""

    def __init__(self, folder: Folder, scratch: Scratch) -> None:
        self.recorded = False  # whether the table holds the whole of this list
        self._folder = folder
        self._draft = folder.draft("inputs")
        self._count = 0
        self._rows: list[Row] = []
        self._ids: list[str] = []
        self._load = 0
        self._db = scratch.add("CREATE TABLE edits (query_id TEXT PRIMARY KEY, extra TEXT);")
        self._edited = False
        self._extras = HashIndex(scratch)  # a digest of each finished row's other columns, as they are stored
        if len(held := parts(folder.path, "queries")) > 1:
            stored = _STORED_EXTRAS.format(select_parts(folder.path, "queries", held))
            with connect(folder.path, small=True, tables=()) as db:
                for batch in db.sql(stored).to_arrow_reader(50_000):
                    self._extras.put(*(np.from_dlpack(column).astype(np.int64) for column in batch.columns))

    def add(self, rows: Sequence[Row], ids: Sequence[str], finished: Sequence[int] = ()) -> None:
        """`finished` is true for each row that the folder holds an outcome of."""
        if any(finished):
            self._note_edits([row.extra for row in compress(rows, finished)], list(compress(ids, finished)))
        self._count += len(rows)
        self._rows += rows
        self._ids += ids
        if len(self._rows) < _GROUP_ROWS:
            self._load += sum(map(weight, rows))
        if len(self._rows) >= _GROUP_ROWS or self._load >= WINDOW_BYTES:
            self._flush()

    def commit(self, origin: Origin | None = None, *, whole: bool = True) -> None:
        """The start of a stream that was cut short does not replace a longer list."""
        if whole or self._count > self._held():
            self._flush()
            forget_origin(self._folder.path)
            self._draft.commit()
            if origin:
                keep_origin(self._folder.path, origin)
            self.recorded = whole
        self._extras.release()

    def store_edits(self) -> None:
        """Rewrite the parts of `queries` whose `extra` is not what the list now has."""
        for path in parts(self._folder.path, "queries") if self._edited else ():
            ids = read_part(path, ["query_id"])["query_id"].to_pylist()
            if edits := dict(self._db.execute(_EDITS_OF, as_json(ids))):
                rows = read_part(path)
                extra = pa.array(map(edits.get, ids, rows["extra"].to_pylist()), pa.string())
                rows = rows.set_column(rows.column_names.index("extra"), "extra", extra)
                write_parts(self._folder.path, [(part_name("queries", int(path.stem)), rows)])

    def _note_edits(self, extras: list[str | None], ids: list[str]) -> None:
        digests = [0 if extra is None else _digest(extra) for extra in extras]
        if (changed := self._extras.get(as_numbers(ids)) != digests).any():
            self._edited = True
            edits = compress(zip(ids, extras, strict=True), changed.tolist())
            self._db.executemany("REPLACE INTO edits VALUES (?, ?)", edits)

    def _flush(self) -> None:
        rows, ids, self._rows, self._ids, self._load = self._rows, self._ids, [], [], 0
        self._draft.add(
            [
                InputRow(row.number, query_id, row.label, row.query, row.each, row.cells, row.cell_types)
                for row, query_id in zip(rows, ids, strict=True)
            ]
        )

    def _held(self) -> int:
        with connect(self._folder.path, small=True, tables=["inputs"]) as db:
            return int(db.execute("SELECT count(*) FROM inputs").fetchall()[0][0])


def _digest(extra: str) -> int:
    """As in `_STORED_EXTRAS`. It is never 0."""
    return int.from_bytes(md5(extra.encode(), usedforsecurity=False).digest()[:4]) | 1
