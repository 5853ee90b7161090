"""`querymill run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from querymill.cli import flags
from querymill.cli.output import print_json
from querymill.stages.text import printable

MaxAge = Annotated[
    str | None, Option(metavar="AGE", help="Take nothing older than this from the cache: 30m, 6h, 2d.")
]


def run(
    file: Annotated[str, Argument(metavar="FILE", help="Text, CSV, JSON, Parquet or xlsx; - for stdin.")],
    out: Annotated[Path, Option("-o", "--out", metavar="DIR", help="The run folder.")],
    query: flags.Queries = None,
    each: flags.Each = None,
    limit: Annotated[
        int | None, Option(min=1, metavar="N", help="A trial of the first N rows, which the full run reuses.")
    ] = None,
    config: flags.Config = None,
    provider: flags.Providers = None,
    num_results: flags.NumResults = None,
    type: Annotated[str | None, Option(help="The provider's search type, passed through.")] = None,
    country: Annotated[str | None, Option(help="A country's code or name.")] = None,
    language: Annotated[str | None, Option(help="A language code.")] = None,
    location: Annotated[str | None, Option(help="A city or region to search from.")] = None,
    device: Annotated[str | None, Option(help="desktop, mobile or tablet.")] = None,
    stop_at: Annotated[
        list[str] | None, Option(metavar="DOMAIN", help="Buy no further page once these are all found.")
    ] = None,
    include_domains: flags.Include = None,
    exclude_domains: flags.Exclude = None,
    start_date: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Published on or after.")] = None,
    end_date: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Published on or before.")] = None,
    column: flags.Columns = None,
    format: flags.Format = None,
    encoding: flags.Encoding = None,
    delimiter: flags.Delimiter = None,
    header: flags.Header = None,
    sheet: flags.Sheet = None,
    priority: Annotated[
        str | None, Option(help="For rows that have none: interactive, normal or bulk.")
    ] = None,
    pages: Annotated[int | None, Option(metavar="N", help="Also read the top N hits of each query.")] = None,
    prefer: flags.Prefer = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Read pages on this Dask cluster.")] = None,
    similar: Annotated[bool, Option("--similar", help="Also merge queries that mean the same.")] = False,
    budget: flags.Budget = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and send nothing.")] = False,
    yes: flags.Yes = False,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Try failed rows and pages again.")] = False,
    retry_empty: Annotated[bool, Option("--retry-empty", help="Buy empty answers again.")] = False,
    repair: Annotated[bool, Option("--repair", help="Set damaged files aside, and redo their rows.")] = False,
    max_age: MaxAge = None,
    no_cache: flags.NoCache = False,
    keep_raw: Annotated[bool, Option("--keep-raw", help="Store the providers' replies too.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Search for every query in FILE. The same command resumes."""
    given = dict(locals())
    from querymill.cli.terminal import Terminal, supervise
    from querymill.config.setup import make_setup
    from querymill.runs.plan import Plan
    from querymill.runs.run import Run
    from querymill.sources import open_source

    setup = make_setup(config, flags.overrides(given) | {"cache.max_age": max_age})
    terminal = Terminal(ask=not yes)
    with open_source(file, **flags.reading(given), configured=setup.config.queries) as source:
        job = Run(
            setup,
            source,
            out,
            terminal,
            retry_failed,
            dry_run,
            limit=limit,
            retry_empty=retry_empty,
            repair=repair,
        )
        result = supervise(job, terminal)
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
