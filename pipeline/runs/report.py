"""The HTML report of a run folder or a glob, with the limiter's diagnosis in it."""

from collections.abc import Mapping
from pathlib import Path

import duckdb

from querymill.runs.diagnosis import diagnose_account
from querymill.sinks.export import check_output, replacing
from querymill.sinks.folder import database
from querymill.sinks.report.data import ReportData
from querymill.sinks.report.page import render
from querymill.stages.errors import StorageError, UsageError


def write_report(
    folder: Path, output: Path | None = None, parameters: Mapping[str, object] | None = None
) -> Path:
    """Write the report and return its path. The one parameter is `domain`, as for `rank_history`."""
    domain = _domain(parameters or {})
    if output:
        check_output(output, folder)
    try:
        with database.connect(folder) as connection:
            home = folder if folder.exists() else next(filter(Path.is_dir, folder.expanduser().parents))
            data = ReportData(
                connection, lambda account: diagnose_account(connection, account).describe(), domain
            )
            html = render(home.resolve().name, data)
    except duckdb.Error as error:
        if "is not a domain" in (message := str(error)):
            raise UsageError(message.removeprefix("Invalid Input Error: ")) from None
        raise StorageError(f"{folder}: cannot be read: {error}") from None
    output = output or (home.with_suffix(".html") if home.is_file() else home / "report.html")
    with replacing(output) as draft:
        draft.write_text(html, "utf-8")
    return output


def _domain(parameters: Mapping[str, object]) -> str | None:
    for name in parameters:
        if name != "domain":
            raise UsageError(f'The report has no parameter "{name}". It takes: domain.')
    domain = parameters.get("domain")
    if isinstance(domain, list | tuple):
        return ",".join(map(str, domain))
    return None if domain is None else str(domain)
