"""`querymill bench`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from querymill.cli import flags
from querymill.cli.output import print_json


@flags.shared(flags.OF_THE_LIST, flags.OF_THE_SEARCH)
def bench(
    file: Annotated[
        str | None, Argument(metavar="[FILE]", help="A query list. Default: a small sample.")
    ] = None,
    config: flags.Config = None,
    out: Annotated[Path | None, Option("-o", "--out", metavar="DIR", help="The run folder to write.")] = None,
    queries: Annotated[
        int | None,
        Option(min=1, max=1_000_000, help="For each: 100, or 2,000 with --find-limit, or 5,000 with --load."),
    ] = None,
    sample: Annotated[bool, Option("--sample", help="Draw the queries at random, not from the top.")] = False,
    seed: Annotated[int | None, Option(help="Which sample to draw. Default: 0.")] = None,
    max_requests: Annotated[
        int | None, Option(min=1, help="For each provider. Default: twice the queries.")
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="USD", help="For all providers together. Default: 5.")
    ] = None,
    gold_answer: Annotated[
        str | None, Option(metavar="COLUMN", help="Answers to look for in the hits' text.")
    ] = None,
    gold_urls: Annotated[
        str | None, Option(metavar="COLUMN", help="URLs to look for among the hits.")
    ] = None,
    qrels: Annotated[Path | None, Option(help="TREC relevance judgements.")] = None,
    text_chars: Annotated[int, Option(min=1, help="How much of each hit is searched for an answer.")] = 500,
    load: Annotated[bool, Option("--load", help="Step the rate up until each provider levels off.")] = False,
    step_seconds: Annotated[float, Option(min=0.1, max=3600, help="How long a step of --load lasts.")] = 2,
    find_limit: Annotated[
        bool, Option("--find-limit", help="Probe for the rate limit and its kind.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the caps and send nothing.")] = False,
    yes: flags.Yes = False,
    as_json: flags.Json = False,
    **keywords: Any,
) -> None:
    """Send the same queries to each provider, with no cache or fallback, and say who leads."""
    given = dict(locals())
    from querymill.bench.contest import Contest
    from querymill.bench.trial import Terms, Trial, bench_settings
    from querymill.cli.bench_tables import show_scores
    from querymill.cli.terminal import Terminal, supervise

    terms = Terms(**{field.name: given[field.name] for field in fields(Terms)})
    trial = Trial(bench_settings(config, keywords | {"budget": budget}, terms), terms, file)
    terminal = Terminal(ask=not yes, plans=False)
    terminal.inform(trial.description)
    for warning in trial.warnings:
        terminal.warn(warning)
    terminal.inform(trial.caps())
    if dry_run or ((trial.cost_usd or load) and not terminal.agrees()):
        terminal.inform("Nothing was sent.")
        raise typer.Exit(0 if dry_run else 4)

    scores = supervise(Contest(trial, out, terminal), terminal)
    if as_json:
        print_json(scores)
        for warning in scores.warnings[len(trial.warnings) :]:
            terminal.warn(warning)
    else:
        show_scores(scores)
    terminal.inform(f"The run folder is {scores.folder}. `querymill report` makes charts of it.")
    raise typer.Exit(scores.exit_code)
