"""The HTML report of a run folder, with the limiter's diagnosis in it."""

from pathlib import Path

import duckdb

from querymill.runs.diagnosis import diagnose_account
from querymill.sinks.export import replacing
from querymill.sinks.folder import database
from querymill.sinks.report.data import ReportData
from querymill.sinks.report.page import render
from querymill.stages.errors import StorageError


def write_report(folder: Path, output: Path | None = None) -> Path:
    """Write the report, by default into the folder or beside a `results.duckdb`, and return its path."""
    try:
        with database.connect(folder) as connection:
            data = ReportData(connection, lambda account: diagnose_account(connection, account).describe())
            html = render(folder.resolve().name, data)
    except duckdb.Error as error:
        raise StorageError(f"{folder}: cannot be read: {error}") from None
    output = output or (folder.with_suffix(".html") if folder.is_file() else folder / "report.html")
    with replacing(output) as draft:
        draft.write_text(html, "utf-8")
    return output
