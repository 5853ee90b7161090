"""The HTML report of a run folder or a glob, with the limiter's diagnosis in it."""

from collections.abc import Mapping
from pathlib import Path

import duckdb

from querymill.runs.diagnosis import diagnose_account
from querymill.sinks.export import check_output, replacing
from querymill.sinks.folder import database
from querymill.sinks.report.data import ReportData
from querymill.sinks.report.page import render
from querymill.sinks.sql import refusal
from querymill.stages.errors import StorageError


def write_report(
    folder: Path,
    output: Path | None = None,
    parameters: Mapping[str, object] | None = None,
    *,
    client: bool = False,
) -> Path:
    """Write the report and return its path."""
    if output:
        check_output(output, folder)
    try:
        with database.connect(folder) as connection:
            home = folder if folder.exists() else next(filter(Path.is_dir, folder.expanduser().parents))
            data = ReportData(
                connection,
                lambda account: diagnose_account(connection, account).describe(),
                parameters or {},
                client=client,
            )
            html = render(home.resolve().name, data)
    except duckdb.Error as error:
        raise refusal(error) or StorageError(f"{folder}: cannot be read: {error}") from None
    output = output or (home.with_suffix(".html") if home.is_file() else home / "report.html")
    with replacing(output) as draft:
        draft.write_text(html, "utf-8")
    return output
