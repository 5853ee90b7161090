"""`querymill report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from querymill.cli.analyse import parameters_of
from querymill.stages.text import printable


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
