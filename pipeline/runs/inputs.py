"""The list of a run, on its way into the `inputs` table."""

from collections.abc import Sequence

from msgspec import Struct

from querymill.sinks.folder.database import connect
from querymill.sinks.folder.writer import Folder
from querymill.stages.records import Row


class _Input(Struct, omit_defaults=True, gc=False):
    row_number: int
    query_id: str
    query: str
    cells: str | None
    label: str | None = None
    each: str | None = None
    cell_types: str | None = None


class Inputs:
    """The folder's table stays as it is until `commit`."""

    def __init__(self, folder: Folder) -> None:
        self.recorded = False  # whether the table holds the whole of this list
        self._folder = folder
        self._draft = folder.draft("inputs")
        self._count = 0

    def add(self, rows: Sequence[Row], ids: Sequence[str]) -> None:
        self._count += len(rows)
        self._draft.add(
            [
                _Input(row.number, query_id, row.query, row.cells, row.label, row.each, row.cell_types)
                for row, query_id in zip(rows, ids, strict=True)
            ]
        )

    def commit(self, *, whole: bool = True) -> None:
        """The start of a stream that was cut short does not replace a longer list."""
        if whole or self._count > self._held():
            self._draft.commit()
            self.recorded = whole

    def _held(self) -> int:
        with connect(self._folder.path, small=True) as db:
            return int(db.execute("SELECT count(*) FROM inputs").fetchall()[0][0])
