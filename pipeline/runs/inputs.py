"""The list of a run, on its way into the `inputs` table."""

from collections.abc import Sequence

from querymill.sinks.folder.database import connect
from querymill.sinks.folder.schema import InputRow
from querymill.sinks.folder.writer import Folder
from querymill.stages.batch import WINDOW_BYTES, weight
from querymill.stages.records import Row

_GROUP_ROWS = 1024  # a stream's rows come a few at a time, and are gathered


class Inputs:
    """The folder's table stays as it is until `commit`."""

    def __init__(self, folder: Folder) -> None:
        self.recorded = False  # whether the table holds the whole of this list
        self._folder = folder
        self._draft = folder.draft("inputs")
        self._count = 0
        self._rows: list[Row] = []
        self._ids: list[str] = []
        self._load = 0

    def add(self, rows: Sequence[Row], ids: Sequence[str]) -> None:
        self._count += len(rows)
        self._rows += rows
        self._ids += ids
        if len(self._rows) < _GROUP_ROWS:
            self._load += sum(map(weight, rows))
        if len(self._rows) >= _GROUP_ROWS or self._load >= WINDOW_BYTES:
            self._flush()

    def commit(self, *, whole: bool = True) -> None:
        """The start of a stream that was cut short does not replace a longer list."""
        if whole or self._count > self._held():
            self._flush()
            self._draft.commit()
            self.recorded = whole

    def _flush(self) -> None:
        rows, ids, self._rows, self._ids, self._load = self._rows, self._ids, [], [], 0
        self._draft.add(
            [
                InputRow(row.number, query_id, row.label, row.query, row.each, row.cells, row.cell_types)
                for row, query_id in zip(rows, ids, strict=True)
            ]
        )

    def _held(self) -> int:
        with connect(self._folder.path, small=True) as db:
            return int(db.execute("SELECT count(*) FROM inputs").fetchall()[0][0])
