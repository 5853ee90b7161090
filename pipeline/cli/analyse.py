"""`querymill sql` and `querymill report`."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from typer import Argument, Option

from querymill.stages.errors import UsageError
from querymill.stages.text import printable, storable

Format: TypeAlias = Literal["table", "csv", "json", "jsonl", "parquet", "xlsx"]

_BY_SUFFIX: dict[str, Format] = {
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".parquet": "parquet",
    ".txt": "table",
    ".xlsx": "xlsx",
}
_FOLDER_HELP = 'A run folder, its results.duckdb, or a quoted glob such as "weeks/*".'


def sql(
    folder: Annotated[Path | None, Argument(metavar="DIR", help=_FOLDER_HELP)] = None,
    query: Annotated[
        str | None,
        Argument(metavar="SQL|NAME", help="SQL, a .sql file, or the name of an analysis or a table."),
    ] = None,
    format: Annotated[Format | None, Option(help="By default a table, or what FILE's suffix says.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write here.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A parameter, such as domain=example.org."),
    ] = None,
    other: Annotated[
        Path | None, Option(metavar="DIR", help="A second folder, whose tables are other.queries and so on.")
    ] = None,
) -> None:
    """Query a run folder, also while it is being written. With no SQL or NAME, list the analyses."""
    from querymill.sinks.export import check_output
    from querymill.sinks.export.statement import as_text, save
    from querymill.sinks.sql import prepared

    if query is None:
        _list_analyses(folder)
        return
    assert folder
    if output:
        check_output(output, folder, other)
    format = format or _format_of(output)
    if format in ("parquet", "xlsx") and not output:
        raise UsageError(f"{format} is not text. Give -o FILE to write it to.")
    parameters = parameters_of(settings or [])
    with prepared(folder, _text_of(query), parameters, other) as (connection, statement):
        if output:
            for note in save(connection, statement, format, output):
                print(note, file=sys.stderr)
        elif format not in ("parquet", "xlsx"):
            width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
            _show(as_text(connection.execute(statement), format, width))


def _list_analyses(folder: Path | None) -> None:
    from querymill.sinks.sql import analyses

    if folder and not folder.exists():
        raise UsageError(f"{folder}: no such folder. Write `querymill sql DIR NAME`, with the folder first.")
    side = max(map(len, analyses()))
    for analysis in analyses().values():
        print(f"{analysis.name:{side}}  {analysis.description}")
        for name, meaning in analysis.parameters.items():
            flag = "--other DIR" if name == "other" else f"--set {name}=..."
            print(f"{'':{side}}    {flag}  {meaning.replace(' (--other)', '')}")


def _text_of(query: str) -> str:
    if not query.endswith(".sql") or (len(query.split()) > 1 and not os.path.isfile(query)):  # noqa: PTH113
        return query
    try:
        return Path(query).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{query}: cannot be read ({getattr(error, 'strerror', error)}).") from None


def _format_of(output: Path | None) -> Format:
    if not output or not output.suffix:
        return "table"
    if format := _BY_SUFFIX.get(output.suffix.lower()):
        return format
    known = ", ".join(_BY_SUFFIX)
    raise UsageError(f"{output}: cannot write {output.suffix} files. Use one of {known}, or give --format.")


def parameters_of(settings: list[str]) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for setting in settings:
        name, equals, value = storable(setting).partition("=")
        if not equals:
            raise UsageError(f"--set {setting}: write NAME=VALUE, as in --set domain=example.org.")
        if name in parameters:
            raise UsageError(f"--set {name} is given twice. Give it once.")
        parameters[name] = value
    return parameters


def _show(pieces: Iterable[str]) -> None:
    """A terminal gets only what it can show safely. A pipe gets every character, as UTF-8."""
    terminal = sys.stdout.isatty()
    try:
        for piece in pieces:
            if terminal:
                shown = printable(piece.replace("\r\n", "\n"), multiline=True)
                sys.stdout.buffer.write(shown.encode(sys.stdout.encoding, "replace"))
            else:
                sys.stdout.buffer.write(piece.encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def report(
    folder: Annotated[
        Path, Argument(metavar="DIR", help='A run folder, its results.duckdb, or a quoted glob: "weeks/*".')
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="By default report.html, in DIR or above a glob."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="domain=A,B (the sites to track, your own first), volume=COLUMN or like_for_like=false.",
        ),
    ] = None,
    client: Annotated[
        bool,
        Option("--client", help="To hand over: the first domain's positions, with no spend or providers."),
    ] = False,
) -> None:
    """Write one self-contained HTML page about a run folder, or several, and print its path."""
    from querymill.runs.report import write_report

    print(printable(str(write_report(folder, output, parameters_of(settings or []), client=client))))
