"""`querymill sql` and `querymill report` as functions."""

import os
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from querymill.sinks.sql import prepared


def sql(
    out: str | os.PathLike[str],
    query: str,
    *,
    parameters: Mapping[str, object] | None = None,
    other: str | os.PathLike[str] | None = None,
) -> pa.Table:
    """The rows of some SQL, or of the analysis or table of that name, for a run folder or a glob of them.

    `parameters` are the command's `--set`, and `other` is a second folder to compare with.
    """
    with prepared(Path(out), query, parameters, None if other is None else Path(other)) as (db, statement):
        rows = db.sql(statement)
        table = None if rows is None else rows.to_arrow_table()  # a COPY, say, has no rows
    return pa.table({}) if table is None else table


def report(
    out: str | os.PathLike[str],
    file: str | os.PathLike[str] | None = None,
    *,
    parameters: Mapping[str, object] | None = None,
    client: bool = False,
) -> Path:
    """Write the HTML report of a run folder or a glob of them, and return its path.

    `parameters` are the command's `--set`. A report for a `client` has positions only.
    """
    from querymill.runs.report import write_report  # it takes a while to import

    return write_report(Path(out), None if file is None else Path(file), parameters, client=client)
