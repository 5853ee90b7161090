from dataclasses import dataclass

import pytest

from querymill.sources import open_source
from querymill.stages.records import Row


@dataclass
class Read:
    rows: list[Row]
    description: str
    warnings: str

    @property
    def queries(self):
        """The queries in order, with None for a row that has a problem."""
        return [None if row.problem else row.query for row in self.rows]

    @property
    def ids(self):
        return [row.id for row in self.rows]


@pytest.fixture
def read(tmp_path):
    """Read a source through. Text and bytes are first written to a file called `name`."""

    def read(content, name="list.csv", **flags):
        if isinstance(content, str | bytes):
            path = tmp_path / name
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            content = path
        with open_source(content, **flags) as source:
            return Read(list(source), source.description, "\n".join(source.warnings))

    return read
