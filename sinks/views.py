"""The files of queries/, and the definitions in queries/views/ on which they build.

Those are made in the schema `views`. Most are tables, so that a query that reads one several times works it
out once. A connection therefore gets only those that its SQL names, after its parameters are set.
`results.duckdb` holds them all as views, so that the analyses run there without querymill. They read
`main.queries`, since a bare name would not mean their own database's table once that is attached to another.
"""

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from querymill.sinks.folder.database import literal
from querymill.stages.options import KEY_OPTIONS, OPTIONS

_EXTENTS = ("num_results", "stop_at", "start_date", "end_date")  # a search stays itself when these change
_FILTERS = [name for name in OPTIONS if name not in (*KEY_OPTIONS, *_EXTENTS)]
_NAMED = re.compile(r"\bviews\.(\w+)")
_STATEMENT = re.compile(
    r"^CREATE (\w+) views\.(\w+)(\(\w*\)|) AS( TABLE|)\s(.*?);$", re.MULTILINE | re.DOTALL
)


class _Definition(NamedTuple):
    kind: str  # TABLE, VIEW or MACRO
    name: str
    arguments: str  # a macro's, in their brackets
    returns: str  # " TABLE" for a table macro
    body: str


@cache
def read_query(name: str) -> str:
    """The text of queries/NAME.sql."""
    return (files("querymill.queries") / f"{name}.sql").read_text("utf-8")


@cache
def query_names(folder: str = "") -> list[str]:
    names = (file.name for file in (files("querymill.queries") / folder).iterdir())
    return sorted(name.removesuffix(".sql") for name in names if name.endswith(".sql"))


@cache
def _definitions() -> dict[str, _Definition]:
    sql = "".join(read_query(f"views/{name}") for name in query_names("views"))
    sql = sql.replace("KEY_OPTIONS", str(list(KEY_OPTIONS))).replace("FILTER_OPTIONS", str(_FILTERS))
    return {each.name: each for each in map(_Definition._make, _STATEMENT.findall(sql))}


def views_of(sql: str) -> list[str]:
    """The views that some SQL names, each after those that it names in turn."""
    named = [name for name in dict.fromkeys(_NAMED.findall(sql.lower())) if name in _definitions()]
    needed = (view for name in named for view in (*views_of(_definitions()[name].body), name))
    return list(dict.fromkeys(needed))


def add_views(connection: DuckDBPyConnection, names: Iterable[str]) -> None:
    """Make these in the current database."""
    for kind, name, arguments, returns, body in (_definitions()[name] for name in names):
        connection.execute("CREATE SCHEMA IF NOT EXISTS views")
        connection.execute(f"CREATE {kind} views.{name}{arguments} AS{returns} {body}")


def store_views(connection: DuckDBPyConnection) -> None:
    """Put every definition into a database file, in place of an earlier release's.

    Each query is stored as text, since a parsed one might not open in an older DuckDB. DuckDB plans a view as
    it is made, which would slow the end of every run, so a variable meanwhile stands in for that text.
    """
    connection.execute("DROP SCHEMA IF EXISTS views CASCADE; CREATE SCHEMA views")
    connection.execute("SET VARIABLE querymill_stand_in = 'SELECT NULL'")
    for kind, name, arguments, returns, body in _definitions().values():
        if kind != "MACRO" or returns:
            body = f"FROM query(coalesce(getvariable('querymill_stand_in'), {literal(body)}))"
        kind = "VIEW" if kind == "TABLE" else kind
        connection.execute(f"CREATE {kind} views.{name}{arguments} AS{returns} {body}")
    connection.execute("RESET VARIABLE querymill_stand_in")
