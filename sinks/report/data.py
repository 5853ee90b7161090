"""What a section draws on: the files of queries/, each of which gives few rows however long the run."""

from collections.abc import Callable, Mapping

from duckdb import DuckDBPyConnection

from querymill.sinks.folder.database import records
from querymill.sinks.report import markup
from querymill.sinks.report.markup import Record
from querymill.sinks.sql import checked, set_variables
from querymill.sinks.views import add_views, read_query, views_of
from querymill.stages.errors import UsageError

MAX_ROWS = 12
_MANY_RUNS, _FEW_ROWS = 20, 200_000
_PARAMETERS = ("domain", "volume", "like_for_like")


class ReportData:
    def __init__(
        self,
        connection: DuckDBPyConnection,
        diagnose: Callable[[str], str],
        parameters: Mapping[str, object] = {},
        *,
        client: bool = False,
    ) -> None:
        """`diagnose` says how an account's limit seems to be enforced."""
        for name in parameters:
            if name not in _PARAMETERS:
                raise UsageError(f'The report has no parameter "{name}". It takes: {", ".join(_PARAMETERS)}.')
        set_variables(connection, variables := checked(parameters))
        self._connection, self.diagnose, self.client = connection, diagnose, client
        self._views: set[str] = set()  # those made so far
        self.sites_named = "domain" in variables
        self.volume, self.like_for_like = variables.get("volume"), variables["like_for_like"]
        self._load_small_snapshots()
        self._run(read_query("report/views"))
        self.snapshots = [each["snapshot"] for each in self.rows("report/snapshots")]
        self.is_glob = any(self.snapshots)
        self.sites: list[str] = []  # those that are tracked, in the order in which they were named
        if self.is_glob or client or parameters:
            self._track()
        self.totals = self.rows("summary")[0] | self.rows("report/overview")[0]

    def _load_small_snapshots(self) -> None:
        """Many sections read these tables. Where each is many small files, opening them once saves most."""
        [(runs, rows)] = self._run("SELECT (SELECT count(*) FROM runs), count(*) FROM queries").fetchall()
        if runs >= _MANY_RUNS and rows <= _FEW_ROWS:
            for table in ("runs", "queries", "attempts"):
                self._run(f"CREATE TEMP TABLE {table} AS FROM {table}")

    def _track(self) -> None:
        self.sites = [
            site for (site,) in self._run("SELECT site FROM views.tracked_sites ORDER BY site_no").fetchall()
        ]
        if not self.sites_named:  # so that share_of_voice is of the same domains
            set_variables(self._connection, {"domain": ",".join(self.sites)})
        self._run(f"CREATE TABLE voice AS {read_query('share_of_voice')}")
        self._run(read_query("report/present"))

    def rows(self, query: str, most: int | None = None, **parameters: object) -> list[Record]:
        """The rows of queries/QUERY.sql, whose `$name` parameters are given by keyword."""
        select = read_query(query).rstrip().removesuffix(";")
        return records(self._run(f"FROM ({select}) LIMIT {most or 'ALL'}", parameters))

    def trend(self, site: str) -> list[Record]:
        """A site's rows of share_of_voice, in the order of the snapshots."""
        return records(self._run("FROM voice WHERE domain = $site ORDER BY rowid", {"site": site}))

    def table(self, query: str) -> str:
        """A query's first rows as HTML. Name its file after the analysis or table that has the rest."""
        rows = self.rows(query, MAX_ROWS + 1)
        more = f"The first {MAX_ROWS}. `querymill sql DIR {query.removeprefix('report/')}` has more."
        return markup.table(rows[:MAX_ROWS]) + (markup.note(more) if len(rows) > MAX_ROWS else "")

    def _run(self, sql: str, parameters: Mapping[str, object] | None = None) -> DuckDBPyConnection:
        missing = [name for name in views_of(sql) if name not in self._views]
        add_views(self._connection, missing)
        self._views.update(missing)
        return self._connection.execute(sql, parameters)
