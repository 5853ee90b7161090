"""`querymill export`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from querymill.stages.text import counted, printable

_STATUSES = ("ok", "empty", "failed", "pending")


def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder, or its results.duckdb.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="An .xlsx, .csv, .jsonl or .parquet file.")
    ],
    pick: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]RULE",
            help="Choose one hit of the template NAME, and say how sure that is. RULE is website, exact, "
            "title, or a domain such as linkedin.com/company. Repeatable.",
        ),
    ] = None,
    top: Annotated[
        int | None,
        Option(
            metavar="N", help="Hits for each search. By default 1, none with --pick, or all in JSON Lines."
        ),
    ] = None,
    passages: Annotated[
        int | None, Option(metavar="N", help="Add the N passages of each page that best match the query.")
    ] = None,
    rows: Annotated[
        str, Option(metavar="inputs|passages", help="A row for each of your rows, or for each passage.")
    ] = "inputs",
    min_match: Annotated[
        float | None,
        Option(metavar="SHARE", help="Leave out passages with less of the query's words, such as 0.3."),
    ] = None,
    plain: Annotated[
        bool, Option("--plain", help="Write a fresh sheet, and not the workbook that the list came in.")
    ] = False,
) -> None:
    """Write the list back in its own order, with each row's status and hits. A run may be going."""
    from querymill.runs.export import Export

    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no draft is left behind
    try:
        (job := Export(folder, top, passages, pick, rows, min_match, plain)).write(output)
    finally:
        signal.signal(signal.SIGTERM, usual)
    counts = [f"{job.statuses[each]:,} {each}" for each in _STATUSES if job.statuses[each]]
    written = f"{counted(job.cutter.passages, 'passage')} of " * (rows == "passages") + counted(
        job.listed, "row"
    )
    lines = [f"{output}: {written}. Searches: {', '.join(counts) or 'none'}."]
    print(
        *map(printable, [*lines, *job.notes, *(each.tally() for each in job.pickers)]),
        sep="\n",
        file=sys.stderr,
    )
