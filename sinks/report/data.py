"""What a section draws on: the files of queries/, each of which gives few rows however long the run."""

from collections.abc import Callable
from importlib.resources import files

from duckdb import DuckDBPyConnection

from querymill.sinks.folder.database import records
from querymill.sinks.report import markup
from querymill.sinks.report.markup import Record

_MAX_ROWS = 12


class ReportData:
    def __init__(self, connection: DuckDBPyConnection, diagnose: Callable[[str], str]) -> None:
        """`diagnose` says, for an account's id, how its limit seems to be enforced."""
        self._connection = connection
        self.diagnose = diagnose
        connection.execute(_sql("report/timeline"))
        self.totals = self.rows("summary")[0] | self.rows("report/overview")[0]

    def rows(self, query: str, most: int | None = None, **parameters: object) -> list[Record]:
        """The rows of queries/QUERY.sql, whose `$name` parameters are given by keyword."""
        select = _sql(query).rstrip().removesuffix(";")
        return records(self._connection.execute(f"FROM ({select}) LIMIT {most or 'ALL'}", parameters))

    def table(self, query: str) -> str:
        """A query's first rows as HTML. Name its file after the analysis or table that has the rest."""
        rows = self.rows(query, _MAX_ROWS + 1)
        more = f"The first {_MAX_ROWS}. `querymill sql DIR {query.removeprefix('report/')}` has more."
        return markup.table(rows[:_MAX_ROWS]) + (markup.note(more) if len(rows) > _MAX_ROWS else "")


def _sql(query: str) -> str:
    return (files("querymill.queries") / f"{query}.sql").read_text("utf-8")
