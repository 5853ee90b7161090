"""`querymill run`, `resume` and `status`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import msgspec
import typer
from typer import Argument, Option

from querymill.cli import ask, flags
from querymill.cli.output import print_json
from querymill.stages.text import printable

if TYPE_CHECKING:
    from querymill.cli.terminal import Terminal
    from querymill.config.settings import Settings


@flags.shared(flags.OF_THE_LIST, flags.OF_THE_SEARCH, flags.OF_MONEY, flags.OF_RESUMING, flags.OF_THE_REST)
def run(
    file: Annotated[str, Argument(metavar="FILE", help="Text, CSV, JSON, Parquet or xlsx; - for stdin.")],
    out: Annotated[Path, Option("-o", "--out", metavar="DIR", help="The folder to write, or to go on with.")],
    config: flags.Config = None,
    yes: flags.Yes = False,
    as_json: flags.Json = False,
    **keywords: Any,
) -> None:
    """Search for every query in FILE, and keep the results in the folder DIR."""
    from querymill.cli.terminal import Terminal
    from querymill.runs.job import settings_for_run

    settings, out = settings_for_run(out, config, keywords)
    result, code = _carry_out(settings, file, out, Terminal(ask=not yes), as_json)
    _end(result, code, as_json)


@flags.shared("providers", "budget", "dry_run", "retry_failed", "retry_empty", "repair")
def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    file: Annotated[
        str | None,
        Option("--list", metavar="FILE", help="The list, if it has moved or changed; - for stdin."),
    ] = None,
    config: Annotated[
        Path | None, Option("-c", "--config", metavar="FILE", help="A config in place of the remembered one.")
    ] = None,
    yes: flags.Yes = False,
    as_json: flags.Json = False,
    **keywords: Any,
) -> None:
    """Finish a run or an `ask`, with the list, options, providers and budget that its folder remembers."""
    from querymill.cli.terminal import Terminal
    from querymill.runs import job
    from querymill.runs.ask import AskSummary
    from querymill.runs.status import status

    terminal, folder, code = Terminal(ask=not yes), job.run_folder(folder), 0
    asks = job.asks_to_resume(folder, config, keywords, terminal.warn)
    if not job.only_asks_are_left(folder, file, keywords):
        settings, queries = job.settings_for_resume(folder, file, config, keywords, warn=terminal.warn)
        result, code = _carry_out(settings, queries, folder, terminal, as_json)
    for settings, fields in asks:
        if code < 4:
            asked, ended = ask.carry_out(settings, fields, folder, terminal, as_json)
            result, code = status(folder) if isinstance(asked, AskSummary) else asked, max(code, ended)
    _end(result, code, as_json)


def _carry_out(
    settings: "Settings", queries: object, out: Path, terminal: "Terminal", as_json: bool
) -> tuple[object, int]:
    """Run, and tell the user how it went. Returns the plan or the summary, and the exit code."""
    from querymill.cli.terminal import supervise
    from querymill.cli.wording import how_to_finish
    from querymill.runs.plan import Plan
    from querymill.runs.run import Run
    from querymill.sources import open_source

    with open_source(queries, **settings.reading) as source:
        result = supervise(Run(settings, source, out, terminal), terminal, lambda: f"{how_to_finish(out)}\n")
    if isinstance(result, Plan):
        if settings.dry_run and not as_json:
            terminal.show_plan(result, stdout=True)
        terminal.inform("Nothing was sent.")
        return msgspec.to_builtins(result) | {"searches": result.searches}, 0 if settings.dry_run else 4
    terminal.show_summary(result, out, stdout=not as_json)
    return result, result.exit_code


def _end(result: object, code: int, as_json: bool) -> NoReturn:
    if as_json:
        print_json(result)
    raise typer.Exit(code)


def status(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")], as_json: flags.Json = False
) -> None:
    """Say how far a run is, also while it is going."""
    from querymill.cli.wording import status_lines
    from querymill.runs.status import status
    from querymill.sinks.folder.catalog import latest_snapshot

    found = status(folder)
    if as_json:
        print_json(found)
    else:
        print(*map(printable, status_lines(found, latest_snapshot(folder))), sep="\n")
