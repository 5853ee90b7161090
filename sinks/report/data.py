"""What a section draws on: the files of queries/, each of which gives few rows however long the run."""

from collections.abc import Callable
from importlib.resources import files

from duckdb import DuckDBPyConnection

from querymill.sinks.folder.database import records
from querymill.sinks.report import markup
from querymill.sinks.report.markup import Record

_MAX_ROWS = 12


class ReportData:
    def __init__(
        self, connection: DuckDBPyConnection, diagnose: Callable[[str], str], domain: str | None = None
    ) -> None:
        """`diagnose` says how an account's limit seems to be enforced. `domain` is as for rank_history."""
        self._connection = connection
        self.diagnose = diagnose
        self.domains_named = domain is not None
        connection.execute(_sql("report/views"))
        self.snapshots = self.rows("report/snapshots")
        self.is_glob = any(each["snapshot"] for each in self.snapshots)
        self.tracks = self.is_glob or self.domains_named  # whether there are `history` and `voice` tables
        if self.tracks:
            connection.execute("SET VARIABLE domain = ?", [domain])
            connection.execute(f"CREATE TEMP TABLE history AS {_sql('rank_history')}")
            connection.execute(_sql("report/tracked"))
            connection.execute(f"CREATE TEMP TABLE voice AS {_sql('share_of_voice')}")
        self.totals = self.rows("summary")[0] | self.rows("report/overview")[0]

    def rows(self, query: str, most: int | None = None, **parameters: object) -> list[Record]:
        """The rows of queries/QUERY.sql, whose `$name` parameters are given by keyword."""
        return records(self._connection.execute(f"FROM ({_sql(query)}) LIMIT {most or 'ALL'}", parameters))

    def last_rows(self, query: str, most: int) -> list[Record]:
        """The first rows that an analysis gives for the last snapshot in it."""
        self._connection.execute(f"CREATE OR REPLACE TEMP TABLE found AS {_sql(query)}")
        last = "snapshot IS NOT DISTINCT FROM (SELECT arg_max(snapshot, rowid) FROM found)"
        return records(self._connection.execute(f"FROM found WHERE {last} ORDER BY rowid LIMIT {most}"))

    def table(self, query: str) -> str:
        """A query's first rows as HTML. Name its file after the analysis or table that has the rest."""
        rows = self.rows(query, _MAX_ROWS + 1)
        more = f"The first {_MAX_ROWS}. `querymill sql DIR {query.removeprefix('report/')}` has more."
        return markup.table(rows[:_MAX_ROWS]) + (markup.note(more) if len(rows) > _MAX_ROWS else "")


def _sql(query: str) -> str:
    return (files("querymill.queries") / f"{query}.sql").read_text("utf-8").rstrip().removesuffix(";")
