"""The files of queries/, and the views in queries/views/ on which they build.

A view's file creates what it is named after. Most create a table, so that a query that reads one several
times works it out once. A connection therefore gets only those that its SQL reads, after its parameters are
set.
"""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from duckdb import DuckDBPyConnection

from querymill.stages.options import KEY_OPTIONS, OPTIONS

_EXTENTS = ("num_results", "stop_at", "start_date", "end_date")  # a search stays itself when these change
_FILTERS = [name for name in OPTIONS if name not in (*KEY_OPTIONS, *_EXTENTS)]
_READ = re.compile(r"\b(?:FROM|JOIN)\s+(?:other\.)?(\w+)|\b(\w+)\(", re.IGNORECASE)
_DEFINED = re.compile(
    r"\b(?:TABLE|VIEW|MACRO|NOT EXISTS)\s+(\w+)|\b(\w+)\s+AS\s+(?:(?:NOT\s+)?MATERIALIZED\s+)?\(",
    re.IGNORECASE,
)


@cache
def read_query(name: str) -> str:
    """The text of queries/NAME.sql."""
    return (files("querymill.queries") / f"{name}.sql").read_text("utf-8")


@cache
def query_names(folder: str = "") -> list[str]:
    names = (file.name for file in (files("querymill.queries") / folder).iterdir())
    return sorted(name.removesuffix(".sql") for name in names if name.endswith(".sql"))


def views_of(sql: str) -> list[str]:
    """The views that some SQL reads and does not define itself, each after those that it reads in turn."""
    code = re.sub("--.*", "", sql)
    read, defined = ({(a or b).lower() for a, b in each.findall(code)} for each in (_READ, _DEFINED))
    direct = [name for name in query_names("views") if name in read - defined]
    return list(dict.fromkeys(view for name in direct for view in (*views_of(_definition(name)), name)))


def add_views(connection: DuckDBPyConnection, sql: str) -> None:
    """Give the current database the views that this SQL reads, where it lacks them."""
    for name in views_of(sql):
        connection.execute(re.sub(r"(?m)^CREATE \w+", r"\g<0> IF NOT EXISTS", _definition(name)))


def _definition(name: str) -> str:
    sql = read_query(f"views/{name}")
    return _repeated(_repeated(sql, "{option}", KEY_OPTIONS), "{filter}", _FILTERS)


def _repeated(sql: str, mark: str, names: Sequence[str]) -> str:
    """Each line that has the mark stands once for each name."""
    lines = sql.splitlines(keepends=True)
    return "".join(line.replace(mark, name) for line in lines for name in (names if mark in line else [mark]))
