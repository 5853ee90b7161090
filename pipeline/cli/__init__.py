"""The command line: a thin layer over the Python API. Start at `run.py`, and see `flags.py` for shared flags.

Heavy libraries are imported inside the commands, so that `--help` is quick.
"""

import os
import sys
from typing import Annotated

import typer

from querymill.cli import analyse, ask, bench, export, run, sandbox, search, state
from querymill.cli.commands import Command, FolderCommand
from querymill.cli.output import expendable, fill_closed
from querymill.stages.errors import QuerymillError
from querymill.stages.text import printable

_SPENDING = (
    "run",
    "resume",
    "ask",
    "search",
    "bench",
)  # their exit codes tell of the work, whoever still listens
_OF_A_FOLDER = ("resume", "ask", "status", "export", "sql", "report")  # they take a DIR

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would show local variables, API keys among them
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    run.run,
    run.resume,
    run.status,
    ask.ask,
    export.export,
    search.search,
    analyse.sql,
    analyse.report,
    bench.bench,
    state.quota,
    state.providers,
    sandbox.sandbox,
    search.mcp,
):
    app.command(cls=FolderCommand if command.__name__ in _OF_A_FOLDER else Command)(command)
app.add_typer(state.cache, name="cache")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"querymill {version('querymill')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run lists of search queries at a provider's real rate limit, into Parquet and DuckDB."""
    if context.invoked_subcommand in _SPENDING:
        context.with_resource(expendable("stdout"))


def main() -> None:
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own pool keeps about 70 MB more
    fill_closed()
    with expendable("stderr"):
        _main()


def _main() -> None:
    try:
        app()
    except QuerymillError as error:
        typer.echo(f"querymill: {printable(str(error), multiline=True)}", err=True)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as in `querymill sql … | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
