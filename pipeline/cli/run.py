"""`querymill run`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from querymill.cli import flags
from querymill.cli.output import print_json
from querymill.stages.text import printable


@flags.shared(flags.OF_THE_LIST, flags.OF_THE_SEARCH, flags.OF_MONEY, flags.OF_RESUMING, flags.OF_THE_REST)
def run(
    file: Annotated[str, Argument(metavar="FILE", help="Text, CSV, JSON, Parquet or xlsx; - for stdin.")],
    out: Annotated[Path, Option("-o", "--out", metavar="DIR", help="The run folder.")],
    config: flags.Config = None,
    yes: flags.Yes = False,
    as_json: flags.Json = False,
    **keywords: Any,
) -> None:
    """Search for every query in FILE. The same command resumes."""
    from querymill.cli.terminal import Terminal, supervise
    from querymill.config.settings import make_settings
    from querymill.runs.plan import Plan
    from querymill.runs.run import Run
    from querymill.sources import open_source

    settings = make_settings(config, **keywords)
    terminal, dry_run = Terminal(ask=not yes), settings.dry_run
    with open_source(file, **settings.reading) as source:
        result = supervise(Run(settings, source, out, terminal), terminal)
    if isinstance(result, Plan):
        if as_json:
            print_json(result, searches=result.searches)
        elif dry_run:
            terminal.show_plan(result, stdout=True)
        terminal.inform("Nothing was sent.")
        raise typer.Exit(0 if dry_run else 4)
    terminal.show_summary(result, out, stdout=not as_json)
    if as_json:
        print_json(result)
    raise typer.Exit(result.exit_code)


def status(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")], as_json: flags.Json = False
) -> None:
    """Say how far a run is, also while it is going."""
    from querymill.cli.wording import status_lines
    from querymill.runs.status import status

    found = status(folder)
    if as_json:
        print_json(found)
    else:
        print(*map(printable, status_lines(found)), sep="\n")
